# SPDX-License-Identifier: MIT
"""`report --html`: what the page says, what it draws, and that it needs nothing else."""

import contextlib
import re
import sqlite3
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import pytest
from histories import DAY, HOUR, path_of, seed
from lab import G

pytestmark = pytest.mark.sanitized

MARCH = 1740787200_000  # 2025-03-01 00:00 UTC
TAGS = (
    "html|meta|style|title|article|section|h1|h2|div|p|b|i|small|span|dl|dt|dd"
    "|table|thead|tbody|tr|th|td|svg|g|rect|line|text"
)
ATTRIBUTES = (
    "lang|charset|name|content|http-equiv|class|style|role|aria-label|aria-hidden"
    "|[xy][12]?|dy|width|height|text-anchor"
)


class Page(HTMLParser):
    """Reads a page into a tree, and fails on anything that could run or fetch something."""

    def __init__(self, text):
        super().__init__()
        self.tree, self.open = TreeBuilder(), []
        assert "url(" not in text and "@import" not in text
        self.feed(text)
        assert not self.open
        self.root = self.tree.close()

    def handle_starttag(self, tag, attributes):
        assert re.fullmatch(TAGS, tag)
        for name, value in attributes:
            assert re.fullmatch(ATTRIBUTES, name) and not re.match("-?(nan|inf)", value)
        # These tags end the one before them, which has no end tag.
        ended = {"td": "td", "th": "th", "tr": "tr", "tbody": "thead", "dt": "dd", "dd": "dt"}
        if ended.get(tag) in self.open:
            self.handle_endtag(ended[tag])
        self.tree.start(tag, dict(attributes))
        self.open.append(tag)
        if tag == "meta":
            self.handle_endtag(tag)

    def handle_endtag(self, tag):
        while tag in self.open and (last := self.open.pop()):
            self.tree.end(last)
            if last == tag:
                break

    def handle_data(self, data):
        if self.open:
            self.tree.data(data)

    def texts(self, path):
        return [words(element) for element in self.root.findall(path)]

    def section(self, title):
        return next((s for s in self.root.iter("section") if words(s[0]).startswith(title)), None)

    def rows(self, title):
        head, *rows = ([words(cell) for cell in row] for row in self.section(title).iter("tr"))
        return {row[0]: dict(zip(head, row)) for row in rows}

    def days(self, title):
        """Each day's marks in a chart, by their class, as shares of the capacity."""
        days = {}
        for day in self.section(title).findall(".//g[title]"):
            line = day.find("line[@class='capacity']")
            whole = 100 if line is None else 100 - float(line.get("y1")[:-1])
            days[words(day)[:10]] = {
                rect.get("class"): round(float(rect.get("height")[:-1]) / whole, 2)
                for rect in day.iter("rect")
            }
        return days


def words(element):
    return " ".join("".join(element.itertext()).split())


def page(lab, *args):
    return Page(lab.tool("report", "--html", *args, env={"TZ": "UTC"}).stdout)


def fill(lab, names, days, old_days=0, model="NVIDIA A40"):
    """From 1 March, the users share 20 GiB on the first of two cards of 40 GiB. A quarter is idle.

    The first `old_days` are as release 0.1.0 kept them. Each day one job waits an hour.
    """
    seed(lab)
    with contextlib.closing(sqlite3.connect(path_of(lab))) as db, db:

        def add(table, *row):
            db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)

        for table in ("users", "usage", "gpus", "gpu_usage", "gpu_load"):
            db.execute(f"DELETE FROM {table}")
        for gpu in range(2 if old_days < days else 0):
            known = (MARCH + old_days * DAY, MARCH + days * DAY)
            add("gpus", gpu + 1, f"GPU-{gpu}", gpu, model, 40 * G, *known)
        for uid, name in enumerate(names, 70000):
            add("users", uid, name)
        for day in range(days):
            start, end = MARCH + day * DAY, MARCH + (day + 1) * DAY
            size, seconds = 20 * G // len(names), 86400 / len(names)
            use = (start, end, 20 * G * seconds, 5 * G * seconds)
            for uid, _ in enumerate(names, 70000):
                add("usage", DAY, start, uid, *use, size, 0, 0)
                if day >= old_days:
                    add("gpu_usage", DAY, start, uid, 1, *use, 0, seconds, seconds / 4, size)
            add("jobs", 70000, end - HOUR, start, day + 1, "a", "a", 0, size, 0, 0, "0", 0)
            if day >= old_days:
                add("results", day, 70000, end - HOUR, day + 1, HOUR, "done", 0, 0, None)
                for gpu in (0, 1):
                    add("gpu_load", DAY, start, gpu, start, end, 86400, 86400, 43200, 30 * G)


def test_a_month_in_figures_and_pictures(lab):
    fill(lab, ["alice", "bob"], 31)
    month = page(lab, "--month", "2025-03")
    (heading,) = month.texts(".//h1")
    assert heading.startswith("GPU use on ") and heading.endswith(" March 2025")
    assert month.texts(".//div[@class='tiles']/p") == [
        "50% of the cards were in use, on average 744 of 1,488 GPU-hours",
        "25% of their memory was in use, on average 30 GiB at the peak",
        "25% of the memory in use lay idle 3,720 of 14,880 GiB-hours",
        "31 of 31 jobs had to wait for a card 60 min on average, at most 60 min",
    ]
    for title, work, idle in ("Cards", 0.375, 0.125), ("Memory", 0.1875, 0.0625):
        days = month.days(title)
        assert list(days) == [f"2025-03-{day:02}" for day in range(1, 32)]
        assert days["2025-03-09"] == pytest.approx({"work": work, "idle": idle}, abs=0.006)
    assert len(month.days("Waiting")) == 31

    first, second = month.rows("Each card").values()
    assert (first["Name"], first["Of its size"], first["Computing"]) == ("GPU 0 A40", "50%", "50%")
    assert (second["GPU-hours"], second["Size GiB"]) == ("0", "40")
    alice = month.rows("Each user")["alice"]
    assert (alice["Share"], alice["GiB-hours"], alice["GPU-hours"]) == ("50%", "7,440", "372")
    assert (alice["Idle"], alice["Waited in all"]) == ("25%", "31 h")
    assert month.rows("Each group")["in no group 2 users"]["GPU-hours"] == "744"


def test_a_group_has_its_typical_use(lab):
    fill(lab, ["alice"], 20)
    with contextlib.closing(sqlite3.connect(path_of(lab))) as db, db:
        db.execute("DELETE FROM holdings")
        for run in range(1, 21):
            start = MARCH + (run - 1) * DAY
            db.execute(
                "INSERT INTO holdings VALUES (70000, ?, ?, 1, ?, ?, 0, 0, 1, ?, ?)",
                (start, run, start + DAY - HOUR, run, run * G, f"0:{run * G}"),
            )
    (group,) = page(lab, "--month", "2025-03").rows("What one member").values()
    figures = [group[title] for title in ("Runs", "Typical GiB", "95% of runs, GiB", "Peak GiB")]
    assert figures == ["20", "10", "19", "20"]


def test_names_stay_text(lab):
    name = "<script>alert('&amp;\")</script></svg>"
    fill(lab, [name, "zoë\x1b[2J"], 1, model="<img src=x>")
    day = page(lab, "--month", "2025-03")
    assert list(day.rows("Each user")) == [name, "zoë?[2J"]
    assert "GPU 0 <img src=x>" in day.rows("Each card")


def test_what_older_rows_lack_is_not_drawn_as_zero(lab):
    fill(lab, ["alice", "bob"], 31, old_days=10)
    month = page(lab, "--month", "2025-03")
    assert any("2025-03-11" in note for note in month.texts(".//p[@class='note']"))
    assert (
        month.days("Cards")["2025-03-10"] == month.days("Waiting")["2025-03-10"] == {"unknown": 1}
    )
    assert (
        "work" in month.days("Cards")["2025-03-11"] and "work" in month.days("Memory")["2025-03-10"]
    )
    assert month.rows("Each user")["bob"]["GPU-hours"] == "≥ 252"
    assert month.rows("Each card")["card not recorded"]["GPU-hours"] == "–"
    # The card was half full while it was recorded, and its bar must agree with that figure.
    bar = month.section("Each card").find(".//td/svg")
    assert [rect.get("width") for rect in bar.iter("rect")] == ["100.000%", "37.500%", "12.500%"]

    old = page(lab, "--until", "2025-03-05")
    assert old.texts(".//div[@class='tiles']/p/b") == ["–", "–", "25%", "–"]
    assert old.section("Cards") is None and len(old.days("Memory")) == 5


@pytest.mark.parametrize("users, days", [(3, 365), (300, 1)])
def test_every_user_and_day_is_there(lab, users, days):
    fill(lab, [f"user{number}" for number in range(users)], days)
    whole = page(lab, "--until", "2025-03-01" if days == 1 else "2026-02-28")
    assert len(whole.rows("Each user")) == users and len(whole.days("Memory")) == days
    assert 1 <= len(whole.section("Memory").findall(".//line[@class='tick']")) <= 12


def test_an_empty_history_says_so(lab):
    assert page(lab).texts(".//p") == ["No use is recorded for this period."]
