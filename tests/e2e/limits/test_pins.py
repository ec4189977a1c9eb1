# SPDX-License-Identifier: MIT
"""allowed_gpus and user_gpu_count, and the ways in which a pin reaches a program."""

import os
import re
import shutil

import pytest
from lab import ALICE, ALL_GPUS, BOB, CAROL, NAMELESS, OUT_OF_MEMORY, USER, G, M, eventually

ECHO = 'echo "${CUDA_VISIBLE_DEVICES-unset} ${CUDA_DEVICE_ORDER-unset}"'
PCI = "PCI_BUS_ID"


def seen(lab, *wrapper, **options):
    return lab.run(*wrapper, "sh", "-c", ECHO, **options).stdout.split("\n")[0]


@pytest.mark.sanitized
def test_other_gpus_get_no_context_and_no_memory(lab):
    actor = lab.actor(0)
    pointer = actor.alloc(100 * M)
    actor.free(actor.alloc(100 * M))
    lab.tool("pin", USER, "1,", lab.sim.uuid(2))
    assert actor.is_refused(1)
    assert actor.info()[0] == 0
    assert actor.stderr.startswith(
        f"gpuquota: GPU 0 is not allowed for {USER} (allowed_gpus = 1,{lab.sim.uuid(2)}, "
        "policy.ini:5); a smaller batch will not help\n"
    )
    assert lab.row(actor.pid)["flags"] == ["over"]
    actor.free(pointer)
    assert actor.is_refused(1)

    other = lab.actor(None, env={"CUDA_VISIBLE_DEVICES": "2,0"})
    assert other("use", 1) == [OUT_OF_MEMORY]
    assert "GPU 0 (cuda:1) is not allowed" in other.stderr
    other.ok("use", 0)
    assert other.has_room(G)
    lab.tool("unpin", USER)
    assert actor.has_room(G)


def test_a_pin_holds_while_the_daemon_is_down(lab):
    lab.tool("pin", USER, "1")
    running = lab.actor(1, env=ALL_GPUS)
    lab.kill_daemon()
    offline = lab.actor(1, env={"LD_PRELOAD": shutil.copy(lab.shim, lab.logs)})
    for actor in (running, offline):
        assert actor("use", 0) == [OUT_OF_MEMORY]
        assert "GPU 0 is not allowed for you (allowed_gpus, policy.ini:5)" in actor.stderr


@pytest.mark.sanitized
def test_a_user_is_on_so_many_gpus_at_once(lab):
    lab.tool("set", "default", "user_gpu_count=2", "placement=off")
    first, second, third = lab.actor(0), lab.actor(1), lab.actor(None)
    assert third("use", 2) == [OUT_OF_MEMORY]
    assert f"GPU 2 is one GPU too many for {USER} (user_gpu_count = 2, " in third.stderr
    assert "you are on GPUs 0,1" in third.stderr
    third.ok("use", 1)

    first.free(first.alloc(M))
    first.ok("cuDevicePrimaryCtxRelease_v2", 0)
    third.ok("use", 2)
    assert first("use", 0) == [OUT_OF_MEMORY]

    # A user who is on too many GPUs after a change may go on using them.
    lab.tool("set", "default", "user_gpu_count=1")
    assert second.has_room(G) and third.has_room(G)
    assert lab.status()["users"][0]["flags"] == ["over"]


def test_an_unknown_gpu_fails_check_and_is_a_warning_to_the_daemon(lab):
    lab.write_policy("[default]\nallowed_gpus = 1-7\n")
    assert "policy.ini:2: unknown GPU 3" in lab.tool("check", expect=1).stderr
    assert "policy.ini:2: unknown GPU 3" in lab.warnings()
    assert seen(lab, lab.gpuquota, "run") == f"1,2 {PCI}"


@pytest.mark.sanitized
def test_run_and_env_give_the_pin_and_run_only_narrows(lab):
    def under_run(visible):
        return seen(lab, lab.gpuquota, "run", env={"CUDA_VISIBLE_DEVICES": visible})

    assert (lab.tool("env").stdout, under_run(None)) == ("", "unset unset")
    lab.tool("pin", USER, f"0,{lab.sim.uuid(2)}")
    assert under_run(None) == f"0,2 {PCI}"
    assert under_run("2, 1,0") == under_run(f"{lab.sim.uuid(2)[:12]},0") == f"2,0 {PCI}"
    assert under_run("0,-1,2") == f"0 {PCI}"
    assert under_run("") == " unset"
    refused = lab.tool("run", "true", env={"CUDA_VISIBLE_DEVICES": "1"}, expect=125)
    assert "has none of the GPUs that you may use (0,2)" in refused.stderr

    follow = f'eval "$({lab.gpuquota} env)"; {ECHO}'
    script = f"{follow}; {lab.gpuquota} unpin {USER} >/dev/null; {follow}"
    assert lab.run("sh", "-c", script).stdout == f"0,2 {PCI}\nunset {PCI}\n"

    # A pin by UUID means the same GPU when the numbers change.
    lab.tool("pin", USER, lab.sim.uuid(0))
    lab.sim.set(nvml_index_shift=1)
    lab.tool("reload")
    eventually(lambda: under_run(None) == f"1 {PCI}")


def test_every_program_of_a_pinned_user_starts_with_the_pin(system):
    system.start_daemon(preexec_fn=lambda: os.umask(0o077))
    system.tool("pin", "alice", "1-2")
    assert seen(system, uid=ALICE) == seen(system, "env", "-i", uid=ALICE) == f"1,2 {PCI}"
    assert system.run("env", "-i", "bash", "-c", ECHO, uid=ALICE).stdout == f"1,2 {PCI}\n"
    python = ["env", "-i", "/usr/bin/python3", "-c", "import os; print(os.environ)"]
    assert "'CUDA_VISIBLE_DEVICES': '1,2'" in system.run(*python, uid=ALICE).stdout
    system.actor(uid=ALICE).alloc(M)
    assert system.sim.held(1) == M
    assert seen(system, uid=BOB) == "unset unset"

    # A script's own choice stands.
    for choice in ("0", "", "2"):
        assert seen(system, uid=ALICE, env={"CUDA_VISIBLE_DEVICES": choice}) == f"{choice} unset"
    stubborn = system.actor(None, uid=ALICE, env={"CUDA_VISIBLE_DEVICES": "0"})
    assert stubborn("use", 0) == [OUT_OF_MEMORY]
    assert "GPU 0 is not allowed for alice (allowed_gpus = 1,2, policy.ini:5)" in stubborn.stderr


def test_a_shell_that_is_open_follows_a_new_pin_and_another_user(system):
    system.start_daemon()
    system.tool("pin", "root", "0")
    system.tool("pin", "alice", "1")
    echo = f"sh -c '{ECHO}'"
    steps = [
        echo,
        f"setpriv --reuid={ALICE} {echo}",
        f"setpriv --reuid={BOB} {echo}",
        f"{system.gpuquota} pin root 2 >/dev/null; {echo}",
        f"{system.gpuquota} set root mode=watch >/dev/null; {echo}",
    ]
    lines = system.run("bash", "-c", "; ".join(steps)).stdout.splitlines()
    assert [line.split(" ")[0] for line in lines] == ["0", "1", "unset", "2", "unset"]


def test_groups_aliases_grants_and_the_default_pin_those_never_seen(system):
    def pins():
        return [seen(system, uid=uid).split(" ")[0] for uid in (ALICE, BOB, CAROL, NAMELESS)]

    system.write_policy("[group phd]\nallowed_gpus = 0\n[group vision]\nallowed_gpus = 2\n")
    system.start_daemon()
    system.tool("reload")
    assert pins() == ["0,2", "0", "2", "unset"]
    system.tool("pin", "default", "1")
    system.tool("pin", "@vision", "all")
    assert pins() == ["unset", "0", "unset", "1"]
    system.tool("set", "bob", f"aliases={NAMELESS}")
    system.tool("unpin", "default")
    assert pins() == ["unset", "0", "unset", "0"]

    system.tool("grant", "@phd", "allowed_gpus=1", "--for", "1h")
    system.kill_daemon()
    assert pins() == ["1", "1", "unset", "1"]
    system.start_daemon()
    system.tool("grant", "@phd", "allowed_gpus=1", "--for", "1s")
    eventually(lambda: pins() == ["unset", "0", "unset", "0"])


def test_the_auxiliary_vector_is_still_behind_the_environment(system, cc):
    source = """int main(int argc, char **argv, char **envp) {
        while (*envp++);
        for (long *aux = (long *)envp; *aux; aux += 2)
            if (*aux == 6) printf("%s %ld", getenv("CUDA_VISIBLE_DEVICES"), aux[1]);
    }"""
    system.start_daemon()
    system.tool("pin", "root", "1")
    assert system.run(cc("walker", source)).stdout == f"1 {os.sysconf('SC_PAGESIZE')}"


def pin_of_stranger(system, *gids):
    return seen(system, uid=NAMELESS, gids=gids).split(" ")[0]


@pytest.mark.sanitized
def test_somebody_never_seen_has_the_pin_of_their_processs_groups(system):
    system.write_policy(
        "[group 7001]\nallowed_gpus = 0\n[group 7002]\nallowed_gpus = 2\n[group 7003]\nmode = off\n"
        "[group 7004]\nuser_mem = 1G\n[gpu 1]\nowner = @7005\n"
    )
    system.start_daemon()
    system.tool("reload")
    assert pin_of_stranger(system) == pin_of_stranger(system, 7004) == "0,2"
    assert pin_of_stranger(system, 7002) == pin_of_stranger(system, 7002, 7004, 7005) == "2"
    assert pin_of_stranger(system, 7001, 7002, 7005) == "0,2"
    assert pin_of_stranger(system, 7005) == pin_of_stranger(system, 7001, 7003) == "unset"

    system.tool("grant", "@7001", "allowed_gpus=1", "--for", "1h")
    assert pin_of_stranger(system, 7001, 7002, 7005) == "1"
    system.tool("revoke", "@7001")
    system.set_policy(f"[group {NAMELESS}]\nuser_gpu_count = 1\n")
    assert pin_of_stranger(system) == "02"
    system.set_policy("[default]\nuser_mem = 1G\n")
    assert pin_of_stranger(system, 7001) == "unset"


def test_a_users_own_section_wins_over_the_groups_of_their_process(system):
    system.write_policy("[group phd]\nallowed_gpus = 0\n[user alice]\nallowed_gpus = all\n")
    system.start_daemon()
    system.tool("reload")
    assert seen(system, uid=ALICE, gids=[61100]) == "unset unset"


def test_in_more_groups_than_the_table_combines_cuda_still_gets_the_right_gpus(system):
    system.write_policy(
        "".join(f"[group {7000 + n}]\nallowed_gpus = {1 + n % 2}\n" for n in range(20))
        + "[default]\nallowed_gpus = 0\n"
    )
    system.start_daemon()
    system.tool("reload")
    assert pin_of_stranger(system, 7000, 7019) == "1,2"
    assert pin_of_stranger(system, 7000, 7002, 7019) == "unset"
    actor = system.holder(M, uid=NAMELESS, gids=[7000, 7002, 7019])
    assert actor.ok("cuDeviceGetCount", "&") == 2 and system.sim.held(1) == M


@pytest.mark.parametrize("pinned", ["alice", "@vision"])
def test_an_unpinned_user_pays_one_failed_open(system, pinned):
    if not shutil.which("strace"):
        pytest.skip("there is no strace")
    system.start_daemon()
    system.tool("pin", pinned, "1")

    def calls(uid, gid):
        trace = system.run("strace", "true", uid=uid, gids=[gid]).stderr
        return re.findall(r'.*(?:"/(?:run|etc)/gpuquota|getgroups).*', trace)

    (call,) = calls(BOB, 61100)
    assert f'"/run/gpuquota/pin/{BOB}"' in call and "ENOENT" in call
    (call,) = calls(ALICE, 61101)
    assert f'/{ALICE}"' in call and "= -1" not in call
