/* SPDX-License-Identifier: MIT */
/* What the kernel says of a process: facts from /proc, and word of its death. */
#pragma once

#include <systemd/sd-event.h>

#include "core/list.h"

#define ANCESTORS_MAX 4096

struct task_stat {
	pid_t parent;
	char state;
	uint64_t start;   /* clock ticks after boot; with the pid, this names a process for good */
	char command[16]; /* clean */
};

/* Returns 0, or -errno and a zeroed @stat with the command "?". */
int task_stat(pid_t pid, struct task_stat *stat);
bool task_is_stopped(const struct task_stat *stat);
time_t task_start_time(uint64_t start);

/* The start of a process that began now. */
uint64_t task_start_now(void);

/* When that was, by gq_now_ms(), if the machine has not slept since. */
int64_t task_start_ms(uint64_t start);

/* Signals that process and no later one with its pid. Returns 0 or -errno. */
int task_signal(pid_t pid, uint64_t start, int sig);

/* Leaves out zombies. Returns 0, or -errno and has visited none. */
int task_each_descendant(pid_t ancestor, void (*visit)(void *arg, pid_t pid, uint64_t start),
			 void *arg);

/* Returns @fallback if /proc does not tell. */
uid_t task_real_uid(pid_t pid, uid_t fallback);

struct life {
	pid_t pid;
	uint64_t start;
	void (*ended)(struct life *life); /* may free @life, and no other */
	sd_event_source *source;          /* on a pidfd */
	struct list polled;               /* instead, where there is none to be had */
};

/* Returns 0, or -ESRCH if the process is dead already. */
int life_watch(struct life *life, pid_t pid, uint64_t start, void (*ended)(struct life *life));
void life_unwatch(struct life *life);
void lives_tick(void);
