# SPDX-License-Identifier: MIT
"""`gpuquota docker run`, against a mock Docker that records its arguments.

tests/system runs a real podman.
"""

import os
import platform
import re
import shutil
import signal
from pathlib import Path

import pytest
from lab import USER, G, eventually
from mock_docker import Docker, variables
from runs import jobs, results
from simulator import Simulator


@pytest.fixture
def docker(lab):
    docker = Docker(lab)
    yield docker
    docker.lives.unlink(missing_ok=True)


def mounts(argv):
    found = re.findall(
        r"^--mount=type=bind,source=(.*),target=(.*),readonly$", "\n".join(argv), re.M
    )
    return {target: Path(source) for source, target in found}


@pytest.mark.sanitized
def test_the_engine_gets_the_mounts_and_the_users_arguments(lab, docker):
    argv = docker.given("--mem", "2G", "docker", "-D", "run", "--rm", "img", "a b", "--mem")
    assert argv[:2] == ["-D", "run"] and argv[-4:] == ["--rm", "img", "a b", "--mem"]
    (token,) = re.findall(r"--label=gpuquota.job=([0-9a-f]{16}) ", " ".join(argv))
    folder = (lab.build / "container").resolve()
    assert mounts(argv) == {
        "/.gpuquota": folder,
        "/etc/ld.so.preload": folder / "ld.so.preload",
        "/run/gpuquota": lab.dir,
    }
    assert f"--mount=type=tmpfs,target=/run/gpuquota-job-{token}" in argv
    assert variables(argv)["GPUQUOTA_JOB_MEM"] == "2G"
    assert variables(argv)["GPUQUOTA_SOCKET"] == "/run/gpuquota/socket"
    links = list(folder.glob("platform/*/*"))
    assert folder / "platform" / platform.machine() / "libgpuquota.so" in links
    assert all(folder in link.resolve(True).parents for link in links)
    assert (docker.dir / "preload").read_text() == "\n"
    assert docker.calls("rm") == [["-D", "rm", "--volumes", f"gpuquota-probe-{token}"]]

    argv = docker.given("--no-shim", "docker", "run", "img")
    (token_mount,) = (word for word in argv if word.startswith("--mount"))
    assert "=/run/gpuquota-job-" in token_mount and token not in token_mount
    assert len(docker.calls("create")) == 1


@pytest.mark.parametrize(
    "line, fetching",
    [
        ("run -it --rm img sh", ""),
        ("run -dite A=1 -v/a:/b -p 80:80 -w=/x -h host img", ""),
        ("--context container -l debug --tls container run --init=false --name run img", ""),
        ("run --entrypoint --rm -- img --pull=x", ""),
        (
            "run -q --pull always --platform=linux/amd64 img",
            "-q --pull=always --platform=linux/amd64",
        ),
    ],
)
def test_the_image_is_found(docker, line, fetching):
    docker.given("docker", *line.split())
    (argv,) = docker.calls("create")
    assert argv[argv.index("--entrypoint=/none") + 1 :] == [*fetching.split(), "--", "img"]


def test_the_switches_are_those_of_dockers_client(lab, request):
    if not shutil.which("docker"):
        pytest.skip("there is no Docker client")
    text = lab.run("docker", "run", "--help").stdout
    listed = re.findall(r"^ {2,6}(?:(-\w), )?(--[\w-]+)( \S+)?  ", text, re.M)
    assert len(listed) > 50
    docker = request.getfixturevalue("docker")
    # Either kind of wrong guess would take a "1" for the image.
    line = []
    for *names, kind in listed:
        for name in filter(None, names):
            line += [name, "1"] if kind else [name, "--cpus", "1"]
    docker.given("docker", "run", *line, "img")
    assert docker.calls("create")[0][-1] == "img"


def gpu_options(argv):
    """The GPUs that gpuquota has Docker pass in, and the variables that it sets for CUDA."""
    found = variables(argv) | dict(re.findall(r"^--(gpus)=(.*)$", "\n".join(argv), re.M))
    visible = found.get("CUDA_VISIBLE_DEVICES")
    assert found.get("GPUQUOTA_JOB_GPUS", visible) == visible
    assert not visible or found["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
    return found.get("gpus"), visible


@pytest.mark.parametrize(
    "ours, theirs, own, pin, passed, visible",
    [
        ("", "", None, "all", "all", None),
        ("--mem 2G --on 2", "", None, "all", "{2}", "0"),
        ("--mem-per-gpu 10G --gpus 2", "", None, "all", "{0},{2}", "0,1"),
        ("", "", None, "1,2", "{1},{2}", "0,1"),
        ("", "", None, "none", "all", None),
        ("", "", "0,1", "1,2", "{1}", "0"),
        ("", "", "2,0", "all", "{0},{2}", "1,0"),
        ("", "", "{1}", "all", "{1}", "0"),
        ("", "", "", "all", None, ""),
        ("", "--gpus all", None, "1", None, "1"),
        ("", "--privileged", None, "1,2", "{1},{2}", "1,2"),
        ("--mem 10G", "--gpus 2", None, "all", None, "0"),
        ("--on 2", '--gpus "device=0,2"', None, "all", None, "1"),
        ("--mem 2G", '--gpus driver=nvidia,"device=0,1"', None, "1,2", None, "1"),
        ("--mem 2G", "--device nvidia.com/gpu={1}", None, "all", None, "0"),
        ("--mem 2G", "-e NVIDIA_VISIBLE_DEVICES=1 --runtime nvidia", None, "all", None, "0"),
        ("--mem 2G", "--gpus device=MIG-1234", None, "all", None, None),
        # With these, no number is sure to mean the GPU.
        ("--on 1", "--runtime nvidia", None, "all", None, "{1}"),
        ("--on 1", "--device /dev/nvidia1", None, "all", None, "{1}"),
        ("--on 1", "-v /dev:/dev", None, "all", "{1}", "{1}"),
        ("--on 1", "--gpus all -e NVIDIA_VISIBLE_DEVICES=1", None, "all", None, "{1}"),
        ("--on 1", "--gpus all -e CUDA_DEVICE_ORDER=FASTEST_FIRST", None, "all", None, "{1}"),
    ],
)
def test_the_gpus_are_narrowed_and_numbered_as_cuda_counts_them_inside(
    lab, docker, ours, theirs, own, pin, passed, visible
):
    def with_uuids(text):
        return text and text.format(*map(lab.sim.uuid, range(3)))

    lab.write_policy(f"[user {USER}]\nallowed_gpus = {pin}\n")
    line = (*ours.split(), "docker", "run", *with_uuids(theirs).split(), "img")
    argv = docker.given(*line, env={"CUDA_VISIBLE_DEVICES": with_uuids(own)})
    passed = f'"device={with_uuids(passed)}"' if passed not in (None, "all") else passed
    assert gpu_options(argv) == (passed, with_uuids(visible))
    assert any("JOB_GPUS" in word for word in argv) == bool(ours and visible)


@pytest.mark.parametrize(
    "policy, passed, visible",
    [
        ("[gpu 1]\nowner = nobody", None, "0,2"),
        ("[gpu 0]\nclosed = new fan", None, "1,2"),
        ("[default]\nuser_gpu_count = 2", None, "2,0"),
        ("[default]\nplacement = spread", None, "2,0,1"),
        ("[default]\nuser_gpu_count = 1\nallowed_gpus = 1,2", (1, 2), "1"),
    ],
)
@pytest.mark.sanitized
def test_a_container_is_shown_what_a_program_would_be(lab, docker, policy, passed, visible):
    """The other GPUs are passed in too, so that a script which names one gets it or is told why."""
    lab.write_policy(f"{policy}\n")
    argv = docker.given("docker", "run", "img")
    assert gpu_options(argv) == (f'"device={docker.uuids(*passed)}"' if passed else "all", visible)


def test_containers_that_start_together_spread_out(lab, docker):
    lab.sim = Simulator(lab.sim.path, [8 * G] * 3)
    lab.write_policy("[default]\nplacement = spread\n")
    runs = [lab.drive(lab.gpuquota, "docker", "run", "img", env={"THEN": "cat"}) for _ in range(3)]
    assert [run.receive() for run in runs] == [[42]] * 3
    lists = [gpu_options(argv)[1] for argv in docker.calls("run")]
    assert sorted(visible[0] for visible in lists) == ["0", "1", "2"]


def test_the_users_own_choice_of_a_gpu_stands(lab, docker):
    lab.write_policy("[default]\nuser_gpu_count = 1\n")
    assert gpu_options(docker.given("docker", "run", "--gpus", "device=1", "img")) == (None, "0")
    argv = docker.given("docker", "run", "-e", "CUDA_VISIBLE_DEVICES=1", "img")
    assert gpu_options(argv) == ("all", None)


def test_the_numbers_inside_leave_out_a_lost_gpu(lab, docker):
    lab.status()
    lab.sim.set(lost_gpus=0b010)
    eventually(lambda: "lost" in lab.warnings())
    assert gpu_options(docker.given("--on=2", "docker", "run", "--gpus", "all", "img"))[1] == "1"
    argv = docker.given("docker", "run", "img")
    assert gpu_options(argv) == (f'"device={docker.uuids(0, 2)}"', "0,1")


def test_a_container_that_has_waited_for_a_lost_gpu_is_passed_that(lab, docker):
    lab.sim.set(lost_gpus=0b010)
    run = lab.drive(lab.gpuquota, "--on=1", "--wait", "docker", "run", "img")
    eventually(lambda: " waits for " in run.stderr)
    lab.sim.set(lost_gpus=0)
    lab.tool("reload")
    assert run.receive() == [42]
    assert gpu_options(docker.calls("run")[-1]) == (f'"device={docker.uuids(1)}"', "0")


def test_the_hosts_numbers_do_not_reach_the_engine(lab, docker):
    """A bare "-e NAME", and podman's --env-host, hand the engine's own variables on."""
    lab.write_policy("[default]\nallowed_gpus = 1,2\n")
    show = {"THEN": 'echo "$CUDA_VISIBLE_DEVICES ${GPUQUOTA_PINNED-} ${GPUQUOTA_JOB_GPUS-}"'}
    for options, visible in (((), "0,1"), (("--on=2",), "0")):
        done = lab.tool(*options, "docker", "run", "img", env=show)
        assert done.stdout.split() == ["42", visible]


@pytest.mark.parametrize(
    "line, status, message",
    [
        ("docker", 2, "only 'docker run'"),
        ("podman ps", 2, "only 'podman run'"),
        ("podman exec x sh", 2, "a plain 'podman exec' then keeps to its limit"),
        ("--mem 1G docker compose up", 2, 'see "Compose"'),
        ("--mem 1G sudo docker run img", 2, "write 'sudo gpuquota [OPTION...] docker run"),
        ("docker run --rm", 2, "needs an image"),
        ("docker run --name", 2, "needs an image"),
        ("docker run --mem 8G img", 2, "--mem goes before the word 'docker'"),
        ("docker --wait run img", 2, "--wait goes before"),
        ("--detach docker run --log out img", 2, "--log goes before"),
        ("--detach docker run -it img", 2, "has no terminal; leave out -it"),
        ("--detach docker run --tty --rm --interactive=true img", 2, "has no terminal"),
        ("--mem 1G x docker run img", 2, "unexpected argument 'x'"),
        ("run --no-shim true", 2, "is for containers"),
        ("run --mem 1G -- docker run img", 2, "write 'gpuquota [OPTION...] docker run"),
        ("run /opt/podman --root x container run img", 2, "[OPTION...] podman run"),
        ("--user docker", 1, "docker"),
        ("docker run --gpus device=7 img", 125, "GPU 7"),
        ("--on 1 docker run --gpus device=0 img", 125, "are not those that your pin"),
        ("-m1G docker run -e CUDA_VISIBLE_DEVICES=0 img", 125, "name them with --on"),
        ("--mem 21G docker run img", 125, "21.0 GiB"),
    ],
)
def test_what_cannot_work_is_refused(lab, docker, line, status, message):
    assert message in lab.tool(*line.split(), expect=status).stderr
    assert not docker.calls("run")


def test_the_status_is_passed_on_and_an_unread_image_still_runs(lab, docker):
    (docker.dir / "no-image").touch()
    done = lab.tool("docker", "run", "img", env={"THEN": "exit 7"}, expect=7)
    assert "cannot look into img" in done.stderr and ": peak 0" in done.stderr


@pytest.mark.sanitized
def test_an_images_list_is_merged_through_a_link(docker):
    (docker.dir / "image/etc/list").write_text("libmine.so\n")
    (docker.dir / "image/etc/ld.so.preload").symlink_to("list")
    merged = mounts(docker.given("docker", "run", "img"))["/etc/ld.so.preload"]
    assert merged.read_text() == "/.gpuquota/platform/$PLATFORM/libgpuquota.so\nlibmine.so\n"
    assert merged.parent == Path(f"/tmp/gpuquota-{os.getuid()}")


@pytest.mark.parametrize(("folder", "is_read"), [("image/usr", True), ("image-old", False)])
def test_the_list_of_a_rootfs_is_read_only_from_inside_it(docker, folder, is_read):
    (docker.dir / "podman").symlink_to("docker")
    (docker.dir / folder).mkdir()
    (docker.dir / folder / "list").write_text("libmine.so\n")
    (docker.dir / "image/etc/ld.so.preload").symlink_to(f"../../{folder}/list")
    given = docker.given("podman", "run", "--rootfs", docker.dir / "image", "true")
    assert ("libmine.so" in mounts(given)["/etc/ld.so.preload"].read_text()) == is_read


@pytest.mark.sanitized
def test_detach_puts_the_engines_output_in_the_log(lab, docker):
    then = {"THEN": "echo $PYTHONUNBUFFERED; exit 3"}
    assert lab.tool("--detach", "--log", "podman", "docker", "run", "img", env=then).stdout == "1\n"
    eventually(lambda: not jobs(lab))
    log = (lab.dir / "podman").read_text()
    assert log.startswith("42\n1\n") and log.endswith("exit status 3\n")
    assert "--env=PYTHONUNBUFFERED" in docker.calls("run")[-1]


@pytest.mark.parametrize("options", ["-t", "-i", "-dit", "-it --detach", "-i --tty=false"])
def test_detach_takes_what_needs_no_terminal(lab, docker, options):
    assert lab.tool("--detach", "docker", "run", *options.split(), "img", "-it").stdout == "1\n"
    eventually(lambda: not jobs(lab))


def test_a_detached_container_holds_its_booking_and_no_pipe(lab, docker):
    done = lab.tool("--mem=20G", "--name=db", "docker", "run", "img", env={"THEN": "touch lives"})
    assert "goes on with its container" in done.stderr
    assert [(job["name"], job["max"]) for job in jobs(lab)] == [("db", 20 * G)]
    waiting = lab.drive(lab.gpuquota, "--mem=1G", "--wait", "docker", "run", "img")
    eventually(lambda: " waits for " in waiting.stderr)
    docker.lives.unlink()
    assert waiting.receive() == [42] and waiting.finish() == 0
    assert not docker.calls("stop")
    ends = [(row["result"], row["exit_code"]) for row in results(lab, 2)]
    assert ends == [("failed", 7), ("ok", 0)]


@pytest.mark.parametrize("then", ["", "exec cat", "trap 'exit 1' TERM; cat"])
def test_ending_the_job_stops_the_container(lab, docker, then):
    env = {"THEN": f"touch lives; echo 1; {then}"}
    run = lab.drive(lab.gpuquota, "docker", "run", "img", env=env)
    assert run.receive() + run.receive() == [42, 1]
    eventually(lambda: then or docker.calls("wait"))
    lab.tool("kill", "--yes", "--job", jobs(lab)[0]["id"])
    eventually(lambda: not jobs(lab))
    assert docker.calls("stop") == [["stop", "-t", "5", "c0ffee"]]


def test_a_container_from_a_committed_image_is_not_taken_for_the_jobs(lab, docker):
    (docker.dir / "copy").touch()
    assert "goes on" not in lab.tool("docker", "run", "img").stderr
    lab.tool("docker", "run", "img", env={"THEN": "touch lives"})
    lab.tool("kill", "--yes", "--job", "2")
    eventually(lambda: not jobs(lab))
    assert docker.calls("stop") == [["stop", "-t", "5", "c0ffee"]]


@pytest.mark.sanitized
def test_what_commit_would_copy_has_no_cap_and_no_gpu(lab, docker):
    def committed(*options):
        argv = docker.given("--mem=2G", "--on=1", *options, "docker", "run", "-v/dev:/dev", "img")
        assert variables(argv)["CUDA_VISIBLE_DEVICES"] == docker.uuids(1)
        return set(re.findall(r"--env=(\w+)", " ".join(argv)))

    harmless = {"CUDA_DEVICE_ORDER", "GPUQUOTA_SOCKET", "GPUQUOTA_TOKEN"}
    assert committed() == harmless
    # In these cases nothing else can set the variable.
    assert committed("--no-shim") == {"CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES"}
    (docker.dir / "description").write_text('["CUDA_VISIBLE_DEVICES=3"]')
    assert committed() == harmless | {"CUDA_VISIBLE_DEVICES"}


@pytest.mark.sanitized
def test_the_shim_sets_the_variables_that_the_mounts_spell(server):
    def inside(token, *paths, **env):
        for path in paths:
            (server.run_dir / f"gpuquota-job-{token}" / path).mkdir(parents=True)
        given = [f"{name}={value}" for name, value in {"GPUQUOTA_TOKEN": token, **env}.items()]
        shown = server.run("env", "-i", f"LD_PRELOAD={server.shim}", *given, "env").stdout
        return set(shown.split()) - {f"LD_PRELOAD={server.shim}"}

    cap, visible = "GPUQUOTA_JOB_MEM", "CUDA_VISIBLE_DEVICES"
    assert inside("a", f"{cap}/2G", f"{visible}/1/0", GPUQUOTA_JOB_MEM="1M") == {
        f"{cap}=2G",
        f"{visible}=1,0",
    }
    assert inside("a", CUDA_VISIBLE_DEVICES="0") == {f"{cap}=2G", f"{visible}=0"}
    assert inside("b", f"{cap}/max", visible) == {f"{cap}=max", f"{visible}="}
    assert inside("committed") == {"GPUQUOTA_TOKEN=committed"}


@pytest.mark.parametrize(
    ("version", "is_podman"),
    [("podman version 5.4.2", True), ("docker version 4.3.1", True), ("", False)],
)
def test_a_docker_that_is_podman_gets_no_option_of_dockers(docker, version, is_podman):
    argv = docker.given("--mem=1G", "docker", "run", "img", env={"VERSION": version})
    assert any(word.startswith("--gpus") for word in argv) != is_podman


def test_a_snap_is_refused_unless_the_shim_is_left_out(lab, docker):
    (docker.dir / "docker").rename(docker.dir / "snap")
    (docker.dir / "docker").symlink_to("snap")
    assert "this docker is a snap" in lab.tool("docker", "run", "img", expect=125).stderr
    assert not mounts(docker.given("--no-shim", "docker", "run", "img"))


@pytest.mark.parametrize(
    ("enforce", "own", "expected"),
    [
        (1, [], ["--security-opt=label=disable"]),
        (1, ["--security-opt=label=type:mine_t"], ["--security-opt=label=type:mine_t"]),
        (0, [], []),
    ],
)
def test_under_selinux_the_container_may_reach_the_daemon(server, build, enforce, own, expected):
    shutil.copytree(build / "container", server.build / "container", symlinks=True)
    docker = Docker(server)
    script = (
        'mount -t tmpfs none /sys/fs; mkdir /sys/fs/selinux; echo $0 >/sys/fs/selinux/enforce; "$@"'
    )
    server.start_daemon()
    command = (server.gpuquota, "docker", "run", *own, "img")
    done = server.run("unshare", "-m", "sh", "-ec", script, str(enforce), *command)
    assert ("SELinux does not confine" in done.stderr) == (expected != own)
    assert [word for word in docker.calls("run")[0] if "security-opt" in word] == expected


def test_a_client_that_is_killed_takes_its_container_along(lab, docker):
    run = lab.drive(
        lab.gpuquota, "docker", "run", "i", env={"THEN": "touch lives; echo $$; exec cat"}
    )
    run.receive()
    os.kill(run.receive()[0], signal.SIGKILL)
    assert run.finish() == 137 and docker.calls("stop") == [["stop", "-t", "0", "c0ffee"]]


@pytest.mark.parametrize(
    ("options", "cap"), [("--mem 25% --on 1", "2G"), ("--gpus 1 --wait", "20G")]
)
def test_a_container_gets_the_cap_of_a_percentage_or_a_whole_gpu(docker, options, cap):
    argv = docker.given(*options.split(), "docker", "run", "img")
    assert variables(argv)["GPUQUOTA_JOB_MEM"] == cap


@pytest.mark.parametrize(
    ("visible", "is_told"), [("3", True), ("GPU-ffff", True), ("", False), ("-1", False)]
)
def test_a_script_that_names_a_gpu_that_was_not_passed_in_is_told_once(lab, visible, is_told):
    actor = lab.actor(None, env={"CUDA_VISIBLE_DEVICES": visible})
    assert actor("use", 0)[0] and actor("use", 0)[0]
    assert actor.stderr.count(f"no GPU under CUDA_VISIBLE_DEVICES={visible},") == is_told
    assert bool(actor.stderr) == is_told
