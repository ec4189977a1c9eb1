/* SPDX-License-Identifier: MIT */
#include "ctl/cli/findings/holders.h"

#include <string.h>

#include "core/os/task.h"
#include "core/protocol/messages.h"
#include "ctl/cli/findings/advice.h"

/* A finding names this many holders, and adds up the rest. */
#define NAMED_MAX 3

static bool is_dead(const struct record_holder *holder)
{
	return holder->dead;
}

static bool is_orphan(const struct record_holder *holder)
{
	return holder->orphan && !holder->dead;
}

static bool is_stopped(const struct record_holder *holder)
{
	return holder->stopped_ms && !holder->orphan && !holder->dead;
}

static bool is_idle(const struct record_holder *holder)
{
	return holder->idle_ms && !holder->stopped_ms && !holder->orphan && !holder->dead;
}

static bool is_stray(const struct record_holder *holder)
{
	return holder->stray_context;
}

static bool is_own(const struct record_holder *holder)
{
	return holder->same_user && !holder->is_working_rank && !holder->is_misplaced_rank &&
	       !holder->idle_ms && !holder->stopped_ms && !holder->stray_context && !holder->dead;
}

static bool is_neighbour(const struct record_holder *holder)
{
	return !holder->same_user;
}

/* Each class of holders makes one finding. They are listed in the order of those findings. */
static const struct holder_class {
	const char *kind;
	bool (*includes)(const struct record_holder *holder);
	const char *text;        /* is followed by the list of the holders */
	const char *kill_advice; /* is followed by the kill command; NULL to advise no kill */
} classes[] = {
	{ "dead", is_dead,
	  "A process that has ended keeps its memory for as long as a child that it forked lives",
	  "End its children" },
	{ "stopped", is_stopped, "A stopped process, as after Ctrl-Z, keeps its memory",
	  "Resume it with fg, or end it" },
	{ "orphan", is_orphan,
	  "An idle process whose launcher is dead, likely left by an interrupted run, keeps its memory",
	  "End it" },
	{ "idle", is_idle, "An idle process, such as an open notebook, keeps its memory",
	  "If you no longer need what it holds, end it" },
	{ "stray_context", is_stray, "Memory here is held by what works on another GPU", NULL },
	{ "own_processes", is_own, "Your other processes were in the way",
	  "Wait for them, or end what you no longer need" },
	{ "neighbour", is_neighbour, "Other people's use was in the way", NULL },
};

/* The holders that are in one class, the largest first. */
struct holder_group {
	const struct holder_class *class;
	const struct record_holder *list[RECORD_HOLDERS_MAX];
	size_t count;
};

static void holder_print(const struct record_holder *holder, struct gq_text *text)
{
	gq_text_add(text, "pid %d (%s", holder->pid, NAME(holder));
	if (!holder->same_user)
		gq_text_add(text, ", %s", holder->user);
	for (size_t i = 0; i < RECORD_SURVIVORS_MAX && holder->survivors[i]; i++)
		gq_text_add(text, ", %s%d", i ? "" : "survived by ", holder->survivors[i]);
	if (holder->stopped_ms)
		gq_text_add(text, ", stopped for %s", AGE(holder->stopped_ms));
	else if (holder->idle_ms)
		gq_text_add(text, ", idle for %s", AGE(holder->idle_ms));
	gq_text_add(text, ") held %s", SIZE(holder->bytes));
}

/*
 * Lists @group in the draft, and returns what it holds together. @partial says that there were more
 * holders than the record lists.
 */
static uint64_t group_print(struct diagnosis *diag, const struct holder_group *group, bool partial)
{
	const char *bound = partial ? "at least " : "";
	uint64_t named = 0, rest = 0;

	if (!group->count)
		return 0;
	finding_say(diag, "%s", group->class->text);
	for (size_t i = 0; i < group->count; i++) {
		if (i >= NAMED_MAX) {
			rest += group->list[i]->bytes;
			continue;
		}
		named += group->list[i]->bytes;
		gq_text_add(&diag->text, i ? "; " : ": ");
		holder_print(group->list[i], &diag->text);
	}
	if (rest)
		gq_text_add(&diag->text, "; %s%zu more held %s%s", bound, group->count - NAMED_MAX,
			    bound, SIZE(rest));
	gq_text_add(&diag->text, ".");
	return named + rest;
}

/*
 * Lists what was in the way and has no pid, and returns its size. It may be anybody's, the user's
 * own too.
 */
static uint64_t unnamed_use_print(struct diagnosis *diag)
{
	const struct record_limit *limit = &diag->record->limit;
	uint64_t booked = limit->is_capacity ? limit->booked : 0;

	if (booked) {
		finding_say(diag,
			    "Bookings were in the way: jobs had booked %s beyond what they held.",
			    SIZE(booked));
		finding_advise(diag, "'gpuquota jobs' shows whose bookings they are.");
	}
	if (limit->unseen)
		finding_say(diag, "Programs that gpuquota cannot see held %s.",
			    SIZE(limit->unseen));
	return booked + limit->unseen;
}

static bool is_server(const struct record_holder *holder)
{
	return holder->spared || gq_is_display_server(holder->command) ||
	       gq_is_mps_server(holder->command);
}

/* We never advise killing a rank of the same job, or a server that other programs depend on. */
static bool may_be_killed(const struct record_holder *holder)
{
	return holder->same_user && !holder->same_job && !holder->ended && !is_server(holder) &&
	       (!holder->dead || holder->living_survivor);
}

/* The id goes into a command line, and the record may be damaged. */
static bool is_job_number(const char *job)
{
	return job && *job && !job[strspn(job, "0123456789")];
}

/*
 * Returns the job to kill in place of @holder, or NULL. If a stopped or orphaned process were
 * killed alone, the rest of its job and the job's booking would remain.
 */
static const char *job_to_end(const struct record_holder *holder)
{
	return (holder->stopped_ms || holder->orphan) && is_job_number(holder->job) ? holder->job :
										      NULL;
}

/* Writes a command that kills the largest of @group, and only enough to cover the shortfall. */
static void kill_command_add(struct diagnosis *diag, const struct holder_group *group)
{
	struct gq_text *command = &diag->command;
	const char *jobs[RECORD_HOLDERS_MAX];
	size_t job_count = 0;
	uint64_t freed = 0;

	for (size_t i = 0; i < group->count && (!freed || freed < diag->shortfall); i++) {
		const struct record_holder *holder = group->list[i];
		const char *job = job_to_end(holder);
		size_t at = 0;

		if (!may_be_killed(holder))
			continue;
		freed += holder->bytes;
		if (!job) {
			gq_text_add(command, "%s %d", command->len ? "" : "gpuquota kill",
				    holder->living_survivor ?: holder->pid);
			continue;
		}
		while (at < job_count && strcmp(jobs[at], job) != 0)
			at++;
		if (at == job_count)
			jobs[job_count++] = job;
	}
	/* "gpuquota kill" takes either pids or one job, so each job needs its own command. */
	for (size_t i = 0; i < job_count; i++)
		gq_text_add(command, "%sgpuquota kill --job %s", command->len ? "; " : "", jobs[i]);
}

/* Gives the advice for holders that the user cannot or should not kill. */
static void no_kill_advise(struct diagnosis *diag, const struct holder_group *group)
{
	bool same_job = false, server = false, ended = false, unseen = false;
	bool other_user = group->class->includes == is_neighbour;

	for (size_t i = 0; i < group->count; i++) {
		const struct record_holder *holder = group->list[i];

		same_job |= holder->same_job;
		server |= holder->same_user && is_server(holder);
		unseen |= holder->dead && !*holder->survivors;
		other_user |= !holder->same_user;
		ended |= holder->same_user && !holder->same_job && holder->ended;
	}
	if (ended)
		finding_advise(diag, "That has ended since, so try again.");
	if (unseen)
		finding_advise(diag, "No such child was found; " GQ_MESSAGE_FUSER ".");
	if (same_job && group->class->includes == is_own)
		finding_advise(
			diag,
			"They belong to this same job: use fewer workers, or give each a GPU of its own.");
	else if (same_job)
		finding_advise(
			diag,
			"It belongs to this same job: have it free its memory or exit, or give it a GPU of its own.");
	if (server)
		finding_advise(
			diag,
			"A desktop or an MPS server has to keep running: use less memory, or another GPU.");
	if (!other_user)
		return;
	finding_advise(
		diag, "%s",
		diag->record->slurm_job ?
			"Ask the owner, or have Slurm book room with --gres=shard:N." :
			"Ask the owner, or queue for room with 'gpuquota run --mem SIZE --wait'.");
	if (diag->record->contact)
		finding_advise(diag, "For help: %s", diag->record->contact);
}

static void group_advise(struct diagnosis *diag, const struct holder_group *group)
{
	const struct holder_class *class = group->class;
	const struct record_holder *largest = group->count ? group->list[0] : NULL;
	const struct advice *advice = advice_for(largest ? largest->framework : GQ_NO_FRAMEWORK);

	if (class->kill_advice)
		kill_command_add(diag, group);
	if (largest && largest->same_user && !largest->same_job &&
	    (class->includes == is_idle || class->includes == is_own))
		finding_advise(diag, "%s", advice->free_cache);
	if (diag->command.len)
		finding_advise(diag, "%s", class->kill_advice);
	else if (class->includes == is_stray)
		finding_advise(diag, "%s", advice->stray_context);
	else
		no_kill_advise(diag, group);
}

static void class_find(struct diagnosis *diag, const struct holder_class *class)
{
	const struct record *record = diag->record;
	struct holder_group group = { .class = class };
	uint64_t bytes;

	for_each_holder(holder, record)
		if (class->includes(holder))
			group.list[group.count++] = holder;
	finding_begin(diag);
	bytes = group_print(diag, &group, record->limit.unlisted);
	if (class->includes == is_neighbour)
		bytes += unnamed_use_print(diag);

	/* The class must matter: a desktop's few MiB are not why a job that fills the GPU fails. */
	if (!bytes || (bytes < diag->shortfall && bytes < diag->others / 4))
		return;
	if (bytes < record->limit.max / 20 &&
	    (class->includes == is_neighbour || class->includes == is_own))
		return;
	group_advise(diag, &group);
	finding_add(diag, class->kind);
}

/* Bookings that fill a GPU, and not a limit, belong to the finding about neighbours. */
static void booking_find(struct diagnosis *diag)
{
	const struct record_limit *limit = &diag->record->limit;
	const struct record_holder *booker = &diag->record->booker;

	if (limit->is_capacity || !booker->job ||
	    (limit->booked < diag->shortfall && limit->booked < diag->others / 4))
		return;
	finding_begin(diag);
	finding_say(
		diag,
		"A booking counts against the limit even while it is unused. Jobs had booked %s beyond what they held, and job %s of %s had booked the most.",
		SIZE(limit->booked), booker->job, booker->user);
	if (booker->ended) {
		finding_advise(diag, "That has ended since, so try again.");
	} else if (booker->same_user && is_job_number(booker->job)) {
		finding_advise(diag, "Wait for that job, or end it");
		gq_text_add(&diag->command, "gpuquota kill --job %s", booker->job);
	} else {
		finding_advise(diag, "Queue for room with 'gpuquota run --mem SIZE --wait'.");
	}
	finding_add(diag, "booked");
}

void holders_find_in_the_way(struct diagnosis *diag)
{
	booking_find(diag);
	for (size_t i = 0; i < ARRAY_SIZE(classes); i++)
		class_find(diag, &classes[i]);
}

void holders_find_self_inactive(struct diagnosis *diag)
{
	const struct record_holder *self = &diag->record->self;

	for (size_t i = 0; i < ARRAY_SIZE(classes) && self->bytes; i++) {
		const struct holder_class *class = &classes[i];
		struct holder_group group = { class, { self }, 1 };

		if (!class->kill_advice || class->includes == is_own || !class->includes(self))
			continue;
		finding_begin(diag);
		group_print(diag, &group, false);
		group_advise(diag, &group);
		finding_add(diag, class->kind);
	}
}
