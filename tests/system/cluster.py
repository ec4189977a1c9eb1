# SPDX-License-Identifier: MIT
"""A real slurmctld and slurmd on a Machine, with cgroups and device files of its own.

Slurm uses cgroup v2 only under a kernel that has no v1 hierarchy, as that of guest.py. Elsewhere it
gets cgroups of v1.
"""

import os
import subprocess
from pathlib import Path

import tree
from lab import eventually
from machine import ACTOR, telling_pid

IN_GUEST = "GQ_GUEST" in os.environ
RELEASES = tree.GUEST_RELEASES if IN_GUEST else tuple(tree.SUITES)
CONTROLLERS = () if IN_GUEST else ("freezer", "devices")
SLURM_CONF = """ClusterName=lab
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=slurm
AuthType=auth/none
CredType=cred/none
MpiDefault=none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,bf_interval=1
SlurmdParameters=config_overrides
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/%n
SlurmdPidFile=/run/slurmd-%n.pid
GresTypes=gpu,shard
PartitionName=all Nodes=ALL Default=YES State=UP
"""
CGROUP_V1 = "CgroupPlugin=cgroup/v1\nCgroupMountpoint=/cgroup-v1\n"
CGROUP_V2 = "CgroupPlugin=cgroup/v2\n"
NODE = "NodeName={} NodeHostname=localhost NodeAddr=127.0.0.1 Port={} CPUs=8 Gres={}\n"
DEVICES = """
ip address add 127.0.0.2/8 dev lo
for minor in 0 1 2; do mknod -m 666 /dev/nvidia$minor c 195 $minor; done
"""


def own_v1_cgroup(controller):
    query = ["findmnt", "-nf", "--types=cgroup", f"--options={controller}", "--output=TARGET"]
    top = subprocess.run(query, capture_output=True, text=True).stdout.strip()
    paths = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    return Path(top + paths[controller]) if top and controller in paths else None


def obstacle():
    if " nvidia" in Path("/proc/devices").read_text():
        return "the made-up device files would lead to this machine's real driver"
    if not all(map(own_v1_cgroup, CONTROLLERS)):
        return "Slurm is run on cgroup v1, and its freezer or devices hierarchy is not mounted"
    return None


def prepare(machine):
    """Before the boot."""
    (machine.dir / "v1").mkdir()
    for name in CONTROLLERS:
        (machine.dir / "v1" / name).symlink_to(own_v1_cgroup(name) / machine.dir.name)


def configure(machine, nodes, several_cards=False):
    """A cluster that knows nothing of gpuquota. `nodes` gives each one's Gres=.

    With `several_cards`, a job's shards may lie on more than one GPU, which Debian 12 lacks.
    """
    lines = [NODE.format(name, 17001 + i, gres) for i, (name, gres) in enumerate(nodes.items())]
    lines.append(f"SelectTypeParameters=CR_Core{',MULTIPLE_SHARING_GRES_PJ' * several_cards}\n")
    machine.put("/etc/slurm/slurm.conf", SLURM_CONF + "".join(lines))
    machine.put("/etc/slurm/cgroup.conf", CGROUP_V2 if IN_GUEST else CGROUP_V1)
    machine.run("mkdir", *(f"/var/lib/slurm/{name}" for name in nodes))
    machine.shell(DEVICES)
    # Debian's unit would take the host's name for the node's.
    machine.put("/etc/default/slurmd", f"SLURMD_OPTIONS='-N {next(iter(nodes))}'\n")


def states(machine):
    return machine.run("sinfo", "--noheader", "--Node", "--format=%t", expect=None).stdout.split()


def wait_idle(machine):
    eventually(lambda: set(states(machine)) == {"idle"})


def srun(machine, user, *options, wrapper=(), device=0):
    """An actor as a job's task. Its `job` is Slurm's id."""
    tell = ["sh", "-c", 'echo $SLURM_JOB_ID; exec "$@"', "-", *wrapper, *telling_pid(ACTOR)]
    actor = machine.drive("srun", "--quiet", "--chdir=/tmp", *options, *tell, user=user)
    actor.job, (actor.pid,) = actor.pid, actor.receive()
    if device is not None:
        actor.ok("use", device)
    return actor
