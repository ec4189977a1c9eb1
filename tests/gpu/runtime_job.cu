/* SPDX-License-Identifier: MIT */
/* A program on the CUDA runtime, built by nvcc, that reads steps and answers them as job.c does. */
#include <stdio.h>
#include <string.h>

#define BLOCKS_MAX 256
#define MARK 7

static char *blocks[BLOCKS_MAX];
static size_t block_count;
static char answer[256]; /* what a step that succeeds has to say */

static __global__ void mark_last(char *block, size_t size)
{
	block[size - 1] = MARK;
}

static cudaError_t block_take(size_t size)
{
	char *block, last = 0;
	cudaError_t err;

	if (block_count == BLOCKS_MAX || !size)
		return cudaErrorInvalidValue;
	err = cudaMalloc(&block, size);
	if (err)
		return err;
	blocks[block_count++] = block;
	mark_last<<<1, 1>>>(block, size);
	err = cudaMemcpy(&last, block + size - 1, 1, cudaMemcpyDeviceToHost);
	if (last != MARK)
		strcpy(answer, "the kernel did not run");
	return err;
}

static cudaError_t block_free(void)
{
	return block_count ? cudaFree(blocks[--block_count]) : cudaErrorInvalidValue;
}

static cudaError_t step_work(void)
{
	cudaError_t err = block_take(2 << 20);

	return err ? err : block_free();
}

static cudaError_t step_info(void)
{
	size_t avail = 0, total = 0;
	cudaError_t err = cudaMemGetInfo(&avail, &total);

	snprintf(answer, sizeof(answer), "%zu MiB free of %zu MiB", avail >> 20, total >> 20);
	return err;
}

static cudaError_t step_properties(void)
{
	cudaDeviceProp properties = {};
	cudaError_t err = cudaGetDeviceProperties(&properties, 0);

	snprintf(answer, sizeof(answer), "%zu MiB", properties.totalGlobalMem >> 20);
	return err;
}

static cudaError_t step_take(const char *word)
{
	size_t mib;

	if (sscanf(word, "alloc=%zuM", &mib) == 1)
		return block_take(mib << 20);
	if (!strcmp(word, "free"))
		return block_free();
	if (!strcmp(word, "work"))
		return step_work();
	if (!strcmp(word, "info"))
		return step_info();
	if (!strcmp(word, "properties"))
		return step_properties();
	if (strcmp(word, "version"))
		return cudaErrorInvalidValue;
	snprintf(answer, sizeof(answer), "CUDA runtime %d", CUDART_VERSION);
	return cudaSuccess;
}

int main(void)
{
	char word[64];

	while (scanf("%63s", word) == 1) {
		cudaError_t err;

		strcpy(answer, "ok");
		err = step_take(word);
		printf("%s: %s\n", word, err ? cudaGetErrorName(err) : answer);
		fflush(stdout);
	}
	return 0;
}
