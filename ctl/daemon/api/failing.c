/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/api/failing.h"

#include "core/os/clock.h"
#include "core/users/lookup.h"
#include "ctl/daemon/api/status.h"
#include "ctl/daemon/enforce/gpu_access.h"
#include "ctl/daemon/enforce/grant_end.h"
#include "ctl/daemon/enforce/terminate.h"
#include "ctl/daemon/measure/activity.h"
#include "ctl/daemon/publish/people.h"
#include "ctl/daemon/queue/plan_input.h"
#include "ctl/daemon/queue/queue.h"

#define LISTED_MAX 20
#define STRANDED_MAX 10
#define UNFIT_MAX 10

/*
 * Returns whether a limit of @account, in total or on @gpu, is too low for what is in use or for
 * one process's @peak. If so, adds the reason to @text. @granted is as in struct gq_member.
 */
static bool account_fails(const struct gq_account *account, const struct gq_quota *granted,
			  const struct gq_gpu *gpu, uint64_t peak, struct gq_text *text)
{
	for (int per_gpu = 0; per_gpu < 2; per_gpu++) {
		const struct gq_gpu *where = per_gpu ? gpu : GQ_ALL_GPUS;
		struct gq_limit limit = gq_quota_on(&account->quota, where);
		uint64_t max = max_u64(limit.max, gq_quota_on(granted, where).max);
		uint64_t need = peak;

		/* A job's cap and the GPU's size are not the policy's doing. */
		if (!limit.line)
			continue;
		if (gq_account_exceeds(account, where, max)) {
			need = gq_account_current(account, where) +
			       gq_account_unused(account, where, gq_account_current);
			gq_text_add(text, "when it needs more: %s is in use or booked,",
				    gq_size_beside(need, limit.max).str);
		} else if (peak > max) {
			gq_text_add(text, "if it needs its peak again: that was %s,",
				    gq_size_beside(need, limit.max).str);
		} else {
			continue;
		}
		gq_text_add(text, " and %s is %s", gq_limit_name(&limit),
			    gq_size_beside(limit.max, need).str);
		return true;
	}
	return false;
}

static bool job_fails(const struct job *job, struct gq_text *text)
{
	const struct gq_booking *booking = &job->booking;

	gq_text_add(text, "%s of %s will fail ", terminate_name_of(job, NULL).str,
		    job_person(job)->name);
	for (size_t i = 0; i < booking->link_count; i++) {
		struct gq_quota granted = grant_end_job_quota(job, booking->links[i].account);

		for (unsigned int n = 0; n < booking->gpu_count; n++)
			if (account_fails(booking->links[i].account, &granted, booking->gpus[n], 0,
					  text))
				return true;
	}
	return false;
}

static bool process_fails(struct process *process, struct gq_text *text)
{
	const struct gq_process *ledger = &process->ledger;
	/* With a booking, the limits that it shares with others have been judged for its job. */
	size_t count = ledger->booking ? 1 : ledger->member_count;

	activity_update(process);
	gq_text_add(text, "pid %d (%s) of %s%s%s will fail ", process->task.pid, process->command,
		    process->user->name, process->job ? " in job " : "",
		    job_name(process->job).str);
	for (unsigned int device = 0; device < ledger->device_count; device++) {
		uint64_t peak = process_peak(process, device);

		if (peak && gpu_access_is_barred(process, device)) {
			gq_text_add(text, "when it needs more on GPU %d, which it may not use",
				    gpu_of(&ledger->usages[device])->index);
			return true;
		}
		for (size_t i = 0; peak && i < count; i++)
			if (account_fails(ledger->members[i].account, &ledger->members[i].granted,
					  ledger->usages[device].gpu, peak, text))
				return true;
	}
	return false;
}

/* The sentences so far, and whom they may be about; see failing_list(). */
struct search {
	json_t *list;
	const struct user *person;
	uint32_t gid;
};

static bool search_has(const struct search *search, const struct gq_identity *identity)
{
	bool in_group = search->gid == GQ_NO_ID;

	for (size_t i = 0; i < identity->group_count; i++)
		in_group |= identity->groups[i].id == search->gid;
	return in_group &&
	       (!search->person || search->person->identity.user.id == identity->user.id);
}

/* One sentence more than LISTED_MAX is gathered, to learn that there are more. */
static bool is_wanted(const struct search *search, const struct user *user)
{
	return json_array_size(search->list) <= LISTED_MAX && search_has(search, &user->identity) &&
	       user->rights.mode == GQ_MODE_ENFORCE;
}

static void stranded_add(void *arg, uint32_t uid, const struct gq_identity *identity)
{
	const struct search *search = arg;
	char name[GQ_NAME_SIZE];
	struct none_open none;

	if (uid != identity->user.id || json_array_size(search->list) >= STRANDED_MAX ||
	    !search_has(search, identity))
		return;
	none = gpu_access_none_open(identity);
	gq_user_name(&identity->user, name, sizeof(name));
	if (*none.str)
		json_array_append_new(search->list,
				      json_sprintf("no GPU is open to %s: %s", name, none.str));
}

/* Adds the waiting jobs that can never fit. */
static void unfit_add(const struct search *search)
{
	json_t *list = search->list;
	int64_t left_ms = queue_stay_ms();
	struct plan_input input;
	size_t count = 0;
	bool planned = !plan_input_build(&input, NULL) && input.plan.gpu_count;

	if (planned)
		gq_plan(&input.plan);
	for (size_t i = 0; planned && i < input.plan.job_count; i++) {
		const struct job *job = input.jobs[i];

		if (job->state != JOB_WAITING || !search_has(search, &job_person(job)->identity) ||
		    !gq_outcome_is_never(input.plan.jobs[i].outcome))
			continue;
		/* An earlier edit may have started the job's time. */
		if (job->queue.leaves_at)
			left_ms = (int64_t)min_u64(left_ms,
						   sub_floor(job->queue.leaves_at, gq_now_ms()));
		if (++count <= UNFIT_MAX)
			json_array_append_new(
				list,
				json_sprintf(
					"waiting %s of %s no longer fits, and will be turned away",
					terminate_name_of(job, NULL).str, job_person(job)->name));
	}
	if (count)
		json_array_append_new(
			list,
			json_sprintf(
				"%zu waiting job%s in all; to keep %s, undo the change within %d s",
				count, count > 1 ? "s" : "", count > 1 ? "them" : "it",
				(int)(left_ms / 1000)));
	plan_input_release(&input);
}

json_t *failing_list(const struct user *person, uint32_t gid, const char *change)
{
	json_t *list = json_array();
	struct search search = { list, person, gid };
	struct process *process;
	const struct job *job;

	if (strstr(change, " gpu:") || strstr(change, gq_key_name(GQ_KEY_ALLOWED_GPUS)))
		people_each(stranded_add, &search);
	list_for_each(job, &jobs, node) {
		struct gq_text text = GQ_TEXT(512);

		if (is_wanted(&search, job_person(job)) && job_fails(job, &text))
			json_array_append_new(list, json_string(text.buf));
	}
	list_for_each(process, &processes, node) {
		struct gq_text text = GQ_TEXT(512);

		if (process->ledger.page && is_wanted(&search, process->user) &&
		    process_fails(process, &text))
			json_array_append_new(list, json_string(text.buf));
	}
	if (json_array_size(list) > LISTED_MAX)
		json_array_set_new(
			list, LISTED_MAX,
			json_string("more will fail; 'gpuquota status' flags them as over"));
	unfit_add(&search);
	return list;
}

static json_t *gpu_json(const struct plan_input *input, unsigned int index)
{
	const struct gq_plan_gpu *gpu = &input->plan.gpus[index];
	char uuid[GQ_UUID_TEXT_SIZE];

	return json_pack("{si ss sI sI sI}", "index", index, "uuid",
			 gq_uuid_format(&input->gpus[index]->uuid, uuid), "card_size",
			 (json_int_t)gpu->card_size, "capacity", (json_int_t)gpu->capacity,
			 "desktop", (json_int_t)gpu->desktop);
}

static json_t *request_json(const struct job *job, const struct gq_plan_job *plan_job)
{
	const struct user *person = job_person(job);

	return json_pack("{ss ss ss sI sI si si so sb}", "job", job_name(job).str, "name",
			 job_public_name(job).str, "user", person->name, "uid",
			 (json_int_t)person->identity.user.id, "size", (json_int_t)plan_job->size,
			 "ppm", plan_job->ppm, "count", plan_job->count, "candidates",
			 status_mask(plan_job->candidates), "borrow", plan_job->borrow);
}

json_t *verb_queue(struct call *call)
{
	json_auto_t *gpus = json_array(), *requests = json_array();
	struct plan_input input;
	int ret;

	if (call_waits_for(call, queue_is_starting()))
		return NULL;
	ret = plan_input_build(&input, NULL);
	for (unsigned int i = 0; !ret && i < input.plan.gpu_count; i++)
		if (input.gpus[i])
			json_array_append_new(gpus, gpu_json(&input, i));
	for (size_t i = 0; !ret && i < input.plan.job_count; i++)
		if (input.jobs[i]->state == JOB_WAITING)
			json_array_append_new(requests,
					      request_json(input.jobs[i], &input.plan.jobs[i]));
	plan_input_release(&input);
	return ret ? NULL : json_pack("{sO sO}", "gpus", gpus, "jobs", requests);
}
