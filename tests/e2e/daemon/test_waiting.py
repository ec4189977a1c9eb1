# SPDX-License-Identifier: MIT
"""on_daemon_down = wait, the default: who waits, who does not, and what ends a wait."""

import os
import select
import signal
import subprocess
import sys

import pytest
from lab import ALICE, BOB, CAROL, ONE_GIB, OUT_OF_MEMORY, TIMEOUT, G, M, eventually, stop
from routes import start

pytestmark = pytest.mark.sanitized
WAITS = "It waits, and goes on by itself"
ALONE = "shared limits can be passed (as with on_daemon_down = local)"
IN_PYTHON = """
import ctypes, signal, sys, threading
cuda, context, pointer = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)

def grow():
    cuda.cuCtxSetCurrent(context)
    for _ in range(2):  # as an allocator that tries again
        cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(900 << 20))

print(0, flush=True)
sys.stdin.readline()
if sys.argv[1] == "main":
    grow()
elif sys.argv[1] == "both":
    threading.Thread(target=grow, daemon=True).start()
    sys.stdin.readline()
    # As asyncio.run() does, and Jupyter for each cell.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    print(0, flush=True)
    grow()
else:
    thread = threading.Thread(target=grow)
    thread.start()
    # As in a backward pass, the main thread is in C until the other has finished.
    ctypes.CDLL(None).sleep(1000)
"""
IN_A_POOL = """
#include <pthread.h>
#include <signal.h>
static void *context, *held, *more;
static void leave(int number) { exit(7); }
static void as_the_runtime_ends(void) { cuDevicePrimaryCtxRelease_v2(0); }
static void *other_thread(void *arg)
{
    cuCtxSetCurrent(context);
    getchar();
    printf("%d\\n", cuMemFreeAsync(held, NULL) ?: cuCtxSynchronize());
    fflush(stdout);
}
int main(int argc, char **argv)
{
    pthread_t thread;

    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    signal(SIGINT, leave);
    atexit(as_the_runtime_ends);
    printf("%d\\n", cuMemAllocAsync(&held, 64ul << 20, NULL));
    fflush(stdout);
    getchar();
    pthread_create(&thread, NULL, other_thread, NULL);
    cuMemAllocAsync(&more, 900ul << 20, NULL);
}
"""
HANDLERS = """
#include <signal.h>
#include <unistd.h>
static void handler(int number) { write(1, "1\\n", 2); }
int main(void)
{
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *context;
    struct sigaction set = { .sa_handler = handler, .sa_flags = SA_RESTART }, got;
    int res;

    sigaction(SIGINT, &set, NULL);
    ((int (*)(int))dlsym(cuda, "cuInit"))(0);
    res = ((int (*)(void **, int))dlsym(cuda, "cuDevicePrimaryCtxRetain"))(&context, 0);
    sigaction(SIGINT, NULL, &got);
    printf("%d %d\\n", res, got.sa_handler == handler && !(got.sa_flags & SA_SIGINFO));
}
"""


def starts_waiting(actor, *words):
    """Sends a call, and checks that the actor says that it waits, and does."""
    said = actor.stderr.count(WAITS)
    actor.send(*words)
    eventually(lambda: actor.stderr.count(WAITS) > said)
    assert not select.select([actor.process.stdout], [], [], 0.2)[0]


def crash(lab):
    """Kills a daemon that nobody else will start again, once it has left the limits."""
    lab.tool("reload")
    lab.kill_daemon()


def test_growth_waits_and_is_then_decided_by_the_daemon(lab):
    lab.write_policy(ONE_GIB + "[global]\ncontact = gpu-help@lab.example\n")
    lab.start_daemon("--system")
    holder, first, second = lab.holder(600 * M), lab.actor(), lab.actor()
    crash(lab)

    first.send("cuMemAlloc_v2", "&", 400 * M)
    starts_waiting(second, "cuMemAlloc_v2", "&", 500 * M)
    assert "If this lasts, ask for help: gpu-help@lab.example" in second.stderr
    assert lab.sim.held() == 600 * M

    # What a process holds stays usable, and what no daemon could allow is refused at once.
    holder.free(holder.pointer)
    holder.alloc(600 * M)
    assert holder.is_refused(500 * M)
    assert WAITS not in holder.stderr

    lab.start_daemon("--system")
    assert (first.receive()[0], second.receive()[0]) == (0, OUT_OF_MEMORY)
    assert second.stderr.count(WAITS) == second.stderr.count("the wait is over") == 1
    assert lab.sim.peak() == lab.current() == 1000 * M


@pytest.mark.slow
def test_a_stalled_daemon_is_waited_for_by_old_and_new_processes(lab):
    daemon = lab.start_daemon("--system")
    old = lab.holder(300 * M)
    stop(daemon.pid)
    new = lab.actor(None)
    old.send("cuMemAlloc_v2", "&", 700 * M)
    starts_waiting(new, "use", 0)
    assert "is not answering" in new.stderr

    os.kill(daemon.pid, signal.SIGCONT)
    assert old.receive()[0] == new.receive()[0] == 0
    assert new.has_room(24 * M)


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy",
    ["process_mem = 1G", "user_mem = 100M\nmode = watch", "user_mem = 100M\nmode = off"],
)
def test_nobody_waits_whom_no_shared_limit_binds(system, policy):
    system.write_policy(f"[default]\n{policy}\n")
    system.start_daemon()
    old = system.actor(uid=ALICE)
    crash(system)
    new = system.actor(None, uid=BOB)
    old.send("cuMemAlloc_v2", "&", G)
    new.ok("use", 0)
    new.alloc(G)
    assert old.receive()[0] == 0
    assert old.stderr == new.stderr == ""
    assert old.is_refused(1) == new.is_refused(1) == ("process_mem" in policy)


@pytest.mark.slow
def test_a_booking_makes_growth_wait_on_its_gpu_and_while_it_lasts(system):
    system.write_policy("")
    system.start_daemon()
    old = system.actor(uid=ALICE)
    book = ("run", "-q", "--mem=4G", "sh", "-c", "echo 0; exec cat")
    jobs = [
        system.drive(system.gpuquota, book[0], f"--on={gpu}", *book[1:], uid=CAROL)
        for gpu in (0, 1)
    ]
    assert [job.receive() for job in jobs] == [[0], [0]]
    jobs[0].finish()
    eventually(lambda: len(system.status()["jobs"]) == 1)
    crash(system)

    new = system.actor(2, uid=BOB)
    new.alloc(G)
    old.alloc(G)
    for actor in (old, new):
        starts_waiting(actor, "use", 1)
    system.start_daemon()
    assert old.receive()[0] == new.receive()[0] == 0


@pytest.mark.slow
def test_user_gpu_count_makes_only_another_gpu_wait(lab):
    lab.write_policy("[default]\nuser_gpu_count = 1\nplacement = off\n")
    lab.start_daemon("--system")
    actor = lab.holder()
    crash(lab)
    actor.alloc(4 * G)
    starts_waiting(actor, "use", 1)
    lab.start_daemon("--system")
    assert actor.receive()[0] == OUT_OF_MEMORY


@pytest.mark.slow
def test_what_is_freed_above_a_lowered_limit_is_not_taken_again(lab):
    lab.start_daemon("--system")
    actor = lab.holder(800 * M)
    lab.set_policy("[default]\nuser_mem = 500M\n")
    lab.kill_daemon()
    assert actor.is_refused(1)
    actor.free(actor.pointer)
    assert actor.is_refused(800 * M)


@pytest.mark.slow
@pytest.mark.plain
@pytest.mark.parametrize(
    "sig, thread, code",
    [(signal.SIGINT, "main", -2), (signal.SIGTERM, "main", 7), (signal.SIGINT, "other", -2)],
)
def test_a_signal_ends_the_wait_of_python(lab, sig, thread, code):
    lab.start_daemon("--system")
    python = lab.drive(sys.executable, "-c", IN_PYTHON, thread, env={"LD_PRELOAD": lab.shim})
    python.receive()
    crash(lab)
    starts_waiting(python, "go")
    os.kill(python.pid, sig)
    assert python.process.wait(TIMEOUT) == code
    assert "a signal came while this program was waiting" in python.stderr
    assert lab.sim.peak() == 0


@pytest.mark.slow
@pytest.mark.plain
def test_a_handler_that_is_set_during_a_wait_is_watched_too(lab):
    lab.start_daemon()
    python = lab.drive(sys.executable, "-c", IN_PYTHON, "both", env={"LD_PRELOAD": lab.shim})
    python.receive()
    crash(lab)
    starts_waiting(python, "go")
    python.ok("go")

    def ends_by_ctrl_c():
        python.process.send_signal(signal.SIGINT)
        return python.process.poll() is not None

    assert not select.select([python.process.stdout], [], [], 0.5)[0]
    eventually(ends_by_ctrl_c, 10)


@pytest.mark.slow
@pytest.mark.plain
@pytest.mark.parametrize("frees", [False, True])
def test_a_pool_that_waits_holds_up_neither_a_free_nor_an_exit(lab, cc, frees):
    lab.start_daemon()
    flags = ("-std=gnu89", "-pthread", lab.build / "sim/libcuda.so.1")
    program = lab.drive(cc("pool", IN_A_POOL, *flags), env={"LD_PRELOAD": lab.shim})
    program.receive()
    crash(lab)
    starts_waiting(program)
    if frees:
        program.ok()
    os.kill(program.pid, signal.SIGINT)
    assert program.process.wait(TIMEOUT) == 7


@pytest.mark.slow
def test_pools_and_graphs_wait_and_are_then_decided_by_the_daemon(lab):
    lab.start_daemon()
    actors = pool, graph, large = start(lab), start(lab), start(lab)
    launch = ("cuGraphLaunch", graph.instantiate(graph.graph(128)), 0)
    holder = lab.holder(512 * M)
    crash(lab)

    starts_waiting(pool, "cuMemAllocAsync", "&", 128 * M, 0)
    starts_waiting(graph, *launch)
    starts_waiting(large, "cuMemAllocAsync", "&", 768 * M, 0)
    assert lab.sim.peak() == 512 * M
    lab.start_daemon()
    assert [actor.receive()[0] for actor in actors] == [0, 0, OUT_OF_MEMORY]
    assert large.stderr.count("gpuquota: refused") == 1
    assert lab.current() == lab.sim.peak() == 768 * M
    assert holder.has_room(256 * M)


@pytest.mark.slow
@pytest.mark.plain
@pytest.mark.parametrize("interrupted", [False, True])
def test_the_program_gets_its_signal_and_its_handler_back(system, cc, interrupted):
    system.start_daemon()
    crash(system)
    program = system.drive(cc("handlers", HANDLERS), uid=ALICE)
    eventually(lambda: WAITS in program.stderr)
    if interrupted:
        os.kill(program.pid, signal.SIGINT)
        assert program.receive() == [1]
    else:
        system.start_daemon()
    assert program.receive() == [OUT_OF_MEMORY * interrupted, 1]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["stopped", "removed after a crash"])
def test_an_admin_who_stops_gpuquota_stalls_nobody(system, how):
    system.start_daemon()
    old = system.actor(uid=ALICE)
    if how == "stopped":
        system.kill_daemon(signal.SIGTERM)
        old.send("cuMemAlloc_v2", "&", G)
    else:
        crash(system)
        starts_waiting(old, "cuMemAlloc_v2", "&", G)
        system.socket.unlink()
    new = system.actor(uid=ALICE)
    assert old.receive()[0] == 0
    assert new.has_room(G)
    assert ALONE in old.stderr and ALONE in new.stderr


@pytest.mark.slow
@pytest.mark.plain
@pytest.mark.parametrize(
    "sandbox",
    [
        "mount -t tmpfs none /run",
        "mount --bind /dev/null /run/gpuquota/socket",
        "mount -t tmpfs -o mode=700 none /run/gpuquota",
    ],
)
def test_a_process_that_is_barred_from_the_socket_follows_local(system, sandbox):
    system.write_policy(ONE_GIB + "[group phd]\nuser_mem = 2G\n")
    system.start_daemon()
    system.tool("reload")
    become = f"setpriv --reuid={ALICE} --regid={ALICE} --clear-groups"
    script = f"{sandbox} && exec {become} {system.actor_path}"
    actor = system.drive("unshare", "-m", "sh", "-c", script)
    actor.ok("use", 0)
    assert actor.has_room(2 * G)
    assert actor.stderr.count(ALONE) == 1 and WAITS not in actor.stderr


@pytest.mark.slow
@pytest.mark.parametrize("sig", [signal.SIGKILL, signal.SIGTERM])
def test_a_personal_daemon_is_started_again_by_whoever_needs_it(lab, sig):
    holder, actor = lab.holder(600 * M), lab.actor()
    lab.kill_daemon(sig)
    actor.alloc(400 * M)
    assert actor.stderr == ""
    assert actor.has_room(24 * M)
    assert lab.row(holder.pid)["current"] == 600 * M


@pytest.mark.slow
def test_so_is_one_that_its_user_started_by_hand(server):
    home = server.dir / "alice"
    home.mkdir()
    os.chown(home, ALICE, ALICE)
    server.socket = server.env["GPUQUOTA_SOCKET"] = home / "socket"
    server.env["XDG_STATE_HOME"] = home
    server.start_daemon(uid=ALICE)
    actor = server.actor(uid=ALICE)
    server.kill_daemon()
    assert actor.has_room(G) and WAITS not in actor.stderr
    server.kill_daemon()


@pytest.mark.slow
def test_without_any_limits_on_file_a_program_waits_or_is_refused(system):
    gone = system.actor(uid=ALICE)
    assert gone.is_refused(1)
    assert "gpuquotad has to run once for /etc/gpuquota/policy.ini" in gone.stderr

    system.start_daemon()
    crash(system)
    system.run("sh", "-c", "rm /run/gpuquota/socket.limits /var/lib/gpuquota/limits-*")
    actor = system.actor(None, uid=ALICE)
    starts_waiting(actor, "use", 0)
    system.start_daemon()
    assert actor.receive()[0] == 0


def test_the_shim_has_no_policy_reader_and_looks_no_name_up(build):
    symbols = subprocess.check_output(["nm", build / "libgpuquota.so"], text=True).split()
    wanted = ("ini_parse", "gq_policy_", "getpw", "getgr", "initgroups")
    assert [name for name in symbols if name.startswith(wanted) and "getgroups" not in name] == []
