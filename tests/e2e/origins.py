# SPDX-License-Identifier: MIT
"""Mock containers and Slurm jobs, which have only the mounts and cgroups that the daemon reads."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest
from cgroup import own_cgroup
from lab import eventually

CONTAINER = """
folder=$1/containers/$2 token=$3
shift 3
mkdir -p "$folder" && touch "$folder/hostname"
mount --bind "$folder/hostname" /etc/hostname
if [ -n "$token" ]; then
    mount -t tmpfs none /run
    mkdir "/run/gpuquota-job-$token" && mount -t tmpfs none "/run/gpuquota-job-$token"
fi
exec "$@"
"""


def become(uid):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"] if uid else []


def actor_under(lab, wrapper, device=0, shim=True, **options):
    preload = ["env", f"LD_PRELOAD={lab.shim}"] if shim else []
    actor = lab.drive(*wrapper, *preload, lab.actor_path, **options)
    if device is not None:
        actor.ok("use", device)
    return actor


def contained(lab, letter="c", token="", rootless=None, user=None, under=(), **options):
    """An actor in the container whose id is 64 times `letter`; `rootless` is who starts it."""
    (lab.etc / "hostname").touch()
    enter = ["unshare", "-rm" if rootless else "-m", "sh", "-ec", CONTAINER, "-"]
    folder = lab.logs / f"engine-{rootless}"
    wrapper = [*enter, folder, letter * 64, token, *become(user), *under]
    return actor_under(lab, wrapper, uid=rootless, **options)


class Slurm:
    def __init__(self, lab):
        if not own_cgroup() or not os.access(own_cgroup(), os.W_OK):
            pytest.skip("there is no cgroup2 hierarchy to make a cgroup in")
        self.lab = lab
        self.top = own_cgroup() / lab.dir.name
        self.grants = Path(f"{lab.socket}.slurm")  # the assignments; tests/compat uses this name
        self.grants.mkdir()
        self.grants.chmod(0o755)
        self.by_sluid = False  # whether cgroups are named as from Slurm 26.05 on

    @staticmethod
    def sluid(job):
        return f"s5K1KKYAYG{job:04}"

    def inside(self, job, uid=None, step=0, parent="slurmstepd.scope"):
        """The arguments that run a command in a step of `job`."""
        name = self.sluid(job) if self.by_sluid else f"job_{job}"
        cgroup = self.top / parent / name / f"step_{step}"
        cgroup.mkdir(parents=True, exist_ok=True)
        return ["sh", "-c", 'echo 0 >"$0/cgroup.procs" && exec "$@"', cgroup, *become(uid)]

    def actor(self, job, uid, step=0, **options):
        return actor_under(self.lab, self.inside(job, uid, step), **options)

    def assign(self, job, uid, shards=None, of=8, gpus=(0,), name="train"):
        """Writes the job's assignment, as the Prolog does. `shards` may have a number a GPU."""
        counts = shards if isinstance(shards, list) else [shards] * len(gpus)
        rows = [
            {"uuid": self.lab.sim.uuid(gpu), **({"shards": count, "of": of} if count else {})}
            for gpu, count in zip(gpus, counts)
        ]
        if self.by_sluid:
            (self.grants / self.sluid(job)).symlink_to(str(job))
        assignment = {"version": 1, "uid": uid, "name": name, "gpus": rows}
        (self.grants / str(job)).write_text(json.dumps(assignment))

    def prolog(self, job, uid, shards=None, **options):
        """Starts a job. Returns the process that keeps its cgroup alive between its steps."""
        self.assign(job, uid, shards, **options)
        extern = self.lab.spawn(*self.inside(job, step="extern"), "sleep", "600")
        assert self.lab.ask(verb="slurm_sync", job=job)["slurm_job"] == job
        return extern

    def epilog(self, job):
        (self.grants / str(job)).unlink(missing_ok=True)
        assert self.lab.ask(verb="slurm_sync", job=job) == {}

    def close(self):
        eventually(self._remove_cgroups)
        if self.lab.daemon_pid():
            for job in {job["slurm_job"] for job in self.lab.status()["jobs"]} - {None}:
                self.epilog(job)

    def _remove_cgroups(self):
        for folder, _, _ in os.walk(self.top, topdown=False):
            with contextlib.suppress(OSError):
                for pid in Path(folder, "cgroup.procs").read_text().split():
                    os.kill(int(pid), signal.SIGKILL)
                os.rmdir(folder)
        return not self.top.exists()
