/* SPDX-License-Identifier: MIT */
/*
 * calls WORK ROUNDS THREADS LIVE: repeats one kind of driver call, with LIVE allocations kept
 * aside. It prints the nanoseconds of a round and the requests sent to the daemon, warming up left
 * out.
 */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/bench/bench.h"
#include "tests/gpu/driver.h"

#define WARM_ROUNDS 100
#define THREADS_MAX 64
#define STEPS_MAX 4096

#define FUNCTION(name) ((typeof(name) *)driver_function(#name))
#define CHECK(call) check(call, #call)

static _Atomic long requests;
static pthread_barrier_t barrier;
static void (*work)(long rounds);
static long round_count;

/* The shim's requests come through here, since a program's symbols go before the C library's. */
__attribute__((visibility("default"))) ssize_t sendmsg(int fd, const struct msghdr *msg, int flags)
{
	requests++;
	return syscall(SYS_sendmsg, fd, msg, flags);
}

static inline void check(CUresult res, const char *call)
{
	if (res) {
		fprintf(stderr, "%s gave %d\n", call, res);
		exit(EXIT_FAILURE);
	}
}

static void plain(long rounds)
{
	typeof(cuMemAlloc_v2) *take = FUNCTION(cuMemAlloc_v2);
	typeof(cuMemFree_v2) *give_back = FUNCTION(cuMemFree_v2);
	CUdeviceptr ptr;

	while (rounds--)
		CHECK(take(&ptr, 4 * KIB) ?: give_back(ptr));
}

static void pooled(long rounds)
{
	typeof(cuMemAllocAsync) *take = FUNCTION(cuMemAllocAsync);
	typeof(cuMemFreeAsync) *give_back = FUNCTION(cuMemFreeAsync);
	CUdeviceptr ptr;

	while (rounds--)
		CHECK(take(&ptr, 4 * KIB, NULL) ?: give_back(ptr, NULL));
}

static void info(long rounds)
{
	typeof(cuMemGetInfo_v2) *ask = FUNCTION(cuMemGetInfo_v2);
	size_t avail, total;

	while (rounds--)
		CHECK(ask(&avail, &total));
}

/* As the CUDA runtime finds it. No kernel is given, so the driver's answer does not matter. */
static void launch(long rounds)
{
	typeof(cuLaunchKernel) *call;

	CHECK(CU(cuGetProcAddress_v2, "cuLaunchKernel", (void **)&call, 12000, 0, NULL));
	while (rounds--)
		call(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
}

/* Its time is the median of the steps that asked the daemon, or of all if none did. */
static double grow(long steps)
{
	typeof(cuMemAlloc_v2) *take = FUNCTION(cuMemAlloc_v2);
	static double times[2][STEPS_MAX];
	size_t counts[2] = { 0 };
	CUdeviceptr ptr;

	while (steps--) {
		long before = requests;
		double began = bench_now_ms();
		bool asked;

		CHECK(take(&ptr, 2 * MIB));
		asked = requests > before;
		times[asked][counts[asked]++] = bench_now_ms() - began;
	}
	return bench_median(times[!!counts[1]], counts[1] ?: counts[0]);
}

static void *helper(void *unused)
{
	CHECK(primary_enter());
	work(WARM_ROUNDS);
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	work(round_count);
	return NULL;
}

/* Even one worker is a second thread: the C library's locks are cheaper in a process with none. */
static double repeat(long threads)
{
	pthread_t ids[THREADS_MAX];
	double began;

	pthread_barrier_init(&barrier, NULL, threads + 1);
	for (long i = 0; i < threads; i++)
		CHECK(pthread_create(&ids[i], NULL, helper, NULL));
	pthread_barrier_wait(&barrier);
	requests = 0;
	began = bench_now_ms();
	pthread_barrier_wait(&barrier);
	for (long i = 0; i < threads; i++)
		pthread_join(ids[i], NULL);
	return (bench_now_ms() - began) / (double)(round_count * threads);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*work)(long rounds);
	} works[] = {
		{ "plain", plain }, { "pooled", pooled }, { "info", info }, { "launch", launch }
	};
	const char *complaint = driver_load();
	long threads = argc == 5 ? strtol(argv[3], NULL, 10) : 0;
	CUdeviceptr ptr;
	double ms;

	round_count = threads ? strtol(argv[2], NULL, 10) : 0;
	for (size_t i = 0; threads && i < sizeof(works) / sizeof(*works); i++)
		if (!strcmp(argv[1], works[i].name))
			work = works[i].work;
	if (threads < 1 || threads > THREADS_MAX || round_count < 1 ||
	    !(work || (!strcmp(argv[1], "grow") && round_count <= STEPS_MAX)))
		complaint = "usage: calls plain|pooled|info|launch|grow ROUNDS THREADS LIVE";
	if (complaint) {
		fprintf(stderr, "%s\n", complaint);
		return EXIT_FAILURE;
	}
	CHECK(CU(cuInit, 0) ?: primary_enter());
	for (long live = strtol(argv[4], NULL, 10); live > 0; live--)
		CHECK(work == pooled ? CU(cuMemAllocAsync, &ptr, 512, NULL) :
				       CU(cuMemAlloc_v2, &ptr, 512));
	requests = 0;
	ms = work ? repeat(threads) : grow(round_count);
	printf("%f %ld\n", 1e6 * ms, (long)requests);
	return 0;
}
