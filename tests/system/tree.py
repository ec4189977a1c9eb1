#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Builds the root trees that tests/system boots: Debian 12 and 13, from this machine's own mirror.

    tree.py                         build both trees
    tree.py RELEASE COMMAND...      run a command in one, with the current folder at the same path

A layer holds what further packages add to a tree. Trees and layers are kept in cache folders that
are named after their recipes, and no test writes to them.
"""

import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

from cgroup import own_cgroup  # noqa: E402

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuquota-system"
SUITES = {12: "bookworm", 13: "trixie"}
# The tests under guest.py also boot Debian's next release, which has Slurm 26.05.
NEXT_SUITES = {14: "forky"}
GUEST_RELEASES = (13, 14)
PACKAGES_OF_NEXT = [
    "systemd systemd-sysv dbus libpam-systemd procps iproute2 adduser mount",
    "slurmctld slurmd slurm-client",
    "libinih1 libjansson4 libncursesw6 libsmartcols1 libsqlite3-0 libcap2",
]
PACKAGES = [
    "apt systemd systemd-sysv dbus libpam-systemd openssh-server sudo cron procps iproute2",
    # A machine has no network, so what gpuquota depends on must be there.
    "libinih1 libjansson4 libncursesw6 libsmartcols1 libsqlite3-0 libcap2",
    "podman crun uidmap slurmctld slurmd slurm-client munge",
    "jupyterhub jupyter-server python3-ipykernel python3-websocket",
]
ONLY_IN_13 = [
    # The package for Debian 13 is built in its tree, and that for 12 on this machine.
    "build-essential debhelper scdoc pkgconf git libinih-dev libsystemd-dev libcap-dev",
    "libjansson-dev libsmartcols-dev libsqlite3-dev libncurses-dev",
    "docker-compose squashfs-tools squashfuse fuse3",
]
LEFT_OUT = ("doc", "info", "locale", "man")
# In these namespaces, neither a mount nor a process outlives an interruption.
PRIVATE = ["setpriv", "--pdeathsig=KILL", "unshare", "-mpf", "--mount-proc", "--kill-child"]
# Its arguments are a tree, a folder to work in and a command. Writes go to that folder's "upper".
ENTER = """
tree=$0 work=$1 root=$1/root
shift
mkdir "$work/upper" "$work/work" "$root"
mount -t overlay -o "lowerdir=$tree,upperdir=$work/upper,workdir=$work/work" none "$root"
mount -t proc none "$root/proc"
for folder in run tmp; do mount -t tmpfs none "$root/$folder"; done
touch "$root/etc/hosts"
for file in /etc/hosts /etc/resolv.conf; do mount --bind -o ro $file "$root$file"; done
[ "$PWD" = / ] || mount --bind --mkdir "$PWD" "$root$PWD"
exec chroot "$root" env --chdir="$PWD" PATH=/usr/sbin:/usr/bin LC_ALL=C.UTF-8 "$@"
"""
# No service starts, neither now nor at a boot: a test starts those that it needs.
ADD_PACKAGES = """
printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "$@"
rm -r /usr/sbin/policy-rc.d /var/lib/apt/lists/* /var/cache/apt/*
"""


def mirror():
    if not shutil.which("apt-get"):
        return None
    query = ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    query += [f"Release: {SUITES[12]}", "Component: main"]
    found = subprocess.run(["apt-get", *query], capture_output=True, text=True)
    return next(iter(found.stdout.split()), None)


@functools.lru_cache(maxsize=None)
def obstacle():
    """Why no machine can be booted here, or None."""
    if os.geteuid():
        return "booting systemd needs root"
    devices = "mount -t tmpfs none /mnt && cp -a /dev/null /mnt"
    probe = ["unshare", "-mpfnuiC", "--mount-proc", "sh", "-c", devices]
    refusal = subprocess.run(probe, capture_output=True, text=True)
    if refusal.returncode:
        return f"no namespaces here: {refusal.stderr.strip()}"
    if not own_cgroup() or not os.access(own_cgroup(), os.W_OK):
        return "there is no cgroup2 hierarchy to write in"
    if not mirror():
        return f"apt has no source for Debian's {SUITES[12]}"
    return None


def cached(recipe, build):
    """The cache's folder for `recipe`. If it is missing, `build` makes it in a work folder."""
    folder = CACHE / hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]
    CACHE.mkdir(parents=True, exist_ok=True)
    # The trees have setuid programs that nobody updates.
    CACHE.chmod(0o700)
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            work = folder.with_suffix(".partial")
            shutil.rmtree(work, ignore_errors=True)
            work.mkdir()
            build(work).rename(folder)
            shutil.rmtree(work)
    return folder


def install(what, *command):
    print(f"check-system: installing {what} into {CACHE}", flush=True)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run([*PRIVATE, *command], cwd="/", umask=0o22, **pipes)
    if done.returncode:
        raise RuntimeError(f"cannot install {what}:\n{done.stdout.decode()[-3000:]}")


def root(release):
    """The tree of Debian 12, 13 or 14."""
    suite = (SUITES | NEXT_SUITES)[release]
    packages = PACKAGES + (ONLY_IN_13 if release == 13 else [])
    options = [
        "--mode=root",
        "--variant=essential",
        f"--include={' '.join(PACKAGES_OF_NEXT if release in NEXT_SUITES else packages)}",
        "--dpkgopt=force-unsafe-io",
        *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in LEFT_OUT),
    ]
    if release == 12:
        # Otherwise perl comes in, only to merge /usr.
        options.append("--hook-dir=/usr/share/mmdebstrap/hooks/merged-usr")

    def build(work):
        # A mirror may be a snapshot, so its age is judged as by this machine's own apt.
        query = ["apt-config", "dump", "Acquire::Check-Valid-Until"]
        settings = subprocess.check_output(query, text=True).splitlines()
        age = [f"--aptopt={setting}" for setting in settings]
        install(f"Debian {release}", "mmdebstrap", *options, *age, suite, work / "root", mirror())
        return work / "root"

    return cached((suite, options), build)


def layer(release, packages):
    """What installing Debian's `packages` changes in a tree, as a layer for an overlay."""
    tree, names = root(release), sorted(set(packages))

    def build(work):
        add = ["sh", "-ec", ADD_PACKAGES, "-", *names]
        install(" ".join(names), "sh", "-ec", ENTER, tree, work, *add)
        for folder in work.glob("upper/etc/systemd/*/*.wants"):
            shutil.rmtree(folder)
        return work / "upper"

    return cached((tree.name, names, ADD_PACKAGES), build)


def run(release, *command):
    """Returns the status of a command. Only what it writes below the current folder is kept."""
    tree = root(release)
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="run-") as work:
        return subprocess.call([*PRIVATE, "sh", "-ec", ENTER, tree, work, *command])


def main(arguments):
    if obstacle():
        print(f"check-system: no tree is built or used: {obstacle()}")
    elif arguments:
        sys.exit(run(int(arguments[0]), *arguments[1:]))
    else:
        for release in SUITES:
            root(release)


if __name__ == "__main__":
    main(sys.argv[1:])
