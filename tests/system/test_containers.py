# SPDX-License-Identifier: MIT
"""Containers under a real podman: rootless, rootful, and through root's socket as Docker works."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from lab import OUT_OF_MEMORY, G, M, eventually
from machine import ACTOR, DAEMON, telling_pid

GUIDE = (Path(__file__).resolve().parents[2] / "docs/containers.md").read_text()
# The machine has no network, and no cgroup controllers to hand out.
SETTINGS = """
[containers]
default_sysctls = []
cgroups = "disabled"
pids_limit = 0
netns = "none"
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
"""
STORAGE = '[storage]\ndriver = "vfs"\nrunroot = "/run/containers"\ngraphroot = "/var/containers"\n'
DRIVER = ("/dev/gpusim", "/usr/lib/libcuda.so.1", "/usr/lib/libnvidia-ml.so.1")
MOUNTS = [{"hostPath": path, "containerPath": path, "options": ["bind"]} for path in DRIVER]
NVIDIA = {
    "cdiVersion": "0.5.0",
    "kind": "nvidia.com/gpu",
    "devices": [{"name": name, "containerEdits": {"mounts": MOUNTS}} for name in ("all", "2")],
}
TRAIN = "#!/bin/sh\nprintf 'use 0\\ncuMemGetInfo_v2 & &\\n' | actor\n"
# A rootless container can mount a /proc only where one is not covered in part.
PREPARE = """
printf "alice:200000:65536\\nbob:300000:65536\\n" | tee /etc/subgid >/etc/subuid
mkdir /run/whole-proc /image /image/etc /image/tmp
mount -t proc none /run/whole-proc
programs="/bin/sh /bin/cat /bin/sleep /usr/bin/env /usr/local/bin/actor"
libraries=$(ldd $programs | grep -o '/lib[^ ]*' | grep -v gpuquota | sort -u)
cp -L --parents $programs $libraries /usr/local/bin/tell-pid /usr/local/bin/train /image
cp -L --parents /lib/*/libm.so.6 /lib/*/libanl.so.1 /image
"""
SERVICE = """
systemd-run --quiet --unit=engine podman system service --time=0 unix:///run/engine
until [ -S /run/engine ]; do sleep 0.05; done
chmod 666 /run/engine
"""
REMOTE = ("podman", "--url", "unix:///run/engine")
GPUS = "--device=nvidia.com/gpu=all"
DOCKERD = {
    "bridge": "none",
    "iptables": False,
    "ip6tables": False,
    "ip-forward": False,
    "storage-driver": "vfs",
}
# Docker calls NVIDIA's program of this name for --gpus. This one only notes what it is asked for.
GPU_HOOK = r"""#!/bin/sh
grep -oP 'NVIDIA_VISIBLE_DEVICES=\K[^"]*' config.json >/run/passed
"""


@pytest.fixture
def host(machine):
    machine.put("/etc/containers/containers.conf", SETTINGS)
    machine.put("/etc/containers/storage.conf", STORAGE)
    machine.put("/etc/cdi/nvidia.json", json.dumps(NVIDIA))
    machine.put("/usr/local/bin/train", TRAIN, "755")
    machine.shell(PREPARE)
    return machine


def load(host, name="trainer", *options, user=None):
    script = 'tar -C /image -c . | podman import -q "$@" - "$0"'
    host.run("sh", "-ec", script, name, *options, user=user)


def enter(host, *command, user=None):
    """An actor with a context, in the container that `command` starts."""
    actor = host.drive(*command, "--rm", "-i", "trainer", *telling_pid(ACTOR), user=user)
    actor.ok("use", 0)
    return actor


def contained(host):
    return [row for row in host.status()["processes"] if row["container"]]


def running(host, user=None):
    return host.run("podman", "ps", "--quiet", "--no-trunc", user=user).stdout.split()


def examples(heading, language="sh"):
    """The blocks of code under one of the guide's headings."""
    section = GUIDE.split(f"# {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.S)


def jobs(host):
    return json.loads(host.tool("jobs", "--json").stdout)["jobs"]


@pytest.mark.parametrize("rootful", [False, True], ids=["rootless", "rootful"])
def test_a_container_is_its_owners_job_and_shares_their_quota(host, rootful):
    engine, keeper = (REMOTE, None) if rootful else (("podman",), "alice")
    load(host, user=keeper)
    if rootful:
        host.shell(SERVICE)
    outside = host.actor("alice")
    outside.alloc(256 * M)
    # 61002 is bob's uid.
    inside = enter(host, "gpuquota", *engine, "run", "--user=61002", user="alice")
    assert inside.has_room(768 * M)
    inside.alloc(512 * M)
    assert outside.has_room(256 * M)
    (row,), (job,) = contained(host), jobs(host)
    assert (row["user"], row["job"]) == ("alice", job["id"])
    assert running(host, keeper) == [row["container"]] == [job["container"]]

    host.run("systemctl", "restart", DAEMON)
    eventually(
        lambda: [row["current"] for row in contained(host)] == [512 * M] and host.row(outside.pid)
    )
    assert contained(host)[0]["job"] == job["id"] and inside.has_room(256 * M)
    assert inside.finish() == 0 and f"job {job['id']}: peak " in inside.stderr
    # Podman's pause process is still there, and holds nothing up.
    eventually(lambda: not jobs(host))
    assert host.run("podman", "ps", "--all", "--quiet", user=keeper).stdout == ""


def test_dockers_own_client_takes_the_command_line(host):
    if not shutil.which("docker"):
        pytest.skip("there is no Docker client")
    host.put("/usr/local/bin/docker", Path(shutil.which("docker")).read_bytes(), "755")
    host.put("/image/etc/ld.so.preload", "libm.so.6")
    load(host)
    host.shell(SERVICE)
    # Podman's socket ignores --gpus.
    driver = [f"--volume={path}:{path}" for path in DRIVER]
    docker = ("docker", "-H", "unix:///run/engine", "run", "--network=none", *driver)
    inside = enter(host, "gpuquota", "--mem=512M", *docker, user="alice")
    assert inside.has_room(512 * M) and inside.finish() == 0
    maps = host.output("gpuquota", "-q", *docker, "--rm", "trainer", "cat", "/proc/self/maps")
    assert "/libm.so" in maps and "/libgpuquota.so" in maps

    host.tool(*docker, "-d", "--stop-signal=KILL", "trainer", "sleep", "infinity", user="alice")
    assert running(host)
    host.tool("kill", "--yes", "--job", jobs(host)[-1]["id"], user="alice")
    eventually(lambda: not running(host) and not jobs(host))


def test_a_copied_command_line_charges_the_one_who_runs_it(host):
    for user in ("alice", "bob"):
        load(host, user=user)
    first = enter(host, "gpuquota", "podman", "run", user="alice")
    first.alloc(256 * M)
    client = host.output("pgrep", "--parent", host.output("pgrep", "gpuquota-keeper"), "podman")
    words = host.read(f"/proc/{client}/cmdline").strip("\0").split("\0")
    assert any("/run/gpuquota-job-" in word for word in words)
    copy = host.drive(*words, user="bob")
    copy.ok("use", 0)
    copy.alloc(G)
    assert {row["user"]: row["current"] for row in contained(host)} == {"alice": 256 * M, "bob": G}
    assert first.has_room(768 * M)


def test_pins_and_bookings_go_by_the_hosts_numbers(host):
    host.set_policy("[default]\nuser_mem = 4G\n[user alice]\nallowed_gpus = 1,2\n")
    load(host)
    host.shell(SERVICE)
    pinned = enter(host, "gpuquota", *REMOTE, "run", user="alice")
    pinned.alloc(G)
    assert host.sim.held(1) == G and pinned("use", 2) != [0]
    booked = enter(host, "gpuquota", "-m2G", *REMOTE, "run", user="alice")
    assert booked.info() == (2 * G, 2 * G)
    booked.alloc(2 * G)
    assert booked.is_refused(1) and host.sim.held(2) == 2 * G
    assert {row["gpu"]: row["current"] for row in contained(host)} == {1: G, 2: 2 * G}
    # A program that ignores the variable gets nothing from the card outside the pin.
    unpinned = ("env", "-i", *telling_pid(ACTOR))
    stray = host.drive("gpuquota", *REMOTE, "run", "-i", "trainer", *unpinned, user="alice")
    assert stray("use", 0) == [OUT_OF_MEMORY]


def name_gpus_by_uuid(host):
    """Writes a newer toolkit's CDI file, in which each GPU brings only its own device file."""

    def device(name, *gpus):
        nodes = [f"/dev/nvidia{gpu}" for gpu in ("ctl", *gpus)]
        more = [{"hostPath": "/dev/null", "containerPath": n, "options": ["bind"]} for n in nodes]
        return {"name": name, "containerEdits": {"mounts": MOUNTS + more}}

    devices = [device("all", 0, 1, 2), *(device(host.sim.uuid(gpu), gpu) for gpu in range(3))]
    host.put("/etc/cdi/nvidia.json", json.dumps({**NVIDIA, "devices": devices}))


@pytest.mark.parametrize("by_uuid", [False, True], ids=["older CDI file", "newer CDI file"])
def test_a_container_gets_numbers_that_mean_its_gpus(host, by_uuid):
    def inside(*options):
        script = 'echo "$CUDA_VISIBLE_DEVICES" /dev/nvidia?'
        command = (
            "gpuquota",
            "-q",
            *options,
            "podman",
            "run",
            "--rm",
            "trainer",
            "sh",
            "-c",
            script,
        )
        return host.run(*command, user="alice").stdout.split()

    if by_uuid:
        name_gpus_by_uuid(host)
    host.set_policy("[default]\nuser_mem = 4G\nuser_gpu_count = 2\n[gpu 0]\nowner = bob\n")
    load(host, user="alice")
    if by_uuid:
        assert inside("--on=1") == ["0", "/dev/nvidia1"]
        assert inside() == ["2,1", "/dev/nvidia0", "/dev/nvidia1", "/dev/nvidia2"]
    else:
        assert (inside("--on=1")[0], inside()[0]) == ("1", "2,1")

    plain = enter(host, "gpuquota", "podman", "run", user="alice")
    plain.alloc(G)
    plain.ok("use", 1)
    assert plain.ok("cuDeviceGetCount", "&") == 2
    assert sorted(host.sim.held(gpu) for gpu in (1, 2)) == [0, G] and not host.sim.held(0)

    start = ("gpuquota", "podman", "run", "--rm", "-i", "trainer", "env", "CUDA_VISIBLE_DEVICES=2")
    chooser = host.drive(*start, *telling_pid(ACTOR), user="alice")
    before = host.sim.held(2)
    chooser.ok("use", 0)
    chooser.alloc(G)
    assert host.sim.held(2) == before + G


@pytest.mark.parametrize("by_uuid", [False, True], ids=["older CDI file", "newer CDI file"])
def test_a_job_of_one_gpu_stays_on_it(host, by_uuid):
    if by_uuid:
        name_gpus_by_uuid(host)
    load(host, user="alice")
    start = ("gpuquota", "--mem=256M", "--on=1", "podman", "run", "--rm", "-i", "trainer", "env")
    for count, variables in enumerate(([], ["CUDA_VISIBLE_DEVICES=2"], ["-i"]), 1):
        actor = host.drive(*start, *variables, *telling_pid(ACTOR), user="alice")
        actor.ok("use", 0)
        actor.alloc(100 * M)
        assert host.sim.held(1) == host.sim.held() == count * 100 * M


def test_a_detached_container_keeps_its_job_and_ends_with_it(host):
    load(host, user="alice")
    start = ("--mem=1G", "podman", "run", "-d", "trainer", "sleep", "infinity")
    done = host.tool(*start, user="alice")
    assert running(host, "alice") == done.stdout.split() and "goes on" in done.stderr
    assert host.tool("run", "--mem=1G", "true", user="alice", expect=125)
    host.run("podman", "kill", done.stdout.strip(), user="alice")
    eventually(lambda: not jobs(host))

    host.tool(*start[:4], "--stop-signal=KILL", *start[4:], user="alice")
    host.tool("kill", "--yes", "--job", jobs(host)[0]["id"], user="alice")
    assert not running(host, "alice")
    eventually(lambda: not jobs(host))


def test_an_images_own_preloads_are_kept(host):
    host.put("/image/etc/preloads", "libm.so.6")
    host.run("ln", "-s", "/etc/preloads", "/image/etc/ld.so.preload")
    load(host, "trainer", "--change=ENV LD_PRELOAD=libanl.so.1")
    host.run("mv", "/image/etc/preloads", "/image/etc/ld.so.preload")

    def loaded(*command):
        maps = host.output(*command, "cat", "/proc/self/maps")
        return set(re.findall(r"/lib(gpuquota|m|anl)\.so", maps))

    wrapped = ("gpuquota", "-q", "podman", "run")
    assert loaded(*wrapped, "trainer") == {"gpuquota", "m", "anl"}
    assert loaded(*wrapped, "--rootfs", "/image", "env", "-i") == {"gpuquota", "m"}
    host.run("cp", "/usr/share/gpuquota/cdi.json", "/etc/cdi")
    device = ("podman", "run", "--device")
    assert loaded(*device, "gpuquota.local/shim=file", "trainer") == {"gpuquota", "anl"}
    assert loaded(*device, "gpuquota.local/shim=env", "trainer") == {"gpuquota", "m"}


def test_a_musl_image_starts(host, tmp_path):
    loader = next(Path("/lib").glob("ld-musl-*"), None)
    if not loader or not shutil.which("musl-gcc"):
        pytest.skip("there is no musl-gcc")
    source = b"int main(void) { return 7; }"
    subprocess.run(["musl-gcc", "-o", tmp_path / "seven", "-xc", "-"], input=source, check=True)
    host.put("/musl/seven", (tmp_path / "seven").read_bytes(), "755")
    host.put(f"/musl{loader}", loader.read_bytes(), "755")
    assert host.tool("-q", "podman", "run", "--rootfs", "/musl", "/seven", expect=7).stderr == ""


def test_an_image_with_an_old_glibc_starts_or_says_why(host):
    # This libc lacks the version by which an old one is known, and which the shell does not need.
    host.shell(r"sed -i 's/GLIBC_2\.17/GLIBC_2.00/' /image/lib/*/libc.so.6")
    command = ("-q", "podman", "run", "--rootfs", "/image", "sh", "-c", "exit 7")
    assert host.tool(*command, expect=7).stderr == ""
    host.shell("mkdir -p /image/lib64; cp /image/lib/*/libc.so.6 /image/lib64")
    load(host)
    done = host.tool("podman", "run", "trainer", "sh", "-c", "exit 7", expect=7)
    assert "the glibc of trainer is older than 2.17" in done.stderr


def test_who_pays_without_the_wrapper_or_the_shim(host):
    host.set_policy("[default]\nuser_mem = 1G\n[containers]\nuser_mem = 2G\n")
    host.run("cp", "/usr/share/gpuquota/cdi.json", "/etc/cdi")
    load(host)
    load(host, user="bob")
    host.shell(SERVICE)
    direct = ("podman", "run", GPUS, "--device=gpuquota.local/shim=file", "--user=5")
    rootful, rootless = enter(host, *direct), enter(host, *direct, user="bob")
    assert rootful.has_room(2 * G) and rootless.has_room(G)
    rootful.alloc(G)
    rootless.alloc(512 * M)
    (first,) = running(host)
    enter(host, "podman", "run", GPUS).alloc(256 * M)
    enter(host, "gpuquota", "--no-shim", *REMOTE, "run", user="alice").alloc(128 * M)

    def rows():
        return {row["current"]: (row["user"], row["tracked"]) for row in contained(host)}

    eventually(lambda: {256 * M, 128 * M} <= set(rows()))
    assert rows() == {
        G: ("containers", True),
        512 * M: ("bob", True),
        256 * M: ("containers", False),
        128 * M: ("alice", False),
    }
    assert host.status()["warnings"] == [] and len(host.status()["processes"]) == 4
    assert first[:12] in host.tool("status").stdout and rootful.has_room(768 * M)


def test_the_guide(host):
    host.set_policy("[default]\nuser_mem = 12G\n")
    load(host)
    load(host, user="alice")
    attached, detached = examples("Containers")
    (direct,) = examples("Without the wrapper")
    assert host.run("sh", "-ec", attached, user="alice").stdout.split()[-1] == str(8 * G)
    assert "ended job" in host.run("sh", "-ec", detached, user="alice").stdout
    eventually(lambda: not running(host, "alice") and not jobs(host))
    assert host.run("sh", "-ec", direct).stdout.split()[-1] == str(6 * G)


def test_detached_containers_queue_and_write_their_logs(host):
    load(host, user="alice")
    run = "gpuquota --detach --mem 600M podman run --rm trainer sh -c 'train; env; exit 3'"
    assert host.run("sh", "-ec", f"cd; {run}; {run}", user="alice").stdout == "1\n2\n"
    eventually(lambda: not jobs(host))
    for job in (1, 2):
        log = host.read(f"/home/alice/podman-{job}.log")
        assert f"0 {600 * M} {600 * M}\n" in log and "PYTHONUNBUFFERED=1\n" in log
        assert log.endswith("exit status 3")


@pytest.mark.debian(13)
def test_a_container_under_sudo_is_the_job_of_who_ran_sudo(host):
    host.put("/etc/sudoers.d/alice", "alice ALL=NOPASSWD: ALL\n", "440")
    host.set_policy("[user alice]\nuser_mem = 9G\nallowed_gpus = 2\n[user root]\nmode = off\n")
    load(host)
    (example,) = examples("With sudo")
    assert host.run("sh", "-ec", example, user="alice").stdout.split()[-1] == str(8 * G)

    inside = enter(host, "sudo", "gpuquota", "podman", "run", "--stop-signal=KILL", user="alice")
    assert inside.has_room(9 * G)
    inside.alloc(G)
    assert [(row["user"], row["gpu"]) for row in contained(host)] == [("alice", 2)]
    host.tool("kill", "--yes", "--job=2", user="bob", expect=1)
    host.tool("kill", "--yes", "--job=2", user="alice")
    eventually(lambda: not running(host) and not jobs(host))
    assert "was killed by alice" in host.tool("log", user="alice").stdout

    detach = "cd; sudo gpuquota --detach --mem 600M podman run --rm trainer train"
    assert host.run("sh", "-ec", detach, user="alice").stdout == "3\n"
    eventually(lambda: not jobs(host))
    assert host.output("stat", "--format=%U %G", "/home/alice/podman-3.log") == "alice alice"
    assert f"0 {600 * M} {600 * M}\n" in host.read("/home/alice/podman-3.log")
    assert "podman-3.log" in host.tool("jobs", "--all", "--json", user="alice").stdout

    # A program that is no engine stays below the job's keeper, whoever it runs as.
    assert host.actor("alice", "gpuquota", "run", "--mem=1G", "sudo").has_room(G)


@pytest.mark.debian(13)
def test_a_scripts_container_is_held_to_the_scripts_job(host):
    load(host, user="alice")
    run = ("run", "--mem=512M", "--on=1", "sh", "-ec")
    start = f'podman run --rm -i {GPUS} trainer "$@"'
    inside = host.drive("gpuquota", *run, start, "-", *telling_pid(ACTOR), user="alice")
    inside.ok("use", 0)
    assert inside.has_room(512 * M)
    inside.alloc(256 * M)
    assert host.sim.held(1) == 256 * M
    assert inside.finish() == 0 and "peak 512 MiB of 512 MiB" in inside.stderr
    eventually(lambda: not jobs(host))

    for name, options in (("database", ()), ("uncapped", (GPUS,))):
        host.run("podman", "create", f"--name={name}", *options, "trainer", "env", user="alice")
    done = host.tool(
        *run, "podman start -a database; podman start uncapped", user="alice", expect=125
    )
    assert "HOSTNAME=" in done.stdout and "cannot be held to a new job's memory" in done.stderr


@pytest.mark.debian(13)
def test_a_container_keeps_its_cap_and_an_image_of_it_has_none(host):
    host.set_policy("")
    load(host)
    # With a volume of /dev/nvidia0, the GPU is named by its UUID.
    start = ("podman", "run", "--name=first", "--user=5", "--volume=/dev/null:/dev/nvidia0")
    show = ("trainer", "sh", "-c", 'echo "$CUDA_VISIBLE_DEVICES $GPUQUOTA_JOB_MEM"; train')
    first = host.output("gpuquota", "-q", "--mem=512M", "--on=1", *start, *show)
    assert first.startswith(f"{host.sim.uuid(1)} 512M\n") and first.endswith(str(512 * M))
    eventually(lambda: not jobs(host))
    assert host.output("podman", "start", "--attach", "first") == first

    host.run("podman", "commit", "first", "saved")
    assert not re.search(
        "GPU-|=512M|CUDA_VISIBLE_DEVICES=", host.output("podman", "inspect", "saved")
    )
    assert "JOB_MEM" not in host.output("podman", "run", "saved", "sh", "-c", "echo /run/*/*")
    assert host.output("gpuquota", "-q", "podman", "run", "saved", "train").endswith(str(16 * G))


@pytest.mark.debian(13)
def test_the_guides_ways_to_go_on_after_a_removal(host):
    load(host)
    host.tool("podman", "run", "--name=old", "trainer", "sh", "-c", "echo x >>/work; cat /work")
    host.run("dpkg", "--purge", "gpuquota")
    assert "gpuquota" in host.run("podman", "start", "--attach", "old", expect=125).stderr
    saving, placeholders = examples("Removing gpuquota")
    assert "old" in host.run("sh", "-ec", saving).stdout
    assert host.output("podman", "run", "saved", "cat", "/work") == "x"
    host.shell(placeholders)
    assert host.output("podman", "start", "--attach", "old").split() == ["x", "x"]


def put_compose_recipe(host):
    (recipe,) = examples("Compose", "yaml")
    # With no NVIDIA toolkit, the request for GPUs brings no driver.
    driver = {"network_mode": "none", "volumes": [f"{path}:{path}" for path in DRIVER]}
    host.put("/home/alice/compose.yaml", recipe)
    host.put("/home/alice/compose.override.yaml", json.dumps({"services": {"train": driver}}))


@pytest.mark.debian(13)
def test_the_guides_recipe_for_compose(host):
    host.set_policy("[containers]\nuser_mem = 10G\n")
    load(host)
    host.shell(SERVICE)
    put_compose_recipe(host)
    inside = ("env", "--chdir=/home/alice", "DOCKER_HOST=unix:///run/engine")
    compose = ("docker-compose", "run", "--rm", "-T", "train", *telling_pid(ACTOR))
    first, second = (host.drive(*inside, *compose, user="alice") for _ in range(2))
    first.ok("use", 0), second.ok("use", 0)
    assert first.has_room(8 * G)
    first.alloc(8 * G)
    assert second.has_room(2 * G) and contained(host)[0]["user"] == "containers"
    script = ("gpuquota", "run", "--mem=1G", "sh", "-c", "docker-compose up")
    assert "Compose's containers" in host.run(*inside, *script, user="alice", expect=125).stderr


@pytest.mark.packages("podman-docker")
@pytest.mark.hosts
def test_a_docker_that_is_podman(host):
    name_gpus_by_uuid(host)
    load(host, user="alice")
    inside = enter(host, "gpuquota", "--mem=512M", "--on=1", "docker", "run", user="alice")
    assert inside.has_room(512 * M)
    inside.alloc(M)
    assert host.sim.held(1) == M and inside.finish() == 0
    host.tool("docker", "run", "-d", "--stop-signal=KILL", "trainer", "sleep", "9999", user="alice")
    host.tool("kill", "--yes", "--job=2", user="alice")
    eventually(lambda: not running(host, "alice") and not jobs(host))


@pytest.mark.packages("docker.io", "docker-cli")
@pytest.mark.debian(13)
@pytest.mark.hosts
def test_dockers_own_engine(host):
    def docker(*args):
        return host.run("docker", *args).stdout.strip()

    host.put("/etc/docker/daemon.json", json.dumps(DOCKERD))
    host.put("/usr/bin/nvidia-container-runtime-hook", GPU_HOOK, "755")
    host.put("/etc/sudoers.d/alice", "alice ALL=NOPASSWD: ALL\n", "440")
    host.put("/image/etc/ld.so.preload", "libm.so.6")
    host.shell("systemctl start docker; tar -C /image -c . | docker import - trainer")
    run = ("docker", "run", "--network=none", *(f"--volume={path}:{path}" for path in DRIVER))

    sudo = ("sudo", "gpuquota", "--mem=512M", "--on=1", *run, "--user=5", "--name=first")
    inside = host.drive(*sudo, "-i", "trainer", *telling_pid(ACTOR), user="alice")
    inside.ok("use", 0)
    assert inside.has_room(512 * M) and host.read("/run/passed") == host.sim.uuid(1)
    inside.alloc(256 * M)
    assert [(row["user"], row["gpu"], row["job"]) for row in contained(host)] == [("alice", 1, "1")]
    assert docker("exec", "first", "train").endswith(f"0 {256 * M} {512 * M}")
    assert "/libm.so" in docker("exec", "first", "cat", "/proc/self/maps")

    docker("commit", "first", "saved")
    assert not re.search("GPU-|JOB_MEM|CUDA_VISIBLE_DEVICES", docker("inspect", "saved"))
    copy = docker(*run[1:], "--detach", "--name=copy", "--gpus=all", "saved", "sleep", "9999")
    host.tool("kill", "--yes", "--job=1", user="alice")
    eventually(lambda: docker("ps", "--quiet", "--no-trunc") == copy and not jobs(host))

    script = ("run", "--mem=256M", "--on=2", "sh", "-ec")
    done = host.tool(*script, '"$@" --gpus all trainer train', "-", *run)
    assert done.stdout.endswith(f" {256 * M}\n")
    assert "exists already" in host.tool(*script, "docker exec copy train", expect=125).stderr

    host.set_policy("")
    put_compose_recipe(host)
    compose = ("compose", "--project-directory=/home/alice", "run", "--rm", "-T", "train")
    assert docker(*compose).endswith(f" {8 * G}")
