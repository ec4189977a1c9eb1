#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Installs software that others wrote into a cache folder outside the checkout.

    software.py dist|real|frameworks|PACKAGE...

NVIDIA's licence does not let its files be passed on, so none of them is kept with the project.
Each package has a folder of its own, which is reused while its versions stay the same.
"""

import fcntl
import json
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuquota-real"
DRIVERS = {"595": "595.45.04", "575": "575.57.08"}


class InstallError(Exception):
    pass


def call(*command, check=True, **options):
    words = [str(word) for word in command]
    done = subprocess.run(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    if check and done.returncode:
        raise InstallError(f"{' '.join(words)} failed:\n{done.stdout[-3000:]}")


def need(present, advice):
    if not present:
        raise InstallError(advice)


def whole_from_conda_forge(folder, specs, scratch, *more):
    """With all that the packages depend on."""
    need(
        shutil.which("micromamba"),
        "micromamba is not on PATH. It is a single program, published on conda-forge, and fetches "
        "llama.cpp, NVIDIA's driver libraries, and old releases of gcc and glibc from there.",
    )
    options = ["--yes", *more, "--override-channels", "--channel", "conda-forge"]
    # Builds for CUDA are offered only where there seems to be a driver.
    env = {**os.environ, "MAMBA_ROOT_PREFIX": str(scratch), "CONDA_OVERRIDE_CUDA": "12.9"}
    call("micromamba", "create", *options, "--prefix", folder, *specs, env=env)


def from_conda_forge(folder, specs, scratch):
    whole_from_conda_forge(folder, specs, scratch, "--no-deps")


def unpacked_from_conda_forge(folder, specs, scratch):
    """Each package as it was published, with its licence, in a folder of its name.

    Installing would write our own path into its libraries.
    """
    from_conda_forge(scratch / "prefix", specs, scratch)
    folder.mkdir()
    for index in list(scratch.glob("pkgs/**/info/index.json")):
        index.parents[1].rename(folder / json.loads(index.read_text())["name"])


def compiler_from_conda_forge(folder, specs, scratch):
    """Its file "specs" would write our own path into every program that it links."""
    from_conda_forge(folder, specs, scratch)
    for path in folder.glob("lib/gcc/*/*/specs"):
        path.unlink()


def new_venv(folder):
    """Returns the command that runs its pip."""
    need(find_spec("ensurepip"), "Python cannot make a venv; install the package python3-venv.")
    call(sys.executable, "-m", "venv", folder)
    return [folder / "bin" / "python", "-m", "pip"]


def from_pypi(folder, specs, scratch):
    call(*new_venv(folder), "install", "--only-binary", ":all:", *specs)


def gpustat_from_pypi(folder, specs, scratch):
    """It has no wheel."""
    call(*new_venv(folder), "install", *specs)


def only_from_pypi(folder, specs, scratch):
    """Leaves out what the packages ask for: NVIDIA's libraries would displace the stand-ins."""
    call(*new_venv(folder), "install", "--only-binary", ":all:", "--no-deps", *specs)


def files_from_pypi(folder, specs, scratch):
    call(*new_venv(scratch / "venv"), "install", "--no-deps", "--target", folder, *specs)


def compiled_pycuda(folder, specs, scratch):
    """It has no wheels. Unoptimised and without cuRAND, it compiles in under two minutes."""
    headers = Path(sysconfig.get_path("include"), "Python.h")
    need(shutil.which("g++") and headers.exists(), "install the packages g++ and python3-dev.")
    pycuda, *others = specs
    pip = new_venv(folder)
    call(*pip, "download", "--no-deps", "--no-binary", "pycuda", "--dest", scratch, pycuda)
    call("tar", "-xf", *scratch.glob("*.tar.gz"), "--strip-components=1", cwd=scratch)
    settings = {
        "CUDA_ROOT": str(PACKAGES["toolkit"].folder / "nvidia" / "cu13"),
        "CUDADRV_LIB_DIR": [str(PACKAGES["driver-595"].folder / "cuda-compat")],
        "CUDA_ENABLE_CURAND": False,
        "CXXFLAGS": ["-O0", "-g0"],
    }
    (scratch / "siteconf.py").write_text("".join(f"{k} = {v!r}\n" for k, v in settings.items()))
    call(*pip, "install", scratch, *others)


def promtool_from_apt(folder, specs, scratch):
    """From the first package that exists. It is only unpacked: installing would start a server."""
    need(shutil.which("apt-get"), "apt-get is missing.")
    for name in specs:
        call("apt-get", "download", name, cwd=scratch, check=False)
        for archive in scratch.glob("*.deb"):
            call("dpkg-deb", "--extract", archive, folder)
        if (folder / "usr/bin/promtool").exists():
            return
    raise InstallError("apt has no package with promtool; try 'apt-get update'.")


@dataclass
class Package:
    name: str
    method: Callable
    title: str  # The pinned versions, as the method's installer spells them.
    optional: bool = False

    @property
    def folder(self):
        return CACHE / self.name

    def complete(self):
        stamp = self.folder / ".complete"
        return stamp.exists() and stamp.read_text() == self.recipe()

    def recipe(self):
        # A venv works only at its own path, with the Python that made it.
        return f"{self.title}\n{self.folder}\n{sys.version_info[:2]}\n"

    def install(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=CACHE, prefix="scratch-") as scratch:
            self.method(self.folder, self.title.split(), Path(scratch))
        (self.folder / ".complete").write_text(self.recipe())


DIST = (
    Package("glibc-2.28", from_conda_forge, "sysroot_linux-64=2.28 kernel-headers_linux-64=4.18.0"),
    Package(
        "gcc-8", compiler_from_conda_forge, "gcc_impl_linux-64=8.5.0 libgcc-devel_linux-64=8.5.0"
    ),
    # libsystemd 258 gave up cgroup v1 and kernels as old as 4.18. Later builds of ncurses look for
    # terminfo/78/xterm, and so miss the machine's terminfo/x/xterm.
    Package(
        "bundled",
        unpacked_from_conda_forge,
        "libsystemd0=257.13 libcap=2.78 jansson=2.15.0 libsqlite=3.54.1=h0737f62_100 "
        "util-linux=2.41.3 ncurses=6.5=he02047a_1",
    ),
)
# In the order of installation: PyCUDA is compiled against a driver and the toolkit.
REAL = (
    *(
        Package(f"driver-{release}", from_conda_forge, f"cuda-compat-impl={version}")
        for release, version in DRIVERS.items()
    ),
    *DIST,
    Package(
        "el8-libraries", from_conda_forge, "sqlite=3.26.0 jansson=2.14 libcap=2.44 ncurses=6.1"
    ),
    Package("glibc-2.39", from_conda_forge, "sysroot_linux-64=2.39"),
    Package(
        "toolkit",
        files_from_pypi,
        "nvidia-cuda-runtime==13.5.76 nvidia-nvml-dev==13.5.79 "
        "nvidia-cuda-profiler-api==13.5.76 nvidia-cuda-runtime-cu12==12.9.79",
    ),
    Package(
        "bindings",
        from_pypi,
        "cuda-bindings==13.5.1 numba-cuda==0.30.4 cuda-core==1.3.1 cuda-pathfinder==1.10.2 "
        "numba==0.68.1 numpy==2.4.6",
    ),
    Package("nvitop", from_pypi, "nvitop==1.7.2 nvidia-ml-py==13.615.71 psutil==7.2.2"),
    Package("gpustat", gpustat_from_pypi, "gpustat==1.1.1 nvidia-ml-py==13.615.71 psutil==7.2.2"),
    Package("pycuda", compiled_pycuda, "pycuda==2026.1 pytools==2026.1.1 numpy==2.4.6"),
    Package("prometheus", promtool_from_apt, "promtool prometheus", optional=True),
    # Whichever release the distribution has. Ubuntu's usual sources have none for arm64.
)
FRAMEWORKS = (
    Package(
        "headers",
        files_from_pypi,
        "nvidia-cuda-runtime==13.5.76 nvidia-cuda-crt==13.5.79 "
        "nvidia-cuda-runtime-cu12==12.9.79 nvidia-cuda-nvcc-cu12==12.9.86",
    ),
    Package(
        "pytorch",
        only_from_pypi,
        "torch==2.16.0 torchvision==0.29.2 filelock==4.7.0 fsspec==2026.9.0 jinja2==3.1.6 "
        "markupsafe==3.0.4 mpmath==1.3.0 networkx==3.6.1 numpy==2.4.6 pillow==13.0.0 "
        "sympy==1.14.0 typing_extensions==4.16.0",
    ),
    Package(
        "jax",
        only_from_pypi,
        "jax==0.10.2 jaxlib==0.10.2 jax-cuda13-pjrt==0.10.2 jax-cuda13-plugin==0.10.2 "
        "ml_dtypes==0.7.0 numpy==2.4.6 opt_einsum==3.4.0 scipy==1.17.1",
    ),
    # JAX compiles its kernels, though they never run here.
    Package("ptxas", files_from_pypi, "nvidia-cuda-nvcc==13.2.86 nvidia-nvvm==13.2.86"),
    Package("tensorflow", from_pypi, "tensorflow==2.22.1 keras==3.16.0 numpy==2.4.6"),
    Package(
        "llama",
        from_conda_forge,
        "llama.cpp=7880=cuda129* libstdcxx=16.2.0 libgomp=16.2.0 openssl=3.6.5",
    ),
    Package("gguf", from_pypi, "gguf==0.19.0 numpy==2.4.6"),
)
# The system tests install these when they first need them.
SYSTEM = (
    Package("apptainer", whole_from_conda_forge, "apptainer=1.4.5"),
    Package("singularity", whole_from_conda_forge, "singularityce=3.9.5"),
    Package("glibc-2.12", from_conda_forge, "sysroot_linux-64=2.12"),
)
SUITES = {"dist": DIST, "real": REAL, "frameworks": FRAMEWORKS}
PACKAGES = {package.name: package for package in (*REAL, *FRAMEWORKS, *SYSTEM)}


def install(package):
    """Each package has a lock of its own, so that suites do not wait for each other."""
    with open(CACHE / f"{package.name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if package.complete():
            return
        print(f"Installing {package.name}", flush=True)
        try:
            package.install()
        except InstallError as error:
            if not package.optional:
                sys.exit(f"Cannot install {package.name}: {error}")
            print(f"The tests that need {package.name} will be skipped: {error}")


def main(names):
    if platform.machine() != "x86_64":
        sys.exit("The pinned packages are for x86-64, and this machine is not.")
    wanted = [package for name in names for package in SUITES.get(name) or [PACKAGES[name]]]
    missing = [package for package in wanted if not package.complete()]
    if missing:
        print(f"These will be installed into {CACHE}, from PyPI, conda-forge or apt:")
        print("".join(f"  {package.title}\n" for package in missing), end="", flush=True)
    CACHE.mkdir(parents=True, exist_ok=True)
    for package in missing:
        install(package)


if __name__ == "__main__":
    main(sys.argv[1:])
