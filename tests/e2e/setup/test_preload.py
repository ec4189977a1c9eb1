# SPDX-License-Identifier: MIT
"""`gpuquota preload` in a private /etc, and what each kind of program sees afterwards."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from lab import ALICE, ONE_GIB, TIMEOUT, G

LOADER_32 = Path("/lib/ld-linux.so.2")
needs_32_bit = pytest.mark.skipif(not LOADER_32.exists(), reason="there is no 32-bit loader")
# This program prints its effective uid, and whether the shim is in it.
REPORTER = r"""
#include <stdio.h>
#include <string.h>
#include <unistd.h>
int main(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[4096];
    int found = 0;
    while (fgets(line, sizeof(line), maps))
        found |= !!strstr(line, "libgpuquota.so");
    return printf("%d %s", geteuid(), found ? "shim" : "none") < 0;
}
"""


@pytest.fixture
def host(server, build):
    """The server with the build's platform folder, and `listed` as its ld.so.preload."""
    platform = server.build / "platform"
    shutil.rmtree(platform, ignore_errors=True)
    shutil.copytree(build / "platform", platform, symlinks=True)
    subprocess.run(["chmod", "-R", "u=rwX,go=rX", server.build], check=True)
    server.entry = f"{platform}/$PLATFORM/libgpuquota.so"
    server.listed = server.etc / "ld.so.preload"
    server.listed.unlink(missing_ok=True)
    return server


def compiled(host, source, *command):
    if not shutil.which(command[0]):
        pytest.skip(f"there is no {command[0]}")
    path = host.dir / f"program-{len(list(host.dir.glob('program-*')))}"
    subprocess.run([*command, "-w", "-o", path, "-xc", "-"], input=source, text=True, check=True)
    path.chmod(0o755)
    return path


def refusal(host):
    stderr = host.tool("preload", "on", expect=1).stderr
    assert not host.listed.exists()
    return stderr


def test_on_and_off(host):
    assert host.tool("preload", uid=ALICE).stdout == "off\n"
    result = host.tool("preload", "on", umask=0o077)
    assert "Running programs are unaffected" in result.stdout
    assert "no /etc/gpuquota/policy.ini" in result.stderr and "not running" in result.stderr
    assert host.listed.read_text() == f"{host.entry}\n"
    before = host.listed.stat()
    assert before.st_mode & 0o7777 == 0o644
    assert host.tool("preload", uid=ALICE).stdout == f"on: {host.entry}\n"

    assert "already" in host.tool("preload", "on").stdout
    assert host.listed.stat().st_ino == before.st_ino
    assert "is off" in host.tool("preload", "off").stdout
    result = host.tool("preload", "off")
    assert result.stdout + result.stderr == "" and not list(host.etc.glob("*ld.so.preload*"))


def test_the_list_is_made_under_the_name_that_selinux_labels_it_by(host):
    if not shutil.which("strace"):
        pytest.skip("there is no strace")
    trace = host.run("strace", "-e", "trace=%file", host.build / "gpuquota", "preload", "on").stderr
    (made,) = re.findall(r'"(/etc/[^"]*)", \S*O_CREAT', trace)
    assert Path(made).name == "ld.so.preload"
    assert host.listed.exists() and not list(host.etc.glob(".ld.so.preload*"))


def test_off_for_good_lasts_until_on(host):
    mark = host.etc / "gpuquota/preload.off"
    host.tool("preload", "off", "--for-good", umask=0o077)
    assert mark.exists() and mark.parent.stat().st_mode & 0o777 == 0o755
    host.tool("preload", "on")
    assert not mark.exists()


def test_it_limits_a_program_that_has_no_variables_of_ours(host):
    (host.etc / "gpuquota").mkdir()
    (host.etc / "gpuquota").chmod(0o755)
    host.policy = host.etc / "gpuquota/policy.ini"
    host.socket = host.run_dir / "gpuquota/socket"
    host.write_policy(ONE_GIB)
    del host.env["GPUQUOTA_POLICY"], host.env["GPUQUOTA_SOCKET"]
    host.start_daemon()
    assert host.tool("preload", "on").stderr == ""
    limited = host.actor(uid=ALICE, env={"LD_PRELOAD": None})
    assert f"preload    on: {host.entry}\n" in host.tool("doctor").stdout
    host.tool("preload", "off")
    assert limited.has_room(G)
    assert not host.actor(uid=ALICE, env={"LD_PRELOAD": None}).is_refused(2 * G)


# A is another library, O an older entry of ours, and N the new one.
@pytest.mark.parametrize(
    ("before", "on", "off"),
    [
        ("A\n", "A\nN\n", "A\n"),
        ("A", "A\nN\n", "A\n"),
        ("#O\n", "#O\nN\n", "#O\n"),
        ("# O \udcff", "# O \udcff\nN\n", "# O \udcff\n"),
        ("A\tO:A  # x\n\n", "A\tN:A  # x\n\n", "A\tA  # x\n\n"),
        ("O A\nA O\nO\nA:O", "N A\nA\nA", "A\nA\nA"),
        ("O# x\nA O# y\n", "N# x\nA # y\n", "# x\nA # y\n"),
        ("A.not-libgpuquota.so\n", "A.not-libgpuquota.so\nN\n", "A.not-libgpuquota.so\n"),
    ],
)
def test_all_else_is_kept(host, before, on, off):
    names = str.maketrans({"A": "libm.so.6", "O": "/old/libgpuquota.so", "N": host.entry})
    host.listed.write_bytes(os.fsencode(before.translate(names)))
    os.chown(host.listed, 0, 61100)
    host.listed.chmod(0o444)
    for word, text in (("on", on), ("off", off)):
        with host.listed.open("rb") as reader:
            old = host.listed.read_bytes()
            host.tool("preload", word)
            assert reader.read() == old, "it was written in place"
        assert host.listed.read_bytes() == os.fsencode(text.translate(names))
        assert (host.listed.stat().st_gid, host.listed.stat().st_mode & 0o7777) == (61100, 0o444)


def test_a_link_stays_a_link(host):
    target = host.dir / "list"
    target.touch()
    host.listed.symlink_to(target)
    host.tool("preload", "on")
    assert target.read_text() == f"{host.entry}\n"
    host.tool("preload", "off")
    assert host.listed.is_symlink() and target.read_text() == ""


def test_many_at_once(host):
    for word, texts in (("on", [f"{host.entry}\n"]), ("off", [])):
        processes = [host.spawn(host.gpuquota, "preload", word) for _ in range(8)]
        assert [process.wait(TIMEOUT) for process in processes] == [0] * 8
        assert [path.read_text() for path in host.etc.glob("*ld.so.preload*")] == texts


def test_off_needs_no_library(host):
    host.tool("preload", "on")
    host.shim.unlink()
    assert "cannot be preloaded" in host.run("true").stderr
    host.tool("preload", "off")
    assert host.run("true").stderr == ""
    assert "libgpuquota.so is neither in" in refusal(host)


def test_only_root(host):
    assert "only root" in host.tool("preload", "on", uid=ALICE, expect=1).stderr
    host.tool("preload", "on")
    assert "only root" in host.tool("preload", "off", uid=ALICE, expect=1).stderr
    for words in (["yes"], ["off", "on"]):
        assert "'on' or 'off'" in host.tool("preload", *words, expect=2).stderr
    assert host.listed.exists()


@pytest.mark.parametrize("part", ["libgpuquota.so", ".", "..", "platform", "platform/*"])
def test_what_a_user_could_replace_or_not_read_is_refused(host, part):
    path = (max(host.build.glob(part)) if "*" in part else host.build / part).resolve()
    for mode, words in ((0o775, "write"), (0o757, "write"), (0o750, "read")):
        path.chmod(mode)
        assert f"{words} {path}\n" in refusal(host)
    path.chmod(0o755)
    os.chown(path, ALICE, 0)
    assert f"{path} belongs to uid {ALICE}" in refusal(host)


def test_a_folder_in_which_a_user_could_add_a_platform_is_refused(host):
    (host.build / "platform").chmod(0o1777)
    assert "can write" in refusal(host)


def test_links_are_followed_step_by_step(host):
    link = max(host.build.glob("platform/*/libgpuquota.so"))
    shared = host.dir / "shared"
    shared.mkdir()
    (shared / "hop").symlink_to(host.shim)
    link.unlink()
    link.symlink_to(shared / "hop")
    shared.chmod(0o777)
    assert f"can write {shared}\n" in refusal(host)
    shared.chmod(0o1777)
    os.lchown(shared / "hop", ALICE, 0)
    assert "hop belongs to" in refusal(host)
    link.unlink()
    link.symlink_to(link.name)
    assert "too many links" in refusal(host)


@pytest.mark.parametrize("name", ["a b", "a:b", "a#b", "a\nb", "$LIB"])
def test_a_path_that_the_file_cannot_hold(host, name):
    host.gpuquota = host.build.rename(host.dir / name) / "gpuquota"
    assert "cannot hold" in refusal(host)


@pytest.mark.parametrize(
    ("start", "words"),
    [
        (None, "cannot be preloaded"),
        ("", "not gpuquota's shim"),
        ("missing();", "undefined symbol: missing"),
        ('write(2, "hello\\n", 6);', "cleanly: hello"),
        ("abort();", "died (Aborted)"),
        pytest.param("pause();", "hangs", marks=pytest.mark.slow),
    ],
)
def test_a_library_that_does_not_load_cleanly(host, start, words):
    shutil.rmtree(host.build / "platform")
    if start is None:
        host.shim.write_text("no library")
    else:
        source = "#include <stdlib.h>\n#include <unistd.h>\nvoid missing(void);\n"
        source += f"__attribute__((constructor)) static void start(void) {{ {start} }}"
        compiled(host, source, "cc", "-shared", "-fPIC").rename(host.shim)
    assert words in refusal(host)


@pytest.mark.parametrize("gone", ["platform", "platform/*"])
def test_with_no_usable_platform_the_path_is_plain(host, gone):
    for path in host.build.glob(gone):
        shutil.rmtree(path)
    assert ("32-bit" in host.tool("preload", "on").stderr) == LOADER_32.exists()
    assert host.listed.read_text() == f"{host.shim}\n"


def test_every_file_that_the_loader_lists_exists(host):
    """Apptainer mounts each full path that starts a line of this list, to unpack an image."""
    host.tool("preload", "on")
    listed = [line.split()[0] for line in host.run("ldd", "/bin/sh").stdout.splitlines()]
    assert host.entry in listed
    assert all(os.path.exists(name) for name in listed if name.startswith("/"))
    assert os.path.samefile(host.entry, host.shim)


@needs_32_bit
def test_a_32_bit_program_starts_without_a_warning(host):
    program = "/lib32/libc.so.6"  # which can be run, and then prints its version
    if not os.path.exists(program):
        pytest.skip("there is no libc6-i386")
    host.tool("preload", "on")
    assert host.run(program, uid=ALICE).stderr == ""
    host.listed.write_text(f"{host.shim}\n")
    assert "wrong ELF class" in host.run(program).stderr


@pytest.mark.parametrize(
    ("command", "seen"), [("cc", "shim"), ("cc -static", "none"), ("musl-gcc", "none")]
)
def test_kinds_of_programs(host, command, seen):
    program = compiled(host, REPORTER, *command.split())
    host.tool("preload", "on")
    result = host.run(program, uid=ALICE)
    assert (result.stdout, result.stderr) == (f"{ALICE} {seen}", "")


def test_a_setuid_program_gets_the_shim(host):
    if os.statvfs(host.dir).f_flag & os.ST_NOSUID:
        pytest.skip("/tmp is mounted nosuid")
    program = compiled(host, REPORTER, "cc")
    program.chmod(0o4755)
    host.tool("preload", "on")
    result = host.run(program, uid=ALICE)
    assert (result.stdout, result.stderr) == ("0 shim", "")


def test_a_sandbox_that_has_the_list_but_not_the_library(host):
    program = compiled(host, REPORTER, "cc")
    host.tool("preload", "on")
    hidden = f"mount -t tmpfs none {host.build} && exec {program}"
    result = host.run("unshare", "-m", "sh", "-c", hidden)
    assert result.stdout == "0 none" and "cannot be preloaded" in result.stderr


def test_under_run_a_musl_program_needs_the_variable_unset(lab):
    program = compiled(lab, REPORTER, "musl-gcc")
    assert "symbol not found" in lab.tool("run", "-q", program, expect=127).stderr
    assert lab.tool("run", "-q", "env", "-u", "LD_PRELOAD", program).stdout.endswith(" none")
