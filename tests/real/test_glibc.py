# SPDX-License-Identifier: MIT
"""One shim limits CUDA programs, and leaves the others alone, under old and new glibc."""

import subprocess
from pathlib import Path

import pytest
from support import BUILD, ROOT, SHIM, G, assert_daemon_served, compile_program, make, run

GLIBCS = ("2.28", "2.39")
SHIMS = ("packaged", "personal", "portable", "portable on 2.39", "on 2.28")


def sysroot(installed, version):
    return installed(f"glibc-{version}") / "x86_64-conda-linux-gnu" / "sysroot"


def flags_for(root):
    # Without -B and -L, Debian's gcc finds its own start files and libc first.
    return [f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/usr/lib64", f"-L{root}/lib64"]


def make_against(installed, version, folder, *targets):
    # Only the older root comes with the kernel's headers.
    kernel = f"-idirafter{sysroot(installed, '2.28')}/usr/include"
    compiler = " ".join(["gcc", *flags_for(sysroot(installed, version)), kernel])
    make(folder, f"CC={compiler}", "WERROR=1", *targets)
    (folder / "gpuquotad").symlink_to(BUILD / "gpuquotad")


@pytest.fixture(scope="module")
def build(installed, tmp_path_factory):
    """The shim, the simulator and some programs, as a machine with glibc 2.28 builds them."""
    root, folder = sysroot(installed, "2.28"), tmp_path_factory.mktemp("glibc")
    flags = flags_for(root)
    make_against(installed, "2.28", folder, folder / "libgpuquota.so", "sim")
    compile_program("bystander.c", folder / "bystander", *flags)
    compile_program("wrapper.c", folder / "wrapper.so", "-shared", "-fPIC", *flags)
    compile_program("routes.c", folder / "routes", folder / "sim/libcuda.so.1", *flags)
    return folder


@pytest.fixture(scope="module", params=SHIMS)
def shim(request, installed, build, tmp_path_factory):
    if request.param == "packaged":
        return request.getfixturevalue("unpacked") / "usr/lib/gpuquota/libgpuquota.so"
    if request.param == "personal":
        home = tmp_path_factory.mktemp("home")
        make(BUILD, "--assume-old=all", "install", f"PREFIX={home}")
        return home / "lib/gpuquota/libgpuquota.so"
    if request.param == "portable":
        return BUILD / "portable/libgpuquota.so"
    if request.param == "on 2.28":
        return build / "libgpuquota.so"
    folder = tmp_path_factory.mktemp("glibc")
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
