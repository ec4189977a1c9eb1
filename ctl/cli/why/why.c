/* SPDX-License-Identifier: MIT */
/*
 * gpuquota why: find the record that the user means, in the daemon or the history, and explain it.
 *
 * Records stay JSON while we choose among them. Only one that is to be explained is read into a
 * struct record.
 */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/os/task.h"
#include "core/types/jobid.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/cells.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/history.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/why/advice.h"
#include "ctl/cli/why/diagnose.h"
#include "ctl/cli/why/end.h"
#include "ctl/cli/why/print.h"

#define WHY_VERSION 1
#define RECORDS_MAX 200
#define LISTED_MAX 20

/*
 * A failure that ended a process is preferred to a newer one from which a process recovered, unless
 * it is this much older.
 */
#define FATAL_LEAD_MS (INT64_C(24) * 3600 * 1000)

struct options {
	struct history_filter filter;
	bool as_json, list;
};

/* The records that answer one question. Any may be NULL. */
struct answer {
	const json_t *main;    /* a process's record, or an end */
	const json_t *result;  /* of the job that @main is in, or that is asked about */
	const json_t *earlier; /* a failure or an end that the answer should not hide */
};

/* The daemon is dead or hung. We have said so, and do not ask it again. */
static bool daemon_down;

/* If /proc is mounted with hidepid, only kill() tells whether a process exists. */
static bool has_ended(const json_t *process)
{
	pid_t pid = (pid_t)field_number(process, "pid");
	uint64_t start = field_number(process, "start_ticks");
	struct gq_task stat;

	if (pid <= 0)
		return false;
	if (gq_task_stat(pid, &stat))
		return kill(pid, 0) && errno == ESRCH;
	return stat.state == 'Z' || (start && stat.start != start);
}

/*
 * The record of an end says "running" for good, and so does the history if the daemon stopped
 * before the process did. The end of a job without members goes by the job's keeper.
 */
static void outcome_update(json_t *json)
{
	if (field_is(json, "outcome", "running") &&
	    has_ended(json_object_get(json, "keeper") ?: json))
		json_object_set_new(json, "outcome", json_string("exited"));
}

static void holder_update(struct record_holder *holder, const json_t *json)
{
	field_for_each(survivor, json, "survivors")
		if (!holder->living_survivor && !has_ended(survivor))
			holder->living_survivor = (int)field_number(survivor, "pid");
	holder->ended =
		holder->dead ? *holder->survivors && !holder->living_survivor : has_ended(json);
}

static bool shell_chooses_gpus(void)
{
	return getenv(GQ_ENV_VISIBLE) && !gq_visible_is_pin();
}

/*
 * Reads a record, and adds what has changed since, because a command that we advise must work now.
 */
static void record_read_current(struct record *record, const json_t *json)
{
	record_read(record, json);
	for (size_t i = 0; i < record->holder_count; i++)
		holder_update(&record->holders[i],
			      json_array_get(json_object_get(json, "holders"), i));
	if (record->self.dead)
		holder_update(&record->self, json_object_get(json, "self"));
	record->booker.ended = has_ended(json_object_get(json, "booker"));
	record->shell_chooses_gpus = shell_chooses_gpus();
}

/* Returns the time by which records are sorted. One from the future counts as the oldest. */
static json_int_t record_time(const json_t *json)
{
	return field_number(json, "time_ms") > history_future_ms() ? 0 :
								     field_number(json, "time_ms");
}

/* Inserts a record into @records, which has the newest first, unless its key is there already. */
static void records_add(json_t *records, json_t *json)
{
	json_t *other;
	size_t i, at = 0;

	json_array_foreach(records, i, other) {
		if (json_equal(json_object_get(other, "key"), json_object_get(json, "key")))
			return;
		at += record_time(other) >= record_time(json);
	}
	json_array_insert(records, at, json);
}

static json_t *request_json(const struct history_filter *filter)
{
	return json_pack("{ss ss* so* so* so*}", "verb", "why", "job", filter->job, "latest",
			 filter->uid >= 0 && !filter->failed ? json_true() : NULL, "pid",
			 filter->pid > 0 ? json_integer(filter->pid) : NULL, "uid",
			 filter->uid >= 0 ? json_integer(filter->uid) : NULL);
}

static void outage_note(const struct gq_site *site, const char *state)
{
	daemon_down = true;
	print_error(0, "the daemon at %s is %s%s", site->socket, state,
		    daemon_is_awaited(site) ? "; " PROGRAMS_WAIT : "");
	print_error(0, "failures since then are not recorded, and running programs are not seen. "
		       "This answer is from the history, and may be about an earlier program.");
}

/* Asks the daemon, if it is up. Returns false if it has failed in another way than by an outage. */
static bool daemon_records(const struct gq_site *site, const struct history_filter *filter,
			   json_t **reply)
{
	struct gq_error error;
	int ret;

	if (daemon_down)
		return true;
	if (daemon_is_absent(site)) {
		/* A personal daemon leaves when it is idle, and takes its socket with it. */
		if (site->system || !access(site->socket, F_OK))
			outage_note(site, "down");
		return true;
	}
	ret = daemon_try(site, request_json(filter), false, reply, &error);
	if (ret == -EHOSTDOWN)
		outage_note(site, "down (it is not answering)");
	else if (ret)
		print_error(0, "%s", error.text);
	return !ret || daemon_down;
}

/* No record has titles, because records are stored. The daemon may still know them. */
static void titles_add(const struct gq_site *site, const json_t *records)
{
	json_auto_t *processes = json_array();

	rows_for_each(json, records) {
		json_array_append(processes, json_object_get(json, "self"));
		json_array_extend(processes, json_object_get(json, "holders"));
	}
	daemon_add_titles(site, processes);
}

/*
 * Returns the matching records of the daemon and of the history; either source will do without the
 * other. Returns NULL if a source failed and nothing was found. If the daemon answers, @charged_uid
 * gets the uid to which it charges the filter's user, or else the caller.
 */
static json_t *records_gather(const struct gq_site *site, struct history_filter filter,
			      int64_t *charged_uid)
{
	json_auto_t *records = json_array(), *reply = NULL, *stored = NULL;
	struct gq_error error;
	bool failed = !daemon_records(site, &filter, &reply);
	json_t *json;
	size_t i;

	json_array_foreach(json_object_get(reply, "cases"), i, json) {
		if (record_is_end(json))
			outcome_update(json);
		records_add(records, json);
	}
	if (reply)
		*charged_uid = field_number(reply, "uid");
	if (reply && filter.uid >= 0)
		filter.uid = *charged_uid;

	stored = history_failures(site, &filter, &error);
	if (!stored) {
		print_error(0, "%s", error.text);
		failed = true;
	}
	json_array_foreach(stored, i, json) {
		outcome_update(json);
		records_add(records, json);
	}
	if (reply)
		titles_add(site, records);
	return failed && !json_array_size(records) ? NULL : json_incref(records);
}

/*
 * Returns the records that @filter means. A job's bare number means the caller's own job if there
 * is one, then Slurm's job of that number, and only then somebody else's job.
 */
static json_t *records_find(const struct gq_site *site, struct history_filter filter)
{
	uint64_t id = gq_job_id_parse(filter.job ?: ""), slurm_id = gq_job_as_slurm(id);
	struct gq_job_name name = gq_job_name(id), slurm_name = gq_job_name(slurm_id);
	int64_t charged_uid = getuid();
	json_auto_t *records = NULL, *slurm_records = NULL;

	filter.job = id ? name.str : NULL;
	records = records_gather(site, filter, &charged_uid);
	if (!records || !slurm_id || slurm_id == id || rows_find(records, "uid", charged_uid))
		return json_incref(records);
	filter.job = slurm_name.str;
	slurm_records = records_gather(site, filter, &charged_uid);
	return json_incref(json_array_size(slurm_records) ? slurm_records : records);
}

/*
 * Returns the record of the user's latest process, if that has had no failure and started after
 * @failure, which may be NULL. Otherwise returns NULL.
 */
static json_t *latest_find(const struct gq_site *site, struct history_filter filter,
			   const json_t *failure)
{
	json_int_t after = failure ? record_time(failure) : -1;
	json_auto_t *records = NULL;
	json_t *json, *latest = NULL;
	int64_t charged_uid;
	size_t i;

	filter.failed = false;
	filter.limit = 1;
	records = records_gather(site, filter, &charged_uid);
	json_array_foreach(records, i, json) {
		if (field_text(json, "cause") || record_is_result(json) ||
		    field_number(json, "opened_ms") <= after ||
		    json_is_false(json_object_get(json, "tracked")))
			continue;
		latest = json;
		after = field_number(json, "opened_ms");
	}
	return json_incref(latest);
}

/*
 * Whether to explain the record @json in place of the newer @best. A failure goes before none, a
 * fatal failure before one that the process survived, and with no failure the larger process wins.
 */
static bool is_better(const json_t *json, const json_t *best)
{
	struct record record, other;

	if (!field_text(json, "cause") != !field_text(best, "cause"))
		return field_text(json, "cause");
	if (field_text(json, "cause"))
		return field_is(best, "outcome", "recovered") &&
		       !field_is(json, "outcome", "recovered") &&
		       (uint64_t)field_number(best, "time_ms") - field_number(json, "time_ms") <
			       FATAL_LEAD_MS;
	if (field_number(json, "pid") == field_number(best, "pid"))
		return false;
	record_read(&record, json);
	record_read(&other, best);
	return record.peak > other.peak;
}

/* Chooses among the records that are not results. Nothing older than an end is preferred. */
static const json_t *record_choose(const json_t *records, const struct history_filter *filter)
{
	const json_t *best = NULL, *json;
	size_t i;

	json_array_foreach(records, i, json) {
		if (record_is_result(json))
			continue;
		best = best ?: json;
		/* A pid means the latest process that had it. */
		if (filter->pid > 0 &&
		    field_number(json, "start_ticks") != field_number(best, "start_ticks"))
			continue;
		if (record_is_end(json))
			return field_text(best, "cause") ? best : json;
		if (is_better(json, best))
			best = json;
	}
	return best;
}

/* Returns the result of the job @id among @records, or NULL. */
static const json_t *result_find(const json_t *records, const char *id)
{
	rows_for_each(json, records)
		if (id && record_is_result(json) && field_is(json, "job", id))
			return json;
	return NULL;
}

/* Returns the record of the largest process among @records that has had no failure, or NULL. */
static const json_t *largest_find(const json_t *records)
{
	const json_t *best = NULL;

	rows_for_each(json, records)
		if (!record_is_result(json) && !field_text(json, "cause") &&
		    (!best || is_better(json, best)))
			best = json;
	return best;
}

/* Whether @json is a failure that its process did not get over, or an end. */
static bool is_fatal(const json_t *json)
{
	return field_text(json, "cause") && !field_is(json, "outcome", "recovered");
}

static bool is_own_kill(const json_t *json)
{
	return field_is(json, "cause", gq_result_word(GQ_RESULT_KILLED)) &&
	       field_is(json, "by", field_text(json, "user") ?: "");
}

/* Returns what went wrong last in the day before @latest, or NULL. */
static const json_t *trouble_before(const json_t *records, const json_t *latest)
{
	rows_for_each(json, records)
		if (json != latest && record_time(json) <= record_time(latest) &&
		    record_time(latest) - record_time(json) < FATAL_LEAD_MS && !is_own_kill(json) &&
		    (is_fatal(json) || record_is_mishap(json)))
			return json;
	return NULL;
}

/*
 * Chooses the answer from @records, and sets *@of_job to the records of its job. A job that has
 * failed is itself the answer if that is the latest news, unless one of its records explains it.
 */
static struct answer answer_choose(const struct gq_site *site, const json_t *records,
				   const struct history_filter *filter, json_t **of_job)
{
	struct history_filter job_filter = { .uid = -1, .pid = -1, .limit = RECORDS_MAX };
	const json_t *newest = json_array_get(records, 0), *chosen = record_choose(records, filter);
	bool by_job = record_is_result(newest) && (record_is_mishap(newest) || !chosen);
	struct answer answer = { .main = chosen };
	int64_t charged_uid;

	job_filter.job = field_text(by_job ? newest : chosen, "job");
	if (job_filter.job)
		*of_job = records_gather(site, job_filter, &charged_uid);
	answer.result = by_job ? newest : result_find(*of_job, job_filter.job);
	if (!by_job) {
		/* Users often kill what is left of work that has failed. */
		answer.earlier = is_own_kill(chosen) ? trouble_before(records, chosen) : NULL;
		return answer;
	}
	answer.main = record_choose(*of_job, &job_filter);
	if (is_fatal(answer.main))
		return answer;
	answer.main = largest_find(*of_job);
	answer.earlier = trouble_before(records, newest);
	return answer;
}

static json_t *holders_json(const struct record *record)
{
	json_t *list = json_array();

	for_each_holder(holder, record)
		json_array_append_new(
			list, json_pack("{si ss ss ss? sI s[s*s*s*s*s*]}", "pid", holder->pid,
					"user", holder->user, "command", holder->command, "title",
					holder->title, "current", (json_int_t)holder->bytes,
					"flags", holder->dead ? "dead" : NULL,
					holder->stopped_ms ? "stopped" : NULL,
					holder->stray_context ? "stray_context" : NULL,
					holder->idle_ms ? "idle" : NULL,
					holder->orphan ? "orphan" : NULL));
	return list;
}

/* In JSON the advice ends with the command, so that it is whole without the field "command". */
static json_t *findings_json(const struct findings *findings)
{
	json_t *list = json_array();

	for (size_t i = 0; i < findings->count; i++) {
		const struct finding *finding = &findings->list[i];
		const char *command = *finding->command ? finding->command : NULL;

		json_array_append_new(list, json_pack("{ss ss ss++ ss?}", "kind", finding->kind,
						      "text", finding->text, "advice",
						      finding->advice, command ? " " : "",
						      finding->command, "command", command));
	}
	return list;
}

static json_t *notes_json(const struct record *record)
{
	json_t *list = json_array();
	struct notes notes;

	advice_notes(record, &notes);
	for (size_t i = 0; i < notes.count; i++)
		json_array_append_new(list, json_string(notes.list[i]));
	return list;
}

static void field_copy(json_t *to, const json_t *from, const char *key)
{
	json_object_set(to, key, json_object_get(from, key) ?: json_null());
}

/*
 * Returns what --json prints for @chosen. What its records lack is null or empty. The notes are
 * about @latest, unless that is NULL.
 */
static json_t *answer_json(struct answer chosen, const struct record *latest)
{
	static const char *const copied[] = { "time",     "pid",       "user",      "job",
					      "gpu",      "requested", "cause",     "message",
					      "failures", "outcome",   "slurm_job", "container",
					      "retries",  "by",        "sudo_user", "rule" };
	const json_t *json = chosen.main ?: chosen.result;
	json_t *answer = json_pack("{si}", "version", WHY_VERSION);
	struct findings findings;
	struct record record;

	record_read_current(&record, json);
	if (record_is_end(json))
		end_diagnose(json, &findings);
	else
		diagnose(&record, &findings);
	for (size_t i = 0; i < ARRAY_SIZE(copied); i++)
		field_copy(answer, json, copied[i]);
	field_copy(answer, json_object_get(json, "self"), "title");
	field_copy(answer, chosen.result, "result");
	field_copy(answer, chosen.result, "exit_code");
	field_copy(answer, chosen.result, "signal");
	json_object_update_new(
		answer,
		json_pack("{ss? so? so? so? so so so ss? ss?}", "command",
			  json ? record.self.command : NULL, "current",
			  json ? json_integer((json_int_t)record.self.bytes) : NULL, "peak",
			  json ? json_integer((json_int_t)record.peak) : NULL, "max",
			  record.has_limit ? json_integer((json_int_t)record.limit.max) : NULL,
			  "holders", holders_json(&record), "findings", findings_json(&findings),
			  "notes", notes_json(latest ?: &record), "framework",
			  gq_framework_name(record.self.framework), "allocator",
			  gq_allocator_name(record.self.allocator)));
	return answer;
}

static void earlier_print(const json_t *json)
{
	struct gq_text what = GQ_TEXT(64);

	if (field_text(json, "job"))
		gq_text_add(&what, "job %s", field_text(json, "job"));
	else
		gq_text_add(&what, "pid %d", (int)field_number(json, "pid"));
	putchar('\n');
	print_paragraph("", "Before that, %s went wrong at %s: see 'gpuquota why --list'.",
			what.buf, date_for_people(field_text(json, "time") ?: "").text);
}

/* A job's result comes first, unless a failure or an end explains it. */
static void records_print(struct answer answer)
{
	bool result_leads = answer.result && !field_text(answer.main, "cause");
	struct findings findings;
	struct record record;

	record_read_current(&record, answer.main);
	record.job_went_wrong =
		answer.result && !field_is(answer.result, "result", gq_result_word(GQ_RESULT_OK));
	if (result_leads)
		result_print(answer.result, record_has_pool(&record));
	if (result_leads && answer.main)
		putchar('\n');
	if (record_is_end(answer.main)) {
		end_print(answer.main, &record);
	} else if (answer.main) {
		diagnose(&record, &findings);
		print_record(&record, &findings);
	}
	if (answer.result && !result_leads && !is_fatal(answer.main)) {
		putchar('\n');
		result_print(answer.result, record_has_pool(&record));
	}
	if (answer.earlier)
		earlier_print(answer.earlier);
}

/* Prints @answer for people, after a word on @latest, which may be NULL. */
static void answer_print(struct answer answer, const struct record *latest)
{
	const json_t *json = answer.main ?: answer.result;

	if (latest)
		print_latest_record(latest, json);
	else if (!json && daemon_down)
		puts("No out-of-memory failure is on record from before the daemon went down.");
	else if (!json)
		puts("No out-of-memory failure is on record, and no program that used a GPU. Only\n"
		     "programs under gpuquota are seen, as with 'gpuquota run -- COMMAND'.");
	records_print(answer);
}

/* Takes over @request. Returns the reply, or NULL with no message. It starts no daemon. */
static json_t *daemon_ask_quietly(const struct gq_site *site, json_t *request)
{
	if (!daemon_down)
		return daemon_ask(site, request, false, NULL);
	json_decref(request);
	return NULL;
}

/* CUDA's runtime turns down a device that is not there by itself, so no failure is recorded. */
static void shown_gpus_note(const struct gq_site *site)
{
	json_auto_t *reply = daemon_ask_quietly(site, json_pack("{ss}", "verb", "gpus"));
	size_t shown = json_array_size(json_object_get(reply, "shown"));
	size_t all = json_array_size(json_object_get(reply, "uuids"));

	if (shown && shown < all && !shell_chooses_gpus())
		print_shown_gpus(shown, all);
}

static int no_such_job_print(const struct gq_site *site, const char *id)
{
	json_auto_t *job =
		daemon_ask_quietly(site, json_pack("{ss ss}", "verb", "job_show", "id", id));

	if (field_text(job, "waiting_for"))
		return print_error(EXIT_FAILURE, "job %s has not started; it waits for %s", id,
				   field_text(job, "waiting_for"));
	return print_error(EXIT_FAILURE, "no process of job %s is on record", id);
}

static int explain(const struct gq_site *site, const json_t *records, const struct options *options)
{
	const struct history_filter *filter = &options->filter;
	json_auto_t *of_job = NULL;
	struct answer answer = answer_choose(site, records, filter, &of_job);
	const json_t *json = field_text(answer.main, "cause") ? answer.main :
			     answer.result                    ?:
								answer.main;
	json_auto_t *latest_json = filter->failed ? latest_find(site, *filter, json) : NULL;
	struct record latest;
	bool mention;

	if (!json && filter->job)
		return no_such_job_print(site, filter->job);
	if (!json && filter->pid > 0 && args_pid_is_own_job(site, (pid_t)filter->pid))
		return print_error(EXIT_FAILURE, "pid %d is not on record; did you mean --job %d?",
				   (int)filter->pid, (int)filter->pid);
	if (!json && filter->pid > 0)
		return print_error(
			EXIT_FAILURE,
			"pid %d is not on record as having used a GPU; for a job, write --job %d",
			(int)filter->pid, (int)filter->pid);
	/* The user may be asking about a later failure, inside a pool, which we could not see. */
	record_read(&latest, latest_json);
	mention = latest_json && (!json || record_has_pool(&latest));
	if (options->as_json)
		json_print_new(answer_json(answer, mention ? &latest : NULL));
	else
		answer_print(answer, mention ? &latest : NULL);
	if (!options->as_json && filter->uid == getuid() && !record_is_end(json) &&
	    (!json || (record_is_result(json) ? record_is_mishap(json) && answer.main :
						latest_json != NULL)))
		shown_gpus_note(site);
	return EXIT_SUCCESS;
}

static void cell_kind(struct gq_text *cell, const json_t *row, const char *key)
{
	cell_text(cell, json_array_get(json_object_get(row, key), 0), "kind");
}

static void cell_gpu(struct gq_text *cell, const json_t *row, const char *key)
{
	if (json_is_integer(json_object_get(row, key)))
		cell_number(cell, row, key);
}

/* A job that failed by itself has no cause. */
static void cell_cause(struct gq_text *cell, const json_t *row, const char *key)
{
	if (field_text(row, key))
		cell_text(cell, row, key);
	else
		cell_result(cell, row, "result");
}

/* Whether @json is a job's mishap that none of @records explains. */
static bool is_unexplained(const json_t *json, const json_t *records)
{
	if (!record_is_mishap(json))
		return false;
	rows_for_each(other, records)
		if (is_fatal(other) && field_is(other, "job", field_text(json, "job") ?: ""))
			return false;
	return true;
}

static int list_print(const json_t *records, bool as_json)
{
	static const struct column columns[] = {
		{ "TIME", "time", cell_time, 0 },
		{ "PID", "pid", cell_number_or_blank, RIGHT },
		{ "JOB", "job", cell_text, RIGHT },
		{ "COMMAND", "command", cell_title, SHRINK | TITLE },
		{ "GPU", "gpu", cell_gpu, RIGHT },
		{ "ASKED", "requested", cell_size_or_blank, RIGHT | DROPPABLE },
		{ "CAUSE", "cause", cell_cause, 0 },
		{ "OUTCOME", "outcome", cell_text, 0 },
		{ "FINDING", "findings", cell_kind, 0 },
		{ 0 },
	};
	json_auto_t *rows = json_array();
	json_t *json;
	size_t i;

	json_array_foreach(records, i, json) {
		struct answer answer = { .main = field_text(json, "cause") ? json : NULL,
					 .result = result_find(records, field_text(json, "job")) };

		if ((answer.main || is_unexplained(json, records)) &&
		    json_array_size(rows) < (as_json ? RECORDS_MAX : LISTED_MAX))
			json_array_append_new(rows, answer_json(answer, NULL));
	}
	if (as_json)
		json_print_new(json_pack("{si sO}", "version", WHY_VERSION, "failures", rows));
	else if (!json_array_size(rows))
		puts("no failures");
	else if (table_print(columns, rows))
		return print_error(EXIT_FAILURE, "cannot print the table");
	return EXIT_SUCCESS;
}

static int options_parse(int argc, char **argv, struct options *options)
{
	static const struct option known[] = {
		{ "job", required_argument, NULL, 'j' },
		{ "user", required_argument, NULL, 'u' },
		{ "list", no_argument, NULL, 'l' },
		{ "json", no_argument, NULL, 'J' },
		OPTIONS_END,
	};
	struct history_filter *filter = &options->filter;
	const char *user = NULL;
	char name[GQ_NAME_SIZE];
	uint32_t uid = getuid();
	int letter;

	while ((letter = option_next(&verb_why, argc, argv, ":hj:u:lJ", known)) > 0) {
		filter->job = letter == 'j' ? optarg : filter->job;
		user = letter == 'u' ? optarg : user;
		options->list |= letter == 'l';
		options->as_json |= letter == 'J';
	}
	if (argc - optind + !!filter->job + !!user > 1)
		return print_usage_error(&verb_why, "give one of a pid, --job and --user");
	if (optind < argc) {
		filter->pid = args_parse_pid(argv[optind]);
		if (!filter->pid)
			return print_usage_error(&verb_why, "'%s' is not a pid", argv[optind]);
		return 0;
	}
	if (filter->job && !gq_job_id_parse(filter->job))
		return print_usage_error(&verb_why, "'%s' is not a job's id", filter->job);
	if (filter->job)
		return 0;
	if (user && args_parse_user(user, &uid, name))
		return EXIT_FAILURE;
	filter->failed = true;
	filter->uid = uid;
	return 0;
}

static int why_main(int argc, char **argv)
{
	struct options options = { .filter = { .uid = -1, .pid = -1, .limit = RECORDS_MAX } };
	int status = options_parse(argc, argv, &options);
	struct gq_error error;
	struct gq_site site;
	json_auto_t *records = NULL;

	if (status)
		return status;
	if (site_find(&site, &error))
		return print_error(EXIT_FAILURE, "%s", error.text);
	records = records_find(&site, options.filter);
	if (!records)
		return EXIT_FAILURE;
	if (options.list)
		return list_print(records, options.as_json);
	return explain(&site, records, &options);
}

const struct verb verb_why = {
	.name = "why",
	.summary = "explain why work failed or was ended",
	.help = "Usage: gpuquota why [PID | --job ID | --user USER] [--list] [--json]\n"
		"\n"
		"Explains the latest bad thing that happened to your work: memory ran out, it was\n"
		"ended by a rule or a person, or a job failed or was not started. It gives the\n"
		"cause and what to do next. A PID means that process, alive or dead.\n"
		"\n"
		"  -j, --job ID     what became of that job;\n"
		"                   Slurm's is slurm-ID, or ID if you have no such job\n"
		"  -u, --user USER  the latest for that user\n"
		"  -l, --list       list the latest failures and ends\n"
		"  -J, --json       for scripts\n"
		"\n"
		"Example:\n"
		"  gpuquota run -- python train.py || gpuquota why\n",
	.main = why_main,
};
