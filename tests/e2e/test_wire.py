# SPDX-License-Identifier: MIT
"""The daemon against a client written here from the formats alone, and against careless ones."""

import array
import contextlib
import mmap
import os
import random
import resource
import socket
import struct
import uuid

import pytest
from lab import G, M, eventually

pytestmark = pytest.mark.sanitized
HELLO, JOIN, CHARGE, ROOM, MANAGED, BEGIN, MADE, FAILED_CONTEXT, GONE = range(1, 10)
FULL = 11
QUIETLY, TELL = 1, 2
OK, REFUSED, FAILED = 0, 1, 2
CLOSED = 1 << 63


def request(kind, device=0, size=0, version=1, manner=0):
    return struct.pack("BBHIQ", kind, version, manner, device, size)


def ask(link, packet):
    link.send(packet)
    reply = link.recv(4096)
    return (*struct.unpack("I4xQ", reply[:16]), reply[16:].decode())


def hello(link):
    link.send(request(HELLO))
    _, ((_, _, data),), _, _ = link.recvmsg(4096, socket.CMSG_LEN(4))
    return array.array("i", data)[0]


def join(lab, held, contexts=0, overhead=0):
    identity = uuid.UUID(lab.sim.uuid(1)[4:]).bytes
    device = (identity, 8 * G, held, 1, contexts, b"card", overhead)
    return request(JOIN, 1) + struct.pack("16sQQiI64sQ16x", *device)


def test_version_1_of_the_messages_and_the_page(lab):
    lab.start_daemon()
    with lab.connect() as link:
        fd = hello(link)
        with pytest.raises(PermissionError):
            os.ftruncate(fd, 0)
        page = mmap.mmap(fd, 8192)
        page[1024:1032] = struct.pack("Q", CLOSED)
        assert ask(link, join(lab, 100 * M)) == (OK, 0, str(lab.policy))
        assert struct.unpack("QIHH", page[16:32]) == (G, 2, 2, 0)
        assert ask(link, request(ROOM)) == (OK, 924 * M, "")

        # A later version's longer request is read as far as it is understood.
        assert ask(link, request(CHARGE, 0, 200 * M) + b"\0" * 16) == (OK, 0, "")
        assert 0 < struct.unpack("Q", page[1024:1032])[0] <= 724 * M
        status, _, text = ask(link, request(CHARGE, 0, 725 * M))
        assert (status, text.split(":")[0]) == (REFUSED, "refused 725 MiB on GPU 1 (cuda")
        assert struct.unpack("Q", page[1024:1032]) == (CLOSED,)
        assert lab.current() == 300 * M
    lab.kill_daemon()  # this process is in its books, and will not die


def test_version_1_of_manners_and_contexts(lab):
    lab.sim.set(nvml="absent")
    lab.write_policy("[default]\nuser_mem = 1G\nunified_memory = deny\n")
    lab.start_daemon()
    with lab.connect() as link:
        page = mmap.mmap(hello(link), 8192)
        assert ask(link, join(lab, 0, contexts=2, overhead=600 * M))[0] == OK
        assert struct.unpack("Q", page[32:40]) == (8,)
        assert ask(link, request(MANAGED, 0, M))[0] == REFUSED
        assert ask(link, request(CHARGE, 0, 500 * M, manner=QUIETLY)) == (REFUSED, 0, "")
        assert ask(link, request(CHARGE, 0, 500 * M, manner=TELL)) == (OK, 0, "")
        (user,) = lab.status()["users"]
        assert (user["current"], user["refusals"]) == (1100 * M, 1)

        for kind, overhead in [(BEGIN, 600), (MADE, 600), (GONE, 600), (BEGIN, 600)]:
            assert ask(link, request(kind)) == (OK, 0, "")
            assert struct.unpack("Q", page[1064:1072]) == (overhead * M,)
        assert ask(link, request(FAILED_CONTEXT, 0, 100 * M)) == (OK, 0, "")
        assert lab.current() == 1000 * M
        assert ask(link, request(GONE)) == ask(link, request(GONE)) == (OK, 0, "")
        assert lab.current() == 500 * M
    lab.kill_daemon()  # this process is in its books, and will not die


def test_version_1_of_a_full_card(lab):
    lab.sim.set(nvml="absent")
    lab.start_daemon()
    with lab.connect() as link:
        os.close(hello(link))
        assert ask(link, join(lab, 100 * M))[0] == OK
        for size, words in [(9 * G, "9.0 GiB"), (0, "a new context")]:
            status, _, text = ask(link, request(FULL, 0, size))
            assert status == REFUSED and f"is full (not your quota): asked for {words}," in text
        (failure,) = lab.status()["failures"]
        assert (failure["cause"], failure["gpu"], failure["count"]) == ("gpu_full", 1, 2)
        assert lab.current() == 100 * M
    lab.kill_daemon()  # this process is in its books, and will not die


def test_version_1_of_the_roster(lab):
    holder = lab.spawn("sleep", "600")
    with open(f"/proc/{holder.pid}/stat") as stat, open("/proc/sys/kernel/random/boot_id") as boot:
        start, boot_id = int(stat.read().split()[21]), boot.read().strip().encode()

    def record(kind, size, tail):
        return struct.pack("IiQIiQQ24s", kind, holder.pid, start, os.getuid(), 1, 7, size, tail)

    def write(boot_id):
        gpu = uuid.UUID(lab.sim.uuid(1)[4:]).bytes + struct.pack("Q", 8 * G)
        (lab.dir / "socket.roster").write_bytes(
            struct.pack("8sI4xQ40s", b"gqroster", 1, 7, boot_id)
            + record(3, 300 * M, gpu)
            + record(2, 0, b"")
            + record(1, 500 * M, struct.pack("QQQ", 0, 400 * M, 3))
        )

    write(boot_id)
    status = lab.status()
    (job,), (process,) = status["jobs"], status["processes"]
    assert (job["id"], job["max"], job["peak"], job["refusals"]) == ("7", 500 * M, 400 * M, 3)
    assert (process["gpu"], process["job"], process["current"]) == (1, "7", 300 * M)

    lab.kill_daemon()
    write(b"another boot")
    assert lab.books_are_empty()


def test_what_cannot_be_served_is_told_why(lab):
    lab.start_daemon()
    with lab.connect() as link:
        status, _, text = ask(link, request(HELLO, version=200))
        assert status == FAILED and "older than the shim" in text
    with lab.connect() as link:
        os.close(hello(link))
        assert ask(link, join(lab, 2**64 - 1))[0] == FAILED
    lab.kill_daemon()  # this process is in its books, and will not die


def test_nonsense_costs_only_the_senders_connection(lab):
    actor = lab.actor()
    actor.alloc(600 * M)
    chance = random.Random(5)
    packets = [request(kind, device, 1) for kind in range(13) for device in (0, 99, 2**32 - 1)]
    packets += [b"", b"{", b"{}", b'{"verb": 1}', b'{"verb": "job_start"}', b"{" * 20000]
    packets += [b'{"verb": "job_start", "keeper": 1, "mem": 0}', b'{"verb": "job_show", "id": 1}']
    packets += [bytes(chance.choices(range(256), k=chance.randrange(200))) for _ in range(200)]
    for packet in packets:
        for greeted in (False, True):
            with lab.connect() as link:
                if greeted and packet[:8] != request(JOIN)[:8]:
                    os.close(hello(link))
                link.send(packet)
                link.recv(4096)
    assert actor.has_room(424 * M)
    assert "daemon" not in actor.stderr
    assert lab.status()["jobs"] == []


def test_a_client_that_stops_reading_stalls_nobody(lab):
    actor = lab.actor()
    with lab.connect() as link:
        os.close(hello(link))
        ask(link, join(lab, 0))
        with pytest.raises(ConnectionError):
            for _ in range(10**6):
                link.send(request(ROOM))
    assert actor.has_room(G)
    assert "daemon" not in actor.stderr
    lab.kill_daemon()  # this process is in its books, and will not die


def test_the_daemon_recovers_from_running_out_of_descriptors(lab):
    lab.start_daemon(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40)))
    actor = lab.actor()
    with contextlib.ExitStack() as links:
        for _ in range(60):
            links.enter_context(lab.connect())
        assert actor.has_room(G)
    eventually(lambda: lab.actor().has_room(G))


def test_a_second_daemon_leaves_the_first_alone(lab):
    first = lab.start_daemon()
    assert "already running" in lab.run(lab.gpuquotad, expect=1).stderr
    assert lab.daemon_pid() == first.pid
    first.terminate()
    assert first.wait() == 0
    assert not lab.socket.exists()
