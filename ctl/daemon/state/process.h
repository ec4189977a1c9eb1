/* SPDX-License-Identifier: MIT */
/*
 * The processes in the ledger.
 *
 * A *tracked* process has a shim that has joined. The end of its connection releases nothing, since
 * programs close descriptors that they do not own. Its entry ends when it has been
 * disconnected for PROCESS_REJOIN_MS, as after an exec(); whatever NVML still shows then
 * counts as untracked. A new join from the same process replaces the figures of the old one.
 *
 * An *untracked* process is known from NVML alone. All that it holds counts as overhead, and it is
 * not in the roster.
 *
 * The entry of a *dead* process stays until its memory is known to have gone; see
 * measure/leftover.h. Its pid may be another process's by then.
 */
#pragma once

#include "core/os/title.h"
#include "ctl/daemon/state/job.h"

/* A live shim that has lost its connection is back well within this time. */
#define PROCESS_REJOIN_MS 2000

/* Those who want to know the most that a process has allocated since they last asked. */
enum peak_reader {
	PEAK_FOR_LAST_HOUR,
	PEAK_FOR_HOLDINGS,
	PEAK_READERS,
};

struct process {
	struct list node; /* in @processes */
	struct pidwatch task;
	struct user *login;                /* the user of its uid, which may be an alias */
	struct user *user;                 /* who is charged: the person of @login */
	struct job *job;                   /* its innermost job, or NULL */
	char container[GQ_CONTAINER_SIZE]; /* the id of its container, or "" */
	char command[16];                  /* as last seen, for when the process has gone */

	/* This is private to its user; see owner/titles.h. */
	struct {
		struct gq_title text;
		char command[16]; /* what @command was when @text was last read */
	} title;

	bool tracked, dead;
	struct peer *peer;       /* NULL while it is disconnected */
	int64_t disconnected_at; /* when it lost @peer */
	int64_t rejoin_deadline; /* until when its figures stand without a connection */
	uint64_t asked;          /* a bit for each device on which it has wanted memory */
	uint64_t notices;        /* how many notices have been posted to its page */
	uint64_t cap;            /* of the job that its shim believes it is in */

	struct termination termination;
	struct activity activity;
	struct ended_grant grant;
	struct leftover leftover;
	struct process_holdings holdings;
	int64_t over_limit_at;  /* when it was found to be untracked and over a limit, or 0 */
	int64_t unchecked_at;   /* since when it is not known to own its memory; see ownerless.h */
	struct record *record;  /* of its latest failure, or NULL; see why/record.h */
	uint64_t refresh_round; /* see survey_refresh() */
	struct gq_process ledger;
	struct overhead_state overhead;
	uint64_t recent_peaks[GQ_DEVICES_MAX][PEAK_READERS]; /* that a reader has yet to take */
	uint32_t cell, program_cell,
		issued_cells[GQ_DEVICES_MAX]; /* of its records in the roster */
};

extern struct list processes;

static inline struct process *process_of_member(const struct gq_member *member)
{
	return container_of(member->process, struct process, ledger);
}

/* Whether there are so many processes that a visit to each must be made less often. */
static inline bool processes_are_many(void)
{
	return machine.member_count > GQ_MANY_PROCESSES;
}

/* Returns the living process @pid that began at @start, or NULL. */
struct process *process_find(pid_t pid, uint64_t start);

/* As process_find(), but also returns a dead process. */
struct process *process_find_dead_or_alive(pid_t pid, uint64_t start);

/* Adds an untracked process that holds nothing. Returns 0, -ESRCH if it is dead, or -ENOMEM. */
int process_add(pid_t pid, uint64_t start, struct user *user, struct job *job,
		const char *container, struct process **process);

/*
 * As process_add(), but a process that has died is added too, with @dead set. The caller gives it
 * its figures, and then calls on_process_died().
 */
int process_add_dead_or_alive(pid_t pid, uint64_t start, struct user *user, struct job *job,
			      const char *container, struct process **process);

/* Writes the name and the image of @process to the roster, if it is there. */
void process_record_program(const struct process *process);

/* Takes over the name and the image from a fresh @stat of @process. */
void process_describe(struct process *process, const struct gq_task *stat);

/* Makes @process dead. All that it has in use stays charged, as overhead. */
void process_set_dead(struct process *process);

/* Moves the dead @process to @job, which may be NULL. If memory is short, it stays where it is. */
void process_set_job(struct process *process, struct job *job);

/* Makes @process tracked, and writes it to the roster. This does not connect it. */
void process_track(struct process *process);

/* Copies @process->grant to the roster. */
void process_record_grant(const struct process *process);

/* Writes to the roster whether @process is being ended. An untracked process has no record. */
void process_record_termination(const struct process *process);

/* Gives back all that @process holds, and frees it. */
void process_end(struct process *process);

/* Puts @process in the accounts of @login's person and of its jobs. Returns 0 or -ENOMEM. */
int process_assign_accounts(struct process *process, struct user *login);

/* Assigns the accounts of @user, and writes that uid to the roster. Returns 0 or -ENOMEM. */
int process_set_user(struct process *process, struct user *user);

/**
 * process_set_usages() - replace all that @process holds with what @devices say
 * @page: taken over on success; NULL for figures from the roster
 *
 * The caller then enforces the limits, with limits_enforce_process().
 *
 * Returns 0, -ERANGE for impossible figures, or -ENOSPC if there are too many different GPUs.
 */
int process_set_usages(struct process *process, const struct gq_wire_device *devices,
		       unsigned int count, struct gq_page *page);

/*
 * Returns the device number that the GPU @device has in @process, and adds that GPU if need be: a
 * program can draw on a GPU that CUDA does not show it, and which its shim therefore never names.
 * Returns -ENOSPC if there are too many GPUs.
 */
int process_usage_on(struct process *process, const struct gq_wire_device *device);

/* Returns the most that @process has held on @device, as far as its page and the samples tell. */
uint64_t process_peak(const struct process *process, unsigned int device);

/* Returns the most that the page says was allocated on @device since @reader last asked. */
uint64_t process_take_recent_peak(struct process *process, unsigned int device,
				  enum peak_reader reader);

/* Returns what managed memory counts as for @process, which an ended grant may still decide. */
static inline enum gq_unified process_unified(const struct process *process)
{
	return max_u64(process->user->rights.unified, process->grant.unified);
}

/* Has the shim of @process print @text on its stderr. Without a shim, nothing happens. */
void process_tell(struct process *process, const char *text);

/* Notes that @process has no connection, and starts the time in which it must rejoin. */
void process_disconnect(struct process *process);

/* Whether @process was disconnected or died so lately that its charge may be about to go. */
bool process_is_unconfirmed(const struct process *process);

/*
 * Starts anew the time in which the processes from the roster must rejoin, because they may be
 * waiting for us. Their charge would otherwise go to those that we happen to serve first.
 */
void processes_delay_rejoin(void);

/* Returns until when the figures of the disconnected @process stand. */
int64_t process_rejoin_deadline(const struct process *process);

/* Whether @process is tracked, and had missed its deadline to rejoin at the time @when. */
bool process_is_overdue(const struct process *process, int64_t when);

/* Whether any process is tracked. */
bool any_process_is_tracked(void);
