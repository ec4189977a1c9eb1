/* SPDX-License-Identifier: MIT */
/*
 * gpu-conformance: asks the driver and NVML what no document settles, on cuda:0.
 *
 * It prints "QUESTION: OBSERVATIONS" for each probe and judges nothing, so that the lines from a
 * card can be laid beside those from the simulator. It changes no setting and never fills the card.
 */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/gpu/conformance/probe.h"

#define PROBE_SECONDS 60

struct card *card;

/* Shared, since peers add to their probe's line. */
static struct {
	struct card card;
	bool spoken;
} * shared;

void say(const char *format, ...)
{
	va_list args;

	fputs(shared->spoken ? "; " : " ", stdout);
	shared->spoken = true;
	va_start(args, format);
	vprintf(format, args);
	va_end(args);
}

void give_up(const char *what, const char *why)
{
	say("stopped by %s (%s)", what, why);
	_exit(EXIT_FAILURE);
}

void must(const char *what, CUresult res)
{
	if (res)
		give_up(what, result_name(res));
}

int apart(void (*function)(void))
{
	pid_t pid = fork();
	int status;

	if (!pid) {
		alarm(PROBE_SECONDS);
		function();
		_exit(EXIT_SUCCESS);
	}
	if (pid < 0 || waitpid(pid, &status, 0) < 0)
		give_up("fork", "no new process");
	if (WIFSIGNALED(status))
		say("stopped by a signal (%s)", strsignal(WTERMSIG(status)));
	return status;
}

void gpu_open(void)
{
	MUST(cuInit, 0);
	must("the primary context", primary_enter());
}

struct block block_take(const char *route, size_t size)
{
	struct block block = { .size = size };

	must(route, route_find(route, strlen(route))->take(&block));
	return block;
}

size_t card_total(void)
{
	size_t total = 0;

	MUST(cuDeviceTotalMem_v2, &total, DEVICE);
	return total;
}

static void card_identify(void)
{
	struct gq_uuid uuid = { 0 };

	gpu_open();
	MUST(cuDeviceGetUuid, (CUuuid *)&uuid, DEVICE);
	gq_uuid_format(&uuid, card->uuid);
	block_take("alloc", 2 * MIB);
	card->lists_pids = process_kib(getpid()) > 0;
	say("%s", card->lists_pids ? "NVML's for the process" : "NVML's for the whole card");
}

static void probe_run(const struct probe *probe)
{
	printf("%s:", probe->title);
	shared->spoken = false;
	if (probe->run)
		apart(probe->run);
	else
		say("not probed, since %s", probe->obstacle);
	putchar('\n');
}

int main(void)
{
	static const struct probe first = { "the figures below are", .run = card_identify };
	static const struct probe *const subjects[] = {
		plain_probes,   context_probes,  pool_probes,       capture_probes,
		sharing_probes, lifetime_probes, visibility_probes, nvml_probes,
	};
	const char *obstacle = driver_load();

	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	if (obstacle || shared == MAP_FAILED) {
		fprintf(stderr, "gpu-conformance: %s\n", obstacle ?: "out of memory");
		return EXIT_FAILURE;
	}
	card = &shared->card;
	/* A buffer would be printed again by each child. */
	setvbuf(stdout, NULL, _IONBF, 0);

	probe_run(&first);
	if (!card->uuid[0])
		return EXIT_FAILURE;
	for (size_t i = 0; i < ARRAY_SIZE(subjects); i++)
		for (const struct probe *probe = subjects[i]; probe->title; probe++)
			probe_run(probe);
	return EXIT_SUCCESS;
}
