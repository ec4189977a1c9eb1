# SPDX-License-Identifier: MIT
"""Includes and calls run one way. docs/architecture.md says what each folder is for."""

import re
import subprocess
from pathlib import Path

import pytest
from paths import ROOT

FOLDER_FILES_MAX = 11

# Each folder, and the others of its part that it may include. The files at the top of a part may
# include all of it, and the three programs may include all of core.
LAYERS = {
    "core": {
        "util": "",
        "types": "util",
        "os": "util types",
        "policy": "util types",
        "users": "util types os policy",
        "protocol": "util types",
        "ledger": "util types protocol",
        "queue": "util types",
        "site": "util types os policy protocol",
    },
    "shim": {
        "util": "",
        "driver": "util",
        "books": "util driver",
        "link": "util driver books",
        "framework": "util driver books link",
        "charge": "util driver books link framework",
        "hooks": "util driver books link framework charge",
        "apptainer": "util link",
        "portable": "util",
    },
    "ctl/daemon": {
        "base": "",
        "loop": "base",
        "policy": "base loop",
        "state": "base loop policy",
        "publish": "base loop policy state",
        "enforce": "base loop policy state publish",
        "owner": "base loop policy state enforce",
        "nvml": "base loop policy state",
        "measure": "base loop policy state nvml publish enforce owner",
        "place": "base loop policy state publish enforce",
        "history": "base loop policy state publish measure place",
        "trouble": "base loop policy state nvml publish measure history",
        "why": "base loop policy state publish enforce measure history",
        "queue": "base loop policy state publish enforce measure",
        "idle": "base loop policy state publish enforce owner measure queue",
        "server": "base loop policy state publish enforce owner measure place history why idle",
        "api": "base loop policy state nvml publish enforce owner measure place history why "
        "trouble queue idle server",
    },
    "ctl/cli": {
        "common": "",
        "detach": "common",
        "hosts": "common",
        "ended": "common",
        "status": "common detach hosts ended",
        "replay": "common",
        "report": "common hosts ended replay",
        "effect": "common",
        "policy": "common effect replay",
        "container": "common",
        "run": "common detach container",
        "kill": "common",
        "findings": "common",
        "why": "common ended findings",
        "top": "common kill",
        "slurm": "common",
        "setup": "common run",
    },
}

# The only calls that go up a layer: the header that declares them, and the file that defines them.
UPWARD = {
    "ctl/daemon/base/events.h": "ctl/daemon/events.c",
    "shim/charge/active.h": "shim/init.c",
}


def files(part, *endings):
    found = (path for path in (ROOT / part).rglob("*") if path.suffix in endings)
    return sorted(str(path.relative_to(ROOT)) for path in found)


def includes(file):
    return re.findall(r'^\s*#\s*include "(.*)"', (ROOT / file).read_text(), re.M)


def may_use(file, other):
    """Whether the table lets @file include or call @other."""
    part = next(part for part in LAYERS if file.startswith(f"{part}/"))
    if not other.startswith(f"{part}/"):
        return other.startswith("core/")
    folder, other_folder = (str(Path(name).parent.relative_to(part)) for name in (file, other))
    return folder in (".", other_folder) or other_folder in LAYERS[part][folder].split()


def symbols(build, sources):
    """(source, name, whether it is defined there) for each global name in the object files."""
    objects = {str(Path(source).with_suffix(".o")): source for source in sources}
    listing = subprocess.check_output(["nm", "-gAP", *objects], cwd=build / "obj", text=True)
    found = re.findall(r"^(\S+): (\S+) (\S)", listing, re.M)
    return [(objects[path], name, kind != "U") for path, name, kind in found]


def calls(build, part):
    """For each source of @part, the other sources of it that it calls, less the upward calls."""
    graph = {name: set() for name in files(part, ".c", ".S") if "/portable/" not in name}
    names = symbols(build, graph)
    home = {name: source for source, name, defined in names if defined}
    for header, source in UPWARD.items():
        for name in re.findall(r"(\w+)\(", (ROOT / header).read_text()):
            if home.get(name) == source:
                del home[name]
    for source, name, defined in names:
        if not defined and name in home:
            graph[source].add(home[name])
    return graph


def cycle_in(graph):
    """What tsort says of the loops in @graph, which is nothing if there are none."""
    edges = "".join(f"{a} {b}\n" for a in graph for b in graph[a])
    return subprocess.run(["tsort"], input=edges, capture_output=True, text=True).stderr


@pytest.mark.parametrize("part", LAYERS)
def test_the_table_has_every_folder_and_no_cycle(part):
    folders = {path.name for path in (ROOT / part).iterdir() if path.is_dir()}
    assert folders == set(LAYERS[part])
    assert not cycle_in({folder: below.split() for folder, below in LAYERS[part].items()})


@pytest.mark.parametrize("part", LAYERS)
def test_a_folder_can_be_taken_in_at_a_glance(part):
    sizes = {folder: len(files(f"{part}/{folder}", ".c")) for folder in LAYERS[part]}
    assert max(sizes.values()) <= FOLDER_FILES_MAX, sizes


@pytest.mark.parametrize("part", LAYERS)
def test_includes_follow_the_table(part):
    graph = {file: includes(file) for file in files(part, ".c", ".h", ".S")}
    assert any(graph.values())
    assert [(a, b) for a in graph for b in graph[a] if not may_use(a, b)] == []
    assert not cycle_in(graph)


@pytest.mark.parametrize("part", LAYERS)
def test_calls_follow_the_table_and_form_no_cycle(build, part):
    graph = calls(build, part)
    assert any(graph.values())
    assert [(a, b) for a in graph for b in graph[a] if not may_use(a, b)] == []
    assert not cycle_in(graph)


def test_the_map_names_every_folder():
    page = (ROOT / "docs/architecture.md").read_text()
    folders = [f"{part}/{folder}/" for part in LAYERS for folder in LAYERS[part]]
    assert [folder for folder in folders if f"`{folder}`" not in page] == []


def test_every_source_path_in_the_docs_and_comments_exists():
    pages = ["README.md", *files("docs", ".md", ".scd")]
    pages += [file for part in LAYERS for file in files(part, ".c", ".h")]
    path = re.compile(r"(?<![\w/.-])(?:core|shim|ctl|tests)/[\w/]+\.(?:[chS]|py)\b")
    named = {name for page in pages for name in path.findall((ROOT / page).read_text())}
    assert named
    assert sorted(name for name in named if not (ROOT / name).exists()) == []
