# SPDX-License-Identifier: MIT
"""What must hold on a real card. Every size is in MiB.

The quota has room for the contexts of two programs, which take 100 to 600 MiB each and more with a
framework's kernels. Blocks are multiples of 2 MiB, which the driver does not round.
"""

import parking
from report import Skipped, expect, note
from rig import MIB, USER_MEM, unchecked
from smi import Meter, card_used, process_used, smi

ARENA_USER_MEM = 6144  # A quarter of USER_MEM would hardly hold JAX's context and code.
JOB_MEM = 2048
BLOCK = 128
SMALL = 16  # Managed memory beyond what is free can hang a card.
SLACK = 16  # Page tables, and code that is loaded late.
POOL_STEP = 32  # A pool asks for up to this much more than a block.
ROUTES = ("alloc", "pitched", "managed", "pooled", "mapped", "array", "graph")


def take_until_refused(rig, job, total):
    """Returns what the program saw as free beforehand."""
    free, seen = job.info()
    expect(seen == total, f"the program sees a total of {seen} MiB, not {total}")
    for _ in range(total // BLOCK + 1):
        answer = job.ask(f"alloc={BLOCK}M")
        if answer != "ok":
            break
    expect(answer == rig.program.out_of_memory, f"a block past the limit: {answer}")
    return free


def fill(rig, job, total=USER_MEM, account="users"):
    """Takes blocks until one is refused, which must be the first that does not fit."""
    free = take_until_refused(rig, job, total)
    charged = rig.charged(account=account)
    note(f"saw {free} of {total} MiB free; refused {BLOCK} MiB at {charged:g} MiB")
    expect(charged > total - BLOCK - POOL_STEP, "the refusal came before the limit")
    expect(charged <= total + SLACK, "the refusal came after the limit")


def refuse(rig, job, step):
    answer = job.ask(step)
    expect(answer == rig.program.out_of_memory, f"{step} past the limit: {answer}")


def expect_told(rig, job, rule):
    """Without its daemon the shim would stop a lone job at the same limit, and say so."""
    # The shim may hold its message back while it waits to see whether the program tries again.
    said = rig.settled(job.errors, lambda said: rule in said)
    expect("gpuquota: refused" in said and rule in said, f"no refusal names {rule}")
    expect("daemon" not in said and "gpuquotad" not in said, "the job had no daemon")


class Comparison:
    """gpuquota's figure for a job, held against nvidia-smi's to within 1% or SLACK.

    Where nvidia-smi lists other pids, gpuquota cannot see the job's overhead, and only the growth
    of the two is compared.
    """

    def __init__(self, rig, job):
        self.rig, self.job, self.meter = rig, job, Meter(rig.card.uuid, job.pid)
        self.offset = 0 if self.meter.by_pid else self.meter.read() - rig.charged(job)

    def check(self, when):
        """Returns gpuquota's figure."""

        def agree(figures):
            return abs(figures[0] - figures[1]) <= max(SLACK, figures[1] / 100)

        ours, theirs = self.rig.settled(
            lambda: (self.rig.charged(self.job), self.meter.read() - self.offset), agree
        )
        note(f"{when}: gpuquota {ours:g} MiB, {self.meter.name} {theirs:g} MiB")
        expect(agree((ours, theirs)), f"{self.meter.name} disagrees")
        return ours


def is_stopped_at_the_limit_and_recovers(rig):
    job = rig.start()
    fill(rig, job)
    expect_told(rig, job, "user_mem")
    job.do("free", "free", rig.program.work, f"alloc={BLOCK}M")
    expect(job.finish() == 0, "the program did not exit cleanly")


def arena_start(rig):
    """Returns a job and its quota, which is large enough for a job that takes most at once."""
    total = min(ARENA_USER_MEM, rig.card.room)
    rig.limit(total)
    return rig.start(), total


def sizes_itself_to_the_quota(rig):
    """It takes three quarters at once. Code that is loaded later may overrun the last quarter."""
    job, total = arena_start(rig)
    comparison = Comparison(rig, job)
    comparison.check(f"at the start, under {total} MiB")
    take_until_refused(rig, job, total)
    charged, overhead = comparison.check("when full"), rig.overhead(job)
    note(f"its context and code take {overhead:g} MiB, and {total - charged:g} MiB are left")
    expect(charged - overhead > total / 2, "it took less than half of the quota")
    expect(charged - overhead <= total * 3 / 4 + BLOCK, "it took more than its three quarters")
    job.do("free", "free", rig.program.work, f"alloc={BLOCK}M")


def device_properties_show_the_quota(rig):
    job = rig.start()
    total = job.ask("properties")
    expect(total == f"{USER_MEM} MiB", f"they show {total}")
    rig.limit(JOB_MEM)
    note(f"after a change from {USER_MEM} to {JOB_MEM} MiB they show {job.ask('properties')}")


def limit_change(rig, job, user_mem):
    """Returns the total that the program sees afterwards."""
    rig.limit(user_mem)
    free, total = job.info()
    note(f"it holds {rig.charged(job):g} MiB under {user_mem}, and sees {free} of {total} MiB free")
    return total


def the_total_is_never_less_than_what_is_held(rig):
    """No card can be in that state, and PyTorch's cudaMallocAsync backend asserts as much."""
    job = rig.start()
    job.do(f"alloc={10 * BLOCK}M")
    total = limit_change(rig, job, 8 * BLOCK)
    expect(total >= 10 * BLOCK, "after its limit fell, it is told of a total below what it holds")


def survives_a_lowered_limit(rig):
    """The limit falls below what the program holds. It may be refused more, but must not crash."""
    job, sizing = rig.start(), rig.program.sizing
    if sizing and rig.card.simulated:
        unchecked(rig.program, "cuDNN's search for a workspace")
        sizing = ()
    job.do(*sizing[:1], f"alloc={10 * BLOCK}M")
    limit_change(rig, job, 8 * BLOCK)
    refuse(rig, job, f"alloc={BLOCK}M")
    for step in sizing[1:]:
        answer = job.ask(step)
        note(f"sizing a workspace above the limit: {answer}")
        expect(answer in ("ok", rig.program.out_of_memory), f"{step}: {answer}")
    limit_change(rig, job, USER_MEM)
    job.do(rig.program.work, f"alloc={BLOCK}M")


def can_use_a_raised_limit(rig):
    """An expandable segment has addresses for 9/8 of the first total, and the block is larger."""
    first = USER_MEM // 2
    rig.limit(first)
    job = rig.start()
    expect(limit_change(rig, job, USER_MEM) == USER_MEM, "it does not see the new limit")
    step = f"alloc={first * 9 // 8 + BLOCK // 2}M"
    answer = job.ask(step)
    expect(answer == "ok", f"{step} is within the new limit, but gives: {answer}")


def keeps_its_arena_when_the_limit_changes(rig):
    """It goes on in what it took at the start. Whether a higher limit helps it is only printed."""
    job, total = arena_start(rig)
    job.do(f"alloc={BLOCK}M")
    limit_change(rig, job, total // 2)
    job.do(f"alloc={BLOCK}M")
    limit_change(rig, job, 2 * total)
    note(f"a block beyond its arena: {job.ask(f'alloc={total * 3 // 8 * 2}M')}")


def is_capped_by_gpuquota_run(rig):
    job = rig.start(mem=JOB_MEM)
    fill(rig, job, JOB_MEM, "jobs")
    expect_told(rig, job, "gpuquota run --mem")
    expect(job.finish() == 0, "the job did not exit cleanly")


def stays_on_the_gpu_of_its_job(rig):
    """The shim changes a UUID only in cuInit(), so this fails if CUDA reads the variable sooner."""
    run = [rig.build / "gpuquota", "run", f"--mem={JOB_MEM}M", "--"]
    no_card = "CUDA_VISIBLE_DEVICES=GPU-00000000-0000-0000-0000-000000000000"
    job = rig.spawn([*run, "env", no_card, *rig.program.command])
    job.do(rig.program.work)
    expect(job.info()[1] == JOB_MEM, "it does not see the size of its job")
    expect("runs there as cuda:0" in job.errors(), "it was not told")


def a_monitor_sees_the_whole_card(rig):
    """The shim would take nvidia-smi for a CUDA program if that loaded libcuda by itself."""
    rig.start()
    env = {**rig.env, "LD_PRELOAD": str(rig.build / "libgpuquota.so")}
    plain, preloaded = (
        smi("gpu", "uuid", "memory.total"),
        smi("gpu", "uuid", "memory.total", env=env),
    )
    expect(preloaded == plain, f"under the shim nvidia-smi shows {preloaded}, not {plain}")


def two_processes_share_user_mem(rig):
    first, second = rig.start(), rig.start()
    first.do(f"alloc={4 * BLOCK}M")
    fill(rig, second)
    refuse(rig, first, f"alloc={2 * BLOCK}M")
    note(f"they hold {rig.charged(first):g} and {rig.charged(second):g} MiB")
    expect_told(rig, second, f"pid {first.pid}")
    first.do("free")
    second.do(f"alloc={3 * BLOCK}M")


def status_matches_nvidia_smi(rig):
    job = rig.start()
    comparison = Comparison(rig, job)
    base = comparison.check("at the start")
    note(f"of which overhead: {rig.overhead(job):g} MiB")

    def compare(when, wanted):
        growth = comparison.check(when) - base
        expect(abs(growth - wanted) <= POOL_STEP + SLACK, f"it should have grown by {wanted} MiB")

    job.do(f"alloc={BLOCK}M")
    compare("after one block", BLOCK)
    job.do(f"alloc={4 * BLOCK}M")
    compare("after a larger one", 5 * BLOCK)
    refuse(rig, job, f"alloc={USER_MEM - 4 * BLOCK}M")
    compare("after a refusal", 5 * BLOCK)
    job.do("free")
    if rig.program.may_keep_freed:
        comparison.check("after a free")
    else:
        compare("after a free", BLOCK)


def expect_release(rig, job, end, wanted=0):
    """When `end` is called, a block must leave the card, and the job's charge fall to `wanted`."""
    size = 4 * BLOCK
    job.do(f"alloc={size}M")
    meter = Meter(rig.card.uuid, job.pid)
    held, measured = rig.charged(job), meter.read()
    end()
    most = wanted and wanted + SLACK
    left = rig.settled(lambda: rig.charged(job), lambda charged: charged <= most)
    fall = rig.settled(lambda: measured - meter.read(), lambda fall: fall >= size - SLACK)
    note(f"gpuquota went from {held:g} to {left:g} MiB; {meter.name} fell by {fall} MiB")
    expect(left <= most, "gpuquota still charges for it")
    expect(fall >= size - SLACK, f"{meter.name} still shows it")


def memory_goes_at_exit(rig):
    for end in ("finish", "kill"):
        job = rig.start()
        expect_release(rig, job, getattr(job, end))
    fill(rig, rig.start())


def what_a_forked_child_keeps_is_charged(rig):
    """The driver frees a dead process's memory only when no child has its device files open."""
    size, uuid = 4 * BLOCK, rig.card.uuid
    # The user's other job keeps the daemon and its sampler at work.
    other, parent = rig.start(), rig.start()
    parent.do(f"alloc={size}M", "fork")
    used = card_used(uuid)

    def fall():
        return rig.settled(lambda: used - card_used(uuid), lambda fall: fall >= size - SLACK)

    def charged():
        return rig.charged() - rig.charged(other)

    parent.kill()
    fallen = fall()
    note(f"with the parent killed and its child alive, the card's use fell by {fallen} MiB")
    note(f"under the dead pid nvidia-smi has {process_used(uuid, parent.pid) or 0} MiB")
    kept, warnings = charged(), rig.status()["warnings"]
    note(f"gpuquota charges {kept:g} MiB for it, and warns of {'; '.join(warnings) or 'nothing'}")
    parent.finish()
    expect(fall() >= size - SLACK, "the memory stays on the card even after the child's end")
    expect(
        fallen >= size - SLACK or kept >= size,
        "the child keeps the dead job's memory on the card, and gpuquota charges it to nobody",
    )
    left = rig.settled(charged, lambda left: left <= SLACK)
    expect(left <= SLACK, f"after the child's end gpuquota still charges {left:g} MiB")


def pending_start(rig):
    """A job that has a free pending of over half its room. Returns it, the room and the size."""
    job = rig.start()
    room = job.info()[0]
    size = room * 6 // 10 // POOL_STEP * POOL_STEP
    job.do(f"pending={size}M")
    if rig.card.simulated:
        unchecked(rig.program, "that a free waits behind a running kernel")
    else:
        expect("pending" in job.ask("pool"), "the free did not stay pending, so nothing was tried")
    return job, room, size


def pending_frees_do_not_pass_the_limit(rig):
    """One buffer at a time, on three streams in turn. A card of the quota's size would reuse it."""
    job, room, size = pending_start(rig)
    tries = [(job.ask(f"pending={size}M"), job.ask("pool")) for _ in range(2)]
    for answer, pool in tries:
        note(f"{size} MiB on a further stream: {answer}; the pool has {pool}")
        expect(answer == "ok", f"the pending free was not reused: {answer}")
    peak = max(int(pool.split()[0]) for _, pool in tries)
    expect(
        peak <= room + 2 * POOL_STEP,
        f"the pool grew past the limit, to {peak} MiB where there was room for {room}",
    )


def a_plain_request_beside_a_pending_free(rig):
    """Only prints. A probe makes the same request of a full card."""
    job, room, size = pending_start(rig)
    answer = job.ask(f"alloc={size}M")
    note(f"{size} of {room} MiB are being freed, and a request for as much gives: {answer}")
    expect(answer in ("ok", rig.program.out_of_memory), f"alloc: {answer}")


def memory_goes_with_its_context(rig):
    job = rig.start()
    bare = rig.charged(job)
    job.do("create")
    expect_release(rig, job, lambda: job.do("destroy"), bare)
    expect_release(rig, job, lambda: job.do("release", "retain"), bare)
    expect_release(rig, job, lambda: job.do("reset", "retain"), bare)
    fill(rig, job)


def every_route_counts(rig):
    job = rig.start()
    comparison = Comparison(rig, job)
    base = rig.charged(job)
    for route in ROUTES:
        # NVML leaves managed memory out of a process's figure.
        managed = route == "managed"
        size, extra = (SMALL, 0) if managed else (BLOCK, POOL_STEP)
        job.do(f"{route}={size}M")
        growth = (rig.charged(job) if managed else comparison.check(route)) - base
        expect(size - 2 <= growth <= size + extra + SLACK, f"{route}: {growth:+g} MiB for {size}")
        job.do("free")
        left = rig.charged(job)
        expect(left <= base + SLACK, f"{route}: {left - base:g} MiB are still charged")
        base = left
    job.do(f"alloc={(job.info()[0] - SMALL // 2) // 2 * 2}M")
    for route in ROUTES:
        refuse(rig, job, f"{route}={SMALL}M")


def need_own_figure(rig, job):
    if not Meter(rig.card.uuid, job.pid).by_pid:
        raise Skipped("nvidia-smi gives no figure under the process's own pid")


def a_context_that_does_not_fit_is_refused(rig):
    first = rig.start()
    need_own_figure(rig, first)
    cost = rig.charged(first)
    if cost < 2 * SLACK:
        raise Skipped(f"a context takes only {cost:g} MiB here")
    first.do(f"alloc={(first.info()[0] - SLACK) // 2 * 2}M")
    second = rig.launch()
    second.finish()
    expect(rig.program.out_of_memory in second.errors(), "a second process got its context")
    expect_told(rig, second, "user_mem")
    note(f"a context of {cost:g} MiB was refused at {rig.charged():g} MiB")
    first.do("free")
    rig.start()


def a_process_without_the_shim_is_charged(rig):
    stranger = rig.start(shim=False)
    stranger.do(f"alloc={4 * BLOCK}M")
    need_own_figure(rig, stranger)
    job = rig.start()
    Comparison(rig, stranger).check("without the shim")
    expect([row["tracked"] for row in rig.rows(stranger)] == [False], "it is not shown untracked")
    fill(rig, job)
    expect(rig.charged(job) <= USER_MEM - 4 * BLOCK, "it left the whole quota to another process")


def takes_this_long(rig):
    """Only prints. Each side runs twice, in turn, so that noise can be told from a cost."""
    for shim in (False, True, False, True):
        job = rig.start(shim=shim)
        answer = job.ask("time")
        job.finish()
        expect(" us " in answer, f"time: {answer}")
        note(f"{'with' if shim else 'without'} the shim: {answer}")


def status_lists_the_gpus_as_nvidia_smi_does(rig):
    job = rig.start()
    job.do(f"alloc={BLOCK}M")
    theirs, status = smi("gpu", "index", "uuid", "name", "memory.total"), rig.status()
    warnings = status["warnings"] if Meter(rig.card.uuid, job.pid).by_pid else []
    expect(not warnings, f"status warns: {warnings}")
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
    expect(used == [rig.card.uuid], f"the job is on {rig.card.uuid}, but is listed on {used}")


def parks_and_wakes(rig):
    """It leaves the card by a checkpoint, under the shim, and must come back as it was."""
    job, _ = arena_start(rig)
    job.do(f"alloc={BLOCK}M", f"alloc={4 * BLOCK}M", "verify")
    comparison = Comparison(rig, job)
    comparison.check("before")
    answer = job.ask("park")
    if answer == parking.UNSUPPORTED:
        raise Skipped(answer)
    expect(answer == "ok", f"park: {answer}")
    meter = comparison.meter
    note(f"while parked: gpuquota {rig.charged(job):g} MiB, {meter.name} {meter.read()} MiB")
    job.do("wake", "verify", rig.program.work, f"alloc={BLOCK}M")
    comparison.check("afterwards")
