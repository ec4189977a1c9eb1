# SPDX-License-Identifier: MIT
"""One shim limits CUDA programs, and leaves the others alone, under old and new glibc."""

import subprocess
from pathlib import Path

import pytest
from support import (
    BUILD,
    ROOT,
    SHIM,
    G,
    assert_daemon_served,
    compile_program,
    flags_for,
    make,
    make_against,
    run,
    sysroot,
)

GLIBCS = ("2.28", "2.39")
SHIMS = ("packaged", "personal", "tarball", "portable", "container", "portable on 2.39", "on 2.28")


@pytest.fixture(scope="module")
def build(installed, old_build):
    """Adds this file's own programs."""
    flags = flags_for(sysroot(installed, "2.28"))
    compile_program("bystander.c", old_build / "bystander", *flags)
    compile_program("wrapper.c", old_build / "wrapper.so", "-shared", "-fPIC", *flags)
    compile_program("routes.c", old_build / "routes", old_build / "sim/libcuda.so.1", *flags)
    return old_build


@pytest.fixture(scope="module", params=SHIMS)
def shim(request, installed, tmp_path_factory):
    if request.param == "packaged":
        return request.getfixturevalue("unpacked") / "usr/lib/gpuquota/libgpuquota.so"
    if request.param == "personal":
        home = tmp_path_factory.mktemp("home")
        make(BUILD, "--assume-old=all", "install", f"PREFIX={home}")
        return home / "lib/gpuquota/libgpuquota.so"
    if request.param == "portable":
        return BUILD / "portable/libgpuquota.so"
    if request.param == "tarball":
        return request.getfixturevalue("unpacked_tarball") / "lib/gpuquota/libgpuquota.so"
    if request.param == "on 2.28":
        return BUILD / "dist/build/libgpuquota.so"
    folder = tmp_path_factory.mktemp("glibc")
    (folder / "gpuquotad").symlink_to(BUILD / "gpuquotad")
    if request.param == "container":
        # There is no /.gpuquota here, so this copy looks beside itself.
        there, here = b"/.gpuquota/libc-parts.so", b"$ORIGIN/libc-parts.so\0\0\0"
        (folder / "libc-parts.so").symlink_to(BUILD / "container/libc-parts.so")
        code = (BUILD / "container/libgpuquota.so").read_bytes()
        (folder / "libgpuquota.so").write_bytes(code.replace(there, here))
        return folder / "libgpuquota.so"
    make_against(installed, "2.39", folder, "portable")
    return folder / "portable/libgpuquota.so"


def run_under(root, *command, env):
    path = ":".join(filter(None, [f"{root}/lib64", env.get("LD_LIBRARY_PATH")]))
    loader = [root / "lib64" / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", path]
    done = run(*loader, *command, env=env)
    return done.stdout, done.stderr


@pytest.mark.parametrize("with_policy", [False, True], ids=["no policy", "policy"])
@pytest.mark.parametrize("version", GLIBCS)
def test_programs_run_as_without_the_shim(installed, build, shim, quota, version, with_policy):
    root = sysroot(installed, version)
    env = {**(quota if with_policy else {}), "LD_PRELOAD": shim}
    # The loader only warns of a preload that it cannot find.
    assert str(shim) in run_under(root, "--list", build / "bystander", env=env)[0]

    for command in ([build / "bystander"], [root / "usr/bin/getconf", "GNU_LIBC_VERSION"]):
        plain = run_under(root, *command, env={})
        assert plain[0].startswith(f"glibc {version}\n")
        assert run_under(root, *command, env=env) == plain
    assert not Path(quota["GPUQUOTA_SOCKET"]).exists()


@pytest.mark.parametrize("version", GLIBCS)
def test_rtld_next_works_through_the_dlsym_hook(installed, build, shim, version):
    root, program, wrapper = sysroot(installed, version), build / "bystander", build / "wrapper.so"
    plain = run_under(root, program, env={"LD_PRELOAD": wrapper})
    assert "atoi 42\n" in plain[0]
    for preloads in (f"{shim}:{wrapper}", f"{wrapper}:{shim}"):
        assert run_under(root, program, env={"LD_PRELOAD": preloads}) == plain


@pytest.mark.parametrize("version", GLIBCS)
def test_every_route_is_refused_at_the_limit(installed, build, shim, sim, quota, version):
    env = {**sim.env(build), **quota, "LD_PRELOAD": shim}
    stdout, stderr = run_under(sysroot(installed, version), build / "routes", env=env)
    assert [line.split()[1:] for line in stdout.splitlines()] == [["0", "2"]] * 4
    assert sim.peak() == G
    assert_daemon_served(quota, stderr)


def test_the_portable_shim_exports_no_more_than_the_plain_one(shim):
    def symbols(library):
        return run("nm", "-D", "--defined-only", library).stdout.split()[2::3]

    assert symbols(shim) == symbols(SHIM)


def test_the_build_names_what_an_old_glibc_lacks(installed, tmp_path):
    source = "#include <unistd.h>\nint f(void) { return gettid(); }"
    options = ["-D_GNU_SOURCE", "-shared", "-fPIC", *flags_for(sysroot(installed, "2.39"))]
    run("gcc", *options, "-o", tmp_path / "new.so", "-xc", "-", text=source)
    check = ROOT / "shim/portable/versions.sh"
    run(check, "2.30", tmp_path / "new.so")
    done = subprocess.run([check, "2.28", tmp_path / "new.so"], capture_output=True, text=True)
    assert done.returncode == 1 and "needs gettid@GLIBC_2.30" in done.stderr
