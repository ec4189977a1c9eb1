# SPDX-License-Identifier: MIT
"""One shim, built against glibc 2.28, leaves programs alone under old and new glibc."""

import shutil
from pathlib import Path

import pytest
from support import compile_program, make, run

GLIBCS = ("2.28", "2.39")


def sysroot(installed, version):
    return installed(f"glibc-{version}") / "x86_64-conda-linux-gnu" / "sysroot"


@pytest.fixture(scope="module")
def build(installed, tmp_path_factory):
    root, folder = sysroot(installed, "2.28"), tmp_path_factory.mktemp("glibc")
    # Without -B and -L, Debian's gcc finds its own start files and libc first.
    flags = [f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/usr/lib64", f"-L{root}/lib64"]
    headers, libraries = (
        Path(run("pkg-config", f"--variable={name}", "inih").stdout.strip())
        for name in ("includedir", "libdir")
    )
    shutil.copy(headers / "ini.h", folder)
    inih = [f"CPPFLAGS=-I{folder}", f"INIH={libraries}/libinih.a"]
    make(folder, f"CC=gcc {' '.join(flags)}", "WERROR=1", *inih, folder / "libgpuquota.so")
    compile_program("bystander.c", folder / "bystander", *flags)
    compile_program("wrapper.c", folder / "wrapper.so", "-shared", "-fPIC", *flags)
    return folder


def run_under(root, *command, env):
    libraries = ["--inhibit-cache", "--library-path", f"{root}/lib64"]
    done = run(root / "lib64" / "ld-linux-x86-64.so.2", *libraries, *command, env=env)
    return done.stdout, done.stderr


@pytest.mark.parametrize("with_policy", [False, True], ids=["no policy", "policy"])
@pytest.mark.parametrize("version", GLIBCS)
def test_programs_run_as_without_the_shim(installed, build, quota, version, with_policy):
    root, shim = sysroot(installed, version), build / "libgpuquota.so"
    env = {**(quota if with_policy else {}), "LD_PRELOAD": shim}
    # The loader only warns of a preload that it cannot find.
    assert str(shim) in run_under(root, "--list", build / "bystander", env=env)[0]

    for command in ([build / "bystander"], [root / "usr/bin/getconf", "GNU_LIBC_VERSION"]):
        plain = run_under(root, *command, env={})
        assert plain[0].startswith(f"glibc {version}\n")
        assert run_under(root, *command, env=env) == plain
    assert not Path(quota["GPUQUOTA_SOCKET"]).exists()


@pytest.mark.parametrize("version", GLIBCS)
def test_rtld_next_works_through_the_dlsym_hook(installed, build, version):
    root, program = sysroot(installed, version), build / "bystander"
    wrapper, shim = build / "wrapper.so", build / "libgpuquota.so"
    plain = run_under(root, program, env={"LD_PRELOAD": wrapper})
    assert "atoi 42\n" in plain[0]
    for preloads in (f"{shim}:{wrapper}", f"{wrapper}:{shim}"):
        assert run_under(root, program, env={"LD_PRELOAD": preloads}) == plain
