# SPDX-License-Identifier: MIT
"""Every driver function whose name hints at memory is hooked, or is left alone for a reason.

The names are those of the real drivers and of the newest header, so a release that adds a route
fails here until somebody has looked at it.
"""

import re

import pytest
from software import DRIVERS
from support import CUDA_H, base_name, declared, exports, hooks

# Whole words of a name: the "Load" of cuFuncLoad, but not that of cuFuncIsLoaded.
SUSPECT = re.compile(
    r"(Alloc|Free|Create|Destroy|Retain|Release|Reset|Trim|Reserve|Map|Mapped|Unmap|Import|Export"
    r"|Open|Close|Load|Unload|Upload|Instantiate|Clone|Update|Launch|Prefetch|Discard|Advise"
    r"|SetLimit|SetMemPool|Bind|Unbind|Attach|Detach|Register|Unregister|Acquire|Connect"
    r"|Disconnect|Restore|ProcessCheckpoint|EnablePeer|Synchronize)(?![a-z])"
)

# Each pattern is matched against a whole name, less its leading "cu" and its version.
LEFT_ALONE = {
    "host memory": [
        "MemAllocHost",
        "MemFreeHost",
        "MemHost(Alloc|Register|Unregister)",
        "Link(Create|Destroy)",
    ],
    "addresses or numbers, with no memory behind them": [
        "MemAddress(Reserve|Free)",
        "LogicalEndpointId(Reserve|Release)",
    ],
    "memory with no size, which the sampler charges as overhead": [
        "(Module|Library)(Load|LoadData|LoadDataEx|LoadFatBinary|LoadFromFile|Unload)",
        "FuncLoad",
        "CtxSetLimit",
        "CtxEnablePeerAccess",
        r"Launch\w*",
        "(Stream|GreenCtxStream|Event|TexObject|TexRef|SurfObject)(Create|Destroy)(WithPriority)?",
        "(GL|VDPAU)CtxCreate",
    ],
    "memory of another process or API, which pays for it": [
        "(Import|Destroy)External(Memory|Semaphore)",
        r"ExternalMemoryGetMapped\w+",
        "IpcOpenEventHandle",
        r"Graphics\w+",
        r"GL\w+BufferObject\w*",
        r"EGLStream\w+",
    ],
    "shares memory that stays charged to this process for as long as it holds it": [
        r"(Mem|MemPool)Export\w+"
    ],
    "binds memory that cuMemCreate has charged; if that keeps it alive, it becomes overhead": [
        "MemMapArrayAsync",
        "(Multicast|LogicalEndpoint)(Create|Destroy|Import|Export|BindAddr|BindMem|Unbind)",
    ],
    "moves managed pages, which are charged in full when they are allocated": [
        r"Mem(Prefetch|Discard|Advise)\w*",
        "StreamAttachMemAsync",
    ],
    "describes work; a graph takes its memory when it is uploaded or launched": [
        "Graph(Create|Clone|Destroy|DestroyNode|ConditionalHandleCreate|ExecUpdate)",
        "GraphAddMem(Alloc|Free)Node",
        "StreamUpdateCaptureDependencies",
    ],
    "moves a whole process off the card and back, of which only the sampler can know": [
        "CheckpointProcess(Checkpoint|Restore)"
    ],
    "private entry points, whose memory the sampler charges as overhead": ["GetExportTable"],
    "takes and frees no device memory, despite its name": [
        "Graph(Mem(Alloc|Free)NodeGetParams|NodeFindInClone)",
        r"TensorMap\w+",
        r"UserObject\w+",
        "Graph(Retain|Release)UserObject",
        r"(Coredump|Logs|Device)(Register|Unregister)\w+",
        "CtxResetPersistingL2Cache",
        "CheckpointProcessGetRestoreThreadId",
    ],
}
PATTERNS = [pattern for patterns in LEFT_ALONE.values() for pattern in patterns]


def covers(pattern, name):
    return re.fullmatch(f"cu({pattern})", base_name(name))


@pytest.fixture(scope="module")
def suspects(libcuda, include):
    names = set(declared(CUDA_H, "CUresult", include))
    for release in DRIVERS:
        names |= exports(libcuda(release))
    # The debugger's symbols begin with cudbg, and are no part of the API.
    return {name for name in names if re.match("cu[A-Z]", name) and SUSPECT.search(name)}


def test_the_net_catches_the_known_routes(suspects):
    assert suspects >= {"cuMemAlloc", "cuMemCreate", "cuGraphLaunch_ptsz", "cuModuleLoad"}


def test_each_suspect_is_hooked_or_has_a_reason(suspects):
    gaps = [name for name in suspects - hooks() if not any(covers(p, name) for p in PATTERNS)]
    assert not gaps, f"hook these, or give a reason: {' '.join(sorted(gaps))}"


def test_no_reason_is_stale(suspects):
    assert not [p for p in PATTERNS if not any(covers(p, name) for name in suspects)]


def test_no_reason_covers_a_hook():
    """It would hide the loss of that hook."""
    assert not [name for name in hooks() if any(covers(pattern, name) for pattern in PATTERNS)]
