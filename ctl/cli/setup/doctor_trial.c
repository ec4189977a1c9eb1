/* SPDX-License-Identifier: MIT */
/*
 * A trial's process gives its result as its exit status, and prints one line that says what it
 * found. That line has a prefix, because the shim and "gpuquota run" write to the same output.
 */
#include "ctl/cli/setup/doctor_trial.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/os/nvml.h"
#include "core/protocol/messages.h"
#include "core/site/site.h"
#include "core/types/driver_code.h"
#include "core/util/units.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/run/run.h"
#include "ctl/cli/setup/trial_process.h"

#define CUDA_SONAME "libcuda.so.1"
#define CUDA_ALLOC_VERSION 3020 /* the version at which the CUDA runtime asks for cuMemAlloc() */
#define SMALL_SIZE (1 << 20)
#define RESULT_PREFIX "found: "

/* Calls the driver's function @name, which returns 0 or an error's number as they all do. */
#define CUDA_CALL(name, parameters, ...) \
	((int(*) parameters)must_exist(#name, dlsym(cuda, #name)))(__VA_ARGS__)

/* Calls the driver as CUDA_CALL() does, and ends the trial on an error. */
#define CUDA_MUST(name, ...) must_succeed(#name, CUDA_CALL(name, __VA_ARGS__))

typedef int alloc_fn(uint64_t *address, size_t size);

static void *cuda;

static _Noreturn void PRINTF(2, 3) trial_exit(enum trial_result result, const char *fmt, ...)
{
	struct gq_text text = GQ_TEXT(TRIAL_MESSAGE_SIZE);
	va_list args;

	va_start(args, fmt);
	gq_text_vadd(&text, fmt, args);
	va_end(args);
	printf(RESULT_PREFIX "%s\n", text.buf);
	exit(result);
}

static void *must_exist(const char *name, void *function)
{
	if (!function)
		trial_exit(TRIAL_FAILED, "the library has no %s", name);
	return function;
}

static void must_succeed(const char *name, int code)
{
	if (code)
		trial_exit(TRIAL_FAILED, "%s fails: %s", name, gq_cuda_code_text(code).str);
}

static void nvml_must_succeed(const char *name, int code)
{
	if (code)
		trial_exit(TRIAL_FAILED, "%s fails: %s", name, gq_nvml_code_text(code).str);
}

static void cuda_start(void)
{
	cuda = dlopen(CUDA_SONAME, RTLD_NOW);
	if (!cuda)
		trial_exit(TRIAL_NO_LIBRARY, "%s", dlerror());
	CUDA_MUST(cuInit, (unsigned int), 0);
}

/* Counts all the machine's GPUs, and not only those that the caller may use. */
static void driver_try(void)
{
	struct gq_text all = GQ_TEXT(GQ_MASK_TEXT_SIZE);
	int version, count;

	/* Without the variable we would be placed. CUDA stops at the first number that it lacks. */
	gq_gpu_mask_print(~(gq_gpu_mask)0, false, &all);
	setenv(GQ_ENV_VISIBLE, all.buf, true);
	cuda_start();
	CUDA_MUST(cuDriverGetVersion, (int *), &version);
	CUDA_MUST(cuDeviceGetCount, (int *), &count);
	trial_exit(count ? TRIAL_PASSED : TRIAL_FAILED, "CUDA %d.%d, %d GPU%s", version / 1000,
		   version % 1000 / 10, count, count == 1 ? "" : "s");
}

static void nvml_try(void)
{
	struct gq_error error;
	struct gq_nvml nvml;
	unsigned int count;

	if (gq_nvml_load(&nvml, &error))
		trial_exit(TRIAL_NO_LIBRARY, "%s", error.text);
	must_exist("nvmlInit_v2", nvml.nvmlInit_v2);
	nvml_must_succeed("nvmlInit_v2", nvml.nvmlInit_v2());
	must_exist("nvmlDeviceGetCount_v2", nvml.nvmlDeviceGetCount_v2);
	nvml_must_succeed("nvmlDeviceGetCount_v2", nvml.nvmlDeviceGetCount_v2(&count));
	trial_exit(count ? TRIAL_PASSED : TRIAL_FAILED, "%u GPU%s", count, count == 1 ? "" : "s");
}

static void must_fit(const char *what, int code)
{
	if (code)
		trial_exit(code == GQ_CUDA_OUT_OF_MEMORY ? TRIAL_CAP_TOO_SMALL : TRIAL_FAILED,
			   "%s fails: %s", what, gq_cuda_code_text(code).str);
}

/*
 * Finds cuMemAlloc() as the CUDA runtime does, and so nearly every framework. The driver's answer
 * need not be the function that dlsym() gives. On a driver with no resolver, the runtime too uses
 * dlsym().
 */
static alloc_fn *alloc_resolve(void)
{
	void *function = NULL;

	if (dlsym(cuda, "cuGetProcAddress_v2"))
		CUDA_MUST(cuGetProcAddress_v2, (const char *, void **, int, uint64_t, int *),
			  "cuMemAlloc", &function, CUDA_ALLOC_VERSION, 0, NULL);
	else if (dlsym(cuda, "cuGetProcAddress"))
		CUDA_MUST(cuGetProcAddress, (const char *, void **, int, uint64_t), "cuMemAlloc",
			  &function, CUDA_ALLOC_VERSION, 0);
	else
		function = dlsym(cuda, "cuMemAlloc_v2");
	return must_exist("cuMemAlloc", function);
}

/* Asks for the job's whole @cap, of which some is in use. @way says how @alloc was found. */
static void must_be_refused(alloc_fn *alloc, const char *way, uint64_t cap)
{
	uint64_t address;
	int code = alloc(&address, cap);

	if (code == GQ_CUDA_OUT_OF_MEMORY)
		return;
	must_succeed("cuMemAlloc", code);
	trial_exit(TRIAL_NOT_ENFORCED, "a job that allocates %s was given more than its cap of %s",
		   way, gq_size_human(cap).str);
}

/*
 * Runs inside the job. It makes a small allocation, and then asks for too much in each way. An
 * allocation waits for a daemon that is down, and the doctor may be gone by then, so this process
 * also ends by itself, just after the doctor would have ended it.
 */
static void allocations_try(int64_t timeout_ms)
{
	uint64_t cap = gq_job_cap(), address;
	alloc_fn *resolved;
	void *context;
	int device;

	alarm(timeout_ms ? min_u64(timeout_ms / 1000 + 2, UINT_MAX) : 0);
	cuda_start();
	CUDA_MUST(cuDeviceGet, (int *, int), &device, 0);
	must_fit("making a context",
		 CUDA_CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, device));
	CUDA_MUST(cuCtxSetCurrent, (void *), context);
	resolved = alloc_resolve();
	must_fit("a small allocation", resolved(&address, SMALL_SIZE));

	must_be_refused(resolved, "as the CUDA runtime does", cap);
	must_be_refused(must_exist("cuMemAlloc_v2", dlsym(cuda, "cuMemAlloc_v2")),
			"through dlsym()", cap);
	trial_exit(TRIAL_PASSED, "a job with a cap of %s got %s, and was refused %s more",
		   gq_size_human(cap).str, gq_size_human(SMALL_SIZE).str, gq_size_human(cap).str);
}

/* Runs the trial "allocations" as a job with the cap @size. */
static int job_try(const char *size, int64_t timeout_ms)
{
	char self[PATH_MAX];
	struct gq_unit_text timeout = gq_time_exact(timeout_ms);
	const char *argv[] = {
		"run",       "--quiet",   "--name=gpuquota doctor", "--mem", size, self, "doctor",
		"--timeout", timeout.str, "--trial=allocations",    NULL,
	};

	if (!realpath("/proc/self/exe", self))
		trial_exit(TRIAL_FAILED, "this program's file is gone");
	optind = 0;
	return run_command(ARRAY_SIZE(argv) - 1, (char **)argv, TRIAL_NO_ROOM, true);
}

int doctor_trial_main(const char *name, const char *size, int64_t timeout_ms)
{
	if (!strcmp(name, "driver"))
		driver_try();
	if (!strcmp(name, "nvml"))
		nvml_try();
	if (!strcmp(name, "allocations"))
		allocations_try(timeout_ms);
	return size ? job_try(size, timeout_ms) : EXIT_FAILURE;
}

/* Works out the result and the message from the status and the output of a trial's process. */
static enum trial_result output_read(struct trial_process *process,
				     char message[TRIAL_MESSAGE_SIZE])
{
	const char *result_line = NULL, *first_error = NULL, *best;
	char *rest = process->output, *line;

	while ((line = trial_process_next_line(&rest))) {
		if (text_after(line, RESULT_PREFIX))
			result_line = text_after(line, RESULT_PREFIX);
		else if (!first_error && !text_after(line, GQ_MESSAGE_PREFIX GQ_MESSAGE_WARNING))
			first_error = text_after(line, GQ_MESSAGE_PREFIX) ?: line;
	}
	best = result_line ?: first_error;
	/* The shim's refusal says why nothing fitted; the trial has only the driver's error. */
	if (process->status == TRIAL_CAP_TOO_SMALL && first_error)
		best = first_error;
	gq_format_clean(message, TRIAL_MESSAGE_SIZE, "%s",
			best ?: "the test process ended without a word");

	if (process->status == TRIAL_NO_ROOM ||
	    (result_line && process->status < TRIAL_HUNG_OR_DIED))
		return process->status;
	return TRIAL_FAILED;
}

enum trial_result doctor_trial_run(const char *name, const char *size, int64_t timeout_ms,
				   char message[TRIAL_MESSAGE_SIZE])
{
	struct gq_unit_text timeout = gq_time_exact(timeout_ms);
	const char *const argv[] = { "gpuquota", "doctor", "--timeout", timeout.str,
				     "--trial",  name,     size,        NULL };
	struct trial_process process;
	enum trial_result result;
	struct gq_error error;
	bool shim_refused, no_context;

	if (trial_process_run(&process, argv, (const char *const *)environ, timeout_ms, &error)) {
		gq_format_clean(message, TRIAL_MESSAGE_SIZE, "the test process %s", error.text);
		return TRIAL_HUNG_OR_DIED;
	}
	/* "gpuquota run" gives the signal that has ended its command as an exit status. */
	if (process.status > 128) {
		gq_format(message, TRIAL_MESSAGE_SIZE, "the test process died (%s)",
			  strsignal(process.status - 128));
		return TRIAL_FAILED;
	}
	/* The shim and the driver refuse with the same error. Only the output says which did. */
	shim_refused = strstr(process.output, GQ_MESSAGE_PREFIX GQ_MESSAGE_REFUSED);
	no_context = strstr(process.output, GQ_MESSAGE_NO_CONTEXT);
	result = output_read(&process, message);
	/* The driver calls this a lack of memory too, but no larger cap would help. */
	if (result == TRIAL_CAP_TOO_SMALL && no_context)
		return TRIAL_FAILED;
	if (size && result == TRIAL_PASSED && !shim_refused) {
		gq_format(message, TRIAL_MESSAGE_SIZE,
			  "it was the driver that refused too much, not gpuquota");
		return TRIAL_NOT_ENFORCED;
	}
	return result;
}
