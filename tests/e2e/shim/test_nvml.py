# SPDX-License-Identifier: MIT
"""NVML shows a CUDA program what cuMemGetInfo() does, and shows a monitor the real card."""

import signal

import pytest
from lab import ALICE, BOB, G, M, eventually, stop
from nvml_program import LOAD_DRIVER, cuda_program, python
from runs import hold

CARD, LIMIT = [16 * G, 16 * G], [G, G]
STATIC_RUNTIME = """
const char *error_name(void) { return "cudaErrorMemoryAllocation"; }
void *find(const char *name) { return dlvsym(RTLD_DEFAULT, name, "1"); }
"""


def in_job(lab, *options):
    return (lab.gpuquota, "run", "-q", *options)


@pytest.mark.parametrize("nvml_first", [False, True])
@pytest.mark.parametrize(
    "way", ["driver", "path", "linked", "runtime", "renamed", "needs runtime", "static", "deep"]
)
def test_each_way_of_loading_cuda_makes_a_cuda_program(lab, cc, way, nvml_first):
    def library(*arguments):
        return f"CDLL('{cc(*arguments)}')"

    opens = 'void *find(void) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit"); }'
    load = {
        "driver": lambda: LOAD_DRIVER,
        "path": lambda: f"CDLL('{lab.build}/sim/libcuda.so')",
        "linked": lambda: library("libown.so", "", lab.build / "sim/libcuda.so.1"),
        "runtime": lambda: library("libcudart.so", ""),
        "renamed": lambda: library("libcudart-d0da41ae.so", ""),
        "needs runtime": lambda: library("libtorch.so", "", cc("libcudart.so", "")),
        "static": lambda: library("libcuda_kernels.so", STATIC_RUNTIME, "-s"),
        "deep": lambda: f"CDLL('{cc('libown.so', opens)}', os.RTLD_DEEPBIND).find()",
    }[way]()
    program = python(lab)
    if nvml_first:
        program("nvml_loads_libcuda()")
        assert program("nvml()") == CARD
    program(load)
    assert program("nvml()") == LIMIT == program("cuda()")


@pytest.mark.parametrize("kind", ["monitor", "monitor with ASan", "linked", "static"])
def test_a_program_that_links_nvml(lab, cc, kind):
    source = """int main(void) {
        unsigned long long memory[3]; void *gpu; int version;
        nvmlInit_v2(), nvmlSystemGetCudaDriverVersion_v2(&version);
        nvmlDeviceGetHandleByIndex_v2(0, &gpu), nvmlDeviceGetMemoryInfo(gpu, memory);
        printf("%llu", memory[0]);
    }"""
    libraries = ["libnvidia-ml.so.1", *["libcuda.so.1"] * (kind == "linked")]
    source += STATIC_RUNTIME * (kind == "static")
    options = [lab.build / "sim" / name for name in libraries]
    if "ASan" in kind:
        # The shim reads the constants of a program that imports dlvsym(), and ASan guards them.
        source += STATIC_RUNTIME.replace("cudaError", "other")
        options.append("-fsanitize=address")
    program = cc("program", source, *options)
    total = lab.run(program, env={"LD_PRELOAD": lab.shim}).stdout
    assert int(total) == (16 * G if "monitor" in kind else G)


def test_a_monitor_sees_the_card_and_needs_no_daemon(lab, cc):
    second_shim = lab.dir / "copy.so"
    second_shim.write_bytes(lab.shim.read_bytes())
    monitor = python(lab, env={"LD_PRELOAD": f"{lab.shim}:{second_shim}"})
    monitor("nvml_loads_libcuda()")
    assert monitor("nvml()") == CARD
    # None of these is the program's own use of CUDA.
    monitor("CDLL('libcuda.so.1', os.RTLD_NOLOAD)")
    helper = 'void start(void) { dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit"); }'
    monitor(f"CDLL('{cc('libnvidia-helper.so', helper, lab.build / 'sim/libcuda.so.1')}').start()")
    monitor(f"""CDLL('{cc("libwords.so", 'char *word = "cudaErrorMemoryAllocation";')}')""")
    assert monitor("nvml()") == CARD
    assert lab.daemon_pid() is None


def test_a_preload_that_opens_libraries_for_nvml_makes_no_cuda_program(lab, cc):
    wrapper = cc(
        "libwrapper.so",
        """void *dlopen(const char *path, int flags) {
            void *volatile handle = ((typeof(dlopen) *)dlsym(RTLD_NEXT, "dlopen"))(path, flags);
            return handle;
        }""",
    )
    program = python(lab, env={"LD_PRELOAD": f"{wrapper}:{lab.shim}"})
    program("nvml_loads_libcuda()")
    assert program("nvml()") == CARD
    assert program("cuda()") == program("nvml()") == LIMIT


def test_a_monitor_in_a_job_sees_the_card(lab):
    program = python(lab, *in_job(lab, "--mem", "512M", "--on", 0))
    program("nvml_loads_libcuda()")
    assert program("nvml()") == CARD
    program(LOAD_DRIVER)
    assert program("nvml()") == [512 * M, 512 * M]


def test_a_variable_shows_a_cuda_program_the_card(lab):
    program = cuda_program(lab, env={"GPUQUOTA_REAL_NVML": 1})
    assert program("cuda()") == LIMIT and program("nvml()") == CARD


# Python can load the shim with ASan, and not with TSan.
@pytest.mark.parametrize("build", ["plain", "asan"], indirect=True)
@pytest.mark.parametrize("daemon", ["up", "down"])
@pytest.mark.parametrize(
    ("setting", "up", "down"),
    [
        ("user_mem = 2G", [G, 2 * G], [2 * G, 2 * G]),
        ("user_mem_per_gpu = 25%", [2 * G - 256 * M, 2 * G], [2 * G, 2 * G]),
        ("process_mem = 3G", [3 * G, 3 * G], [3 * G, 3 * G]),
        ("user_mem = 8448M", [7 * G + 256 * M, 8 * G], [8 * G - 256 * M, 8 * G]),
        ("user_mem = 2G\nmode = watch", [8 * G - 256 * M, 8 * G], [8 * G - 256 * M, 8 * G]),
        ("user_mem = 2G\nmode = off", [8 * G - 256 * M, 8 * G], [8 * G - 256 * M, 8 * G]),
        ("", [8 * G - 256 * M, 8 * G], [8 * G - 256 * M, 8 * G]),
    ],
)
def test_it_agrees_with_cuda_before_and_after_cuinit(lab, setting, up, down, daemon):
    lab.write_policy(f"[global]\non_daemon_down = local\n[default]\n{setting}\n")
    lab.start_daemon()
    lab.holder(768 * M, 0), lab.holder(256 * M, 1)
    # A socket without a policy is somebody else's daemon, which the program cannot start again.
    program = cuda_program(lab, env={"GPUQUOTA_POLICY": None})
    if daemon == "down":
        lab.kill_daemon()
    assert program("nvml(1)") == (up if daemon == "up" else down)
    assert program("nvml(1)") == program("cuda(1)") == program("nvml(1)")
    assert program(f"cuda(1, {100 * M})") == program("nvml(1)")


def test_a_stalled_daemon_is_waited_for_once_and_its_limits_hold(lab):
    daemon = lab.start_daemon()
    lab.actor().finish()
    program = cuda_program(lab)
    stop(daemon.pid)
    assert program("nvml(0)") == LIMIT
    daemon.send_signal(signal.SIGCONT)
    lab.holder(256 * M)
    assert program("nvml(1)") == LIMIT
    eventually(lambda: program("nvml(1)") == [768 * M, G])


def test_a_watched_user_sees_the_cap_of_a_job(lab):
    lab.write_policy("[default]\nuser_mem = 1G\nmode = watch\n")
    program = cuda_program(lab, *in_job(lab, "--mem", "3G", "--on", 0))
    assert program("nvml()") == [3 * G, 3 * G] == program("cuda()")


@pytest.mark.no_limits
def test_what_others_have_booked_is_not_free(lab):
    hold(lab, "--mem", "5G", "--on", 1)
    program = cuda_program(lab)
    assert program("nvml(1)") == [3 * G, 8 * G] == program("cuda(1)")


def test_a_gpu_that_the_user_may_not_use_has_nothing_free(lab):
    lab.write_policy("[default]\nuser_mem = 1G\nallowed_gpus = 1\n")
    program = cuda_program(lab, env={"CUDA_VISIBLE_DEVICES": 1})
    assert (program("nvml(0)"), program("nvml(1)")) == ([0, G], LIMIT)
    assert program(f"cuda(0, {256 * M})") == program("nvml(1)") == [768 * M, G]
    assert program("nvml(0)") == [0, G]


def test_a_new_limit_shows_at_once(lab):
    program = cuda_program(lab)
    assert program("nvml()") == LIMIT
    lab.set_policy("[default]\nuser_mem = 3G\n")
    assert program("nvml()") == [3 * G, 3 * G]


def test_a_share_of_a_gpu_that_the_daemon_does_not_know(lab):
    lab.write_policy("[default]\nuser_mem_per_gpu = 25%\n")
    lab.start_daemon(env={"LD_LIBRARY_PATH": None})
    program = cuda_program(lab)
    assert program("nvml(1)") == [2 * G, 2 * G] == program("cuda(1)")


def test_under_the_system_preload_each_user_sees_their_own_and_the_daemon_the_card(system):
    system.write_policy("[user alice]\nuser_mem = 2G\n[user bob]\nuser_mem = 3G\n")
    system.start_daemon()
    for uid, limit in ((ALICE, 2 * G), (BOB, 3 * G)):
        program = python(system, env={"LD_PRELOAD": None}, uid=uid)
        assert program("nvml()") == CARD
        program(LOAD_DRIVER)
        assert program("nvml()") == [limit, limit]
    assert [gpu["capacity"] for gpu in system.status()["gpus"]] == [16 * G, 8 * G, 24 * G]
