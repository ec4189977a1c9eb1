/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/why/failures.h"

#include <string.h>
#include <time.h>

#include "core/ledger/peaks.h"
#include "core/os/clock.h"
#include "ctl/daemon/history/history.h"
#include "ctl/daemon/publish/event.h"
#include "ctl/daemon/state/job_end.h"
#include "ctl/daemon/why/record.h"

#define RECENT_MAX 32
#define MANY_PROCESSES_REST_MS 20
#define ENDED_MAX 64

static struct recent {
	time_t at;
	const struct user *user;
	pid_t pid;
	int gpu;
	uint64_t requested, count;
	const char *cause;
	bool waived;
} recent[RECENT_MAX]; /* newest first */
static size_t recent_count;

/* What a query compares of a process. */
struct record_key {
	pid_t pid;
	uid_t uid;
	struct gq_job_name job; /* empty if the process is in no job */
	uint32_t slurm_job;     /* or 0 */
	bool failed;
};

/* The latest finished records. Each kind has a ring, so that no flood pushes out another kind. */
static struct ring {
	json_t *records[ENDED_MAX];
	size_t next;
} ended[ROW_RECORD_KINDS];

static struct record_key key_of(const struct process *process)
{
	return (struct record_key){ process->task.pid, process->user->identity.user.id,
				    job_name(process->job), job_slurm_id(process->job),
				    record_has_failure(process) };
}

static struct record_key key_of_finished(const json_t *record, enum row_kind kind)
{
	const char *job = json_string_value(json_object_get(record, "job"));
	struct record_key key = {
		.pid = (pid_t)json_integer_value(json_object_get(record, "pid")),
		.uid = json_integer_value(json_object_get(record, "uid")),
		.slurm_job = json_integer_value(json_object_get(record, "slurm_job")),
		.failed = kind != ROW_HEALTHY,
	};

	gq_format(key.job.str, sizeof(key.job.str), "%s", job ?: "");
	return key;
}

static void recent_add(const struct process *process, const struct failure *failure, bool waived)
{
	struct recent entry = {
		.at = time(NULL),
		.pid = process->task.pid,
		.user = process->user,
		.gpu = failure->index,
		.requested = failure->requested,
		.count = 1,
		.cause = failure->cause,
		.waived = waived,
	};
	size_t at = 0;

	while (at < recent_count &&
	       (recent[at].pid != entry.pid || recent[at].waived != waived ||
		recent[at].gpu != entry.gpu || strcmp(recent[at].cause, entry.cause) != 0))
		at++;
	if (at < recent_count)
		entry.count += recent[at].count;
	else if (recent_count < RECENT_MAX)
		recent_count++;
	memmove(recent + 1, recent, min_u64(at, RECENT_MAX - 1) * sizeof(entry));
	recent[0] = entry;
}

json_t *failures_recent(void)
{
	json_t *list = json_array();

	for (const struct recent *entry = recent; entry < recent + recent_count; entry++)
		json_array_append_new(list, json_pack("{ss si ss sI si sI ss sb sI}", "time",
						      gq_date_utc(entry->at).text, "pid",
						      entry->pid, "user", entry->user->name, "uid",
						      (json_int_t)entry->user->identity.user.id,
						      "gpu", entry->gpu, "requested",
						      json_size(entry->requested), "cause",
						      entry->cause, "waived", entry->waived,
						      "count", json_size(entry->count)));
	return list;
}

/*
 * Updates the peaks and the record of @process. Updating peaks visits all of the user's processes,
 * which is too slow when thousands end together. So with many processes we rest between visits,
 * unless this process has a new peak. One visit serves all requests of a round.
 */
static void process_observe(struct process *process)
{
	struct gq_page *page = process->ledger.page;
	struct user *user = process->user;
	uint64_t round = process->ledger.round;
	bool due = user->account.member_count <= GQ_MANY_PROCESSES ||
		   (page && gq_peek(page->recent_peak)) ||
		   gq_now_ms() - user->observed_at >= MANY_PROCESSES_REST_MS;

	if (due && (!round || user->observed_round != round)) {
		gq_account_observe(&user->account);
		user->observed_at = gq_now_ms();
		user->observed_round = round;
	}
	record_observe(process);
}

static void history_update(struct process *process)
{
	json_auto_t *record = record_take_update(process) ? record_json(process, false) : NULL;

	if (record)
		history_add_record(record, record_kind(process, false));
}

void failures_note(struct process *process, const struct failure *failure)
{
	process_observe(process);
	record_note(process, failure);
}

static void failure_event_record(const struct process *process, const struct failure *failure)
{
	struct event event = {
		.kind = failure_is_refusal(failure) ? EVENT_REFUSED : EVENT_GPU_FULL,
		.process = process,
		.gpus = gq_gpu_bit(failure->index),
		.cause = failure->cause,
		.bytes = failure->requested,
		.lowered = failure->lowered.from,
	};

	event_record(&event, "%s", failure->text);
}

const struct failure *failures_confirm(struct process *process, unsigned int device)
{
	bool lacked = record_lacks_memory(process);
	const struct failure *failure = record_confirm(process, device);

	if (!failure)
		return NULL;
	job_end_count_failed(process->job, record_lacks_memory(process) - lacked);
	recent_add(process, failure, false);
	if (failure_is_refusal(failure) || !strcmp(failure->cause, CAUSE_FULL))
		failure_event_record(process, failure);
	history_update(process);
	return failure;
}

void failures_waive(const struct process *process, const struct failure *failure)
{
	recent_add(process, failure, true);
}

void failures_keep(json_t *record, enum row_kind kind)
{
	const json_t *key = json_object_get(record, "key");
	struct ring *ring = &ended[kind];

	history_add_record(record, kind);
	/* Only the records of ends and results are made twice. */
	for (size_t other = ROW_ENDED; kind >= ROW_ENDED && other < ROW_RECORD_KINDS; other++) {
		for (json_t **old = ended[other].records; old < ended[other].records + ENDED_MAX;
		     old++) {
			if (!json_equal(json_object_get(*old, "key"), key))
				continue;
			json_decref(*old);
			*old = NULL;
		}
	}
	json_decref(ring->records[ring->next]);
	ring->records[ring->next] = json_incref(record);
	ring->next = (ring->next + 1) % ENDED_MAX;
}

void failures_close(struct process *process)
{
	json_auto_t *record = NULL;

	process_observe(process);
	/* A process that never had memory, and never wanted any, leaves no record. */
	if (process->ledger.self.peak || record_has_failure(process))
		record = record_json(process, true);
	if (record)
		failures_keep(record, record_kind(process, true));
	if (record_lacks_memory(process) && record_kind(process, true) != ROW_FATAL)
		job_end_count_failed(process->job, -1);
	record_free(process);
}

void failures_tick(void)
{
	struct process *process;

	users_observe();
	list_for_each(process, &processes, node) {
		if (process->dead)
			continue;
		record_observe(process);
		history_update(process);
	}
}

static bool query_matches(const struct failures_query *query, struct record_key key)
{
	if (query->job)
		return (*key.job.str && !strcmp(key.job.str, query->job)) ||
		       (key.slurm_job &&
			key.slurm_job == gq_job_slurm(gq_job_id_parse(query->job)));
	if (query->pid)
		return key.pid == query->pid;
	return key.uid == query->uid && key.failed == !query->latest;
}

static void living_add(json_t *list, struct process *process)
{
	process_observe(process);
	json_array_append_new(list, record_json(process, false));
}

static void ended_add(json_t *list, const struct failures_query *query, enum row_kind kind)
{
	json_t *const *records = ended[kind].records;

	for (size_t i = 0; i < ENDED_MAX; i++)
		if (records[i] && query_matches(query, key_of_finished(records[i], kind)))
			json_array_append(list, records[i]);
}

json_t *failures_find(const struct failures_query *query)
{
	struct process *process, *newest = NULL;
	json_t *list = json_array();

	list_for_each(process, &processes, node) {
		if (process->dead || !query_matches(query, key_of(process)))
			continue;
		if (!query->latest)
			living_add(list, process);
		else if (process->tracked)
			newest = process;
	}
	if (newest)
		living_add(list, newest);
	for (enum row_kind kind = 0; kind < ROW_RECORD_KINDS; kind++)
		if (kind != ROW_RESULT || query->job)
			ended_add(list, query, kind);
	return list;
}
