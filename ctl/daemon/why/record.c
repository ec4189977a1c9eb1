/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/why/record.h"

#include <stdlib.h>
#include <string.h>

#include "core/ledger/trace.h"
#include "core/os/clock.h"
#include "ctl/daemon/loop/loop.h"
#include "ctl/daemon/measure/activity.h"
#include "ctl/daemon/policy/current.h"

/* In a flood of failures, we read /proc and write to the history at most this often. */
#define REFRESH_MS 100
#define UPDATE_MS (1000 - TICK_MS)

/* A program that works this long after a failure has recovered, even if it allocates no more. */
#define SURVIVAL_MS 60000

/* For this long after a failure, other threads and ranks may still be finishing their step. */
#define STEP_MS 2000

struct recorded_failure {
	struct snapshot snapshot;
	struct gq_trace trace; /* up to the failure */
	uint64_t allocations;  /* on the device, until then */
	int64_t at;            /* by gq_now_ms() */
	int64_t wall_ms;
	bool survived, recovered;
};

enum outcome {
	OUTCOME_RUNNING,
	OUTCOME_EXITED,
	OUTCOME_RECOVERED
};

struct record {
	int64_t opened_ms; /* since 1970 */
	char key[64];      /* by which the history knows the record */
	struct gq_trace trace;
	struct recorded_failure *latest;                  /* or NULL */
	struct recorded_failure *pending[GQ_DEVICES_MAX]; /* failures that are not confirmed yet */
	uint64_t failures;
	gq_gpu_mask failed_on;
	int64_t refreshed_at, written_at, training_since; /* by gq_now_ms(), or 0 */
	bool dirty; /* the history lacks the latest failure, or its outcome */
};

/* Returns the record of @process, which is made on first use. Returns NULL if memory is short. */
static struct record *record_of(struct process *process)
{
	struct record *record = process->record;

	if (record || !(record = calloc(1, sizeof(*record))))
		return record;
	record->opened_ms = gq_wall_ms();
	gq_format(record->key, sizeof(record->key), "%d-%llu-%lld", process->task.pid,
		  (unsigned long long)process->task.start, (long long)record->opened_ms);
	process->record = record;
	return record;
}

static bool has_exited_cleanly(const struct process *process)
{
	return PROGRAM_FIELD(process, exited) == 1;
}

/*
 * Whether the thread that failed has allocated on that device again. Allocations there by another
 * thread do not show that the error was caught, unless the process then exits cleanly.
 */
static bool has_allocated_again(const struct process *process,
				const struct recorded_failure *recorded)
{
	unsigned int device = recorded->snapshot.failure.device;

	return activity_allocations(process, device) > recorded->allocations &&
	       (!gq_peek(process->ledger.page->devices[device].failing) ||
		has_exited_cleanly(process));
}

static void recorded_observe(struct process *process, struct recorded_failure *recorded)
{
	struct record *record = process->record;
	bool recovered;

	if (gq_now_ms() - recorded->at < STEP_MS && !processes_are_many())
		snapshot_update_peaks(&recorded->snapshot, process);
	recorded->survived |= process->activity.working &&
			      process->activity.active_at - recorded->at > SURVIVAL_MS &&
			      record->trace.level >= recorded->trace.level;
	recovered = recorded->survived || has_allocated_again(process, recorded);
	record->dirty |= recovered != recorded->recovered;
	recorded->recovered = recovered;
}

void record_observe(struct process *process)
{
	struct record *record = record_of(process);
	struct gq_process *ledger = &process->ledger;

	if (!record)
		return;
	/*
	 * We use the page's figure, which leaves out requests that the driver may yet refuse. A
	 * tracked process that has not rejoined is skipped: the roster's figure includes its stock.
	 */
	if (ledger->page)
		gq_trace_add(&record->trace, gq_now_ms(), ledger->held, ledger->recent_peak);
	else if (!process->tracked)
		gq_trace_add(&record->trace, gq_now_ms(), gq_process_current(ledger, GQ_ALL_GPUS),
			     ledger->recent_peak);
	ledger->recent_peak = 0;

	if (PROGRAM_FIELD(process, marks))
		gq_trace_mark(&record->trace, atomic_exchange(&ledger->page->program.marks, 0));
	if (PROGRAM_FIELD(process, forward_ms) && !record->training_since)
		record->training_since = gq_now_ms();
	if (record->latest)
		recorded_observe(process, record->latest);
}

void record_note(struct process *process, const struct failure *failure)
{
	struct record *record = record_of(process);
	struct recorded_failure *recorded;
	int64_t now = gq_now_ms();
	bool refresh;

	if (!record)
		return;
	recorded = record->pending[failure->device] ?: malloc(sizeof(*recorded));
	if (!recorded)
		return;
	record->pending[failure->device] = recorded;
	refresh = now - record->refreshed_at >= REFRESH_MS;
	if (refresh)
		record->refreshed_at = now;

	snapshot_take(&recorded->snapshot, process, failure, refresh);
	recorded->trace = record->trace;
	recorded->trace.level = sub_floor(recorded->trace.level, failure->taken);
	recorded->allocations = activity_allocations(process, failure->device);
	recorded->at = now;
	recorded->wall_ms = gq_wall_ms();
	recorded->survived = recorded->recovered = false;
}

const struct failure *record_confirm(struct process *process, unsigned int device)
{
	struct record *record = process->record;
	struct recorded_failure *recorded = record ? record->pending[device] : NULL;

	if (!recorded)
		return NULL;
	free(record->latest);
	record->latest = recorded;
	record->pending[device] = NULL;
	record->failures++;
	record->failed_on |= gq_gpu_bit(recorded->snapshot.failure.index);
	record->dirty = true;
	return &recorded->snapshot.failure;
}

bool record_has_failure(const struct process *process)
{
	return process->record && process->record->latest;
}

bool record_lacks_memory(const struct process *process)
{
	return record_has_failure(process) &&
	       strcmp(process->record->latest->snapshot.failure.cause, CAUSE_NO_CONTEXT) != 0;
}

bool record_take_update(struct process *process)
{
	struct record *record = process->record;

	if (!record || !record->dirty ||
	    (record->written_at && gq_now_ms() - record->written_at < UPDATE_MS))
		return false;
	record->dirty = false;
	record->written_at = gq_now_ms();
	return true;
}

static json_t *trace_json(const struct gq_trace *trace)
{
	json_t *lows = json_array(), *peaks = json_array(), *marks = json_array();

	for (size_t i = 0; i < trace->count; i++) {
		json_array_append_new(lows, json_integer(json_size(trace->slots[i].low)));
		json_array_append_new(peaks, json_integer(json_size(trace->slots[i].peak)));
		json_array_append_new(marks, json_integer(trace->slots[i].marks));
	}
	return json_pack("{sI sI so so so}", "step_ms", (json_int_t)trace->step_ms, "level",
			 json_size(trace->level), "lows", lows, "peaks", peaks, "marks", marks);
}

/*
 * A restarted daemon knows nothing of a process's earlier failures, and must not overwrite them in
 * the history. So the key includes the time at which the record was opened.
 */
static json_t *identity_json(const struct process *process)
{
	const struct pidwatch *task = &process->task;
	uint32_t slurm_job = job_slurm_id(process->job);

	return json_pack("{ss sI ss si sI ss? so? ss? sb}", "key", process->record->key, "uid",
			 (json_int_t)process->user->identity.user.id, "user", process->user->name,
			 "pid", task->pid, "start_ticks", json_size(task->start), "job",
			 process->job ? job_name(process->job).str : NULL, "slurm_job",
			 slurm_job ? json_integer(slurm_job) : NULL, "container",
			 *process->container ? process->container : NULL, "tracked",
			 process->tracked);
}

static enum outcome outcome_of(const struct process *process, bool ended)
{
	const struct recorded_failure *recorded = process->record->latest;

	if (!recorded || !recorded->recovered)
		return ended ? OUTCOME_EXITED : OUTCOME_RUNNING;
	/*
	 * A process that ends badly so soon has likely died of the failure, whatever it did since.
	 */
	if (ended && gq_now_ms() - recorded->at < SURVIVAL_MS && !has_exited_cleanly(process))
		return OUTCOME_EXITED;
	return OUTCOME_RECOVERED;
}

static json_t *outcome_json(const struct process *process, bool ended)
{
	static const char *const outcomes[] = { "running", "exited", "recovered" };
	const struct record *record = process->record;
	const struct recorded_failure *recorded = record->latest;
	int64_t now = gq_wall_ms(), at = recorded ? recorded->wall_ms : now;
	const char *text = recorded ? recorded->snapshot.failure.text : "";
	char message[320];

	gq_text_copy(message, text, min_u64(strcspn(text, "\n") + 1, sizeof(message)));
	return json_pack("{ss sI sI so? ss sI sI ss? ss? so}", "time", gq_date_utc(at / 1000).text,
			 "time_ms", (json_int_t)at, "opened_ms", (json_int_t)record->opened_ms,
			 "ended_ms", ended ? json_integer(now) : NULL, "outcome",
			 outcomes[outcome_of(process, ended)], "failures",
			 json_size(record->failures), "retries",
			 json_size(process->ledger.self.retries), "message",
			 recorded ? message : NULL, "contact", gq_policy_contact(policy_current()),
			 "trace", trace_json(recorded ? &recorded->trace : &record->trace));
}

/* Returns how far training had got, at the failure if there is one. */
static json_t *progress_json(const struct process *process)
{
	const struct record *record = process->record;
	int64_t at = record->latest ? record->latest->at : gq_now_ms();
	bool trained = record->training_since && record->training_since <= at;

	return json_pack("{so? sI sI}", "trained_ms",
			 trained ? json_integer(at - record->training_since) : NULL, "forward_ms",
			 (json_int_t)PROGRAM_FIELD(process, forward_ms), "failed_gpus",
			 (json_int_t)gq_gpu_mask_count(record->failed_on));
}

json_t *record_json(struct process *process, bool ended)
{
	json_auto_t *json = NULL;
	struct snapshot now;

	if (!record_of(process))
		return NULL;
	if (record_has_failure(process)) {
		json = snapshot_json(&process->record->latest->snapshot);
	} else {
		snapshot_take(&now, process, NULL, !ended);
		json = snapshot_json(&now);
	}
	if (json_object_update_new(json, identity_json(process)) ||
	    json_object_update_new(json, outcome_json(process, ended)) ||
	    json_object_update_new(json, progress_json(process)))
		return NULL;
	return json_incref(json);
}

enum row_kind record_kind(const struct process *process, bool ended)
{
	if (!record_has_failure(process))
		return ROW_HEALTHY;
	return outcome_of(process, ended) == OUTCOME_EXITED ? ROW_FATAL : ROW_FAILED;
}

void record_free(struct process *process)
{
	if (!process->record)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(process->record->pending); i++)
		free(process->record->pending[i]);
	free(process->record->latest);
	free(process->record);
	process->record = NULL;
}
