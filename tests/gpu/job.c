/* SPDX-License-Identifier: MIT */
/*
 * A CUDA program that does as it is told on cuda:0, for the demo and the tests on a real card.
 *
 *   gpu-job [STEP...]        such as: gpu-job info alloc=768M sleep=60
 *
 * With no arguments it reads a step from each line of its input. Each step is answered with one
 * line, "STEP: RESULT". It opens the driver at run time, so building it needs no toolkit.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/macro.h"
#include "core/size.h"
#include "core/uuid.h"
#include "tests/sim/api.h"

#define EXIT_USAGE 2
#define EXIT_NO_GPU 3

#define ATTACH_GLOBAL 1
#define ROW_BYTES 4096
#define BLOCKS_MAX 256

/* clang-format off */
#define CALLS(X) \
	X(cuInit) X(cuGetErrorName) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetUuid) \
	X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease_v2) X(cuDevicePrimaryCtxReset_v2) \
	X(cuCtxCreate_v2) X(cuCtxDestroy_v2) X(cuCtxSetCurrent) X(cuMemGetInfo_v2) \
	X(cuMemAlloc_v2) X(cuMemAllocManaged) X(cuMemAllocPitch_v2) X(cuMemFree_v2)
/* clang-format on */

static struct {
#define X(name) typeof(name) *(name);
	CALLS(X)
#undef X
} cuda;

static CUdevice device;
static CUcontext created;
static CUdeviceptr blocks[BLOCKS_MAX];
static size_t block_count;
static char answer[256]; /* what a step that succeeds has to say */

static void __attribute__((noreturn)) die(int status, const char *what, const char *why)
{
	fprintf(stderr, "gpu-job: %s: %s\n", what, why);
	exit(status);
}

static const char *result_name(CUresult res)
{
	const char *name;

	return cuda.cuGetErrorName(res, &name) ? "an unknown error" : name;
}

static size_t size_parse(const char *word)
{
	struct gq_error error;
	struct gq_size size;

	if (gq_size_parse(word, &size, &error))
		die(EXIT_USAGE, "bad size", error.text);
	return size.bytes;
}

static CUdeviceptr *block_next(void)
{
	if (block_count == BLOCKS_MAX)
		die(EXIT_USAGE, "too many blocks", "free some first");
	return &blocks[block_count];
}

static CUresult block_keep(CUresult res)
{
	block_count += !res;
	return res;
}

static CUresult step_alloc(const char *arg)
{
	return block_keep(cuda.cuMemAlloc_v2(block_next(), size_parse(arg)));
}

static CUresult step_managed(const char *arg)
{
	return block_keep(cuda.cuMemAllocManaged(block_next(), size_parse(arg), ATTACH_GLOBAL));
}

static CUresult step_pitched(const char *arg)
{
	size_t pitch, rows = size_parse(arg) / ROW_BYTES;

	return block_keep(cuda.cuMemAllocPitch_v2(block_next(), &pitch, ROW_BYTES, rows, 4));
}

static CUresult step_free(const char *arg)
{
	return block_count ? cuda.cuMemFree_v2(blocks[--block_count]) : CUDA_ERROR_INVALID_VALUE;
}

static CUresult step_info(const char *arg)
{
	size_t avail = 0, total = 0;
	CUresult res = cuda.cuMemGetInfo_v2(&avail, &total);

	snprintf(answer, sizeof(answer), "%zu MiB free of %zu MiB", avail >> 20, total >> 20);
	return res;
}

static CUresult step_name(const char *arg)
{
	return cuda.cuDeviceGetName(answer, sizeof(answer), device);
}

static CUresult step_uuid(const char *arg)
{
	struct gq_uuid uuid = { 0 };
	CUresult res = cuda.cuDeviceGetUuid(&uuid, device);

	gq_uuid_format(&uuid, answer);
	return res;
}

static CUresult step_retain(const char *arg)
{
	CUcontext primary;

	return cuda.cuDevicePrimaryCtxRetain(&primary, device) ?: cuda.cuCtxSetCurrent(primary);
}

static CUresult step_release(const char *arg)
{
	return cuda.cuDevicePrimaryCtxRelease_v2(device);
}

static CUresult step_reset(const char *arg)
{
	return cuda.cuDevicePrimaryCtxReset_v2(device);
}

static CUresult step_create(const char *arg)
{
	return cuda.cuCtxCreate_v2(&created, 0, device);
}

static CUresult step_destroy(const char *arg)
{
	return cuda.cuCtxDestroy_v2(created);
}

static CUresult step_sleep(const char *arg)
{
	sleep(strtoul(arg, NULL, 10));
	return CUDA_SUCCESS;
}

static const struct step {
	const char *name; /* ends in '=' if it takes a value */
	CUresult (*take)(const char *arg);
} steps[] = {
	{ "alloc=", step_alloc }, { "managed=", step_managed }, { "pitched=", step_pitched },
	{ "free", step_free },    { "info", step_info },        { "name", step_name },
	{ "uuid", step_uuid },    { "retain", step_retain },    { "release", step_release },
	{ "reset", step_reset },  { "create", step_create },    { "destroy", step_destroy },
	{ "sleep=", step_sleep },
};

static const struct step *step_find(const char *word)
{
	/* Up to and including the '=', or else the terminator. */
	size_t len = strcspn(word, "=") + 1;

	for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
		if (!strncmp(word, steps[i].name, len))
			return &steps[i];
	die(EXIT_USAGE, word, "no such step");
}

static CUresult step_take(const char *word)
{
	const struct step *step = step_find(word);
	CUresult res;

	strcpy(answer, "ok");
	res = step->take(word + strlen(step->name));
	printf("%s: %s\n", word, res ? result_name(res) : answer);
	fflush(stdout);
	return res;
}

static void *symbol_find(void *driver, const char *name)
{
	void *symbol = dlsym(driver, name);

	if (!symbol)
		die(EXIT_NO_GPU, "the driver lacks a call", name);
	return symbol;
}

static void gpu_open(void)
{
	void *driver = dlopen("libcuda.so.1", RTLD_NOW);
	CUresult res;

	if (!driver)
		die(EXIT_NO_GPU, "no NVIDIA driver", dlerror());
#define X(name) cuda.name = symbol_find(driver, #name);
	CALLS(X)
#undef X
	res = cuda.cuInit(0) ?: cuda.cuDeviceGet(&device, 0) ?: step_retain(NULL);
	if (res)
		die(EXIT_NO_GPU, "cannot use cuda:0", result_name(res));
}

/* On the command line the first failure ends the program, as it would end most jobs. */
int main(int argc, char **argv)
{
	char word[64];

	gpu_open();
	for (int i = 1; i < argc; i++)
		if (step_take(argv[i]))
			return EXIT_FAILURE;
	while (argc == 1 && scanf("%63s", word) == 1)
		step_take(word);
	return EXIT_SUCCESS;
}
