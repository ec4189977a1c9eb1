/* SPDX-License-Identifier: MIT */
/*
 * What the kernel says of another process, and signals to it. A *task* is any process on the
 * machine, whether or not it uses a GPU.
 *
 * A function that reads /proc returns 0, -ESRCH if the process is gone or hidden, or an -errno for
 * which gq_is_shortage() holds. Only -ESRCH says anything about the process.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* A walk up the tree of processes gives up at this depth. */
#define GQ_ANCESTORS_MAX 4096

/* The time from SIGTERM to SIGKILL, whoever ends a process. */
#define GQ_KILL_AFTER_MS 5000

/* A pid and a start, as in struct gq_task, name a process for good. */
struct gq_task_id {
	pid_t pid;
	uint64_t start;
};

static inline bool gq_task_id_equal(struct gq_task_id a, struct gq_task_id b)
{
	return a.pid == b.pid && a.start == b.start;
}

/*
 * The fields of /proc/PID/stat that we use. The *image* stands for where the last exec() put the
 * program and its stack, which is random. So a process shares it only with its relatives by fork().
 * Where addresses are not random, the image includes the process group, and may still be shared.
 */
struct gq_task {
	pid_t parent, session;
	char state;
	uint64_t start; /* clock ticks after boot; with the pid, this names a process for good */
	uint64_t cpu;   /* clock ticks used */
	uint64_t reaped_cpu; /* clock ticks used by the children that it has waited for */
	uint64_t image;      /* 0 if it is dying, or we may not see it */
	bool forked;         /* it has not called exec() since it was forked */
	bool randomized;     /* its addresses are random */
	bool ignores_sighup;
	char command[16]; /* safe to print */
};

/* Sets @text to the content of /proc/@pid/@name, which the caller frees, or on failure to NULL. */
int gq_task_read(pid_t pid, const char *name, char **text);

/* On failure @stat is zeroed, and has the command "?". */
int gq_task_stat(pid_t pid, struct gq_task *stat);

/* What a thread has done so far. Both counters may wrap, and are 0 if they are not known. */
struct gq_thread_use {
	uint32_t us;    /* its processor time */
	uint32_t turns; /* how often it has been given a processor */
};

struct gq_thread_use gq_task_main_thread(pid_t pid);

/*
 * Whether a thread that has had @turns in @ms is being fed, as in a download. That takes very
 * little processor time, and /proc/PID/io is closed to us. What merely polls does so less often.
 */
bool gq_task_turns_are_work(uint32_t turns, int64_t ms);

/* On failure @uid is left as it is. */
int gq_task_real_uid(pid_t pid, uid_t *uid);

/* Sets *@gids to the real gid and the other groups of @pid, for the caller to free, or to NULL. */
int gq_task_groups(pid_t pid, gid_t **gids, size_t *count);

/* Whether @pid surely has nothing of NVIDIA's driver in its memory. This can block for good. */
bool gq_task_lacks_driver(pid_t pid);

/* Returns the inode of our own user namespace, or 0 if /proc does not show it. */
uint64_t gq_user_namespace(void);

/* Whether a signal or a debugger has stopped the process. */
bool gq_task_is_stopped(const struct gq_task *stat);

/* Whether @pid was made to outlive its launcher, as by nohup or setsid. */
bool gq_task_is_detached(pid_t pid, const struct gq_task *stat);

/* Whether @ticks of processor time in @ms are more than a heartbeat or the shim's thread takes. */
bool gq_task_cpu_is_work(uint64_t ticks, int64_t ms);

/* Converts the @start of a process to seconds since 1970. */
time_t gq_task_start_time(uint64_t start);

/* Converts @start to the time of gq_now_ms(). That is wrong if the machine has slept since. */
int64_t gq_task_start_ms(uint64_t start);

/* Returns the start that a process would have if it began now. */
uint64_t gq_task_start_now(void);

/* Signals the process that began at @start, and no later one with its pid. Returns 0 or -errno. */
int gq_task_signal(pid_t pid, uint64_t start, int sig);

/* Calls @visit for every process. Returns 0, or -errno without having visited any. */
int gq_task_each(void (*visit)(void *arg, pid_t pid), void *arg);

/*
 * Finds the processes for which @check returns 0, and not -ESRCH or a shortage. Returns their count
 * and sets *@found, which the caller frees; or returns -errno if a shortage may have hidden any.
 */
ssize_t gq_task_find(int (*check)(void *arg, pid_t pid, const struct gq_task *stat), void *arg,
		     struct gq_task_id **found);

/*
 * Calls @visit for each descendant of @ancestor that is not a zombie. Returns 0, or -errno without
 * having visited any.
 */
int gq_task_each_descendant(pid_t ancestor, void (*visit)(void *arg, pid_t pid, uint64_t start),
			    void *arg);

/* Whether @command, which may be cut to the kernel's 15 bytes, is one of NVIDIA's MPS daemons. */
bool gq_is_mps_server(const char *command);

/* Whether @command is an X server or a compositor, whose end would close everybody's windows. */
bool gq_is_display_server(const char *command);
