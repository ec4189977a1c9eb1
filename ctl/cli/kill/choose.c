/* SPDX-License-Identifier: MIT */
#include "ctl/cli/kill/choose.h"

#include <errno.h>
#include <fnmatch.h>
#include <unistd.h>

#include "core/os/title.h"
#include "core/protocol/messages.h"
#include "core/types/jobid.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/kill/target.h"

/* Even a busy process has been seen at work only at the daemon's last look, a second or so ago. */
#define QUIET_MIN_MS 3000

#define OTHERS_LEFT "leaving the work of other users; --all-users includes it"

/* Parses one item of --job, and cuts @item up. Slurm's ids have a hyphen too, and form no range. */
static bool job_range_parse(char *item, struct job_range *range)
{
	char *hyphen = strchr(item, '-');

	*range = (struct job_range){ gq_job_id_parse(item), 0 };
	if (range->first || !hyphen)
		return range->first;
	*hyphen = '\0';
	*range = (struct job_range){ gq_job_id_parse(item), gq_job_id_parse(hyphen + 1) };
	return range->first && range->first <= range->last && !gq_job_slurm(range->last);
}

int choice_add_jobs(struct choice *choice, const char *list, struct gq_error *error)
{
	do {
		struct job_range *jobs =
			reallocarray(choice->jobs, choice->job_count + 1, sizeof(*jobs));
		int len = (int)strcspn(list, ",");
		char item[64];

		if (!jobs)
			return gq_fail(error, -ENOMEM, "out of memory");
		choice->jobs = jobs;
		if (!gq_format(item, sizeof(item), "%.*s", len, list) ||
		    !job_range_parse(item, &jobs[choice->job_count++]))
			return gq_fail(
				error, -EINVAL,
				"'%.*s' is neither an id nor a rising range; write as in 5,6,9-13",
				len, list);
		list += len;
	} while (*list++);
	return 0;
}

/* Returns the daemon's status, with all jobs in place of only the running ones. */
static json_t *status_fetch(const struct gq_site *site, struct gq_error *error)
{
	json_auto_t *status = daemon_ask_verb(site, "status", error);
	json_auto_t *all = status ? daemon_ask_verb(site, "jobs", error) : NULL;

	if (!all)
		return NULL;
	json_object_set(status, "jobs", json_object_get(all, "jobs"));
	return json_incref(status);
}

/* Returns the daemon's name for the user whose processes are meant, or NULL for all users. */
static const char *owner_find(const json_t *status, const struct choice *choice)
{
	json_t *user = rows_find(json_object_get(status, "users"), "uid", choice->uid);

	if (choice->user)
		return field_text(user, "name") ?: choice->user_name;
	return choice->all_users ? NULL : daemon_caller_name(status);
}

static bool is_owned(const char *user, const char *owner)
{
	return !owner || !strcmp(user ?: "", owner);
}

static bool has_job_named(const json_t *status, const char *name, const char *owner)
{
	field_for_each(job, status, "jobs")
		if (field_is(job, "name", name) && is_owned(field_text(job, "user"), owner))
			return true;
	return false;
}

/*
 * Leaves in @status only the jobs whose names match @pattern, and their processes. The very name of
 * one of @owner's jobs is no pattern, so that "lr[1]" does not end "lr1" as well.
 */
static void status_narrow(json_t *status, const char *pattern, const char *owner)
{
	json_t *jobs = json_array(), *processes = json_array();
	json_auto_t *ids = json_object();
	bool exact = has_job_named(status, pattern, owner);

	field_for_each(job, status, "jobs") {
		const char *name = field_text(job, "name") ?: "";

		if ((exact ? strcmp(pattern, name) : fnmatch(pattern, name, 0)) != 0)
			continue;
		json_array_append(jobs, job);
		json_object_set_new(ids, field_text(job, "id"), json_true());
	}
	field_for_each(row, status, "processes")
		if (json_object_get(ids, field_text(row, "job")))
			json_array_append(processes, row);
	json_object_set_new(status, "jobs", jobs);
	json_object_set_new(status, "processes", processes);
}

/* Takes over @target, and adds it unless it is NULL or is in the list already. */
static void target_add(struct list *targets, struct target *target)
{
	if (target && !targets_have(targets, target))
		list_add(targets, &target->node);
	else
		target_free(target);
}

/* Takes over a @target that the command line names, and refuses one that is not @owner's. */
static int named_target_add(struct list *targets, struct target *target, const char *owner,
			    struct gq_error *error)
{
	if (target->dead && !target->member_count) {
		gq_error_set(error,
			     "%s has ended, and no child of it is in sight; " GQ_MESSAGE_FUSER,
			     target->name);
		target_free(target);
		return -ESRCH;
	}
	if (is_owned(target->user, owner)) {
		target_add(targets, target);
		return 0;
	}
	gq_error_set(error, "%s is not %s's; to end it, add --user %s", target->name, owner,
		     target->user);
	target_free(target);
	return -EPERM;
}

/* "gpuquota jobs" shows the pid of a job's "gpuquota run", so that pid stands for the job. */
static struct target *target_of_pid(const json_t *status, pid_t pid)
{
	field_for_each(job, status, "jobs") {
		struct target *target;

		if (field_number(job, "pid") != pid)
			continue;
		target = target_of_job(status, field_text(job, "id") ?: "");
		/* If that "gpuquota run" has died, the pid may be another process's by now. */
		if (target && target->runner.start)
			return target;
		target_free(target);
	}
	return target_of_process(status, pid);
}

/*
 * Only Slurm can end one of its jobs, which may be on other nodes too. A bare number means our own
 * job if @owner has one with that id, and otherwise Slurm's. Returns -ENOENT, with no message, if
 * there is neither.
 */
static int job_add(struct list *targets, const json_t *status, uint64_t id, const char *owner,
		   struct gq_error *error)
{
	struct gq_job_name slurm_name = gq_job_name(gq_job_as_slurm(id));
	struct target *target =
		gq_job_slurm(id) ? NULL : target_of_job(status, gq_job_name(id).str);
	struct target *slurm_job = target_of_job(status, slurm_name.str);
	bool means_slurm = slurm_job && !(target && is_owned(target->user, owner));

	target_free(slurm_job);
	if (means_slurm) {
		target_free(target);
		return gq_fail(error, -EPERM, "job %s is Slurm's; end it with 'scancel %u'",
			       slurm_name.str, (uint32_t)id);
	}
	return target ? named_target_add(targets, target, owner, error) : -ENOENT;
}

/* Adds @owner's jobs in @range. The ids between those of a sweep are other people's, or over. */
static void range_add(struct list *targets, const json_t *status, struct job_range range,
		      const char *owner)
{
	size_t own = 0, others = 0;

	field_for_each(job, status, "jobs") {
		const char *name = field_text(job, "id") ?: "";
		uint64_t id = gq_job_id_parse(name);

		if (id < range.first || id > range.last)
			continue;
		if (is_owned(field_text(job, "user"), owner)) {
			target_add(targets, target_of_job(status, name));
			own++;
		} else {
			others++;
		}
	}
	if (others && !own)
		print_error(0, OTHERS_LEFT);
}

/* A job that has just ended by itself must not save the rest of the list. */
static int jobs_add(struct list *targets, const json_t *status, const struct choice *choice,
		    const char *owner, struct gq_error *error)
{
	int missing = 0;

	for (size_t i = 0; i < choice->job_count; i++) {
		struct job_range range = choice->jobs[i];
		int ret = 0;

		if (range.last)
			range_add(targets, status, range, owner);
		else
			ret = job_add(targets, status, range.first, owner, error);
		if (ret == -ENOENT)
			missing += print_error(
				1,
				"there is no job %s%s; 'gpuquota jobs --all' also lists those that have ended",
				gq_job_name(range.first).str,
				choice->name ? " of such a name" : "");
		else if (ret)
			return ret;
	}
	return missing;
}

static int pids_add(const struct gq_site *site, struct list *targets, const json_t *status,
		    char **pids, const char *owner, struct gq_error *error)
{
	int ret = 0;

	for (char **word = pids; !ret && *word; word++) {
		struct target *target = target_of_pid(status, args_parse_pid(*word));

		if (!target && args_pid_is_own_job(site, args_parse_pid(*word)))
			return gq_fail(error, -ESRCH,
				       "pid %s is not on a GPU; did you mean --job %s?", *word,
				       *word);
		if (!target)
			return gq_fail(
				error, -ESRCH,
				"pid %s is neither on a GPU nor a job; see 'gpuquota status'",
				*word);
		ret = named_target_add(targets, target, owner, error);
	}
	return ret;
}

/* Nothing is gained by ending a process that holds no memory. */
static bool holds_memory_on(const json_t *row, gq_gpu_mask gpus)
{
	return field_number(row, "current") && gpus & gq_gpu_bit((int)field_number(row, "gpu"));
}

/* Whether the process or the job of @row is as idle as @choice asks. */
static bool is_idle_enough(const json_t *row, const struct choice *choice)
{
	json_int_t ms = field_number(row, "idle_ms");

	if (choice->idle_ms < 0)
		return row_has_flag(row, choice->flag);
	return ms >= choice->idle_ms && (ms >= QUIET_MIN_MS || row_has_flag(row, "idle"));
}

/* Adds the processes and the booked jobs on @gpus that are idle enough. */
static void idle_add(struct list *targets, const json_t *status, const struct choice *choice,
		     gq_gpu_mask gpus, const char *owner)
{
	bool others = false;

	field_for_each(row, status, "processes") {
		if (!is_idle_enough(row, choice) || !holds_memory_on(row, gpus))
			continue;
		if (is_owned(field_text(row, "user"), owner))
			target_add(targets, target_of_row(status, row));
		else
			others = true;
	}
	/* Root most likely means everybody's. */
	if (others && !choice->user && !geteuid())
		print_error(0, OTHERS_LEFT);
	/* Only Slurm can end one of its jobs, which have no keeper. */
	field_for_each(row, status, "jobs") {
		const char *id = field_text(row, "id") ?: "";

		if (!is_owned(field_text(row, "user"), owner) || !is_idle_enough(row, choice) ||
		    !field_number(row, "keeper") || !(field_mask(row, "gpus") & gpus))
			continue;
		if (json_is_true(json_object_get(row, "works")))
			print_error(
				0,
				"leaving job %s, which has not used its booking but works on the processor; --job %s ends it",
				id, id);
		else
			target_add(targets, target_of_job(status, id));
	}
}

/* Returns why the process of @row is not ended with the rest of its GPU, or NULL. */
static const char *reason_to_spare(const json_t *row)
{
	if (row_has_flag(row, "dead") && !json_array_size(json_object_get(row, "survivors")))
		return "which has ended already; " GQ_MESSAGE_FUSER;
	if (json_is_true(json_object_get(row, "desktop")) ||
	    gq_is_display_server(field_text(row, "command") ?: ""))
		return "which is part of a desktop; to end it, give its pid";
	return NULL;
}

static bool is_in_chosen_job(const struct list *targets, const json_t *row)
{
	const struct target *target;

	list_for_each(target, targets, node)
		if (target->is_job && field_is(row, "job", target->job))
			return true;
	return false;
}

/*
 * Adds all that is on @gpus. A job that was put there is ended whole, because it would otherwise
 * start its next process there. Only Slurm can end its jobs, so of those we end the processes.
 */
static void on_gpus_add(struct list *targets, const json_t *status, gq_gpu_mask gpus,
			const char *owner)
{
	size_t others = 0;

	field_for_each(job, status, "jobs") {
		const char *id = field_text(job, "id") ?: "";

		if (!(field_mask(job, "gpus") & gpus) || gq_job_slurm(gq_job_id_parse(id)))
			continue;
		if (is_owned(field_text(job, "user"), owner))
			target_add(targets, target_of_job(status, id));
		else
			others++;
	}
	field_for_each(row, status, "processes") {
		const char *title = field_text(row, "title") ?: field_text(row, "command");
		const char *spared = reason_to_spare(row);

		if (!holds_memory_on(row, gpus) || is_in_chosen_job(targets, row))
			continue;
		if (!is_owned(field_text(row, "user"), owner))
			others += !spared;
		else if (spared)
			print_error(0, "leaving pid %d (%s) on GPU %d, %s",
				    (int)field_number(row, "pid"), gq_title_brief(title ?: "?").str,
				    (int)field_number(row, "gpu"), spared);
		else
			target_add(targets, target_of_row(status, row));
	}
	if (others)
		print_error(0, OTHERS_LEFT);
}

/* Sets @mask to the GPUs in @set. Returns 0, or -ENODEV if @status lacks one of them. */
static int gpus_resolve(const json_t *status, const struct gq_gpu_set *set, gq_gpu_mask *mask,
			struct gq_error *error)
{
	struct gq_inventory inventory = { 0 };

	field_for_each(gpu, status, "gpus") {
		uint64_t index = field_number(gpu, "index");

		if (index < GQ_GPUS_MAX &&
		    !gq_uuid_parse(field_text(gpu, "uuid") ?: "", &inventory.uuids[index]))
			inventory.count = max_u64(inventory.count, index + 1);
	}
	*mask = set->all ? ~(gq_gpu_mask)0 : gq_gpu_set_resolve(set, &inventory);
	return gq_gpu_set_check(set, &inventory, error);
}

static void waiting_add(struct list *targets, const json_t *status, const char *owner)
{
	field_for_each(row, status, "jobs")
		if (is_owned(field_text(row, "user"), owner) && field_text(row, "waiting_for"))
			target_add(targets, target_of_job(status, field_text(row, "id") ?: ""));
}

int targets_choose(const struct gq_site *site, const struct choice *choice, struct list *targets,
		   struct gq_error *error)
{
	json_auto_t *status = status_fetch(site, error);
	const char *owner = owner_find(status, choice);
	gq_gpu_mask gpus;

	if (!status)
		return -EIO;
	if (gpus_resolve(status, &choice->gpus, &gpus, error))
		return -ENODEV;
	if (owner)
		daemon_rename_namesakes(
			status, owner, choice->user ? choice->uid : field_number(status, "caller"));
	if (choice->name)
		status_narrow(status, choice->name, owner);
	if (choice->job_count)
		return jobs_add(targets, status, choice, owner, error);
	if (*choice->pids)
		return pids_add(site, targets, status, choice->pids, owner, error);
	if (choice->flag)
		idle_add(targets, status, choice, gpus, owner);
	else if (choice->gpu_list)
		on_gpus_add(targets, status, gpus, owner);
	else if (choice->waiting)
		waiting_add(targets, status, owner);
	else
		range_add(targets, status, (struct job_range){ 1, GQ_SLURM_JOB - 1 }, owner);
	if (choice->name && !json_array_size(json_object_get(status, "jobs")))
		print_error(0, "no job has a name that matches '%s'; see 'gpuquota jobs'",
			    choice->name);
	return 0;
}
