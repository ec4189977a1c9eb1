# SPDX-License-Identifier: MIT
"""Which GPUs a plain program is shown, and in which order."""

import random
import re
import shutil
import struct

import pytest
from lab import ALICE, BOB, CAROL, OUT_OF_MEMORY, G, M, eventually, stop
from simulator import Simulator

AT_START = "os.environ.get('CUDA_VISIBLE_DEVICES')"
POOL = "__import__('concurrent.futures').futures.ThreadPoolExecutor(8)"


def shown(lab, *wrapper, **options):
    """The GPUs of a program that starts CUDA and ends."""
    program = lab.program(*wrapper, **options)
    gpus = program("gpus()")
    program.finish()
    return gpus


def test_only_what_can_be_used_is_shown(machine):
    machine.set_policy("[gpu 0]\nowner = @phd\n[gpu 1]\nowner = bob\nlend = yes\n")
    assert shown(machine, uid=BOB) == [0, 1, 2, 3]
    assert shown(machine, uid=ALICE) == [0, 2, 3]
    assert shown(machine, uid=CAROL) == [2, 3]
    assert machine.program(uid=CAROL)(AT_START) == "2,3"
    machine.tool("set", "gpu:2", "closed=new fan")
    assert shown(machine, uid=CAROL) == [3]
    assert machine.program(uid=CAROL, env={"CUDA_VISIBLE_DEVICES": 1})("take(1 << 20)") == 0

    stubborn = machine.program(uid=CAROL, env={"CUDA_VISIBLE_DEVICES": 0})
    assert stubborn("take(1 << 20)") == OUT_OF_MEMORY
    assert "GPU 0 belongs to others" in stubborn.stderr
    machine.tool("set", "carol", "mode=watch", "user_gpu_count=1")
    assert shown(machine, uid=CAROL) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "policy",
    [
        "[default]\nallowed_gpus = none\n",
        "[default]\nuser_gpu_count = 0\n",
        "[gpu 0-3]\nowner = bob\n",
        "[default]\nallowed_gpus = 2\nplacement = spread\n[gpu 2]\nclosed = fan\n",
    ],
)
def test_if_no_gpu_would_remain_none_is_hidden(machine, policy):
    machine.set_policy(policy)
    for wrapper in ([], [machine.gpuquota, "run", "-q"]):
        program = machine.program(*wrapper)
        assert program("gpus()") == [0, 1, 2, 3]
        assert program("take(1 << 20)") and "gpuquota: GPU 0 " in program.stderr


def test_most_room_comes_first_and_the_count_is_known_at_the_start(machine):
    early = machine.program()
    assert len(early(AT_START).split(",")) == 2
    for gpu, size in enumerate([6, 5, 1, 3]):
        machine.fill(gpu, size * G)
    assert early("gpus()") == [2, 3]
    assert [int(word) for word in early("variable()").split(",")] == [2, 3]
    early.finish()

    machine.tool("set", "default", "user_gpu_count=max", "placement=spread")
    assert shown(machine) == [2, 3, 1, 0]
    machine.tool("set", "default", "user_gpu_count=2", "placement=off")
    assert shown(machine) == [0, 1, 2, 3] and machine.program()(AT_START) is None


def test_the_users_own_gpus_are_kept_and_their_limit_counts_as_room(machine):
    machine.tool("set", "default", "user_mem_per_gpu=4G")
    machine.fill(3, 3 * G, uid=ALICE)
    machine.fill(0, 2 * G)
    machine.fill(1, G)
    machine.fill(2, 4 * G)
    assert shown(machine) == [1, 3]
    machine.fill(2, M, uid=ALICE)
    assert shown(machine) == [2, 3]

    # Some launchers turn the list that they start with into plain numbers for their workers.
    eventually(lambda: machine.program()(AT_START) == "02,03")


@pytest.mark.parametrize("count", [1, 2, "max"])
@pytest.mark.parametrize("manner", ["together", "late", "staggered"])
def test_sixteen_programs_of_eight_users_just_fit(machine, count, manner):
    machine.sim.set(context_cost=64 * M)
    machine.set_policy(f"[default]\nuser_gpu_count = {count}\nplacement = spread\n")
    chance = random.Random(f"{count} {manner}")
    uids = chance.sample([62000 + i // 2 for i in range(16)], 16)
    actors = [machine.actor(None, uid=uid) for uid in uids]
    size, waiting = 2 * G - 64 * M, []
    for actor in actors:
        actor.send("use", 0)
        if manner == "together":
            actor.send("cuMemAlloc_v2", "&", size)
        waiting.append(actor)
        if manner == "staggered":
            assert actor.receive() == [0], actor.stderr
            while waiting and chance.random() < 0.5:
                waiting.pop(chance.randrange(len(waiting))).alloc(size)
    if manner != "staggered":
        assert [actor.receive() for actor in actors] == [[0]] * 16
    for actor in waiting:
        code, _ = actor.receive() if manner == "together" else actor("cuMemAlloc_v2", "&", size)
        assert code == 0, actor.stderr
    assert [machine.sim.held(gpu) for gpu in range(4)] == [8 * G] * 4


@pytest.mark.parametrize("count", [1, 2, "max"])
@pytest.mark.parametrize(
    "cards, taken, users",
    [([8] * 4, {0: 4}, 7), ([24, 24, 48, 48], {}, 6), ([24] * 4, {0: 12, 2: 12}, 6)],
    ids=["partly used", "unlike", "large programs"],
)
def test_a_class_that_starts_cuda_before_anybody_allocates_just_fits(
    machine, count, cards, taken, users
):
    machine.kill_daemon()
    machine.sim = Simulator(machine.sim.path, [size * G for size in cards])
    machine.start_daemon()
    for gpu, size in taken.items():
        machine.fill(gpu, size * G)
    machine.set_policy(f"[default]\nuser_gpu_count = {count}\nplacement = spread\n")
    uids = random.Random(count).sample([62000 + i // 2 for i in range(2 * users)], 2 * users)
    for actor in [machine.actor(uid=uid) for uid in uids]:
        actor.alloc((sum(cards) - sum(taken.values())) * G // len(uids))


def test_a_list_from_before_a_change_keeps_its_length_only_for_pytorch(own, cc):
    own.write_policy("[default]\nallowed_gpus = 3\n")
    env = {"LD_PRELOAD": own.shim, "CUDA_VISIBLE_DEVICES": "0,1", "GPUQUOTA_PINNED": "0,1"}
    assert own.program(env=env)("gpus()") == [3]
    library = cc("libc10_cuda.so", "")
    assert own.program(env=env)(f"ctypes.CDLL('{library}') and gpus()") == [3, 0]


def test_programs_that_open_all_they_see_stay_within_the_count(machine):
    programs = [machine.program(uid=uid) for uid in (ALICE, BOB, CAROL) * 3]
    assert all(len(program("gpus()")) == 2 for program in programs)
    for device in (0, 1):
        assert [program(f"take(1 << 20, {device})") for program in programs] == [0] * 9


def test_a_number_that_is_typed_stands_even_if_it_is_the_one_inherited(machine):
    machine.tool("set", "default", "user_gpu_count=1")
    program = machine.program()
    number = int(program(AT_START))
    in_shell = machine.program("sh", "-c", f'read go; CUDA_VISIBLE_DEVICES={number} exec "$@"', "-")
    machine.fill(number, 7 * G)
    program(f"choose('{number}')")
    in_shell.send("go")
    assert program("gpus()") == in_shell("gpus()") == [number]
    assert shown(machine, uid=BOB) != [number]
    for hidden in ("", "-1"):
        assert shown(machine, env={"CUDA_VISIBLE_DEVICES": hidden}) == []


def test_slurms_list_is_left_alone(machine):
    machine.fill(0, 7 * G)
    inherited = {"CUDA_VISIBLE_DEVICES": "00,01", "GPUQUOTA_PINNED": "00,01", "SLURM_JOB_ID": 7}
    assert shown(machine, env=inherited) == [0, 1]


@pytest.mark.parametrize("outage", ["dead", "stopped"])
def test_without_the_daemon_the_list_from_the_start_stands(machine, outage):
    program = machine.program()
    at_start = [int(word) for word in program(AT_START).split(",")]
    machine.fill(at_start[0], 7 * G)
    machine.kill_daemon() if outage == "dead" else stop(machine.daemon_pid())
    assert program("gpus()") == at_start


def test_a_program_without_cuda_never_talks_to_the_daemon(machine):
    if not shutil.which("strace"):
        pytest.skip("there is no strace")
    trace = machine.run("strace", "env", "-i", "printenv", "CUDA_VISIBLE_DEVICES", uid=ALICE)
    assert re.fullmatch(r"0\d,0\d\n", trace.stdout) and "socket(" not in trace.stderr


def test_a_personal_daemon_places_too(own, cc):
    preload = {"LD_PRELOAD": own.shim}
    own.write_policy("[default]\nuser_gpu_count = 2\n")
    own.sim.set(nvml_init_delay_ms=1500)
    own.holder(5 * G, env={"LD_PRELOAD": None})
    assert shown(own, env=preload) == [1, 0]
    assert shown(own, own.gpuquota, "run", "-q") == [1, 0]
    assert "CUDA_VISIBLE_DEVICES=01,00\n" in own.tool("env").stdout
    assert own.program(env=preload)("nvml_count()") == 4


def test_pytorch_without_the_variable_counts_as_many_gpus_as_it_gets(own, cc):
    def pytorch(**env):
        program = own.program(env={"LD_PRELOAD": own.shim, **env})
        program(f"bool(ctypes.CDLL('{library}'))")
        return program

    library = cc("libc10_cuda.so", "")
    own.write_policy("[default]\nuser_gpu_count = 2\n")
    early, late, honest, stubborn = pytorch(), pytorch(), pytorch(GPUQUOTA_REAL_NVML=1), pytorch()
    assert early("nvml_count(), len(gpus()), nvml_count()") == [2, 2, 4]
    assert len(early(AT_START).split(",")) == 2
    # If only another thread runs, os.environ may still lack the list.
    count = f"len(gpus()), min(nvml_count(), len(({AT_START} or ',,,').split(',')))"
    assert late(f"{POOL}.submit(lambda: ({count})).result()") == [2, 2]
    assert honest("nvml_count(), len(gpus())") == [4, 4]
    assert stubborn("nvml_count(), choose('3'), nvml_count(), gpus()") == [2, None, 4, [3]]


def test_a_process_that_a_cgroup_keeps_from_some_gpu_is_left_what_it_has(machine, cc):
    source = """#include <errno.h>
    #include <string.h>
    int access(const char *path, int mode) {
        errno = EPERM;
        return strcmp(path, "/dev/nvidia1") ? faccessat(-100, path, mode, 0) : -1;
    }"""
    program = machine.program(env={"LD_PRELOAD": cc("denying.so", source)})
    assert program("len(gpus()), variable()") == [4, None]


def test_the_doctor_counts_all_gpus_and_env_says_when_none_is_open(own):
    own.write_policy("[default]\nuser_gpu_count = 1\n")
    doctor = own.spawn(own.gpuquota, "doctor", env={"LD_PRELOAD": own.shim}, stdout=-1, text=True)
    assert ", 4 GPUs" in next(line for line in doctor.stdout.readlines() if "CUDA 1" in line)
    own.set_policy("[default]\nallowed_gpus = 2\n[gpu 2]\nclosed = fan\n")
    env = own.tool("env")
    assert env.stdout == "" and "no GPU is open to you now (allowed_gpus = 2)" in env.stderr


def test_threads_that_start_cuda_together_are_placed_once(own):
    own.write_policy("[default]\nplacement = spread\n")
    own.fill(0, 5 * G)
    own.sim.set(init_delay_ms=50)
    program = own.program(env={"LD_PRELOAD": own.shim})
    assert program(f"list({POOL}.map(gpus, range(8)))") == [[1, 2, 3, 0]] * 8
    assert program("variable()") == "01,02,03,00"


def test_a_cuinit_that_has_to_load_the_driver_is_placed_too(own, cc):
    source = """int cuInit(unsigned);
    #pragma weak cuInit
    int main(void) {
        int count = 0, code = cuInit(0);
        ((int (*)(int *))dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuDeviceGetCount"))(&count);
        printf("%d %d", code, count);
    }"""
    own.write_policy("[default]\nuser_gpu_count = 2\n")
    assert own.run(cc("weak", source), env={"LD_PRELOAD": own.shim}).stdout == "0 2"


@pytest.mark.parametrize("blind", [{"nvml": "absent"}, {"mig_gpus": 1}], ids=["none", "MIG"])
def test_where_nvml_cannot_tell_the_room_only_the_pin_applies(own, blind):
    own.sim.set(**blind)
    own.write_policy("[default]\nuser_gpu_count = 1\nallowed_gpus = 1,2\n")
    assert shown(own, own.gpuquota, "run", "-q") == [1, 2]
    with own.connect() as link:
        link.send(struct.pack("=BBH12x32xI44x", 12, 1, 0, 1))  # PLACE, only to look
        assert struct.unpack_from("=III", link.recv(4096)) == (0, 0, 0)


@pytest.mark.parametrize(
    "policy",
    ["[gpu 0]\nowner = 61002\n", "[gpu 0]\nclosed = fan\n", "[default]\nallowed_gpus = 1-3\n"],
)
def test_a_program_that_starts_without_a_list_is_shown_only_what_it_can_use(own, cc, policy):
    own.write_policy(policy)
    library = cc("libc10_cuda.so", "")
    plain, pytorch = (own.program(env={"LD_PRELOAD": own.shim}) for _ in range(2))
    assert (plain("gpus()"), plain("take(1 << 20)"), plain("variable()")) == ([1, 2, 3], 0, "1,2,3")
    assert pytorch(f"ctypes.CDLL('{library}') and nvml_count(), gpus()") == [3, [1, 2, 3]]


def test_a_notebook_from_before_a_gpu_was_closed_goes_elsewhere(machine):
    machine.set_policy("")
    notebook = machine.program()
    assert notebook(AT_START) is None
    machine.tool("set", "gpu:0", "closed=new fan")
    assert notebook("gpus(), take(1 << 20)") == [[1, 2, 3], 0]


def test_a_program_that_never_went_to_its_gpu_does_not_tie_its_user_to_a_closed_one(machine):
    machine.tool("set", "default", "user_gpu_count=1")
    assert machine.program()("gpus()") == [0]
    machine.tool("set", "gpu:0", "closed=new fan")
    assert machine.program()("gpus(), take(1 << 20)") == [[1], 0]


# Once the file "later" exists, ten minutes have passed for the clocks and for the timers.
LATER = """#include <sys/timerfd.h>
#include <unistd.h>
#define REAL(name) ((typeof(name) *)dlsym(RTLD_NEXT, #name))
#define SKIPPED (access(FOLDER "/later", F_OK) ? 0 : 601)
int clock_gettime(clockid_t clock, struct timespec *now) {
    int ret = REAL(clock_gettime)(clock, now);
    now->tv_sec += clock == CLOCK_MONOTONIC ? SKIPPED : 0;
    return ret;
}
int timerfd_settime(int fd, int flags, const struct itimerspec *when, struct itimerspec *old) {
    struct itimerspec real = *when;
    if (flags && real.it_value.tv_sec && (real.it_value.tv_sec -= SKIPPED) < 1)
        real.it_value.tv_sec = 1;
    return REAL(timerfd_settime)(fd, flags, &real, old);
}"""


def test_a_program_that_only_counted_the_gpus_long_ago_does_not_tie_its_user(machine, cc):
    machine.tool("set", "default", "user_gpu_count=1")
    machine.kill_daemon()
    machine.start_daemon(env={"LD_PRELOAD": cc("later.so", LATER, f'-DFOLDER="{machine.dir}"')})
    assert machine.program()("gpus()") == [0]
    (machine.dir / "later").touch()
    machine.fill(0, 2 * G)
    assert shown(machine) == [0]
    machine.fill(0, 5 * G + 512 * M)
    assert machine.program()("gpus(), take(1 << 30)") == [[1], 0]


def test_pythons_copy_of_the_environment_follows_the_choice(machine):
    program = machine.program()
    for entry in program(AT_START).split(","):
        machine.fill(int(entry), 7 * G)
    gpus = program("gpus()")
    assert [int(word) for word in program(AT_START).split(",")] == gpus
    assert program("os.environ['GPUQUOTA_PINNED']") == program(AT_START)


def test_a_default_in_the_script_yields_to_the_list(machine):
    machine.fill(0, 7 * G)
    program = machine.program()
    program("os.environ.setdefault('CUDA_VISIBLE_DEVICES', '0')")
    assert 0 not in program("gpus()")


def test_a_launcher_that_removes_the_variable_counts_all_gpus(machine, cc):
    """DeepSpeed looks for the numbers that it has taken out among those that PyTorch counts."""
    library = cc("libc10_cuda.so", "")
    for wrapper in ([], [machine.gpuquota, "run", "-q", "--on", "2,3"]):
        program = machine.program(*wrapper)
        program(f"ctypes.CDLL('{library}') and os.environ.pop('CUDA_VISIBLE_DEVICES')")
        assert program("nvml_count()") == 4
        assert len(program("gpus()")) == (2 if wrapper else 4)


def test_the_list_keeps_its_meaning_in_another_order_while_the_daemon_is_down(machine):
    machine.sim.set(fast_gpus=1 << 3)
    program = machine.program()
    at_start = [int(word) for word in program(AT_START).split(",")]
    program("os.environ.update(CUDA_DEVICE_ORDER='FASTEST_FIRST')")
    machine.kill_daemon()
    assert program("gpus()") == at_start
