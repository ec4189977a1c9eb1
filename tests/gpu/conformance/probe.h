/* SPDX-License-Identifier: MIT */
/*
 * What the probes share. A probe runs in a process of its own that has not yet called the driver,
 * so it need not tidy up, and may start peers before it calls gpu_open().
 */
#pragma once

#include <sys/types.h>

#include "core/macro.h"
#include "core/uuid.h"
#include "tests/gpu/driver.h"

/* A subject is a list of these that ends with an empty one. */
struct probe {
	const char *title;
	void (*run)(void);
	const char *obstacle; /* in place of @run: why it cannot be probed here */
};

extern const struct probe plain_probes[], context_probes[], pool_probes[], capture_probes[],
	sharing_probes[], lifetime_probes[], visibility_probes[], nvml_probes[];

/* Adds an observation to the probe's line. */
void say(const char *format, ...) PRINTF(1, 2);
/* Ends the line, and the process, with the reason why it can go no further. */
void give_up(const char *what, const char *why) __attribute__((noreturn));
void must(const char *what, CUresult res);
#define MUST(name, ...) must(#name, CU(name, __VA_ARGS__))

/* Runs @function in a new process, and returns its wait status. */
int apart(void (*function)(void));

void gpu_open(void);
struct block block_take(const char *route, size_t size);
size_t card_total(void);

/* A second process, which hears of its starter's end as end of file on @link. */
struct peer {
	pid_t pid;
	int link;
};

struct peer peer_start(void (*function)(int link));
/* A message has at least one byte, and carries @fd unless that is negative. */
void link_send(int link, const void *data, size_t size, int fd);
/* Returns the descriptor that came along, or -1. End of file ends the process quietly. */
int link_receive(int link, void *data, size_t size);
void link_nudge(int link);
void link_await(int link);

#define NVML_PROTOTYPE(name, ...) nvmlReturn_t name(__VA_ARGS__);
NVML_CALLS(NVML_PROTOTYPE)
NVML_TEST_CALLS(NVML_PROTOTYPE)
#define NVML(name, ...) ((typeof(name) *)nvml_function(#name))(__VA_ARGS__)

/* What the first probe learns, in memory that all the others see. */
extern struct card {
	char uuid[GQ_UUID_TEXT_SIZE];
	bool lists_pids;
} * card;

bool nvml_has(const char *name);
void *nvml_function(const char *name);
nvmlDevice_t nvml_card(void);

/* NVML's figures in KiB. That of a process which the list lacks is -1. */
long long listed_kib(const char *list, pid_t pid);
long long process_kib(pid_t pid);
long long card_kib(void);

/* Growth since meter_reset(): of this process, or of the card where NVML lists other pids. */
void meter_reset(void);
long long meter_kib(void);
