# SPDX-License-Identifier: MIT
"""Docker as the command of `gpuquota run`, in its script, and under sudo."""

import json
import shutil

import pytest
from lab import ALICE, BOB, G, eventually
from mock_docker import Docker, variables
from runs import jobs

NEW_ONE = "make one with 'gpuquota [OPTION...] docker run ...'"
COMPOSE = "Compose's containers would not be held"
WITH_GPUS = '"DeviceRequests": [{"Capabilities": [["gpu"]]}]'


@pytest.fixture
def docker(lab):
    return Docker(lab)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-m1G sudo docker run img", "write 'sudo gpuquota [OPTION...] docker run ...'"),
        ("-m1G sudo -u root -E podman run img", "'sudo -u root -E gpuquota [OPTION...] podman"),
        ("-m1G nice sudo python3 x.py", "write 'sudo gpuquota run [OPTION...] COMMAND'"),
        ("--gpus=1 env A=1 nice -n5 /bin/docker run img", "'env A=1 nice -n5 gpuquota [OPTION"),
        ("--on=1 docker -H x container start -a box", NEW_ONE),
        ("-m10% docker restart box", NEW_ONE),
        ("-m1G docker exec -it box sh", f"{NEW_ONE}, and a plain 'docker exec'"),
        ("-m1G docker compose -f x.yml run train", COMPOSE),
        ("-m1G timeout 1h docker-compose up", COMPOSE),
        ("-m1G podman-compose up", "'gpuquota [OPTION...] podman run ...'"),
    ],
)
def test_a_booking_that_would_cap_nothing_is_refused(lab, docker, line, message):
    assert message in lab.tool("run", *line.split(), expect=2).stderr
    assert not (docker.dir / "calls").read_text()


@pytest.mark.parametrize(
    "line",
    [
        "docker compose up",
        "docker exec box sh",
        "nice docker run --gpus=all img",
        "-m1G docker build .",
        "-m1G docker compose build run",
        "-m1G nice docker ps",
    ],
)
def test_other_commands_of_an_engine_run_as_they_are(lab, docker, line):
    lab.tool("run", *line.split())
    assert (docker.dir / "calls").read_text().strip().split("|") == line.split("docker")[1].split()


def script(lab, text, **options):
    return lab.tool("run", "--mem=2G", "--on=1", "sh", "-ec", text, **options)


@pytest.mark.sanitized
@pytest.mark.parametrize("prefix", ["", "{tool} -q"], ids=["plain", "through gpuquota"])
def test_a_scripts_container_with_gpus_is_inside_its_job(lab, docker, prefix):
    line = f"{prefix.format(tool=lab.gpuquota)} docker run --gpus all img"
    done = script(lab, line, env={"THEN": f"{lab.gpuquota} jobs --json >jobs; exit 3"}, expect=3)
    assert done.stdout == "42\n" and done.stderr.count("\n") == 1
    (argv,) = docker.calls("run")
    assert argv[-3:] == ["--gpus", "all", "img"] and " ".join(argv).count("--label") == 1
    given = variables(argv)
    assert (given["GPUQUOTA_JOB_MEM"], given["CUDA_VISIBLE_DEVICES"]) == ("2G", "1")
    listed = json.loads((docker.dir / "jobs").read_text())["jobs"]
    assert [job["title"].split()[0] for job in listed] == ["sh", "docker"]


@pytest.mark.parametrize(
    "line",
    [
        "run --rm postgres",
        "run -e NVIDIA_VISIBLE_DEVICES=void img",
        "-H ssh://other run --gpus all img",
        "run --gpus all",
        "ps",
    ],
)
def test_the_rest_of_a_script_reaches_the_engine_as_it_is(lab, docker, line):
    script(lab, f"docker {line}")
    assert (docker.dir / "calls").read_text().strip().split("|") == line.split()


def test_a_script_under_dockers_default_runtime_for_nvidia(lab, docker):
    runtime = '"Runtime": "nvidia"'
    (docker.dir / "description").write_text(runtime)
    script(lab, "docker exec database psql; docker run -e NVIDIA_VISIBLE_DEVICES=all img")
    assert variables(docker.calls("run")[0])["GPUQUOTA_JOB_MEM"] == "2G"
    (docker.dir / "description").write_text(f'{runtime} "NVIDIA_VISIBLE_DEVICES=all"')
    assert NEW_ONE in script(lab, "docker exec trainer train", expect=125).stderr


def test_a_script_finds_no_engine_that_is_not_installed(lab, docker):
    env = {"PATH": docker.dir}
    text = "command -v docker; ! command -v podman"
    found = lab.tool("run", "-m1G", "/bin/sh", "-c", text, env=env).stdout
    assert found == f"{lab.build.resolve()}/engines/docker/docker\n"


@pytest.mark.sanitized
@pytest.mark.parametrize(
    ("line", "query", "with_gpus", "message"),
    [
        ("start -a box", "container inspect box", WITH_GPUS, NEW_ONE),
        ("-D exec -it -w /x box sh", "-D container inspect box", WITH_GPUS, NEW_ONE),
        ("compose -f x up -d", "compose -f x config", "capabilities:\n  - gpu\n", COMPOSE),
    ],
)
def test_a_script_is_refused_only_containers_with_gpus_and_no_cap(
    lab, docker, line, query, with_gpus, message
):
    def calls(description, expect):
        (docker.dir / "calls").write_text("")
        (docker.dir / "description").write_text(description)
        assert (message in script(lab, f"docker {line}", expect=expect).stderr) == bool(expect)
        return (docker.dir / "calls").read_text().replace("|", " ").splitlines()

    assert calls(with_gpus, 125) == [query]
    assert calls('"Image": "nvidia/cuda"', 0) == [query, line]
    assert calls(f'{with_gpus} "/run/gpuquota-job-00c0ffee"', 0) == [query, line]


@pytest.fixture
def sudo(system, build):
    for name in ("container", "engines"):
        shutil.copytree(build / name, system.build / name, symlinks=True)
    docker = Docker(system)
    system.write_policy("[user alice]\nuser_mem = 2G\nallowed_gpus = 2\n[user root]\nmode = off\n")
    system.start_daemon()
    yield docker
    docker.lives.unlink(missing_ok=True)


@pytest.mark.parametrize(
    "env", [{"SUDO_UID": ALICE}, {"PKEXEC_UID": ALICE}, {"DOAS_USER": "alice"}], ids=str
)
def test_the_job_is_that_of_who_became_root_and_only_the_engine_is_root(system, sudo, env):
    assert "2.0 GiB" in system.tool("-m3G", "docker", "run", "img", env=env, expect=125).stderr
    then = f"{system.gpuquota} jobs --json >jobs; grep -h ^[UG]id /proc/$$/status >ids; exit 3"
    system.tool("-m1G", "docker", "run", "img", env={**env, "THEN": then}, expect=3)
    (job,) = json.loads((sudo.dir / "jobs").read_text())["jobs"]
    assert (job["user"], job["gpus"], job["max"]) == ("alice", [2], G)
    assert (sudo.dir / "ids").read_text().split() == ["Uid:", *"0000", "Gid:", *"0000"]


def test_a_scripts_container_stays_in_its_job_under_sudo(system, sudo):
    env = {"SUDO_UID": ALICE, "THEN": f"{system.gpuquota} jobs --json >jobs"}
    script(system, "docker run --gpus all img", env=env)
    listed = json.loads((sudo.dir / "jobs").read_text())["jobs"]
    assert [job["user"] for job in listed] == ["root", "root"]
    given = variables(sudo.calls("run")[0])
    assert (given["GPUQUOTA_JOB_MEM"], given["CUDA_VISIBLE_DEVICES"]) == ("2G", "1")


def test_advice_keeps_sudo_in_its_place(system, sudo):
    done = system.tool("run", "-m1G", "docker", "run", "img", env={"SUDO_UID": ALICE}, expect=2)
    assert "write 'sudo gpuquota [OPTION...] docker run" in done.stderr
    assert "sudo comes first" in system.tool("sudo", "docker", "run", "img", expect=2).stderr


def test_only_root_acts_for_another_and_only_for_an_account(system, sudo):
    for value in ("61999", "alice", "-1"):
        done = system.tool("docker", "run", "img", env={"SUDO_UID": value}, expect=125)
        assert "there is no such account" in done.stderr
    sudo.dir.chmod(0o777)
    (sudo.dir / "calls").chmod(0o666)
    env = {"SUDO_UID": ALICE, "THEN": f"{system.gpuquota} jobs"}
    assert " bob " in system.tool("--no-shim", "docker", "run", "img", uid=BOB, env=env).stdout


@pytest.mark.parametrize("then", ["", "echo 1; exec cat", "trap 'exit 1' TERM; echo 1; read -r _"])
@pytest.mark.parametrize("killer", [ALICE, 0], ids=["by its user", "by root"])
def test_its_user_can_end_a_job_under_sudo(system, sudo, then, killer):
    env = {"SUDO_UID": ALICE, "THEN": f"touch lives; {then}"}
    run = system.drive(system.gpuquota, "docker", "run", "img", env=env)
    assert run.receive() == [42]
    assert run.receive() == [1] if then else eventually(lambda: sudo.calls("wait"))
    assert (
        "only its owner"
        in system.tool("kill", "-y", "--job=1", "-ualice", uid=BOB, expect=1).stderr
    )
    assert "ended job 1" in system.tool("kill", "-y", "--job=1", "-ualice", uid=killer).stdout
    eventually(lambda: not jobs(system))
    assert sudo.calls("stop") == [["stop", "-t", "5", "c0ffee"]]
