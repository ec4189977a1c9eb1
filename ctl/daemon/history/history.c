/* SPDX-License-Identifier: MIT */
/*
 * Rows wait in a queue, and a thread writes them a batch at a time. A batch that fails is tried
 * again. Meanwhile the queue and the users' totals hold whatever is new.
 */
#include "ctl/daemon/history/history.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "ctl/daemon/base/events.h"
#include "ctl/daemon/base/files.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/history/database.h"
#include "ctl/daemon/history/holdings.h"
#include "ctl/daemon/history/last_hour.h"
#include "ctl/daemon/history/row.h"
#include "ctl/daemon/history/totals.h"
#include "ctl/daemon/loop/loop.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/state/job_end.h"

#define WRITE_MS (1000 - TICK_MS / 2) /* falls on every fourth tick */
#define TIDY_MS 60000
#define STUCK_MS 10000
#define SYNC_MS 5
#define START_MS 500
#define STOP_MS 2000
#define RECORD_SIZE_MAX (256 * GQ_KIB)
#define CHANGE_SIZE 1024

/*
 * This belongs to the writing thread while that runs. The thread is not a struct worker, because
 * history_stop() must be able to join it.
 */
static struct {
	struct database database;
	struct database_batch batch;
	bool first; /* the daemon is starting, and wants only the last job's id */
	bool last;  /* the daemon is stopping */
} writer = { .batch.rows = LIST_INIT(writer.batch.rows) };

static struct {
	struct list queue;
	pthread_t thread;
	bool writing;
	int64_t started_at, tidied_at;
	int64_t jobs_listed_at;   /* when a batch last had all running jobs, or 0 */
	int64_t event_queued_at;  /* when the first event in @queue came, or 0 */
	int64_t event_batched_at; /* the same for the batch */
	sd_event_source *sync_timer;
	struct gq_error error, loss;
} history = { .queue = LIST_INIT(history.queue) };

static void *writer_run(void *arg)
{
	sigset_t all;

	/* With SIGXFSZ blocked, a limit on the size of files acts like a full disk. */
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	if (writer.first) {
		database_start(&writer.database);
		return NULL;
	}
	database_write(&writer.database, &writer.batch);
	if (!*writer.database.error.text)
		rows_free(&writer.batch.rows);
	if (writer.last)
		database_close(&writer.database);
	return NULL;
}

/* Replaces @known with @latest, and logs a text that is new. */
static void warning_update(struct gq_error *known, const struct gq_error *latest)
{
	if (*latest->text && strcmp(known->text, latest->text) != 0)
		log_line("%s", latest->text);
	*known = *latest;
}

static void writer_finish(void)
{
	struct gq_error error = { "" };

	history.writing = writer.first = false;
	roster_skip_job_ids(writer.database.last_job_id);
	if (*writer.database.error.text)
		gq_error_set(&error, "cannot keep the history: %s", writer.database.error.text);
	else
		history.event_batched_at = 0;
	warning_update(&history.error, &error);
	warning_update(&history.loss, &writer.database.loss);
}

/* The doctor's trial is nobody's work. */
static bool job_is_recorded(const struct job *job)
{
	return job_has_started(job) && !job->request.trial;
}

/*
 * Adds a row of @kind for @job as it is now. Returns false if that of a running job is missing.
 * Everyone can read the file, so it gets only the command's first word, as "status" shows others.
 */
static bool job_row_add(struct list *rows, const struct job *job, enum row_kind kind)
{
	const struct user *user = job_person(job);
	uint64_t booked = job->placement.bytes;
	struct gq_text gpus = GQ_TEXT(GQ_MASK_TEXT_SIZE);
	struct job_program program = job_program(job);
	struct gq_job_name id = job_name(job);
	struct gq_job_end end = job_end_of(job);
	int64_t now = gq_wall_ms();
	char key[64];
	struct row row = {
		.kind = kind,
		.key = key,
		.uid = user->identity.user.id,
		.time_ms = now - job_end_ago_ms(job),
		.started_ms = job_has_started(job) ? now - (gq_now_ms() - job->started_at) : 0,
		.wait_ms = job_end_wait_ms(job),
		.result = gq_result_word(end.result),
		.exit_code = end.exit_code,
		.signal = end.signal,
		.ended_by = end.by,
		.id = id.str,
		.name = *job->label ? job->label : NULL,
		.program = program.str,
		.mem_per_gpu = (int64_t)job->request.size,
		.peak = (int64_t)job->account.peak,
		.refusals = (int64_t)job->account.refusals,
		.slurm_job = job_slurm_id(job),
		.gpus = gpus.buf,
		.booked = (int64_t)min_u64(booked, INT64_MAX),
	};

	gq_gpu_mask_print(job->placement.gpus, false, &gpus);
	/* A Slurm job can begin several times, so the id alone is no key. */
	gq_format(key, sizeof(key), "%s@%lld", id.str, (long long)job->started_at);
	/* If the job used no memory, no row of usage brings its user's name. */
	totals_add_name(&history.queue, user);
	if (kind == ROW_RUNNING)
		return rows_append(rows, &row);
	rows_add(rows, &row);
	return true;
}

/*
 * Adds the running jobs to the batch, so that a job which ends with the machine still gets its row.
 * A job is added when it is new or its figures have changed, and now and then all are.
 */
static void running_jobs_take(struct database_batch *batch, int64_t now)
{
	bool all =
		writer.last || !history.jobs_listed_at || now - history.jobs_listed_at >= TIDY_MS;
	bool whole = true;
	struct job *job;

	list_for_each(job, &jobs, node) {
		uint64_t figures = 1 + job->account.peak + job->account.refusals;

		if (!job_is_recorded(job) || (!all && figures == job->figures_in_history))
			continue;
		job->figures_in_history = figures;
		whole &= job_row_add(&batch->rows, job, ROW_RUNNING);
	}
	/* A daemon that is stopping may have a successor already, whose jobs it does not know. */
	batch->all_running = all && whole && !writer.last;
	history.jobs_listed_at = all ? now : history.jobs_listed_at;
}

/* The writer cuts spans at local midnight. Only the main thread loads the zone for it. */
static void writer_thread_start(void)
{
	tzset();
	history.writing = !pthread_create(&history.thread, NULL, writer_run, NULL);
}

static void writer_start(void)
{
	struct database_batch *batch = &writer.batch;
	int64_t now = gq_now_ms();

	/* Without the policy we do not know how much to keep, so we drop nothing. */
	batch->keep_ms = policy_is_unusable() ? INT64_MAX : gq_policy_history_ms(policy_current());
	batch->now_ms = gq_wall_ms();
	batch->last_job_id = (int64_t)roster_last_job_id();
	batch->tidy = !history.tidied_at ||
		      now - history.tidied_at >= (int64_t)min_u64(batch->keep_ms, TIDY_MS);
	if (list_empty(&batch->rows) || writer.last) {
		totals_take(&batch->rows, batch->now_ms);
		holdings_take(&batch->rows);
		running_jobs_take(batch, now);
		list_splice(&batch->rows, &history.queue);
		history.event_batched_at = list_empty(&batch->rows) ? 0 : history.event_queued_at;
		history.event_queued_at = 0;
	}
	history.started_at = now;
	if (list_empty(&batch->rows) && !batch->tidy && !batch->all_running &&
	    !*history.error.text && !writer.last &&
	    writer.database.merge_result != SQLITE_INTERRUPT)
		return;

	history.tidied_at = batch->tidy ? now : history.tidied_at;
	writer_thread_start();
	if (!history.writing)
		gq_error_set(&history.error, "cannot keep the history: out of memory or threads");
}

static struct timespec deadline_in(int64_t ms)
{
	int64_t at = gq_wall_ms() + ms;

	return (struct timespec){ at / 1000, at % 1000 * 1000000 };
}

/* Returns whether the thread has ended by @deadline. */
static bool writer_join(const struct timespec *deadline)
{
	if (history.writing && !pthread_timedjoin_np(history.thread, NULL, deadline))
		writer_finish();
	return !history.writing;
}

/* Makes job ids go on from the history's. If the disk is slow, they do so once it has answered. */
static void job_ids_continue(void)
{
	struct timespec deadline = deadline_in(START_MS);

	writer.first = true;
	writer_thread_start();
	if (!history.writing)
		writer.first = false;
	else if (!writer_join(&deadline))
		history.started_at = gq_now_ms();
}

void history_init(void)
{
	struct socket_file_path link = socket_file_path(GQ_HISTORY_LINK);

	if (!*settings.state_dir ||
	    !gq_history_path(&settings.site, settings.state_dir, writer.database.path)) {
		writer.database.path[0] = '\0';
		gq_error_set(&history.error, "cannot keep the history: there is no state folder");
	}
	/*
	 * The tool follows this link, daemon or not, since its variables may name another folder.
	 */
	unlink(link.str);
	if (!settings.personal && *writer.database.path && symlink(writer.database.path, link.str))
		log_line("cannot make %s: %s", link.str, strerror(errno));
	if (*writer.database.path)
		job_ids_continue();
}

void history_tick(void)
{
	bool urgent;

	if (!*writer.database.path)
		return;
	if (history.writing && !pthread_tryjoin_np(history.thread, NULL))
		writer_finish();

	/* Queued rows are written at once, because somebody may be about to run "why". */
	urgent = (!list_empty(&history.queue) || history.event_queued_at) && !*history.error.text;
	if (!history.writing && (urgent || gq_now_ms() - history.started_at >= WRITE_MS))
		writer_start();
}

/* Has the next batch hold all use up to now, and not only up to the last tick. */
static void figures_update(void)
{
	last_hour_update();
	totals_advance();
	holdings_catch_up();
}

void history_stop(void)
{
	struct timespec deadline = deadline_in(STOP_MS);

	if (!*writer.database.path || !writer_join(&deadline))
		return;
	figures_update();
	writer.last = true;
	writer_start();
	writer_join(&deadline);
}

const char *history_warning(void)
{
	if (history.writing && gq_now_ms() - history.started_at > STUCK_MS)
		return "cannot keep the history: its disk does not answer";
	if (*history.error.text)
		return history.error.text;
	return *history.loss.text ? history.loss.text : NULL;
}

void history_add_record(const json_t *record, enum row_kind kind)
{
	AUTO_FREE char *text = json_dumps(record, JSON_COMPACT);
	struct row row = {
		.kind = kind,
		.uid = json_integer_value(json_object_get(record, "uid")),
		.time_ms = json_integer_value(json_object_get(record, "time_ms")),
		.key = json_string_value(json_object_get(record, "key")),
		.pid = json_integer_value(json_object_get(record, "pid")),
		.job = json_string_value(json_object_get(record, "job")),
		.slurm_job = json_integer_value(json_object_get(record, "slurm_job")),
		.record = text,
	};

	if (text && strlen(text) <= RECORD_SIZE_MAX)
		rows_add(&history.queue, &row);
}

void history_job_ended(const struct job *job)
{
	if (job->request.trial)
		return;
	job_row_add(&history.queue, job, job_has_started(job) ? ROW_JOB : ROW_UNSTARTED);
	/* "jobs --all" waits for this row as "log" does for an event, which a flood may lack. */
	history.event_queued_at = history.event_queued_at ?: gq_now_ms();
}

void history_policy_changed(const struct user *by, const char *what)
{
	char change[CHANGE_SIZE];
	struct row row = {
		.kind = ROW_CHANGE,
		.uid = by ? (int64_t)by->identity.user.id : ROW_NOBODY,
		.time_ms = gq_wall_ms(),
		.name = by ? by->name : NULL,
		.change = change,
	};

	gq_text_copy(change, what, sizeof(change));
	rows_add(&history.queue, &row);
}

void history_add_event(const struct event_entry *entry)
{
	struct gq_job_name job = gq_job_name(entry->job);
	const struct user *user = entry->uid < 0 ? NULL : user_find((uid_t)entry->uid);
	struct row row = {
		.kind = ROW_EVENT,
		.uid = entry->uid,
		.gid = entry->gid,
		.left_out = entry->except,
		.time_ms = entry->time_ms,
		.event = entry->name,
		.name = *entry->user ? entry->user : NULL,
		.pid = entry->pid,
		.job = entry->job ? job.str : NULL,
		.gpu = entry->gpu,
		.record = entry->sentence,
		.cause = *entry->cause ? entry->cause : NULL,
		.author = *entry->by ? entry->by : NULL,
		.count = (int64_t)entry->repeats + 1,
		.echo = entry->echo,
		.sort = entry->sort,
	};

	if (user)
		totals_add_name(&history.queue, user);
	rows_add(&history.queue, &row);
	history.event_queued_at = history.event_queued_at ?: gq_now_ms();
}

static int sync_timer_expired(sd_event_source *source, uint64_t usec, void *arg)
{
	history_tick();
	on_figures_changed();
	return 0;
}

void history_catch_up(int64_t now)
{
	figures_update();
	if (*writer.database.path)
		history.event_queued_at = history.event_queued_at ?: now;
}

bool history_sync(int64_t at)
{
	int64_t oldest = history.event_batched_at ?: history.event_queued_at;

	if (!oldest || oldest > at || *history.error.text ||
	    (!history.sync_timer && loop_add_timer(&history.sync_timer, sync_timer_expired)))
		return true;
	history_tick();
	loop_set_timer_by(history.sync_timer, gq_now_ms() + SYNC_MS);
	return false;
}
