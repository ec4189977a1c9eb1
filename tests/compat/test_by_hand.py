# SPDX-License-Identifier: MIT
"""Version 1 where the recording does not go: rejoins, manners, stock and longer requests."""

import mmap
import os
import struct

import pytest
from lab import G, M
from wire import (
    BEGIN,
    CHARGE,
    CLOSED,
    FAILED_CONTEXT,
    FULL,
    GONE,
    MADE,
    MANAGED,
    OK,
    QUIETLY,
    REFUSED,
    ROOM,
    TELL,
    ask,
    hello,
    join,
    request,
)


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
