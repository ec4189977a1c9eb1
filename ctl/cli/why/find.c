/* SPDX-License-Identifier: MIT */
#include "ctl/cli/why/find.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/os/task.h"
#include "core/types/jobid.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/why/end.h"

/* The daemon is dead or hung. We have said so, and do not ask it again. */
static bool daemon_down;

bool daemon_was_down(void)
{
	return daemon_down;
}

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

bool shell_chooses_gpus(void)
{
	return getenv(GQ_ENV_VISIBLE) && !gq_visible_is_pin();
}

void record_read_current(struct record *record, const json_t *json)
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

json_int_t record_time(const json_t *json)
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

json_t *records_gather(const struct gq_site *site, struct history_filter filter,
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

json_t *records_find(const struct gq_site *site, struct history_filter filter)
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

json_t *latest_find(const struct gq_site *site, struct history_filter filter, const json_t *failure)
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

json_t *daemon_ask_quietly(const struct gq_site *site, json_t *request)
{
	if (!daemon_down)
		return daemon_ask(site, request, false, NULL);
	json_decref(request);
	return NULL;
}
