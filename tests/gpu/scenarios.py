# SPDX-License-Identifier: MIT
"""What must hold on a real card. Every size is in MiB.

Figures are compared by their growth from a job that already has its context. Blocks are multiples
of 2 MiB, which the driver does not round.
"""

from rig import MIB, Meter, expect, smi

USER_MEM = 1024
BLOCK = 128
SMALL = 16  # Managed memory beyond what is free can hang a card.
SLACK = 16  # nvidia-smi also counts page tables and code that is loaded late.


def note(text):
    print(f"    {text}")


def fill(rig, job, total=USER_MEM):
    """Takes blocks until one is refused, which must be the first that does not fit."""
    free, seen = job.info()
    expect(seen == total, f"the program sees a total of {seen} MiB, not {total}")
    job.do(*[f"alloc={BLOCK}M"] * (free // BLOCK))
    refuse(rig, job, f"alloc={BLOCK}M")
    charged = rig.charged()
    note(f"saw {free} of {total} MiB free; refused {BLOCK} MiB at {charged:g} MiB")
    expect(total - BLOCK < charged <= total, "the refusal did not come at the limit")


def refuse(rig, job, step):
    answer = job.ask(step)
    expect(answer == rig.program.out_of_memory, f"{step} past the limit: {answer}")


def expect_told(job, rule):
    """Without its daemon the shim would stop a lone job at the same limit, and say so."""
    said = job.errors()
    expect("gpuquota: refused" in said and rule in said, f"no refusal names {rule}")
    expect("daemon" not in said and "gpuquotad" not in said, "the job had no daemon")


def is_stopped_at_the_limit_and_recovers(rig):
    job = rig.start()
    fill(rig, job)
    expect_told(job, "user_mem")
    job.do("free", rig.program.work, "free", f"alloc={BLOCK}M")
    expect(job.finish() == 0, "the program did not exit cleanly")


def is_capped_by_gpuquota_run(rig):
    job = rig.start(mem=USER_MEM // 2)
    fill(rig, job, USER_MEM // 2)
    expect_told(job, "gpuquota run --mem")
    expect(job.finish() == 0, "the job did not exit cleanly")


def two_processes_share_user_mem(rig):
    first, second = rig.start(), rig.start()
    first.do(f"alloc={USER_MEM // 2}M")
    fill(rig, second)
    refuse(rig, first, f"alloc={BLOCK}M")
    note(f"they hold {rig.charged(first):g} and {rig.charged(second):g} MiB")
    expect_told(second, f"pid {first.pid}")
    first.do("free")
    second.do(f"alloc={USER_MEM // 2}M")


def growth_matches_nvidia_smi(rig):
    job = rig.start()
    meter = Meter(rig.uuid, job.pid)
    base, measured_base = rig.charged(job), meter.read()
    note(f"at the start: gpuquota {base:g} MiB, {meter.name} {measured_base} MiB")

    def compare(step, wanted):
        charged = rig.charged(job) - base
        measured = rig.settled(
            lambda: meter.read() - measured_base, lambda growth: abs(growth - wanted) <= SLACK
        )
        note(f"after {step}: gpuquota {charged:+g} MiB, {meter.name} {measured:+} MiB")
        expect(charged == wanted, f"gpuquota should show {wanted:+} MiB")
        expect(abs(measured - wanted) <= SLACK, f"{meter.name} should show {wanted:+} MiB")

    job.do(f"alloc={BLOCK}M")
    compare("one block", BLOCK)
    job.do(f"alloc={4 * BLOCK}M")
    compare("a larger one", 5 * BLOCK)
    refuse(rig, job, f"alloc={4 * BLOCK}M")
    compare("a refusal", 5 * BLOCK)
    job.do("free")
    compare("a free", BLOCK)


def expect_release(rig, job, end):
    """Whatever `job` holds must leave the books and the card when `end` is called."""
    size = 4 * BLOCK
    job.do(f"alloc={size}M")
    meter = Meter(rig.uuid, job.pid)
    held, measured = rig.charged(), meter.read()
    end()
    left = rig.settled(rig.charged, lambda charged: charged == 0)
    fall = rig.settled(lambda: measured - meter.read(), lambda fall: fall >= size - SLACK)
    note(f"gpuquota went from {held:g} to {left:g} MiB; {meter.name} fell by {fall} MiB")
    expect(left == 0, "gpuquota still charges for it")
    expect(fall >= size - SLACK, f"{meter.name} still shows it")


def memory_goes_at_exit(rig):
    for end in ("finish", "kill"):
        job = rig.start()
        expect_release(rig, job, getattr(job, end))
    fill(rig, rig.start())


def memory_goes_with_its_context(rig):
    job = rig.start()
    job.do("create")
    expect_release(rig, job, lambda: job.do("destroy"))
    expect_release(rig, job, lambda: job.do("release", "retain"))
    expect_release(rig, job, lambda: job.do("reset", "retain"))
    fill(rig, job)


def pitched_and_managed_memory_count(rig):
    job = rig.start()
    steps = [f"{kind}={SMALL}M" for kind in ("pitched", "managed")]
    for step in steps:
        before = rig.charged(job)
        job.do(step)
        growth = rig.charged(job) - before
        note(f"{step}: gpuquota {growth:+g} MiB")
        expect(growth == SMALL, f"gpuquota should show {SMALL:+} MiB")
        job.do("free")
    fill(rig, job)
    for step in steps:
        refuse(rig, job, step)


def status_lists_the_gpus_as_nvidia_smi_does(rig):
    job = rig.start()
    job.do(f"alloc={BLOCK}M")
    theirs, status = smi("gpu", "index", "uuid", "name", "memory.total"), rig.status()
    expect(not status["warnings"], f"status warns: {status['warnings']}")
    ours = {gpu["index"]: gpu for gpu in status["gpus"]}
    expect(sorted(ours) == sorted(row[0] for row in theirs), f"gpuquota has GPUs {sorted(ours)}")
    for index, uuid, name, total in theirs:
        gpu = ours[index]
        size = gpu["capacity"] / MIB
        note(f"gpuquota:   GPU {index}, {gpu['uuid']}, {gpu['name']}, {size:.0f} MiB")
        note(f"nvidia-smi: GPU {index}, {uuid}, {name}, {total} MiB")
        expect((gpu["uuid"], gpu["name"]) == (uuid, name), f"GPU {index} is another card")
        expect(isinstance(total, str) or abs(size - total) <= 1, f"GPU {index} has another size")
    used = [ours[row["gpu"]]["uuid"] for row in status["processes"] if row["pid"] == job.pid]
    expect(used == [rig.uuid], f"the job is on {rig.uuid}, but is listed on {used}")


FOR_EVERY_PROGRAM = (
    is_stopped_at_the_limit_and_recovers,
    is_capped_by_gpuquota_run,
    two_processes_share_user_mem,
    growth_matches_nvidia_smi,
    memory_goes_at_exit,
)
FOR_THE_DRIVER_API = (
    memory_goes_with_its_context,
    pitched_and_managed_memory_count,
    status_lists_the_gpus_as_nvidia_smi_does,
)
