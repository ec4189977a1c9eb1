# SPDX-License-Identifier: MIT
"""A process's script or notebook is shown to its owner and root, and to nobody else."""

import json
import signal

import pytest
from lab import ALICE, BOB, CAROL, M, eventually, wait_gone
from runs import jobs, queue

# This takes the MiB in $TAKE, prints CUDA's answer and its pid, and stays until its input ends.
PROGRAM = """
import ctypes, os, sys
def take():
    cuda, out = ctypes.CDLL("libcuda.so.1"), ctypes.byref(ctypes.c_void_p())
    cuda.cuInit(0)
    cuda.cuCtxCreate_v2(out, 0, 0)
    size = ctypes.c_size_t(int(os.environ.get("TAKE", 100)) << 20)
    print(cuda.cuMemAlloc_v2(out, size), os.getpid(), flush=True)
    while os.read(0, 1):
        rename("later")
def rename(title):
    stat = open("/proc/self/stat").read().rpartition(")")[2].split()
    start, end = int(stat[45]), int(stat[46])
    ctypes.memmove(start, title.encode().ljust(end - start, b"\\0"), end - start)
    ctypes.CDLL(None).prctl(15, title.encode())
if __name__ == "__main__":
    if "RENAME" in os.environ:
        rename(os.environ["RENAME"])
    if "POOL" in os.environ:
        import multiprocessing
        worker = multiprocessing.get_context(os.environ["POOL"]).Process(target=take)
        worker.start()
        worker.join()
    else:
        take()
"""
PYTHON = "/usr/bin/python3"
MARK = "zq7"  # is in the name of every script, folder and argument that must stay private


def write(lab, name):
    path = lab.dir / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!{PYTHON}\n{PROGRAM}")
    for made in (path, *path.parents[: len(path.parts) - len(lab.dir.parts)]):
        made.chmod(0o755)
    return path


def start(lab, *argv, env=(), shim=True, answer=0, **options):
    """Starts the program, and returns it once it has asked for its memory."""
    variables = {"LD_PRELOAD": lab.shim if shim else None, **dict(env)}
    program = lab.drive(*argv, env=variables, **options)
    code, program.pid = program.receive()
    assert code == answer, program.stderr
    return program


def kernel(lab, folder, **options):
    write(lab, f"{folder}/ipykernel_launcher.py")
    command = ["env", "-C", lab.dir / folder, PYTHON, "-m", "ipykernel_launcher"]
    return start(lab, *command, "-f", "k.json", **options)


def title(lab, program, **options):
    rows = lab.status(**options)["processes"]
    return next((row["title"] for row in rows if row["pid"] == program.pid), None)


@pytest.mark.parametrize("shim", [True, False])
@pytest.mark.parametrize(
    ("argv", "env", "expected"),
    [
        ([PYTHON, "-u", "-X", "dev", "a/b/finetune.py", "--lr", 3], {}, "python3 finetune.py"),
        ([PYTHON, "-m", "a.b.finetune", "--key", "secret"], {}, "python3 -m a.b.finetune"),
        ([PYTHON, "-c", PROGRAM], {}, "python3 -c"),
        (["a/b/finetune.py", "secret"], {}, "python3 finetune.py"),
        ([PYTHON, "a/b/finetune.py"], {"POOL": "spawn"}, "python3 finetune.py"),
        ([PYTHON, "a/b/finetune.py"], {"POOL": "forkserver"}, "python3 finetune.py"),
        ([PYTHON, "a/b/finetune.py"], {"POOL": "fork"}, "python3 finetune.py"),
        ([PYTHON, "a/b/finetune.py"], {"RENAME": "ray::Trainer.step"}, "ray::Trainer.step"),
    ],
    ids=["options", "module", "code", "direct", "spawn", "forkserver", "fork", "renamed"],
)
def test_each_way_of_starting_python(lab, argv, env, expected, shim):
    write(lab, "a/b/finetune.py")
    lab.start_daemon()
    program = start(lab, *argv, env=env, shim=shim)
    eventually(lambda: title(lab, program))
    assert title(lab, program) == expected
    assert f" {expected}" in lab.tool().stdout


def test_a_new_name_is_noticed(lab):
    program = start(lab, PYTHON, write(lab, "finetune.py"))
    assert title(lab, program) == "python3 finetune.py"
    program.send()
    eventually(lambda: title(lab, program) == "later")


def test_notebooks_are_told_apart_also_after_a_restart(lab):
    deep = "/".join(["a-long-folder"] * 4)
    first = kernel(lab, f"{deep}/thesis")
    second = kernel(lab, "course", env={"JPY_SESSION_NAME": lab.dir / "course/week3.ipynb"})
    expected = [f"notebook {lab.dir}/{deep}/thesis", f"notebook {lab.dir}/course/week3.ipynb"]
    assert [title(lab, first), title(lab, second)] == expected
    text = lab.tool().stdout
    assert "/thesis" in text and "/course/week3.ipynb" in text
    assert max(map(len, text.splitlines())) <= 80
    lab.kill_daemon()
    eventually(lambda: [title(lab, first), title(lab, second)] == expected)


def test_a_title_stays_text(lab):
    script = write(lab, "\x1b[2J\n\udcff%s" + "水" * 40 + ".py")
    first = start(lab, PYTHON, script, env={"TAKE": 1000})
    second = start(lab, PYTHON, write(lab, "b.py"), answer=2)
    assert title(lab, first) == "python3 ?[2J??%s" + "水" * 40 + ".py"
    for locale in ("C", "C.UTF-8"):
        table = lab.tool(env={"LC_ALL": locale}).stdout
        assert max(len(line) + line.count("水") for line in table.splitlines()) <= 80
        assert "?[2J" in table and "\x1b" not in table
    for text in (second.stderr, lab.tool("why").stdout, lab.tool("kill", "-y", first.pid).stdout):
        assert "?[2J??%s" in text and "\x1b" not in text


def test_refusals_why_and_kill_name_them_and_why_remembers(lab):
    notebook = kernel(lab, "thesis", env={"TAKE": 1000})
    failed = start(lab, PYTHON, write(lab, "finetune.py"), answer=2)
    name = f"pid {notebook.pid} (notebook {lab.dir}/thesis"
    assert name in failed.stderr
    assert name in lab.tool("kill", "-y", notebook.pid).stdout
    failed.finish()
    eventually(lambda: not lab.status()["processes"])

    text = " ".join(lab.tool("why", failed.pid).stdout.split())
    assert f"pid {failed.pid} (python3 finetune.py)" in text and name in text
    assert name in " ".join(lab.tool("why", notebook.pid).stdout.split())
    assert "finetune.py" in lab.tool("why", "--list").stdout
    answer = json.loads(lab.tool("why", "--json", failed.pid).stdout)
    assert (answer["command"], answer["title"]) == ("python3", "python3 finetune.py")
    assert answer["holders"][0]["title"] == f"notebook {lab.dir}/thesis"
    lab.kill_daemon(signal.SIGTERM)
    assert f"pid {failed.pid} (python3)" in lab.tool("why", failed.pid).stdout


def test_nobody_else_sees_them_and_nothing_stores_them(server):
    public = server.dir / "public"
    public.mkdir()
    notify = server.dir / "notify"
    notify.write_text(f"#!/bin/sh\n(env; cat) >>{public}/notified\n")
    notify.chmod(0o755)
    server.write_policy(
        f"[global]\nnotify = {notify}\nmetrics_file = {public}/metrics.prom\n"
        "[default]\nuser_mem = 2G\n[group phd]\ngroup_mem = 3G\n"
    )
    server.start_daemon()
    script = write(server, f"{MARK}-folder/{MARK}.py")
    python = script.parent / "python3"
    python.symlink_to(PYTHON)
    big = {"uid": ALICE, "env": {"TAKE": 1000}}
    job = start(server, server.gpuquota, "run", "-q", python, script, shim=False, **big)
    notebook = kernel(server, f"{MARK}-thesis", **big)
    unseen = start(server, PYTHON, script, f"--key={MARK}", shim=False, uid=ALICE, env={"TAKE": 2})
    eventually(lambda: title(server, unseen, uid=ALICE))
    failed = start(server, PYTHON, script, answer=2, **big)
    waiting = queue(server, "--mem", "2G", script=f"python3 {MARK}.py", uid=ALICE)
    neighbour = server.actor(uid=BOB)
    assert neighbour.is_refused(1500 * M)
    assert f"pid {job.pid} (python3, alice)" in neighbour.stderr and MARK not in neighbour.stderr
    assert f"{MARK}.py" in failed.stderr

    def views(uid):
        commands = [["status", "--all"], ["jobs"], ["why", failed.pid], ["why", neighbour.pid]]
        commands += [["why", "--user", "alice", "--list"], ["report", "--jobs"]]
        commands += [["jobs", "--all"], ["log", "--all-users"], ["why", "--job", 1]]
        commands += [["why", notebook.pid]]
        forms = [[*command, *form] for command in commands for form in ([], ["--json"])]
        return "".join(server.tool(*form, uid=uid).stdout for form in [*forms, ["metrics"]])

    assert MARK not in views(BOB)
    assert MARK not in server.tool("kill", "-y", job.pid, uid=BOB, expect=1).stderr
    for uid in (ALICE, None):
        assert title(server, job, uid=uid) == jobs(server, uid=uid)[0]["title"]
        assert title(server, job, uid=uid) == f"python3 {MARK}.py"
        assert f"{MARK}-thesis" in server.tool("why", failed.pid, uid=uid).stdout

    server.tool("kill", "-y", notebook.pid, uid=ALICE)
    for program in (waiting, failed, unseen, job):
        program.kill() if program is waiting else program.finish()
        wait_gone(program.pid)
    eventually(lambda: not jobs(server) and (public / "notified").exists())
    assert MARK not in views(BOB)
    neighbour.finish()
    server.kill_daemon(signal.SIGTERM)
    stored = [*public.iterdir(), *(server.dir / "state").rglob("*"), *server.dir.glob("socket*")]
    stored = [path for path in (*stored, server.logs / "daemon") if path.is_file()]
    assert any(b"python3" in path.read_bytes() for path in stored if "history" in path.name)
    # The roster has each job's command line, for the next daemon, and is closed to others.
    roster = server.dir / "socket.roster"
    assert (
        roster.stat().st_mode & 0o077 == 0 and f"{MARK}-thesis".encode() not in roster.read_bytes()
    )
    stored.remove(roster)
    assert [path.name for path in stored if MARK.encode() in path.read_bytes()] == []


@pytest.mark.parametrize("folder", [f"{MARK} thesis", MARK * 70])
def test_no_part_of_a_jobs_folder_is_taken_for_its_program(server, folder):
    server.start_daemon()
    python = write(server, f"{folder}/t.py").with_name("python3")
    python.symlink_to(PYTHON)
    start(server, server.gpuquota, "run", python, write(server, "t.py"), shim=False, uid=ALICE)
    assert jobs(server, uid=BOB)[0]["command"] == "python3"
    assert jobs(server, uid=ALICE)[0]["title"] == "python3 t.py"


def test_an_alias_is_its_person_and_shows_its_login(server):
    server.write_policy("[user alice]\naliases = carol\n")
    server.start_daemon()
    notebook = kernel(server, "thesis", uid=CAROL)
    own = start(server, PYTHON, write(server, "own.py"), uid=ALICE)
    for uid in (ALICE, CAROL):
        assert title(server, notebook, uid=uid) == f"notebook {server.dir}/thesis"
        assert title(server, own, uid=uid) == "python3 own.py"
    assert title(server, notebook, uid=BOB) is None
    lines = server.tool(uid=ALICE).stdout.splitlines()
    assert [str(notebook.pid), "alice", "carol"] in [line.split()[:3] for line in lines]
    assert "it runs as carol" in server.tool("kill", "-y", notebook.pid, uid=ALICE, expect=1).stderr


def test_a_daemon_that_is_not_root_reads_them_under_hidepid(server):
    server.write_policy("")
    server.run("mount", "-t", "proc", "-o", "hidepid=2", "proc", "/proc")
    for folder in (server.dir / "own", server.dir / "state"):
        folder.mkdir()
        folder.chmod(0o777)
    server.socket = server.env["GPUQUOTA_SOCKET"] = server.dir / "own/socket"
    caps = "+kill,+sys_ptrace"
    become = ["setpriv", f"--reuid={CAROL}", f"--regid={CAROL}", "--clear-groups"]
    become += [f"--inh-caps={caps}", f"--ambient-caps={caps}"]
    server.spawn(
        *become,
        server.gpuquotad,
        "--system",
        "--policy",
        server.policy,
        "--socket",
        server.socket,
        "--state-dir",
        server.dir / "state",
    )
    eventually(server.daemon_pid)
    named = {"uid": ALICE, "env": {"JPY_SESSION_NAME": "a.ipynb"}}
    tracked, unseen = kernel(server, "one", **named), kernel(server, "two", shim=False, **named)
    assert title(server, tracked, uid=ALICE) == f"notebook {server.dir}/one/a.ipynb"
    eventually(lambda: title(server, unseen, uid=ALICE) == f"notebook {server.dir}/two")


def test_others_are_not_told_that_the_quota_is_theirs(server):
    server.start_daemon()
    server.holder(900 * M, uid=ALICE)
    for _ in range(2):
        queue(server, "--mem", "1G", uid=ALICE)
    assert "room in your quota" in server.tool("jobs", uid=ALICE).stdout
    for uid in (BOB, None):
        text = server.tool("jobs", uid=uid).stdout
        assert "room in alice's quota" in text and "alice's earlier jobs" in text
        assert "you" not in text
