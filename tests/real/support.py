# SPDX-License-Identifier: MIT
"""Building and running programs, and reading the project's own declarations."""

import os
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = Path(os.environ.get("GQ_BUILD", ROOT / "build")).resolve()
SHIM = BUILD / "libgpuquota.so"
PROGRAMS = HERE / "programs"

M = 1 << 20
G = 1 << 30

# NVIDIA's header, told to declare old versions too, each under its exported name.
CUDA_H = "#define __CUDA_API_VERSION_INTERNAL\n#include <cuda.h>\n"


def run(*command, env=None, text=None):
    """Runs a command that must succeed, with none of the caller's variables but PATH."""
    done = subprocess.run(
        [str(word) for word in command],
        env={"PATH": os.environ["PATH"], **{k: str(v) for k, v in (env or {}).items()}},
        input=text or "",
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, f"{command[0]} gave {done.returncode}:\n{done.stderr[-4000:]}"
    return done


def compile_program(source, output, *flags, cc="gcc"):
    options = ["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Werror", f"-I{ROOT}"]
    run(cc, *options, "-o", output, PROGRAMS / source, *flags, "-pthread", "-ldl")
    return output


def make(build, *arguments):
    run("make", "-C", ROOT, f"-j{os.cpu_count()}", f"BUILD={build}", *arguments)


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


def preprocess(source, *flags):
    return run("gcc", "-E", "-P", *flags, "-xc", "-", text=source).stdout


def declared(source, result, include):
    """{name: parameters} of the functions in a header that return `result`."""
    return dict(re.findall(rf"\b{result}\s+(\w+)\s*\(([^;]*)\)\s*;", preprocess(source, include)))


def rows(header, macro):
    """{name: parameters} of one of the project's X-macro lists."""
    source = f'#include "{header}"\n#define ROW(name, ...) @name(__VA_ARGS__)\n{macro}(ROW)\n'
    found = dict(re.findall(r"@(\w+)\(([^@]*)\)", preprocess(source, f"-I{ROOT}")))
    assert found, f"{header} has no list {macro}"
    return found


def hooks():
    return set(rows("shim/driver/cuda.h", "CUDA_HOOKS"))


def exports(library):
    symbols = run("nm", "-D", "--defined-only", library).stdout
    return set(re.findall(r" [^A] (\w+)", symbols))


def assert_daemon_served(quota, stderr):
    """A shim with no daemon holds one process to the same limit alone, and says so."""
    assert Path(quota["GPUQUOTA_SOCKET"]).is_socket()
    assert stderr.startswith("gpuquota: refused")
    assert "daemon" not in stderr and "gpuquotad" not in stderr


def base_name(symbol):
    """cuMemAlloc for cuMemAlloc_v2: the name that a resolver is asked for."""
    return re.sub(r"(_v\d+)?(_ptds|_ptsz)?(_v\d+)?$", "", symbol)
