# SPDX-License-Identifier: MIT
"""The table of figures: without gpuquota, with it, what it adds, and the most that it may add."""

LAYOUT = "{:<54} {:>9} {:>9} {:>9} {:>8}  {}"
missed = []


class Skipped(Exception):
    pass


def number(value):
    if value is None:
        return ""
    return f"{round(value, 2) + 0:g}" if abs(value) < 100 else f"{value:,.0f}"


def heading(title):
    print(LAYOUT.format(title, "bare", "with", "added", "target", "").rstrip())


def figure(label, bare, ours, target=None):
    """`bare` is None for what does not exist without gpuquota."""
    added = ours - (bare or 0)
    verdict = "" if target is None else "met" if round(added, 2) <= target else "MISSED"
    if verdict == "MISSED":
        missed.append(label)
    print(LAYOUT.format(f"  {label}", *map(number, (bare, ours, added, target)), verdict).rstrip())
