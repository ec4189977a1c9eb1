# SPDX-License-Identifier: MIT
"""make install and uninstall, how the files were built, and the package's script for removal."""

import os
import platform
import re
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from lab import ALICE, G, M
from paths import ROOT
from runs import worker

PRODUCTS = ("libgpuquota.so", "gpuquota", "gpuquotad")
ENTRY = "lib/gpuquota/platform/$PLATFORM/libgpuquota.so"
OTHER = "libm.so.6"


def make_argv(build, *arguments, tree=ROOT):
    """Runs make under umask 077. It must rebuild nothing, since other tests use the build."""
    make = ["make", "-rs", "-C", tree, "--assume-old=all", f"BUILD={build}", *arguments]
    return ["sh", "-c", 'umask 077; exec "$@"', "sh", *make]


@pytest.fixture
def make(build):
    return lambda lab, *arguments, **options: lab.run(*make_argv(build, *arguments), **options)


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def use_installed(lab, prefix):
    lab.gpuquota = prefix / "bin/gpuquota"
    lab.shim = prefix / ENTRY


def assert_limits_a_job(lab, **options):
    job = worker(lab, "--mem", "512M", **options)
    assert job.has_room(512 * M)
    assert job.finish() == 0


@pytest.mark.slow
def test_a_staged_tree_is_whole_and_readable_and_goes_away(lab, make):
    stage = lab.dir / "a stage's"
    make(lab, "install", f"DESTDIR={stage}", "PREFIX=/usr/")
    assert files_in(stage) >= {
        "etc/gpuquota/policy.ini",
        "usr/bin/gpuquota",
        "usr/sbin/gpuquotad",
        "usr/lib/gpuquota/libgpuquota.so",
        f"usr/lib/gpuquota/platform/{platform.machine()}/libgpuquota.so",
        f"usr/{ENTRY}",
        "usr/lib/systemd/system/gpuquotad.socket",
        "usr/lib/sysusers.d/gpuquota.conf",
        "usr/share/bash-completion/completions/gpuquota",
        "usr/share/zsh/site-functions/_gpuquota",
        "usr/share/doc/gpuquota/admin.md",
        "usr/share/gpuquota/notify/mail",
    }
    assert (stage / "usr/share/man/man5/gpuquota.ini.5").exists() == bool(shutil.which("scdoc"))
    unit = (stage / "usr/lib/systemd/system/gpuquotad.service").read_text()
    assert "ExecStart=/usr/sbin/gpuquotad " in unit and "DIR@" not in unit
    # Exact modes, so nothing is setuid either. No link dangles, and no draft is left.
    for path in (stage, *stage.rglob("*")):
        runs = path.is_dir() or path.resolve().parent.name in ("bin", "sbin", "notify", "slurm")
        assert stat.S_IMODE(path.stat().st_mode) == (0o755 if runs else 0o644), path
        assert not path.name.startswith(".")

    (stage / "usr/share/gpuquota/mine").touch()
    make(lab, "uninstall", f"DESTDIR={stage}", "PREFIX=/usr", f"BUILD={lab.dir}/gone")
    assert files_in(stage) == {"etc/gpuquota/policy.ini", "usr/share/gpuquota/mine"}
    assert not (stage / "usr/lib/gpuquota").exists()


@pytest.mark.slow
def test_a_policy_is_put_in_etc_only_when_asked_for_and_never_replaced(lab, make):
    install = ["install", f"DESTDIR={lab.dir}/stage", "PREFIX=/opt/gq"]
    policy = lab.dir / "stage/etc/gpuquota/policy.ini"
    make(lab, *install)
    assert os.listdir(lab.dir / "stage") == ["opt"]
    make(lab, *install, "SYSCONFDIR=/etc")
    assert policy.read_text() == (ROOT / "etc/policy.ini").read_text()
    assert os.listdir(policy.with_suffix(".d")) == []
    policy.write_text("; mine\n")
    make(lab, *install, "SYSCONFDIR=/etc")
    assert policy.read_text() == "; mine\n"


@pytest.mark.parametrize(
    "setting, message",
    [
        ("PREFIX=~/.local", "not a full path"),
        ("PREFIX=/my tools", "cannot be written in LD_PRELOAD"),
        ("BINDIR=/opt/bin", "would not find the library"),
        ("LIBDIR=/usr/local/lib64", "would not find the library"),
        ("SBINDIR=/usr/local/libexec", "would not be found"),
        ("SYSCONFDIR=/usr/local/etc", "always in /etc"),
    ],
)
def test_a_layout_that_would_not_work_is_refused(lab, make, setting, message):
    assert message in make(lab, "install", f"DESTDIR={lab.dir}/stage/", setting, expect=2).stderr
    assert not (lab.dir / "stage").exists()


@pytest.mark.slow
def test_without_scdoc_the_rest_is_installed(lab, make):
    tools = lab.dir / "tools"
    tools.mkdir()
    names = "sh make realpath mkdir mktemp cat chmod sync mv ln readlink sed basename"
    for name in names.split():
        (tools / name).symlink_to(shutil.which(name))
    done = make(lab, "install", f"PREFIX={lab.dir}/prefix", env={"PATH": tools})
    assert "need the program scdoc" in done.stdout
    assert sorted(os.listdir(lab.dir / "prefix/share")) == [
        "bash-completion",
        "doc",
        "gpuquota",
        "zsh",
    ]


@pytest.mark.slow
def test_a_user_installs_at_home_and_limits_a_job(server, build):
    tree, home = server.dir / "tree", server.dir / "home"
    for folder in ("etc", "docs", "systemd", "debian", "rpm", "shim/portable"):
        shutil.copytree(ROOT / folder, tree / folder)
    for folder in ("platform", "portable", "container"):
        shutil.copytree(build / folder, tree / "build" / folder, symlinks=True)
    shutil.copy(ROOT / "Makefile", tree)
    for name in PRODUCTS:
        shutil.copy(build / name, tree / "build")
    home.mkdir()
    subprocess.run(["chown", "-R", str(ALICE), tree, home], check=True)

    denied = server.run(
        *make_argv("build", "install", "PREFIX=/run/gq", tree=tree), uid=ALICE, expect=2
    )
    assert "use sudo" in denied.stderr
    done = server.run(*make_argv("build", "install", f"PREFIX={home}", tree=tree), uid=ALICE)
    assert f"{home}/bin/gpuquota run" in done.stdout
    assert not (server.etc / "gpuquota").exists()
    shutil.rmtree(tree)

    use_installed(server, home)
    server.socket = home / "socket"
    server.env.update(GPUQUOTA_SOCKET=server.socket, XDG_STATE_HOME=home / "state")
    assert_limits_a_job(server, uid=ALICE)
    assert os.readlink(f"/proc/{server.daemon_pid()}/exe") == f"{home}/sbin/gpuquotad"
    server.kill_daemon()


@pytest.mark.slow
def test_a_moved_tree_finds_its_parts(lab, make):
    make(lab, "install", f"PREFIX={lab.dir}/here")
    use_installed(lab, (lab.dir / "here").rename(lab.dir / "there"))
    actor = lab.actor()
    assert actor.has_room(G)
    assert os.readlink(f"/proc/{lab.daemon_pid()}/exe") == f"{lab.dir}/there/sbin/gpuquotad"
    assert_limits_a_job(lab)


@pytest.mark.slow
def test_jobs_go_on_and_start_during_a_reinstall(lab, make, build):
    prefix = lab.dir / "prefix"
    make(lab, "install", f"PREFIX={prefix}")
    use_installed(lab, prefix)
    actor = lab.actor()
    actor.alloc(256 * M)

    again = lab.spawn(*make_argv(build, "install", f"PREFIX={prefix}"), stdout=subprocess.DEVNULL)
    while again.poll() is None:
        assert actor.has_room(768 * M)
        assert lab.run("true", env={"LD_PRELOAD": lab.shim}).stderr == ""
    assert again.returncode == 0
    assert "libgpuquota.so (deleted)" in Path(f"/proc/{actor.pid}/maps").read_text()
    assert actor.has_room(768 * M) and lab.actor().has_room(768 * M)


@pytest.fixture
def preloaded(server, make):
    """A server with an installation in a /usr/local of its own, and the preload on."""
    server.run("mount", "-t", "tmpfs", "-o", "mode=755", "none", "/usr/local")
    assert "/usr/local/bin/gpuquota preload on" in make(server, "install").stdout
    assert not (server.etc / "ld.so.preload").exists()
    (server.etc / "ld.so.preload").write_text(f"{OTHER}\n")
    server.run("/usr/local/bin/gpuquota", "preload", "on")
    return server


@pytest.mark.slow
def test_uninstall_takes_out_its_own_entry_only(preloaded, make):
    entries = preloaded.etc / "ld.so.preload"
    make(preloaded, "install", f"PREFIX={preloaded.dir}/other")
    make(preloaded, "uninstall", f"PREFIX={preloaded.dir}/other")
    make(preloaded, "uninstall", f"DESTDIR={preloaded.dir}/stage")
    assert f"/usr/local/{ENTRY}" in entries.read_text()

    assert make(preloaded, "uninstall").stderr == ""
    assert entries.read_text() == f"{OTHER}\n"
    assert preloaded.run("find", "/usr/local", "!", "-type", "d").stdout == ""
    assert (preloaded.etc / "gpuquota/policy.ini").exists()


@pytest.mark.slow
def test_uninstall_keeps_the_library_while_the_entry_stays(preloaded, make):
    preloaded.run("cp", "/bin/false", "/usr/local/bin/gpuquota")
    assert "nothing was removed" in make(preloaded, "uninstall", expect=2).stderr
    assert preloaded.run("true").stderr == ""


@pytest.mark.slow
def test_uninstall_disables_its_own_units_only(preloaded, make):
    if not shutil.which("systemctl"):
        pytest.skip("systemctl is missing")
    preloaded.run("systemctl", "enable", "gpuquotad.service")
    make(preloaded, "uninstall", f"PREFIX={preloaded.dir}/other")
    assert len(list(preloaded.etc.glob("systemd/system/*.wants/gpuquotad.*"))) == 2
    make(preloaded, "uninstall")
    assert not list(preloaded.etc.glob("systemd/system/*.wants/gpuquotad.*"))


@pytest.mark.parametrize(
    "before, after",
    [
        (f"/usr/{ENTRY}\n", None),
        (f"{OTHER}\n/usr/{ENTRY}\n\n# why\n", f"{OTHER}\n\n# why\n"),
        (f"/{ENTRY}:{OTHER} /usr/lib/gpuquota/libgpuquota.so#x", f":{OTHER} #x"),
        (f"# /usr/{ENTRY}\n/usr/local/{ENTRY}\n", f"# /usr/{ENTRY}\n/usr/local/{ENTRY}\n"),
    ],
)
def test_the_package_takes_out_its_own_entry_on_removal_only(server, before, after):
    entries = server.etc / "ld.so.preload"
    entries.write_text(before)
    server.run(ROOT / "debian/prerm", "upgrade", "9")
    assert entries.read_text() == before
    server.run(ROOT / "debian/prerm", "remove")
    assert (entries.read_text() if entries.exists() else None) == after


def elf(path):
    return subprocess.check_output(["readelf", "-W", "-hlds", path], text=True)


@pytest.mark.parametrize("name", PRODUCTS)
def test_the_default_build_is_hardened(build, name):
    facts = elf(build / name)
    assert re.search(r"Type: +DYN", facts) and "TEXTREL" not in facts
    # The shim is bound lazily, or it would slow the start of every program.
    assert "GNU_RELRO" in facts and ("BIND_NOW" in facts) == (name != "libgpuquota.so")
    assert re.search(r"GNU_STACK.* RW ", facts)
    assert "__stack_chk_fail" in facts and re.search(r"__\w*printf_chk", facts)


@pytest.mark.parametrize(
    "settings, fortified",
    [
        ([], True),
        (["CFLAGS=-O0"], False),
        (["CPPFLAGS=-D_FORTIFY_SOURCE=1"], False),
        (["CFLAGS=-O2 -Wp,-D_FORTIFY_SOURCE=3"], False),
        (["SANITIZE=address"], False),
    ],
)
def test_fortify_gives_way(lab, make, settings, fortified):
    if "_FORTIFY_SOURCE" in lab.run("cc", "-O2", "-dM", "-E", "-xc", "/dev/null").stdout:
        pytest.skip("this compiler fortifies by itself")
    plan = make(
        lab, "-n", f"BUILD={lab.dir}/b", *settings, lab.dir / "b/obj/core/site/site.o"
    ).stdout
    assert "-fstack-protector-strong" in plan
    assert ("-D_FORTIFY_SOURCE=2" in plan) == fortified


def test_a_32_bit_loader_finds_an_empty_library(build):
    if not (build / "platform/i686").exists():
        pytest.skip("the compiler makes no 32-bit x86 code")
    for name in ("i386", "i486", "i586", "i686"):
        facts = elf(build / "platform" / name / "libgpuquota.so")
        assert "ELF32" in facts and "NEEDED" not in facts and " FUNC " not in facts
        assert re.search(r"GNU_STACK.* RW ", facts)
