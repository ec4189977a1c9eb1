# SPDX-License-Identifier: MIT
"""Which tests there are, and in which order. Whatever settles the most comes first."""

from dataclasses import dataclass
from functools import partial
from typing import Callable

import probes
import programs
import scenarios as s
from rig import Program

PURPOSES = {
    "assumptions": "what gpuquota assumes of the driver, NVML and the frameworks",
    "frameworks": "the other scenarios, and every allocator",
    "exits": "whether memory goes with its process",
    "speed": "a step with and without the shim",
    "checkpoints": "whether a process can leave the card and come back",
}
BASIC = (s.is_stopped_at_the_limit_and_recovers, s.status_matches_nvidia_smi)
SHARED = (s.is_capped_by_gpuquota_run, s.two_processes_share_user_mem)
CHANGES = (s.survives_a_lowered_limit, s.can_use_a_raised_limit)


@dataclass
class Test:
    name: str
    program: Program
    run: Callable  # takes a Rig
    is_probe: bool = False
    cold: bool = False  # The GPU must not have been kept awake for it.


def each(program, *scenarios):
    return [
        Test(f"{program.name}: {scenario.__name__.replace('_', ' ')}", program, scenario)
        for scenario in scenarios
    ]


def plan(build, simulated):
    """{part: its tests}"""
    probe, titles = probes.program(build), probes.titles(build)

    def probed(*subjects, **how):
        return [
            Test(f"probe: {title}", probe, partial(probes.compare, title), is_probe=True, **how)
            for subject in subjects
            for title in titles.pop(subject)
        ]

    driver, nvcc = programs.driver_api(build), programs.nvcc(build, simulated)
    native, expandable, pooled = (programs.pytorch(name, name) for name in programs.ALLOCATORS)
    graphs = programs.pytorch("CUDA graphs", "native", "graphs")
    workers = programs.pytorch("DataLoader workers", "native", "workers")
    jax = programs.jax("preallocating")
    jax_on_demand = programs.jax("on demand", XLA_PYTHON_CLIENT_ALLOCATOR="platform")
    others = (expandable, pooled, graphs, workers, jax_on_demand, programs.cupy(simulated))

    checkpoints = probed("checkpoint")
    assumptions = [
        *probed("timing", cold=True),
        *each(driver, *BASIC, s.every_route_counts),
        *each(nvcc, s.is_stopped_at_the_limit_and_recovers, s.device_properties_show_the_quota),
        *each(native, *BASIC, s.stays_on_the_gpu_of_its_job),
        *each(driver, s.stays_on_the_gpu_of_its_job, s.a_monitor_sees_the_whole_card),
        *probed("nvml", "lifetime", "pending"),
        *each(
            driver,
            s.what_a_forked_child_keeps_is_charged,
            s.pending_frees_do_not_pass_the_limit,
            s.a_plain_request_beside_a_pending_free,
            s.a_context_that_does_not_fit_is_refused,
            s.the_total_is_never_less_than_what_is_held,
        ),
        *probed("plain", "context", "pool", "capture", "sharing"),
        *each(pooled, s.survives_a_lowered_limit),
        *each(expandable, s.can_use_a_raised_limit),
        *each(jax, s.sizes_itself_to_the_quota),
        *probed(*list(titles)),  # These are the subjects that have no place above.
    ]
    frameworks = [
        *each(
            driver,
            *SHARED,
            *CHANGES,
            s.a_process_without_the_shim_is_charged,
            s.status_lists_the_gpus_as_nvidia_smi_does,
        ),
        *each(nvcc, s.status_matches_nvidia_smi),
        *(test for program in others for test in each(program, *BASIC)),
        *each(native, *SHARED, *CHANGES),
        *each(expandable, s.survives_a_lowered_limit),
        *each(pooled, s.can_use_a_raised_limit),
        *each(jax, s.keeps_its_arena_when_the_limit_changes),
    ]
    exits = each(driver, s.memory_goes_with_its_context)
    for program in (driver, nvcc, native, *others):
        exits += each(program, s.memory_goes_at_exit)
    speed = []
    for program in (driver, native, expandable, pooled, graphs):
        speed += each(program, s.takes_this_long)
    # The first probe is the plain case. Those after it try to make a checkpoint go wrong.
    checkpoints[1:1] = each(expandable, s.parks_and_wakes) + each(jax, s.parks_and_wakes)
    return dict(zip(PURPOSES, (assumptions, frameworks, exits, speed, checkpoints)))
