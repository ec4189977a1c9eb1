/* SPDX-License-Identifier: MIT */
/*
 * The simulated machine: one mapped file, shared by every process that loads the simulated driver
 * or NVML. simulator.py creates the file and mirrors this layout; state.c explains the protocol.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "pid.h"

#define SIM_MAGIC 0x31304d4953555047 /* "GPUSIM01" */
#define SIM_GPUS 16
#define SIM_PROCESSES 1024
/* A user of NVML locks this byte of the file plus its pid. */
#define SIM_NVML_LOCKS (1ULL << 40)

enum sim_nvml_mode {
	SIM_NVML_OK,
	SIM_NVML_ABSENT,
	SIM_NVML_HANG,
	SIM_NVML_NO_MEMORY_INFO,
	SIM_NVML_NO_FIGURE,
	SIM_NVML_FOREIGN_PIDS,
	SIM_NVML_GROWING,
	SIM_NVML_MPS,
};

/* Written by simulator.py at any time, so each is read at the moment it is needed. */
struct sim_settings {
	_Atomic uint64_t alloc_delay_ms, free_delay_ms, init_delay_ms;
	_Atomic uint64_t pitch_alignment, context_cost;
	_Atomic uint64_t fail_allocs, fail_frees, fail_retains;
	_Atomic uint64_t context_delay_ms, alloc_rounding;
	_Atomic uint64_t nvml, nvml_delay_ms, nvml_init_delay_ms;
	_Atomic uint64_t nvml_shows_managed, nvml_shows_imports;
	_Atomic uint64_t nvml_hides_dead, nvml_reserved;
	_Atomic uint64_t lost_gpus, fast_gpus, mig_gpus, graphics_too, utilization,
		nvml_index_shift;
	_Atomic uint64_t cuda_skips_lost, lost_code;
	_Atomic uint64_t pool_step, pool_frees_pend, pool_fragments, pools_yield;
	_Atomic uint64_t plain_frees_pend, reset_frees_pools, queries_are_unsafe;
	_Atomic uint64_t array_rounding, graph_step, green_cost;
	_Atomic uint64_t fork_keeps_memory, init_cost;
	_Atomic uint64_t exclusive_gpus, prohibited_gpus, failing_gpus, failing_code;
	_Atomic uint64_t nvml_by_process, working_pid, working_pid_2, nvml_work_step;
};

struct sim_gpu {
	uint64_t size;
	uint64_t pci_bus;
	unsigned char uuid[16];
	char uuid_text[48];
	char name[64];
};

/* What one process has on one GPU. */
struct sim_usage {
	int64_t held; /* Includes managed memory and the cost of contexts. */
	int64_t managed;
	int64_t contexts;
	int64_t imported; /* Mapped here but held by another process. */
};

/* A process's figures after its latest change, and the whole machine's peaks at that moment. */
struct sim_record {
	uint64_t ticket;
	struct sim_pid pid;
	uint64_t graphics; /* GPUSIM_GRAPHICS was set: it stands for a program that only draws. */
	uint64_t peak_epoch;
	int64_t peak[SIM_GPUS + 1]; /* The last is for all GPUs together. */
	struct sim_usage usage[SIM_GPUS];
};

struct sim_slot {
	_Atomic uint64_t owner;  /* A ticket, or 0 while the slot is free. */
	_Atomic uint64_t latest; /* The newest root that named one of these records. */
	struct sim_record records[2];
};

struct sim_state {
	uint64_t magic;
	uint64_t gpu_count;
	_Atomic uint64_t root; /* sequence << 11 | slot << 1 | record */
	_Atomic uint64_t tickets;
	_Atomic uint64_t slots_used;
	_Atomic uint64_t pauses;     /* How simulator.py gets a read in between fast changes. */
	_Atomic uint64_t peak_epoch; /* Raised to void the peaks in all records. */
	int64_t peak_floor[SIM_GPUS + 1]; /* What was held then. Only simulator.py uses it. */
	_Atomic uint64_t nvml_lists, synchronizes, graph_launches;
	struct sim_settings settings;
	struct sim_gpu gpus[SIM_GPUS];
	struct sim_slot slots[SIM_PROCESSES];
};

struct sim_process {
	unsigned int pid;
	struct sim_usage usage;
	bool graphics;
};

/* Valid once state_open() has succeeded. */
extern struct sim_state *sim;

/* Callers serialise these three within a process. Each returns 0 or -errno. */
int state_open(void);
int state_join(void);
/* Adds @change to this process's figures, or returns -ENOMEM if the card has no room for it. */
int state_change(int gpu, struct sim_usage change);
/* This process's figures. Callers serialise it with state_change(). */
struct sim_usage state_own(int gpu);

/* Locks a byte of the file until state_unlock() or the end of this process. NULL on failure. */
void *state_lock(uint64_t byte);
void state_unlock(void *anchor);

/* The living processes on @gpu at one instant. @list has room for SIM_PROCESSES. */
unsigned int state_processes(int gpu, struct sim_process *list);
uint64_t state_held(int gpu);

/* Whether this call is one of the next *@count that must fail. */
bool setting_take(_Atomic uint64_t *count);
void sleep_ms(uint64_t ms);
