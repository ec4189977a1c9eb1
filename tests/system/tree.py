#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Builds the root tree that tests/system boots: Debian 12, from this machine's own mirror.

The tree is kept in a cache folder that is named after its recipe, and no test writes to it.
"""

import fcntl
import functools
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

from cgroup import own_cgroup  # noqa: E402

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuquota-system"
SUITE = "bookworm"
PACKAGES = [
    "apt systemd systemd-sysv dbus libpam-systemd openssh-server sudo cron procps iproute2",
    # A machine has no network, so what gpuquota depends on must be there.
    "libinih1 libjansson4 libncursesw6 libsmartcols1 libsqlite3-0 libcap2",
    "podman crun uidmap slurmctld slurmd slurm-client munge",
    "jupyterhub jupyter-server python3-ipykernel python3-websocket",
]
LEFT_OUT = ("doc", "info", "locale", "man")
OPTIONS = [
    "--mode=root",
    "--variant=essential",
    f"--include={' '.join(PACKAGES)}",
    "--dpkgopt=force-unsafe-io",
    *(f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in LEFT_OUT),
    # Otherwise perl comes in, only to merge /usr.
    "--hook-dir=/usr/share/mmdebstrap/hooks/merged-usr",
]
TREE = CACHE / hashlib.sha256(repr((SUITE, OPTIONS)).encode()).hexdigest()[:12]


def mirror():
    if not shutil.which("apt-get"):
        return None
    query = ["indextargets", "--no-release-info", "--format", "$(REPO_URI)", f"Release: {SUITE}"]
    found = subprocess.run(["apt-get", *query, "Component: main"], capture_output=True, text=True)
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
    if not TREE.exists() and not mirror():
        return f"apt has no source for Debian's {SUITE}"
    return None


def bootstrap():
    partial = CACHE / "partial"
    shutil.rmtree(partial, ignore_errors=True)
    print(f"check-system: installing Debian's {SUITE} into {TREE}", flush=True)
    # In these namespaces, neither a mount nor a process outlives an interruption.
    private = ["setpriv", "--pdeathsig=KILL", "unshare", "-mpf", "--mount-proc", "--kill-child"]
    command = [*private, "mmdebstrap", *OPTIONS, SUITE, partial, mirror()]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, umask=0o22)
    if done.returncode:
        sys.exit(f"check-system: mmdebstrap failed:\n{done.stderr.decode()[-3000:]}")
    partial.rename(TREE)


def main():
    if obstacle():
        return
    CACHE.mkdir(parents=True, exist_ok=True)
    # The tree has setuid programs that nobody updates.
    CACHE.chmod(0o700)
    with open(CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not TREE.exists():
            bootstrap()


if __name__ == "__main__":
    main()
