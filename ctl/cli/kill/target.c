/* SPDX-License-Identifier: MIT */
#include "ctl/cli/kill/target.h"

#include <stdlib.h>

#include "core/os/task.h"
#include "core/os/title.h"
#include "core/site/site.h"
#include "core/util/units.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/verb.h"

/* Appends @value to the list @key of @row, unless it is there already. */
static void row_add_once(json_t *row, const char *key, json_t *value)
{
	field_for_each(item, row, key)
		if (json_equal(item, value))
			return;
	json_array_append(json_object_get(row, key), value);
}

/*
 * Starts a target from @source, the status's row of a job or a process. The target has room for
 * @member_max members.
 */
static struct target *target_new(const json_t *source, bool is_job, size_t member_max)
{
	static const char *const copied[] = { "title", "login", "run_ms", "wait_ms", "idle_ms" };
	struct target *target = calloc(1, sizeof(*target) + member_max * sizeof(*target->members));
	const char *command = field_text(source, "name") ?: field_text(source, "command");
	const char *title = field_text(source, "name") ? NULL : field_text(source, "title");
	const char *job = field_text(source, is_job ? "id" : "job");
	struct gq_brief_title shown;

	if (!target)
		return NULL;
	list_init(&target->node);
	target->is_job = is_job;
	command = command ?: "?";
	shown = gq_title_brief(title ?: command);
	if (!field_is(source, "login", field_text(source, "user") ?: ""))
		gq_format(target->login, sizeof(target->login), "%s",
			  field_text(source, "login") ?: "");
	gq_format(target->user, sizeof(target->user), "%s", field_text(source, "user") ?: "?");
	gq_format(target->job, sizeof(target->job), "%s", job ?: "");
	if (is_job)
		gq_format_clean(target->name, sizeof(target->name), "job %s (%s) of %s",
				target->job, shown.str, target->user);
	else
		gq_format_clean(target->name, sizeof(target->name), "pid %d (%s) of %s",
				(int)field_number(source, "pid"), shown.str, target->user);
	target->row =
		json_pack("{ss sO? ss? ss ss s[] si s[] s[]}", "kind", is_job ? "job" : "process",
			  "pid", json_object_get(source, "pid"), "job", job, "user", target->user,
			  "command", command, "gpus", "current", 0, "flags", "survivors");
	for (size_t i = 0; i < ARRAY_SIZE(copied); i++)
		if (json_object_get(source, copied[i]))
			json_object_set(target->row, copied[i], json_object_get(source, copied[i]));
	/* A job's name, which stands in "command", goes before its title. */
	if (field_text(source, "name"))
		json_object_set_new(target->row, "title", json_null());
	return target;
}

static struct gq_task_id id_of(const json_t *row)
{
	return (struct gq_task_id){ (pid_t)field_number(row, "pid"),
				    field_number(row, "start_ticks") };
}

static size_t members_max(const json_t *processes)
{
	size_t count = json_array_size(processes);

	rows_for_each(row, processes)
		count += json_array_size(json_object_get(row, "survivors"));
	return count;
}

static void id_add(struct target *target, struct gq_task_id id)
{
	for (size_t i = 0; i < target->member_count; i++)
		if (gq_task_id_equal(target->members[i], id))
			return;
	target->members[target->member_count++] = id;
}

/* The status has a row for each process and GPU. This adds one such row to @target. */
static void member_add(struct target *target, const json_t *process)
{
	row_add_once(target->row, "gpus", json_object_get(process, "gpu"));
	if (!row_has_flag(process, "dead"))
		id_add(target, id_of(process));
	field_for_each(survivor, process, "survivors") {
		id_add(target, id_of(survivor));
		row_add_once(target->row, "survivors", json_object_get(survivor, "pid"));
	}
}

static void current_set(struct target *target, uint64_t bytes)
{
	target->current = bytes;
	json_object_set_new(target->row, "current", json_integer((json_int_t)bytes));
}

/* Puts the survivors in the name of the dead @target, since they get the signals. */
static void dead_name(struct target *target)
{
	char name[sizeof(target->name)], more[32] = "";

	if (!target->member_count)
		return;
	memcpy(name, target->name, sizeof(name));
	if (target->member_count > 1)
		gq_format(more, sizeof(more), " and %zu more", target->member_count - 1);
	gq_format_clean(target->name, sizeof(target->name), "survivor %d%s of %s",
			target->members[0].pid, more, name);
}

struct target *target_of_row(const json_t *status, const json_t *chosen)
{
	const json_t *processes = json_object_get(status, "processes");
	struct target *target = target_new(chosen, false, members_max(processes));

	if (!target)
		return NULL;
	target->id = id_of(chosen);
	target->dead = row_has_flag(chosen, "dead");
	rows_for_each(row, processes) {
		if (!gq_task_id_equal(id_of(row), target->id))
			continue;
		member_add(target, row);
		current_set(target, target->current + field_number(row, "current"));
		field_for_each(flag, row, "flags")
			row_add_once(target->row, "flags", flag);
	}
	if (target->dead)
		dead_name(target);
	return target;
}

struct target *target_of_process(const json_t *status, pid_t pid)
{
	const json_t *dead = NULL;

	field_for_each(row, status, "processes") {
		bool named = field_number(row, "pid") == pid;

		if ((named && !row_has_flag(row, "dead")) ||
		    rows_find(json_object_get(row, "survivors"), "pid", pid))
			return target_of_row(status, row);
		if (named)
			dead = row;
	}
	return dead ? target_of_row(status, dead) : NULL;
}

/*
 * The daemon does not know when a job's "gpuquota run" started. The process that has its pid now is
 * the right one if it is the parent of the job's keeper.
 */
static struct gq_task_id runner_find(pid_t pid, struct gq_task_id keeper_id)
{
	struct gq_task runner, keeper;

	if (gq_task_stat(pid, &runner) || gq_task_stat(keeper_id.pid, &keeper) ||
	    keeper.parent != pid || keeper.start != keeper_id.start)
		return (struct gq_task_id){ pid, 0 };
	return (struct gq_task_id){ pid, runner.start };
}

/* For a moment after a job has left the queue, there is no command to signal, but only its "run".
 */
static bool is_starting(const struct target *job)
{
	struct gq_task keeper;

	return job->runner.start && !gq_task_stat(job->id.pid, &keeper) &&
	       strcmp(keeper.command, GQ_KEEPER_NAME) != 0 &&
	       strcmp(keeper.command, GQ_KEEPER_AFTER_COMMAND) != 0;
}

static struct target *job_target(const json_t *job, const json_t *processes)
{
	struct target *target = target_new(job, true, members_max(processes));

	if (!target)
		return NULL;
	target->id = (struct gq_task_id){ (pid_t)field_number(job, "keeper"),
					  field_number(job, "keeper_start_ticks") };
	target->runner = runner_find((pid_t)field_number(job, "pid"), target->id);
	target->waiting = field_is(job, "state", "waiting") || is_starting(target);
	/* Unlike the sum of its members, the job's own figure includes the jobs inside it. */
	current_set(target, field_number(job, "current"));
	json_array_append_new(json_object_get(target->row, "flags"),
			      json_string(field_text(job, "state") ?: "running"));
	field_for_each(index, job, "gpus")
		row_add_once(target->row, "gpus", index);
	rows_for_each(process, processes)
		if (field_is(process, "job", target->job))
			member_add(target, process);
	return target;
}

struct target *target_of_job(const json_t *status, const char *id)
{
	field_for_each(job, status, "jobs")
		if (field_is(job, "id", id))
			return job_target(job, json_object_get(status, "processes"));
	return NULL;
}

void target_free(struct target *target)
{
	if (!target)
		return;
	list_del(&target->node);
	json_decref(target->row);
	free(target);
}

void targets_free(struct list *targets)
{
	struct target *target, *next;

	list_for_each_safe(target, next, targets, node)
		target_free(target);
}

bool targets_have(const struct list *targets, const struct target *target)
{
	const struct target *other;

	list_for_each(other, targets, node)
		if (other->is_job == target->is_job && gq_task_id_equal(other->id, target->id))
			return true;
	return false;
}

static bool was_ended(const struct target *target)
{
	return target->outcome == TARGET_ENDED || target->outcome == TARGET_KILLED;
}

void target_note_leftover(struct target *target, const json_t *status)
{
	const json_t *survivor = NULL;

	if (target->is_job || !was_ended(target))
		return;
	field_for_each(row, status, "processes") {
		const json_t *first = json_array_get(json_object_get(row, "survivors"), 0);

		if (!first || !gq_task_id_equal(id_of(row), target->id))
			continue;
		survivor = first;
		target->kept += field_number(row, "current");
	}
	if (target->kept)
		print_error(0, "a forked child of %s keeps %s; 'gpuquota kill %d' frees it",
			    target->name, gq_size_human(target->kept).str, id_of(survivor).pid);
}

/* The user can name a process as well as its job, but its memory is freed only once. */
static bool is_in_ended_job(const struct list *targets, const struct target *target)
{
	const struct target *other;

	list_for_each(other, targets, node)
		if (other != target && other->is_job && was_ended(other) &&
		    !strcmp(other->job, target->job))
			return true;
	return false;
}

uint64_t targets_freed_bytes(const struct list *targets)
{
	const struct target *target;
	uint64_t freed = 0;

	list_for_each(target, targets, node)
		if (was_ended(target) && !is_in_ended_job(targets, target))
			freed += sub_floor(target->current, target->kept);
	return freed;
}

void targets_report(const struct list *targets)
{
	const struct target *target;
	bool any = false;

	list_for_each(target, targets, node) {
		if (target->outcome == TARGET_GONE)
			printf("%s had already gone\n", target->name);
		if (was_ended(target))
			printf("ended %s%s\n", target->name,
			       target->outcome == TARGET_KILLED ? ", with SIGKILL" : "");
		any |= was_ended(target);
	}
	if (any)
		printf("freed %s\n", gq_size_human(targets_freed_bytes(targets)).str);
}
