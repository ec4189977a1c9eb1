/* SPDX-License-Identifier: MIT */
#include "ctl/cli/kill/choose.h"

#include <errno.h>

#include "core/protocol/messages.h"
#include "core/types/jobid.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/kill/target.h"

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
 * job if @owner has one with that id, and otherwise Slurm's.
 */
static int job_add(struct list *targets, const json_t *status, const char *word, const char *owner,
		   struct gq_error *error)
{
	uint64_t id = gq_job_id_parse(word);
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
	if (!target)
		return gq_fail(error, -ESRCH, "there is no job %s; see 'gpuquota jobs'", word);
	return named_target_add(targets, target, owner, error);
}

static int pids_add(struct list *targets, const json_t *status, char **pids, const char *owner,
		    struct gq_error *error)
{
	int ret = 0;

	for (char **word = pids; !ret && *word; word++) {
		struct target *target = target_of_pid(status, args_parse_pid(*word));

		if (!target)
			return gq_fail(
				error, -ESRCH,
				"pid %s is neither on a GPU nor a job; see 'gpuquota status'",
				*word);
		ret = named_target_add(targets, target, owner, error);
	}
	return ret;
}

/* Whether the admin has exempted the user of the process @row, as for a service that waits. */
static bool is_exempt(const json_t *status, const json_t *row)
{
	const json_t *user =
		rows_find(json_object_get(status, "users"), "uid", field_number(row, "uid"));

	return field_is(user, "mode", "off") && json_is_true(json_object_get(user, "governed"));
}

/* Nothing is gained by ending a process that holds no memory. */
static bool holds_memory_on(const json_t *row, gq_gpu_mask gpus)
{
	return field_number(row, "current") && gpus & gq_gpu_bit((int)field_number(row, "gpu"));
}

/* Adds the processes and the booked jobs on @gpus that have @flag. */
static void flagged_add(struct list *targets, const json_t *status, const char *flag,
			gq_gpu_mask gpus, const char *owner)
{
	struct list exempt = LIST_INIT(exempt);
	const struct target *target;

	field_for_each(row, status, "processes")
		if (is_owned(field_text(row, "user"), owner) && row_has_flag(row, flag) &&
		    holds_memory_on(row, gpus))
			target_add(is_exempt(status, row) ? &exempt : targets,
				   target_of_row(status, row));
	/* Only Slurm can end one of its jobs, which have no keeper. */
	field_for_each(row, status, "jobs") {
		const char *id = field_text(row, "id") ?: "";

		if (!is_owned(field_text(row, "user"), owner) || !row_has_flag(row, flag) ||
		    !field_number(row, "keeper") || !(field_mask(row, "gpus") & gpus))
			continue;
		if (json_is_true(json_object_get(row, "works")))
			print_error(
				0,
				"leaving job %s, which has not used its booking but works on the processor; --job %s ends it",
				id, id);
		else
			target_add(is_exempt(status, row) ? &exempt : targets,
				   target_of_job(status, id));
	}
	list_for_each(target, &exempt, node)
		print_error(0, "leaving %s, whose mode is off; to end it, give its pid",
			    target->name);
	targets_free(&exempt);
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
		const char *spared = reason_to_spare(row);

		if (!holds_memory_on(row, gpus) || is_in_chosen_job(targets, row))
			continue;
		if (!is_owned(field_text(row, "user"), owner))
			others += !spared;
		else if (spared)
			print_error(0, "leaving pid %d (%s) on GPU %d, %s",
				    (int)field_number(row, "pid"),
				    field_text(row, "command") ?: "?",
				    (int)field_number(row, "gpu"), spared);
		else
			target_add(targets, target_of_row(status, row));
	}
	if (others)
		print_error(0, "leaving the work of other users; --all-users includes it");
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
	if (choice->job)
		return job_add(targets, status, choice->job, owner, error);
	if (*choice->pids)
		return pids_add(targets, status, choice->pids, owner, error);
	if (choice->flag)
		flagged_add(targets, status, choice->flag, gpus, owner);
	else if (choice->gpu_list)
		on_gpus_add(targets, status, gpus, owner);
	else
		waiting_add(targets, status, owner);
	return 0;
}
