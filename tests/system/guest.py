#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Runs a command under a second kernel, which has cgroup v2 alone, in QEMU's emulation.

    guest.py COMMAND...

The guest has no network. It sees this machine's files, but of /tmp only the current folder, and all
that it writes goes to its memory. So the tests boot their machines there just as they do here, and
GQ_GUEST tells them where they are.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import tree

MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay"]
FETCH_KERNEL = 'cd "$0"; apt-get download "$1"; dpkg-deb --extract ./*.deb root'
INIT = """#!/busybox sh
set -e
/busybox mkdir /bin /host /memory /new
/busybox --install -s /bin
for module in /modules/*; do insmod "$module"; done
mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
mount -t tmpfs -o mode=755 none /memory
mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/host,upperdir=/memory/upper,workdir=/memory/work none /new
mount -t proc none /new/proc
mount -t sysfs none /new/sys
mount -t devtmpfs none /new/dev
mount -t tmpfs -o mode=755 none /new/run
mount -t cgroup2 none /new/sys/fs/cgroup
echo +cpu +cpuset +memory +pids >/new/sys/fs/cgroup/cgroup.subtree_control
# The machine's own modules are for another kernel.
echo >/new/proc/sys/kernel/modprobe
cp /command /busybox /new/run
exec switch_root /new /bin/sh /run/command
"""
# The simulator holds a lock by a mapping, which fails on an overlay. So /tmp becomes a plain tmpfs,
# and the current folder, which may be below it, is mounted again. The second serial port takes the
# exit status.
COMMAND = """mkdir /run/here && mount --bind {folder} /run/here && mount -t tmpfs none /tmp &&
mount --bind --mkdir /run/here {folder} && cd {folder} && env -i {variables} {command}
echo $? >/dev/ttyS1
/run/busybox reboot -f
"""
QEMU = [
    "qemu-system-x86_64 -accel tcg -m 3G -nic none -display none -monitor none -no-reboot",
    # The guest's clock counts instructions, so a slow or busy machine makes nothing time out.
    "-icount shift=0",
    "-virtfs local,path=/,mount_tag=host,security_model=passthrough,readonly=on,multidevs=remap",
]
# With "norandmaps", a library has the same address in each process, so QEMU translates it once.
KERNEL_OPTIONS = "console=ttyS0 quiet panic=-1 mitigations=off init_on_alloc=0 norandmaps"


def kernel():
    """The folder into which the kernel of this machine's Debian is unpacked."""
    depends = subprocess.check_output(["apt-cache", "depends", "linux-image-amd64"], text=True)
    package = re.search(r"Depends: (linux-image-\S+)", depends)[1]

    def build(work):
        tree.install(package, "sh", "-ec", FETCH_KERNEL, work, package)
        (release,) = (work / "root").glob("boot/vmlinuz-*")
        if not (work / "root/lib").exists():
            (work / "root/lib").symlink_to("usr/lib")
        subprocess.check_call(["depmod", "-b", work / "root", release.name.partition("-")[2]])
        return work / "root"

    return tree.cached(package, build)


def module_files(root, release):
    """The files of MODULES and of those that they need, in the order in which to load them."""
    query = ["modprobe", "--show-depends", "--all", "-d", root, "-S", release, *MODULES]
    found = re.findall(r"^insmod (\S+)", subprocess.check_output(query, text=True), re.M)
    return [Path(name) for name in dict.fromkeys(found)]


def initrd(folder, modules, command):
    """Returns the archive from which the guest starts."""
    (folder / "modules").mkdir(parents=True)
    for number, module in enumerate(modules):
        shutil.copy(module, folder / "modules" / f"{number:02}-{module.name}")
    shutil.copy(shutil.which("busybox"), folder / "busybox")
    (folder / "init").write_text(INIT)
    (folder / "init").chmod(0o755)
    kept = {name: value for name, value in os.environ.items() if re.match("GQ_|XDG_CACHE", name)}
    kept.update(GQ_GUEST="1", HOME=Path.home(), PATH="/usr/sbin:/usr/bin", LANG="C.UTF-8")
    variables = shlex.join(f"{name}={value}" for name, value in kept.items())
    words = {"folder": shlex.quote(os.getcwd()), "variables": variables}
    (folder / "command").write_text(COMMAND.format(command=shlex.join(command), **words))
    return subprocess.check_output("find . | busybox cpio -o -H newc", shell=True, cwd=folder)


def main(command):
    if tree.obstacle():
        sys.exit(f"guest.py: {tree.obstacle()}")
    # The guest cannot fetch them.
    for release in tree.GUEST_RELEASES:
        tree.root(release)
    root = kernel()
    (image,) = root.glob("boot/vmlinuz-*")
    modules = module_files(root, image.name.partition("-")[2])
    with tempfile.TemporaryDirectory(prefix="gq-guest-") as name:
        work = Path(name)
        (work / "initrd").write_bytes(initrd(work / "files", modules, command))
        options = ["-kernel", image, "-initrd", work / "initrd", "-append", KERNEL_OPTIONS]
        options += ["-serial", "stdio", "-serial", f"file:{work}/status"]
        subprocess.check_call(["nice", *" ".join(QEMU).split(), *options], stdin=subprocess.DEVNULL)
        status = (work / "status").read_text().strip()
    sys.exit(int(status) if status else "guest.py: the guest ended before its command did")


if __name__ == "__main__":
    main(sys.argv[1:])
