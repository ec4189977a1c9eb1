# SPDX-License-Identifier: MIT
"""Containers of the real Apptainer and SingularityCE, from conda-forge."""

import json
import platform
import re
import subprocess

import cluster
import pytest
import software
from lab import OUT_OF_MEMORY, G, M, eventually
from machine import ACTOR, DAEMON
from paths import ROOT

pytestmark = pytest.mark.debian(13)

GUIDE = (ROOT / "docs/apptainer.md").read_text()
USE, TURN_ON = re.findall(r"```sh\n(.*?)```", GUIDE, re.S)
# It prints its GPUs, its card's size, and the driver's answer to a request for 5 GiB.
TRAIN = f"""#!/bin/sh
echo "GPUs: $CUDA_VISIBLE_DEVICES"
printf 'use 0\\ncuMemGetInfo_v2 & &\\ncuMemAlloc_v2 & {5 * G}\\n' | {ACTOR}
"""
# A container can mount a /proc only where one is not covered in part. --nv finds the driver by
# ldconfig, and under --contain takes along only the device files that have NVIDIA's names.
PREPARE = """
ln -s /opt/apptainer/bin/apptainer /opt/apptainer/bin/singularity /usr/local/bin
echo alice:200000:65536 | tee /etc/subgid >/etc/subuid
mkdir /run/whole-proc /images /images/plain
mount -t proc none /run/whole-proc
ldconfig
cd /images/plain
programs="/bin/sh /bin/cat /bin/sleep /usr/bin/env /usr/local/bin/actor"
cp -L --parents $programs $(ldd $programs | grep -o ' /lib[^ ]*\\|\t/lib[^ ]*' | sort -u) .
# As in BusyBox's image, there is no libdl.so.2.
cp -L --parents /lib/*/libm.so.6 .
cp --parents /usr/local/bin/tell-pid /usr/local/bin/train .
ln -s train usr/local/bin/python
mkdir -p dev etc home proc root sys tmp var/tmp .singularity.d/libs .singularity.d/env
touch etc/passwd etc/group etc/localtime
echo 'export LD_LIBRARY_PATH=/.singularity.d/libs' >.singularity.d/env/99-base.sh
"""
# For a build from another image, SingularityCE would look for its key server.
RECIPE = """Bootstrap: scratch
%setup
cp -R /images/plain/* $SINGULARITY_ROOTFS
%post
echo made >/made
%test
cat /made
"""
NV = "--nv -B /dev/gpusim"
MODES = ("", "--cleanenv", "--containall", "--fakeroot", "--compat", "--pid --writable-tmpfs")
# With a driver of its own, it can call the hooks under a glibc that the simulator cannot run on.
DRIVER = "int cuInit(void) { return 0; } int cuMemAlloc_v2(void) { return 41; }"
PROGRAM = """
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <stdio.h>
int cuInit(int), cuMemAlloc_v2(long *, long);
int main(void)
{
    long pointer;
    int init = cuInit(0), code = cuMemAlloc_v2(&pointer, 1);
    void *shim = dlopen("/.gpuquota/libgpuquota.so", RTLD_LAZY | RTLD_NOLOAD);
    printf("%s %d %d %d\\n", gnu_get_libc_version(), init, code, shim && dlsym(shim, "cuInit"));
}
"""


def installed(name):
    if platform.machine() != "x86_64":
        pytest.skip("the pinned packages are for x86-64")
    software.main([name])
    return software.PACKAGES[name].folder


@pytest.fixture
def before_boot(request):
    in_slurm = "node" in request.fixturenames
    if in_slurm and cluster.obstacle():
        pytest.skip(cluster.obstacle())

    def prepare(machine):
        machine.share(installed("apptainer"), "/opt/apptainer")
        if "singularity" in request.fixturenames:
            # It works only at the path where it was installed.
            machine.share(installed("singularity"), installed("singularity"))
        if in_slurm:
            cluster.prepare(machine)

    return prepare


@pytest.fixture
def host(bare):
    """It has Apptainer, and no gpuquota yet."""
    bare.put("/usr/local/bin/train", TRAIN, "755")
    bare.put("/etc/image.def", RECIPE)
    bare.shell(PREPARE)
    return bare


@pytest.fixture
def odd_images(host, tmp_path):
    """Adds the images "musl", "2.28" and "2.12". Each has the program /start."""

    def compile_c(compiler, source, output, *flags):
        command = [compiler, "-o", output, "-xc", "-", "-xnone", *flags]
        subprocess.run(command, input=source, text=True, check=True)

    for version in ("2.28", "2.12"):
        root = installed(f"glibc-{version}") / "x86_64-conda-linux-gnu/sysroot"
        flags = [f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/lib64"]
        flags += [f"-L{root}/usr/lib64", f"-L{tmp_path}"]
        compile_c("gcc", DRIVER, tmp_path / "libcuda.so.1", "-shared", "-nostdlib")
        compile_c("gcc", PROGRAM, tmp_path / "start", *flags, "-l:libcuda.so.1", "-ldl")
        host.put(f"/images/{version}/start", (tmp_path / "start").read_bytes(), "755")
        names = ("ld-linux-x86-64.so.2", "libc.so.6", "libdl.so.2", "libpthread.so.0")
        for file in (tmp_path / "libcuda.so.1", *(root / "lib64" / name for name in names)):
            host.put(f"/images/{version}/lib64/{file.name}", file.read_bytes(), "755")
    compile_c("musl-gcc", 'int puts(); int main() { puts("musl"); }', tmp_path / "start")
    host.put("/images/musl/start", (tmp_path / "start").read_bytes(), "755")
    with open("/lib/ld-musl-x86_64.so.1", "rb") as loader:
        host.put(f"/images/musl{loader.name}", loader.read(), "755")
    host.shell("cd /images; for image in musl 2.*; do cp -r plain/etc $image; done")


def script(host, text, *wrapper, user="alice"):
    """Runs a script in the user's home. Neither a loader nor gpuquota may warn."""
    done = host.run(*wrapper, "sh", "-ec", f"cd; {text}", user=user)
    assert not re.search(r"ld\.so|gpuquota: warning|GPUQUOTA|BINDPATH", done.stderr), done.stderr
    return done.stdout


def refusals(output):
    """For each run of "train", its GPUs and its card's size. It must have been refused."""
    runs = re.findall(r"^GPUs: (.*)\n0\n0 \d+ (\d+)\n(\d+) ", output, re.M)
    assert [int(code) for _, _, code in runs] == [OUT_OF_MEMORY] * len(runs), output
    return [(gpus, int(size)) for gpus, size, _ in runs]


def in_each_mode(program="apptainer", image="/images/plain", modes=MODES):
    return "".join(f"{program} exec {NV} {mode} {image} train\n" for mode in modes)


def check_other_work(host, *wrapper):
    """Building, writing and odd images, all in one script with a container that is limited."""
    text = f"""
        apptainer build --fakeroot --sandbox folder /etc/image.def
        apptainer build image.sif folder
        apptainer build --sandbox again image.sif
        find again -name '*gpuquota*' -o -name ld.so.preload
        apptainer exec --writable again sh -c 'echo written >/file'
        cat again/file
        for image in musl 2.28 2.12; do apptainer exec /images/$image /start; done
        apptainer exec {NV} image.sif train
        apptainer exec {NV} --unsquash image.sif train
        apptainer exec {NV} --writable again train
    """
    output = script(host, text, *wrapper)
    assert output.startswith("made\nwritten\nmusl\n2.28 0 41 1\n2.12 0 41 1\nGPUs"), output
    return refusals(output)


def test_a_job_is_held_after_a_personal_install(host, odd_images, build, tmp_path):
    stage, prefix = tmp_path / "stage", "/home/alice/.local"
    make = ["make", "-sC", ROOT, f"BUILD={build}", "--assume-old=all", "install"]
    subprocess.run([*make, f"PREFIX={prefix}", f"DESTDIR={stage}"], check=True)
    files = subprocess.check_output(["tar", "-cC", f"{stage}/home/alice", ".local"])
    host.run("tar", "-xC", "/home/alice", stdin=files, user="alice")

    job = [f"{prefix}/bin/gpuquota", "run", "--mem=512M", "--on=1", "--"]
    assert refusals(script(host, in_each_mode(), *job)) == [("1", 512 * M)] * len(MODES)
    assert check_other_work(host, *job) == [("1", 512 * M)] * 3
    # Nothing can be added to these folders of the host's.
    assert refusals(script(host, in_each_mode(modes=["-B /run"]), *job)) == [("1", 512 * M)]
    done = host.run(*job, "apptainer", "exec", "-B", "/etc", "/images/plain", "env", user="alice")
    assert "bind only the files that you need" in done.stderr
    # An instance that has GPUs and no shim could not be capped.
    text = f"""
        apptainer instance start again database
        apptainer instance start {NV} again bare
        {job[0]} run --on=1 apptainer instance start {NV} again server
    """
    script(host, text)
    script(host, "apptainer exec instance://database env", *job)
    assert refusals(script(host, "apptainer exec instance://server train", *job)) == [
        ("1", 512 * M)
    ]
    done = host.run(*job, "apptainer", "exec", "instance://bare", "train", user="alice", expect=125)
    assert "the instance bare was started without gpuquota" in done.stderr
    script(host, "apptainer instance stop --all --force")

    held = host.actor("alice", *job, "apptainer", "exec", "-C", *NV.split(), "/images/plain")
    held.alloc(300 * M)
    assert held.finish() == 0 and "peak 300 MiB of 512 MiB" in held.stderr

    host.put("/etc/mine.ini", "[default]\nuser_mem = 2G\n")
    mine = ["GPUQUOTA_POLICY=/etc/mine.ini", f"LD_PRELOAD={prefix}/lib/gpuquota/libgpuquota.so"]
    output = script(host, in_each_mode(modes=("", "-C")), "env", *mine)
    assert [size for _, size in refusals(output)] == [2 * G] * 2


def test_the_preload_holds_plain_containers_until_gpuquota_is_removed(host, odd_images, package):
    def doctor(expect):
        rows = json.loads(host.tool("doctor", "--json", expect=expect).stdout)["checks"]
        return [row["result"] for row in rows if row["name"] == "apptainer"]

    host.install(package)
    host.set_policy("[user alice]\nuser_mem = 1G\nallowed_gpus = 2\n")
    assert doctor(1) == ["warning"]
    host.run("sh", "-ec", TURN_ON)
    assert doctor(0) == ["ok"]
    assert refusals(script(host, in_each_mode())) == [("2", G)] * len(MODES)
    assert check_other_work(host) == [("2", G)] * 3

    # The user's own binds and variables arrive, and a /run of theirs does not hide the daemon.
    theirs = "SINGULARITY_BINDPATH=$HOME/run:/run APPTAINER_BIND=/etc/hostname:/name"
    inside = "sh -c 'cat /name /run/file; echo $MINE; env -i /usr/local/bin/train'"
    text = f"""
        mkdir run; echo file >run/file
        {theirs} APPTAINERENV_MINE=mine apptainer exec -e {NV} image.sif {inside}
    """.replace("env -i", "env -i LD_LIBRARY_PATH=$LD_LIBRARY_PATH")
    output = script(host, text)
    assert output.startswith("localhost\nfile\nmine\n") and refusals(output) == [("", G)]

    # With no daemon, the container has its user's limit, and not that of [containers].
    host.run("systemctl", "stop", "gpuquotad.socket", DAEMON)
    text = "train\n" + in_each_mode(modes=("", "--fakeroot --cleanenv"))
    done = host.run("sh", "-ec", text, user="alice")
    assert [size for _, size in refusals(done.stdout)] == [G] * 3
    host.run("systemctl", "start", "gpuquotad.socket", DAEMON)

    outside = host.actor("alice")
    outside.alloc(256 * M)
    enter = ["singularity", "exec", "-fC", *NV.split(), "/home/alice/image.sif"]
    inside = host.actor("alice", *enter)
    inside.alloc(512 * M)
    host.run("systemctl", "restart", DAEMON)
    eventually(lambda: host.current() == 768 * M)
    assert [(row["user"], row["tracked"]) for row in host.status()["processes"]] == [
        ("alice", True)
    ] * 2
    assert inside.has_room(256 * M) and outside.has_room(256 * M)

    host.run("dpkg", "--remove", "gpuquota")
    assert inside.finish() == 0
    # The folder "again" has kept its mount points.
    for image in ("image.sif", "again"):
        assert f"\n0 {16 * G} {16 * G}\n0 " in script(host, f"apptainer exec {NV} {image} train")


@pytest.mark.hosts
@pytest.mark.packages("e2fsprogs", "fuse2fs", "fuse-overlayfs")
def test_the_guide_and_an_instance(host, machine):
    machine.set_policy("[default]\nuser_mem = 4G\n")
    script(host, "apptainer build image.sif /images/plain")
    host.put("/home/alice/job.sh", "apptainer exec --nv image.sif python train.py\n")
    assert [size for _, size in refusals(script(host, USE))] == [2 * G, 2 * G]
    text = f"""
        apptainer instance start {NV} image.sif server
        apptainer exec instance://server train
        gpuquota run --mem 1G -- apptainer exec -e instance://server train
        apptainer instance stop server
        apptainer overlay create --size 64 image.sif
        apptainer exec --writable {NV} image.sif train
    """
    assert [size for _, size in refusals(script(host, text))] == [4 * G, G, 4 * G]
    # For bob, who has no subordinate ids, Apptainer runs itself again in a new namespace.
    output = script(host, in_each_mode(modes=["--fakeroot"]), user="bob")
    assert [size for _, size in refusals(output)] == [4 * G]


@pytest.fixture
def singularity():
    return installed("singularity")


def options_with_a_value(host, program):
    for verb in ("exec", "shell", "instance start"):
        text = host.run(program, *verb.split(), "--help").stdout
        yield from re.findall(r"^ +(?:(-\w), )?(--[a-z-]+) [a-z]", text, re.M)


@pytest.mark.hosts
def test_singularity_ce_is_held_too(singularity, host, machine):
    host.run("chmod", "a+x", *singularity.parents)
    host.run("ln", "-sf", singularity / "bin/singularity", "/usr/local/bin")
    assert "singularity-ce" in host.output("singularity", "--version")
    machine.set_policy("[default]\nuser_mem = 1G\nallowed_gpus = 2\n")
    modes = ("", "--cleanenv", "--containall", "--fakeroot")
    text = in_each_mode("singularity", modes=modes)
    assert refusals(script(host, text)) == [("2", G)] * len(modes)
    assert refusals(script(host, text, "gpuquota", "run", "-m512M")) == [("2", 512 * M)] * len(
        modes
    )
    text = """
        unshare -rm singularity build --sandbox folder /etc/image.def
        singularity exec --writable folder cat /made
        find folder -name '*gpuquota*' -o -name ld.so.preload
    """
    assert script(host, text) == "made\nmade\n"
    assert host.tool("doctor").stdout.count("are limited") == 2

    # If the shim took an option's value for the image, it could miss a --writable behind it.
    source = (ROOT / "shim/apptainer/command.c").read_text()
    shorts = re.search(r'define SHORT_WITH_VALUE "(\w+)"', source)[1]
    longs = re.findall(r"[a-z-]+", re.search(r"define LONG_WITH_VALUE(.*?)\n\n", source, re.S)[1])
    options = {*options_with_a_value(host, "apptainer"), *options_with_a_value(host, "singularity")}
    assert ("-B", "--bind") in options
    assert [pair for pair in options if pair[0][1:] not in shorts or pair[1][2:] not in longs] == []


@pytest.fixture
def node(host, machine):
    cluster.configure(machine, {"n1": "gpu:3,shard:24"})
    set_up = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/slurm.md").read_text(), re.S)[0]
    machine.run("sh", "-ec", set_up)
    cluster.wait_idle(machine)
    return machine


@pytest.mark.hosts
@pytest.mark.debian(12)
def test_a_slurm_jobs_container_has_its_shards(node):
    output = script(node, in_each_mode(), "srun", "--chdir=/tmp", "--gres=shard:2")
    assert refusals(output) == [("0", 4 * G)] * len(MODES)
    enter = ["apptainer", "exec", "-C", *NV.split(), "/images/plain"]
    actor = cluster.srun(node, "alice", "--gres=shard:2", wrapper=enter)
    assert actor.has_room(4 * G)
    assert [(row["user"], row["slurm_job"]) for row in node.status()["processes"]] == [
        ("alice", actor.job)
    ]
    assert actor.finish() == 0

    # The container does not see SLURM_JOB_ID, and must wait for a daemon that has missed its job.
    eventually(lambda: not node.status()["jobs"])
    node.override("WatchdogSec=0")
    node.run("systemctl", "kill", "--signal=STOP", DAEMON)
    actor = cluster.srun(node, "alice", "--gres=shard:2", wrapper=enter, device=None)
    actor.send("use", 0)
    actor.send("cuMemAlloc_v2", "&", 5 * G)
    eventually(lambda: "It waits" in actor.stderr)
    node.run("systemctl", "kill", "--signal=CONT", DAEMON)
    assert (actor.receive(), actor.receive()[0], actor.finish()) == ([0], OUT_OF_MEMORY, 0)

    job = ["srun", "--chdir=/tmp", "--gres=shard:4", "gpuquota", "run", "--mem=1G"]
    assert [size for _, size in refusals(script(node, in_each_mode(modes=["-C"]), *job))] == [G]
