# SPDX-License-Identifier: MIT
"""A daemon that is out of descriptors cannot read /proc, and must conclude nothing from that."""

import os
import signal
import time

import pytest
from lab import G, eventually
from wire import FAILED, OK, ask, hello, join

pytestmark = pytest.mark.plain


def test_a_join_is_turned_away_and_not_taken_for_another_process(lab):
    lab.start_daemon()
    with lab.connect() as first, lab.connect() as second:
        os.close(hello(first))
        assert ask(first, join(lab, G))[0] == OK
        os.close(hello(second))
        with lab.daemon_out_of_descriptors():
            status, _, text = ask(second, join(lab, G))
        assert status == FAILED and "Too many open files" in text
        assert lab.current() == G
    lab.kill_daemon()  # this process is in its books, and will not die


def test_a_stopped_process_that_cannot_rejoin_stays_charged(lab):
    lab.start_daemon()
    actor = lab.holder(G)
    os.kill(actor.pid, signal.SIGSTOP)
    lab.sim.set(nvml="absent")
    lab.kill_daemon()
    lab.start_daemon()
    charged = eventually(lab.current)
    with lab.daemon_out_of_descriptors():
        time.sleep(4)  # twice what a process has to rejoin
    assert eventually(lambda: lab.status()["processes"]) and lab.current() == charged >= G
