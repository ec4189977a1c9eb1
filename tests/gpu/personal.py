# SPDX-License-Identifier: MIT
"""The personal daemon of a test or of the demo: whether there can be one, and how it is ended.

As a program it takes `possible`, or `stop SOCKET`.
"""

import contextlib
import os
import signal
import socket
import struct
import sys
import time
from pathlib import Path

INSTALLED = ("/etc/gpuquota/policy.ini", "/run/gpuquota/socket")
CREDENTIALS = struct.Struct("iII")
STOP_SECONDS = 10


def obstacle():
    """Why a personal daemon would not govern here, or None."""
    for path in INSTALLED:
        try:
            os.lstat(path)
        except PermissionError:
            pass  # gpuquota takes a file that it may not see to be there.
        except OSError:
            continue
        return (
            f"gpuquota is installed here ({path}). Its policy would govern in place of a "
            "temporary one, and a live installation is not ours to act on."
        )
    return None


def _listener(path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as peer:
        peer.settimeout(STOP_SECONDS)
        peer.connect(str(path))
        answer = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
    return CREDENTIALS.unpack(answer)[0]


def _running(pid):
    """A container's init may never reap the daemon."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"


def stop(path):
    """Ends the daemon that listens at `path`, if one does, and waits until it has gone."""
    with contextlib.suppress(FileNotFoundError, ConnectionRefusedError, ProcessLookupError):
        pid = _listener(path)
        if pid <= 0:
            return  # It is in another pid namespace, and leaves when idle.
        os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + STOP_SECONDS
        while _running(pid):
            if time.monotonic() > deadline:
                os.kill(pid, signal.SIGKILL)
                raise TimeoutError(f"gpuquotad (pid {pid}) ignored SIGTERM")
            time.sleep(0.005)


if __name__ == "__main__":
    sys.exit({"possible": obstacle, "stop": stop}[sys.argv[1]](*sys.argv[2:]))
