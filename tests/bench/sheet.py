# SPDX-License-Identifier: MIT
"""The table of figures: without gpuquota, with it, what it adds, and the most that it may add."""

LAYOUT = "{:<56} {:>9} {:>9} {:>9} {:>8}  {}"
missed = []


class Skipped(Exception):
    pass


def number(value):
    if value is None:
        return ""
    return f"{round(value, 2) + 0:g}" if abs(value) < 100 else f"{value:,.0f}"


def heading(title):
    print(LAYOUT.format(title, "bare", "with", "added", "target", "").rstrip())


def figure(label, bare, ours, target=None, in_all=False):
    """`bare` is None for what only gpuquota has. `in_all`: the target is on `ours`."""
    added = ours - (bare or 0)
    judged = round(ours if in_all else added, 2)
    verdict = "" if target is None else "met" if judged <= target else "MISSED"
    if verdict == "MISSED":
        missed.append(label)
    verdict += " (in all)" if in_all else ""
    print(LAYOUT.format(f"  {label}", *map(number, (bare, ours, added, target)), verdict).rstrip())
