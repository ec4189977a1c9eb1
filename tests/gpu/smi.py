# SPDX-License-Identifier: MIT
"""What nvidia-smi says. It is only asked questions, and every size is in MiB."""

import shutil

from child import output
from report import Skipped


def smi(subject, *fields, **how):
    """Rows of a query of several fields. A figure that it lacks is text, such as [N/A]."""
    if not shutil.which("nvidia-smi"):
        raise Skipped("nvidia-smi is not on PATH")
    query = f"--query-{subject}={','.join(fields)}"
    lines = output("nvidia-smi", query, "--format=csv,noheader,nounits", **how)
    rows = [line.strip().split(", ") for line in lines if ", " in line]
    return [[int(cell) if cell.isdigit() else cell for cell in row] for row in rows]


def card_used(uuid):
    used = dict(smi("gpu", "uuid", "memory.used")).get(uuid)
    if not isinstance(used, int):
        raise Skipped("nvidia-smi gives no figure for the card")
    return used


def process_used(uuid, pid):
    """None if the process is not listed."""
    rows = smi("compute-apps", "gpu_uuid", "pid", "used_memory")
    return next((used for *key, used in rows if key == [uuid, pid]), None)


class Meter:
    """nvidia-smi's figure for a process, or for the whole card where it does not list the pid."""

    def __init__(self, uuid, pid):
        self.uuid, self.pid = uuid, pid
        self.by_pid = isinstance(process_used(uuid, pid), int)
        self.name = "nvidia-smi (process)" if self.by_pid else "nvidia-smi (whole card)"

    def read(self):
        if self.by_pid:
            return process_used(self.uuid, self.pid) or 0
        return card_used(self.uuid)
