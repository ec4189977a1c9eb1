# SPDX-License-Identifier: MIT
"""A message that says that something does not fit never has figures that would fit."""

import random
import re
from fractions import Fraction

from lab import G, M
from runs import hold, refusal
from whys import fail, prose

SIZE = r"([\d.]+) (B|KiB|MiB|GiB)"
UNITS = {"B": 1, "KiB": 1 << 10, "MiB": M, "GiB": G}


def sizes(pattern, text):
    """The sizes that stand for each "@" of `pattern` in `text`, as a reader takes them."""
    found = re.search(pattern.replace("@", SIZE), text)
    assert found, text
    words = found.groups()
    return [Fraction(number) * UNITS[unit] for number, unit in zip(words[::2], words[1::2])]


def margins():
    """Amounts by which to miss, from one byte to well beyond what rounding hides."""
    seeded = random.Random(16)
    return [1, *(seeded.randrange(1 << bits, 2 << bits) for bits in range(3, 29, 4))]


def test_the_queues_refusals(lab):
    lab.write_policy("[default]\nuser_mem = 30G\n")
    hold(lab, "--on", 2, "--mem", "22G")
    for miss in margins():
        text = refusal(lab, "--on", 2, "--mem", f"{2 * G + miss}B")
        asked, free = sizes(r"room for @ on.*has the most, @", text)
        assert asked > free
        text = refusal(lab, "--on", "0,2", "--gpus", 2, "--mem-per-gpu", f"{15 * G + miss}B")
        each, quota = sizes(r"@ on each of 2.*quota of @", text)
        assert 2 * each > quota


def test_a_job_that_is_just_over_what_is_left_of_a_quota(lab):
    lab.write_policy("[default]\nuser_mem = 4G\n")
    hold(lab, "--mem", "2050M")
    assert "of which 2046 MiB is left" in refusal(lab, "--mem", "2G")


def test_why(lab):
    lab.write_policy("[default]\nuser_mem = 4G\n")
    for miss in margins():
        actor = lab.holder(3 * G)
        fail(actor, G + miss)
        text = prose(lab, actor.pid)
        asked, held, limit = sizes(r"refused @.*holds @ of @", text)
        assert asked + held > limit and asked > sizes(r"@ free", text)[0]
        need, limit = sizes(r"needed at least @ of @", text)
        assert need > limit
        actor = lab.actor()
        fail(actor, 4 * G + miss)
        asked, limit = sizes(r"for @, is larger than all of the limit \(@", prose(lab, actor.pid))
        assert asked > limit
