# SPDX-License-Identifier: MIT
"""What the shim makes of Apptainer's command lines. tests/system runs the real program."""

import json
import shlex
import shutil
import subprocess
import time

import pytest
from lab import ALICE, ONE_GIB, eventually, wait_gone

# As Go does, it reads the environment that the kernel gave it. It then waits for stdin to end.
MOCK = r"""
char built_by[] = "\xff Go buildinf:";
int main(int argc, char **argv)
{
    for (char **entry = argv + argc + 1; *entry; entry++)
        puts(*entry);
    for (int i = 1; i < argc; i++)
        printf("ARGUMENT%d=%s\n", i, argv[i]);
    fflush(stdout);
    while (getchar() != EOF)
        ;
    if (getenv("AGAIN") && !unsetenv("AGAIN") && !fork())
        execl(argv[0], argv[0], "test", "image", NULL);
    wait(NULL);
}
"""
TARGETS = ["/.gpuquota-run", "/.gpuquota", "/etc/ld.so.preload"]


@pytest.fixture
def apptainer(lab, cc):
    (lab.dir / "image/etc").mkdir(parents=True)
    return cc("apptainer", MOCK)


@pytest.fixture
def system(system, build):
    """Its copy of the programs has the files for containers too."""
    folder = system.build / "container"
    shutil.copytree(build / "container", folder, dirs_exist_ok=True)
    return system


def variables(done):
    return dict(line.split("=", 1) for line in done.stdout.splitlines() if "=" in line)


def start(lab, program, line, warning="", **env):
    """The environment that the program ends up with."""
    words = shlex.split(line)
    done = lab.run(program, *words, env={"LD_PRELOAD": lab.shim, **env})
    assert warning in done.stderr if warning else done.stderr == ""
    found = variables(done)
    assert [value for name, value in found.items() if name.startswith("ARGUMENT")] == words
    assert "gpuquota" not in found.get("LD_PRELOAD", "")
    return found


def targets(found, name="APPTAINER_BINDPATH"):
    return [bind.split(":")[1] for bind in found.get(name, "").split(",") if ":" in bind]


def test_only_a_command_that_runs_a_container_gets_the_binds(lab, apptainer):
    for line in (
        "exec image train -w --writable",
        "-q --config build run image",
        "-sc build shell -s /bin/sh image",
        "test --writable-tmpfs image",
        "instance start -B -w --env -w image name",
        "instance run -B/w -- image name",
        "exec --writable=false -w=0 image train",
    ):
        assert targets(start(lab, apptainer, line)) == TARGETS, line
    for line in (
        "",
        "--version",
        "-c",
        "-c exec build x.sif exec",
        "pull run",
        "instance stop name",
        "instance",
        "exec --help",
        "exec --bind",
        "exec -w image train --nv",
        "exec --bind /data -e --pwd / --writable image train",
        "shell -fwB /data image",
    ):
        assert targets(start(lab, apptainer, line)) == [], line
    for variable in ({"APPTAINER_WRITABLE": "1"}, {"GPUQUOTA_APPTAINER": "off"}):
        assert targets(start(lab, apptainer, "exec image train", **variable)) == []
    ungoverned = dict.fromkeys(("GPUQUOTA_POLICY", "GPUQUOTA_SOCKET"))
    assert targets(start(lab, apptainer, "exec image train", **ungoverned)) == []
    assert [path.name for path in (lab.dir / "image").rglob("*")] == ["etc"]


def test_each_program_gets_the_variables_of_its_own_name(lab, apptainer):
    link, other = lab.dir / "singularity", lab.dir / "apptainer2"
    link.symlink_to(apptainer)
    assert targets(start(lab, link, "exec image train")) == TARGETS
    link.unlink()
    shutil.copy(apptainer, link)
    found = start(lab, link, "exec image train", APPTAINER_WRITABLE="1")
    assert targets(found, "SINGULARITY_BINDPATH") == TARGETS and not targets(found)
    assert found["SINGULARITYENV_GPUQUOTA_SOCKET"] == "/.gpuquota-run/socket"
    shutil.copy(apptainer, other)
    assert "BINDPATH" not in lab.run(other, "exec", "image", env={"LD_PRELOAD": lab.shim}).stdout


def test_another_program_of_that_name_keeps_the_shim(lab, cc):
    simulation = cc("singularity", MOCK.replace("Go", "No"))
    found = variables(lab.run(simulation, "run", "model", env={"LD_PRELOAD": lab.shim}))
    assert found["LD_PRELOAD"] == str(lab.shim) and "SINGULARITY_BINDPATH" not in found


def test_the_tool_says_how_to_run_apptainer(lab):
    done = lab.tool("apptainer", "exec", "image", expect=2)
    assert "write 'gpuquota run [OPTION...] -- apptainer ...'" in done.stderr


def test_the_users_variables_survive(lab, apptainer):
    theirs = {"APPTAINER_BIND": "/run/gpuquota,/a", "SINGULARITY_BIND": "/b:/c"}
    preloads = f"libm.so.6 {lab.shim}:libdl.so.2"
    found = start(lab, apptainer, "exec image ''", LD_PRELOAD=preloads, **theirs)
    assert theirs.items() <= found.items() and found["LD_PRELOAD"] == "libm.so.6:libdl.so.2"
    for name in ("APPTAINER_BINDPATH", "SINGULARITY_BINDPATH"):
        found = start(lab, apptainer, "exec image train", **{name: "/d:/e"})
        assert targets(found) == ["/e", *TARGETS] and "SINGULARITY_BINDPATH" not in found


def test_the_binds_that_a_container_hands_down_are_taken_out(lab, apptainer):
    inherited = {"APPTAINER_BIND": ",".join(["/a", *TARGETS]), "SINGULARITY_BIND": TARGETS[1]}
    found = start(lab, apptainer, "build x.sif x.def", **inherited)
    assert found["APPTAINER_BIND"] == "/a" and "SINGULARITY_BIND" not in found


def test_what_apptainer_starts_of_itself_is_left_alone(system, apptainer):
    system.start_daemon()
    done = system.run(apptainer, "build", env={"AGAIN": "1"})
    assert variables(done)["ARGUMENT1"] == "test" and "BINDPATH" not in done.stdout
    found = variables(system.run(apptainer, "test", "image"))
    assert targets(found) == ["/run/gpuquota", "/etc/gpuquota", *TARGETS[1:]]


def test_gpus_are_passed_through_cleanenv_unless_the_user_chose_them(lab, apptainer):
    passed = "APPTAINERENV_CUDA_VISIBLE_DEVICES"
    job = ["run", "--mem=512M", "--on=1", apptainer, "exec", "image"]
    found = variables(lab.tool(*job))
    assert found[passed] == found["APPTAINERENV_GPUQUOTA_JOB_GPUS"] == "1"
    assert found["APPTAINERENV_GPUQUOTA_JOB_MEM"] == "512M"
    assert passed not in variables(lab.tool(*job, env={"SINGULARITYENV_CUDA_VISIBLE_DEVICES": "2"}))
    assert passed not in start(lab, apptainer, "exec image", CUDA_VISIBLE_DEVICES="2")
    found = start(lab, apptainer, "exec image", CUDA_VISIBLE_DEVICES="2", SLURM_JOB_ID="7")
    assert found[passed] == "2" and "APPTAINERENV_SLURM_JOB_ID" not in found
    found = start(lab, apptainer, "exec image", CUDA_VISIBLE_DEVICES="$(id)", SLURM_JOB_ID="7")
    assert passed not in found


def test_a_writable_folder_gets_mount_points_if_it_may_use_a_gpu(lab, apptainer):
    image = lab.dir / "image"
    (image / "etc/ld.so.preload").write_text("theirs\n")
    assert targets(start(lab, apptainer, "exec -w --nv image train")) == TARGETS
    assert (image / "etc/ld.so.preload").read_text() == "theirs\n"
    assert (image / ".gpuquota").is_dir() and (image / ".gpuquota-run").is_dir()

    # Inside the image, this link would lead elsewhere.
    shutil.rmtree(image / "etc")
    (image / "etc").symlink_to(lab.logs)
    warning = "--writable needs /etc/ld.so.preload in image"
    assert targets(start(lab, apptainer, "exec -w --nv image train", warning)) == []
    assert not (lab.logs / "ld.so.preload").exists()
    warning = "nothing can be mounted in policy.ini"
    assert targets(start(lab, apptainer, "exec -w --nv policy.ini train", warning)) == []


def test_a_container_starts_without_binds_that_would_fail(lab, apptainer):
    alone = shutil.copy(lab.shim, lab.logs)
    lab.start_daemon()
    for bind in ("-B /a,no:/etc", "-eBno:/etc/:ro,/a", "--bind=no:/etc", "--bind no:/etc"):
        assert targets(start(lab, apptainer, f"exec {bind} image", "bind no over /etc")) == []
    assert not targets(start(lab, apptainer, "exec image", "over /etc", APPTAINER_BIND="no:/etc"))
    for bind in ("/etc:/host", "no:/etc/hosts", "image/etc:/etc"):
        assert targets(start(lab, apptainer, f"exec -B {bind} image")) == TARGETS
    warning = "container/ld.so.preload is neither in"
    assert targets(start(lab, apptainer, "exec image", warning, LD_PRELOAD=alone)) == []
    socket = lab.dir / "a,b/socket"
    socket.parent.mkdir()
    named = {"GPUQUOTA_SOCKET": socket, "GPUQUOTA_POLICY": None}
    assert targets(start(lab, apptainer, "exec image", "path with a comma", **named)) == []


@pytest.mark.slow
def test_a_personal_daemon_stays_for_as_long_as_the_container(lab, apptainer):
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    container = lab.spawn(apptainer, "shell", "image", env={"LD_PRELOAD": lab.shim}, **pipes)
    assert container.stdout.readline()
    daemon = eventually(lab.daemon_pid)
    # A daemon that nobody is connected to leaves after 10 s.
    time.sleep(13)
    assert lab.daemon_pid() == daemon
    container.communicate()
    wait_gone(daemon)


def test_doctor_says_whether_containers_are_limited(system, cc):
    def examine(expect):
        path = {"PATH": f"{system.dir}:{system.dir}/games"}
        done = system.tool("doctor", "--json", env=path, uid=ALICE, expect=expect)
        rows = json.loads(done.stdout)["checks"]
        return [(row["result"], row["fix"]) for row in rows if row["name"] == "apptainer"]

    system.write_policy(ONE_GIB)
    system.start_daemon()
    # The lab needs these, and the machine's own Apptainer must stay out of PATH.
    for name in ("nsenter", "setpriv"):
        (system.dir / name).symlink_to(shutil.which(name))
    (system.dir / "games").mkdir()
    shutil.copy("/bin/true", system.dir / "games/singularity")
    assert examine(0) == []
    (system.dir / "singularity").symlink_to(cc("apptainer", MOCK))
    assert examine(0) == [("ok", None)]
    system.tool("preload", "off")
    assert examine(1) == [("warning", "as root, run 'gpuquota preload on'")]
    cc("apptainer", MOCK, "-static")
    ((result, fix),) = examine(1)
    assert result == "failed" and "linked dynamically" in fix
