# SPDX-License-Identifier: MIT
"""The project's few declarations of the driver API and NVML, against NVIDIA's headers.

Each becomes a static assertion that is compiled after NVIDIA's header. All of them are read from
the project's headers, so a new row, type or constant is checked with no change here.
"""

import re
from dataclasses import dataclass

import pytest
from support import CUDA_H, ROOT, base_name, declared, hooks, preprocess, rows, run

POINTER_CLASS = 5  # of __builtin_classify_type


@dataclass
class Api:
    header: str
    lists: list
    result: str
    # Includes NVIDIA's header so that it declares old versions too, each under its exported name.
    theirs: str


CUDA = Api(
    "shim/driver/cuda.h",
    ["CUDA_HOOKS", "CUDA_CALLS"],
    "CUresult",
    CUDA_H + "#include <cudaTypedefs.h>\n",
)
NVML = Api(
    "core/os/nvml_api.h",
    ["NVML_CALLS"],
    "nvmlReturn_t",
    "#define NVML_NO_UNVERSIONED_FUNC_DEFS\n#include <nvml.h>\n",
)
# What the programs for a real card declare besides.
CUDA_TESTS = Api("tests/gpu/api.h", ["CUDA_TEST_CALLS"], CUDA.result, CUDA.theirs + NVML.theirs)
NVML_TESTS = Api("tests/gpu/api.h", ["NVML_TEST_CALLS"], NVML.result, CUDA_TESTS.theirs)
APIS = {"cuda": CUDA, "nvml": NVML, "cuda in tests": CUDA_TESTS, "nvml in tests": NVML_TESTS}
every_api = pytest.mark.parametrize("api", APIS.values(), ids=APIS)


def compile_checks(api, include, checks):
    source = "\n".join([api.theirs, "#include <stddef.h>", *checks])
    run("gcc", "-std=gnu11", "-fsyntax-only", include, "-xc", "-", text=source)


def holds(condition, about):
    return f'_Static_assert({condition}, "{about}");'


def same_type(ours, theirs, about):
    return holds(f"__builtin_types_compatible_p({ours}, {theirs})", about)


def prototypes(api):
    return {name: row for macro in api.lists for name, row in rows(api.header, macro).items()}


def parameter_checks(name, ours, theirs):
    """Our void * stands for any pointer."""
    assert ours.count(",") == theirs.count(","), f"{name} takes ({theirs})"
    assert (ours.strip() == "void") == (theirs.strip() == "void"), f"{name} takes ({theirs})"
    for mine, other in zip(ours.split(","), theirs.split(","), strict=True):
        about = f"{name}: {mine.strip()}"
        if re.fullmatch(r"\s*(const )?void \*\w+", mine):
            their_type = re.sub(r"\w+\s*$", "", other)
            yield holds(f"__builtin_classify_type(({their_type})0) == {POINTER_CLASS}", about)
        else:
            yield same_type(f"void({mine})", f"void({other})", about)


@every_api
def test_prototypes(api, include):
    theirs = declared(api.theirs, api.result, include)
    checks = []
    for name, parameters in prototypes(api).items():
        assert name in theirs, f"NVIDIA declares no {name} that returns {api.result}"
        checks += parameter_checks(name, parameters, theirs[name])
    compile_checks(api, include, checks)


def test_what_the_resolver_gives_at_a_version_has_that_versions_type(include, lookups, libcuda):
    ours = prototypes(CUDA)
    bases = "".join(f"{base}\n" for base in {base_name(name) for name in ours})
    given = run(lookups, libcuda("595"), text=bases).stdout
    thresholds = re.findall(r"^v2 '\w+' [02] (\d+) 0 0 \S+:(\w+)$", given, re.MULTILINE)
    text = preprocess(CUDA.theirs, include)
    typedefs = dict(re.findall(r"\*\s*PFN_(\w+)\)\s*\(([^;]*)\)\s*;", text))

    assert {name for _, name in thresholds} >= set(ours)
    checks = []
    for version, name in thresholds:
        if name in ours:
            stream = "".join(re.findall(r"_ptsz|_ptds", name))
            theirs = typedefs[f"{base_name(name)}_v{version}{stream}"]
            checks += parameter_checks(name, ours[name], theirs)
    compile_checks(CUDA, include, checks)


def test_the_header_has_no_version_of_a_hooked_function_that_is_not_hooked(include):
    """The newest header is ahead of the drivers that can be installed."""
    hooked = hooks()
    bases = {base_name(name) for name in hooked}
    theirs = declared(CUDA.theirs, CUDA.result, include)
    assert {name for name in theirs if base_name(name) in bases} == hooked


def enum_checks(name, body):
    yield holds(f"sizeof({name}) == sizeof(int)", name)
    for item in filter(str.strip, body.split(",")):
        constant, value = item.split("=")
        yield holds(f"{constant} == ({value})", constant.strip())


def struct_checks(name, body):
    """A field's type is NVIDIA's of that name, which has checks of its own. `unused` is padding."""
    ours = f"struct ours_{name}"
    yield f"{ours} {{{body}}};"
    yield holds(f"sizeof({ours}) == sizeof({name})", f"size of {name}")
    yield holds(f"_Alignof({ours}) == _Alignof({name})", f"alignment of {name}")
    for field in re.findall(r"(\w+)(?:\[[^]]*\])?\s*[;,]", body):
        if field == "unused":
            continue
        about = f"{name}.{field}"
        yield holds(f"offsetof({ours}, {field}) == offsetof({name}, {field})", about)
        yield same_type(f"typeof((({ours} *)0)->{field})", f"typeof((({name} *)0)->{field})", about)


def typedef_checks(declaration):
    match = re.fullmatch(r"typedef (enum|struct)[\w\s]*\{(.*)\}\s*(\w+);", declaration, re.DOTALL)
    if match:
        kind, body, name = match.groups()
        return (enum_checks if kind == "enum" else struct_checks)(name, body)
    match = re.fullmatch(r"typedef ([^{]*?)(\w+);", declaration)
    assert match, f"this test cannot read: {declaration}"
    return [same_type(*match.groups(), match[2])]


@every_api
def test_types_and_constants(api, include):
    source = re.sub(r"#(include|pragma).*", "", (ROOT / api.header).read_text())
    declarations = re.findall(r"\s*((?:[^{;]|\{[^}]*\})+;)", preprocess(source))
    assert declarations
    checks = [check for declaration in declarations for check in typedef_checks(declaration)]
    for name, value in re.findall(r"^#define (?!GQ_)(\w+)\s+([^/\n]+)", source, re.MULTILINE):
        checks.append(holds(f"{name} == ({value})", name))
    compile_checks(api, include, checks)


@pytest.mark.parametrize(("library", "api"), [("CUDA", CUDA), ("NVML", NVML)])
def test_the_codes_that_are_put_in_words(library, api, include):
    source = (ROOT / "core/types/driver_code.c").read_text()
    table = source.partition(f"{library.lower()}_codes[] = {{")[2].partition("\n};")[0]
    codes = re.findall(r'\{ (\d+), "(\w+)"', table)
    assert len(codes) > 20
    checks = [holds(f"{library}_ERROR_{name} == {code}", name) for code, name in codes]
    compile_checks(api, include, checks)
