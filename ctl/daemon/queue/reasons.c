/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/queue/reasons.h"

#include "core/queue/size.h"
#include "ctl/daemon/enforce/gpu_access.h"
#include "ctl/daemon/enforce/grant_end.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/state/gpu_health.h"

#define BAD_GPUS_LISTED 2

static void request_print(const struct gq_plan_job *plan_job, enum gq_precision precision,
			  struct gq_text *text)
{
	const char *each = plan_job->count > 1 ? "each of " : "";
	bool whole = gq_plan_job_is_whole(plan_job);

	if (plan_job->former) {
		gq_text_add(text, "its booking on GPU ");
		gq_gpu_mask_print(plan_job->candidates, true, text);
		return;
	}
	if (plan_job->size)
		gq_text_add(text, "%s on %s", gq_size_at(plan_job->size, precision).str, each);
	else if (plan_job->ppm && !whole)
		gq_text_add(text, "%s of %s",
			    gq_size_exact((struct gq_size){ .ppm = plan_job->ppm }).str, each);
	gq_text_add(text, "%u %sGPU%s", plan_job->count, whole ? "whole " : "",
		    plan_job->count > 1 ? "s" : "");
}

/* Prints @before and the name of @plan_job, unless that is NULL. */
static void job_print(const struct plan_input *input, const char *before,
		      const struct gq_plan_job *plan_job, struct gq_text *text)
{
	const struct job *job = plan_job ? plan_input_job(input, plan_job) : NULL;

	if (job)
		gq_text_add(text, "%sjob %s of %s", before, job_name(job).str,
			    job_person(job)->name);
}

/* Returns a job that claims one of the GPUs that @plan_job could use, or NULL. */
static const struct gq_plan_job *claimant_of(const struct plan_input *input,
					     const struct gq_plan_job *plan_job)
{
	gq_for_each_gpu(gpu, plan_job->gpus & plan_job->user->claimed)
		if (input->plan.gpus[gpu].claimant)
			return input->plan.gpus[gpu].claimant;
	return NULL;
}

/* Prints where the policy sets a limit. */
static void source_print(const char *key, unsigned int line, struct gq_text *text)
{
	gq_text_add(text, "(%s, %s)", key, policy_place(line).str);
}

/*
 * Returns the limit that is in the way. A limit for each GPU may be a percentage, and is then given
 * for the largest GPU that the job could use.
 */
static struct gq_limit limit_of(const struct plan_input *input, const struct gq_plan_job *plan_job)
{
	const struct gq_account *account =
		plan_input_account(plan_job->user->budgets[plan_job->budget]);
	uint64_t capacity = 0;

	gq_for_each_gpu(gpu, plan_job->gpus)
		capacity = max_u64(capacity, input->gpus[gpu]->ledger.capacity);
	return plan_job->per_gpu ? gq_quota_on_gpu(&account->quota, capacity) :
				   account->quota.total;
}

/* Prints "your", or for other readers the name of the job's @user. */
static void whose_print(const char *user, struct gq_text *text)
{
	gq_text_add(text, "%s%s", user ?: "your", user ? "'s" : "");
}

static void limit_print(const struct plan_input *input, const struct gq_plan_job *plan_job,
			enum gq_precision precision, const char *user, struct gq_text *text)
{
	const struct gq_account *account =
		plan_input_account(plan_job->user->budgets[plan_job->budget]);
	struct gq_limit limit = limit_of(input, plan_job);

	if (plan_job->budget)
		gq_text_add(text, "group %s's", container_of(account, struct group, account)->name);
	else
		whose_print(user, text);
	gq_text_add(text, " quota of %s ", gq_size_at(limit.max, precision).str);
	source_print(gq_limit_name(&limit), limit.line, text);
}

void reasons_print_cut(const struct plan_input *input, const struct gq_plan_job *plan_job,
		       struct gq_text *text)
{
	int gpu = gq_gpu_mask_first(plan_job->gpus);
	struct gq_plan_job cut = *plan_job;
	uint64_t size = plan_job->sizes[0];

	if (!gq_plan_job_is_whole(plan_job) || size >= gq_plan_gpu_spare(&input->plan.gpus[gpu]))
		return;
	for (cut.budget = 0; cut.budget < cut.user->budget_count; cut.budget++) {
		const struct gq_plan_budget *budget = cut.user->budgets[cut.budget];

		cut.per_gpu = size >= sub_floor(budget->max_on[gpu], budget->unbooked_on[gpu]);
		if (!cut.per_gpu && size < sub_floor(budget->max, budget->unbooked) / cut.count)
			continue;
		job_print(input, "", plan_job, text);
		gq_text_add(text, " has booked %s of %s GPU and not all of it, because of ",
			    gq_size_human(size).str, cut.count > 1 ? "each" : "its");
		limit_print(input, &cut, GQ_ROUNDED, NULL, text);
		return;
	}
}

static void gpu_count_print(const struct plan_input *input, const struct gq_plan_job *plan_job,
			    const char *user, struct gq_text *text)
{
	const struct gq_rights *rights = &job_person(plan_input_job(input, plan_job))->rights;

	gq_text_add(text, "%s may be on %u at once ", user ?: "you",
		    (unsigned int)rights->gpu_count);
	source_print(gq_key_name(GQ_KEY_USER_GPU_COUNT), rights->gpu_count_line, text);
}

/* Prints what is wrong with the GPUs that would do for the job if they were fine. */
static void bad_gpus_print(const struct plan_input *input, const struct gq_plan_job *plan_job,
			   struct gq_text *text)
{
	const struct user *user = job_person(plan_input_job(input, plan_job));
	unsigned int count = 0;

	gq_for_each_gpu(gpu, plan_job->avoided | plan_job->gpus) {
		enum gpu_health health = gpu_health_for(input->gpus[gpu], user);

		/* A job that started in this pass may have taken the GPU. */
		if (!health && input->plan.gpus[gpu].taken)
			health = GPU_TAKEN;
		if (!health || count++ >= BAD_GPUS_LISTED)
			continue;
		gq_text_add(text, count == 1 ? " (" : "; ");
		gpu_health_print(input->gpus[gpu], health, text);
	}
	if (count > BAD_GPUS_LISTED)
		gq_text_add(text, "; 'gpuquota status' has %u more", count - BAD_GPUS_LISTED);
	gq_text_add(text, "%s", count ? ")" : "");
}

static void wait_print(const struct plan_input *input, const struct gq_plan_job *plan_job,
		       enum gq_precision precision, const char *user, struct gq_text *text)
{
	switch (plan_job->outcome) {
	case GQ_WAIT_BEHIND:
		whose_print(user, text);
		gq_text_add(text, " earlier jobs; job %s is just ahead",
			    job_name(plan_input_job(input, plan_job->ahead)).str);
		return;
	case GQ_WAIT_STOPPED:
		gq_text_add(text, "its run, which is stopped; others go ahead until 'fg' or 'bg'");
		return;
	case GQ_WAIT_SERVICE:
		gq_text_add(text, "a GPU that is out of service");
		break;
	case GQ_WAIT_QUOTA:
		gq_text_add(text, "room in ");
		limit_print(input, plan_job, precision, user, text);
		job_print(input, ", behind ", plan_job->ahead, text);
		return;
	case GQ_WAIT_GPU_COUNT:
		gq_text_add(text, "room on the GPUs that %s %s on; ", user ?: "you",
			    user ? "is" : "are");
		gpu_count_print(input, plan_job, user, text);
		return;
	case GQ_WAIT_CLAIMED:
		gq_text_add(text, "a GPU that is claimed by somebody who is due it");
		job_print(input, ", for ", claimant_of(input, plan_job), text);
		return;
	case GQ_WAIT_KEPT:
		gq_text_add(text, "its turn: what is free is kept for ");
		job_print(input, "", plan_job->ahead, text);
		gq_text_add(text, ", which is ahead and wants ");
		request_print(plan_job->ahead, GQ_ROUNDED, text);
		break;
	default:
		gq_text_add(text, "%s", gq_plan_job_is_whole(plan_job) ? "" : "room for ");
		request_print(plan_job, precision, text);
		gq_text_add(text, "%s",
			    gq_plan_job_is_whole(plan_job) ? " on which nobody works" : "");
		job_print(input, ", behind ", plan_job->ahead, text);
	}
	bad_gpus_print(input, plan_job, text);
	if (plan_job->memory.claim) {
		gq_text_add(text, "; it has a claim on GPU ");
		gq_gpu_mask_print(plan_job->memory.claim, true, text);
	}
}

/* Whether the limit that @plan_job waits for would be in its way even if all bookings ended. */
static bool waits_for_unbooked(const struct plan_input *input, const struct gq_plan_job *plan_job)
{
	const struct gq_plan_budget *budget = plan_job->user->budgets[plan_job->budget];
	gq_gpu_mask gpus = 0;

	gq_for_each_gpu(gpu, plan_job->gpus)
		if (gq_job_size(&input->plan, plan_job, gpu) <=
		    sub_floor(budget->max_on[gpu], budget->unbooked_on[gpu]))
			gpus |= gq_gpu_bit(gpu);
	gpus = gq_gpus_within_total(&input->plan, plan_job, gpus,
				    sub_floor(budget->max, budget->unbooked));
	return gq_gpu_mask_count(gpus) < plan_job->count;
}

static void too_few_print(const struct plan_input *input, const struct gq_plan_job *plan_job,
			  struct gq_text *text)
{
	const struct gq_rights *rights = &job_person(plan_input_job(input, plan_job))->rights;
	unsigned int count = gq_gpu_mask_count(plan_job->gpus);
	bool named = ~plan_job->candidates;

	if (gq_gpu_mask_count(plan_job->candidates) == 1 && !count)
		gq_text_add(text, "GPU %d is not", gq_gpu_mask_first(plan_job->candidates));
	else if (!count)
		gq_text_add(text, "none of the %sGPUs is", named ? "chosen " : "");
	else
		gq_text_add(text, "only %u of the %sGPUs %s", count, named ? "chosen " : "",
			    count == 1 ? "is" : "are");
	gq_text_add(text, " open to you");
	if (gq_rights_are_pinned(rights)) {
		gq_text_add(text, " ");
		source_print(gq_key_name(GQ_KEY_ALLOWED_GPUS), rights->gpus_line, text);
	}
}

static uint64_t largest_capacity(const struct plan_input *input, const struct gq_plan_job *plan_job)
{
	uint64_t largest = 0;

	gq_for_each_gpu(gpu, plan_job->gpus)
		largest = max_u64(largest, input->plan.gpus[gpu].capacity);
	return largest;
}

static void gpu_size_print(const struct plan_input *input, const struct gq_plan_job *plan_job,
			   enum gq_precision precision, struct gq_text *text)
{
	uint64_t largest = largest_capacity(input, plan_job), card = 0;

	gq_for_each_gpu(gpu, plan_job->gpus)
		card = max_u64(card, input->plan.gpus[gpu].card_size);
	if (largest >= plan_job->size)
		gq_text_add(text, "too few GPUs are that large");
	else if (card < plan_job->size - plan_job->size / 100)
		gq_text_add(text, "the largest GPU open to you has %s",
			    gq_size_at(largest, precision).str);
	else
		gq_text_add(text,
			    "that is %s more than a job can get on the largest GPU open to you%s; "
			    "a size of 100%% takes all that there is",
			    gq_size_human(plan_job->size - largest).str,
			    card > largest ? ", beside the driver and display servers" : "");
}

static void owned_print(const struct plan_input *input, const struct gq_plan_job *plan_job,
			struct gq_text *text)
{
	gq_gpu_mask owned = 0;
	bool lent = false;

	gq_for_each_gpu(gpu, plan_job->gpus & ~plan_job->user->owns) {
		owned |= input->plan.gpus[gpu].owned ? gq_gpu_bit(gpu) : 0;
		lent |= input->plan.gpus[gpu].owned && input->plan.gpus[gpu].lend;
	}
	if (!lent && gq_gpu_mask_count(owned) == 1) {
		gpu_access_print_owner(input->gpus[gq_gpu_mask_first(owned)], text);
		return;
	}
	gq_text_add(text, "others are the owners of GPU ");
	gq_gpu_mask_print(owned, true, text);
	gq_text_add(text, lent && !plan_job->borrow ? "; --borrow takes what they lend" :
						      ", and do not lend enough");
}

/* Returns the GPU that has most room of those that the job could use, or -1. */
static int roomiest_gpu(const struct plan_input *input, const struct gq_plan_job *plan_job)
{
	int best = -1;

	gq_for_each_gpu(gpu, plan_job->gpus)
		if (!input->plan.gpus[gpu].taken &&
		    (best < 0 || input->plan.gpus[gpu].room > input->plan.gpus[best].room))
			best = gpu;
	return best;
}

/* Returns the precision at which the figures of a refusal show that the job does not fit. */
static enum gq_precision refusal_precision(const struct plan_input *input,
					   const struct gq_plan_job *plan_job)
{
	struct gq_plan_budget **budgets = plan_job->user->budgets;
	int best = roomiest_gpu(input, plan_job);

	switch (plan_job->outcome) {
	case GQ_NEVER_GPU_SIZE:
		return gq_precision_for(0, plan_job->size, largest_capacity(input, plan_job));
	case GQ_NEVER_QUOTA:
		return gq_precision_for_each(budgets[plan_job->budget]->display, plan_job->size,
					     plan_job->per_gpu ? 1 : plan_job->count,
					     limit_of(input, plan_job).max);
	case GQ_WAIT_QUOTA:
		return gq_precision_for_each(0, plan_job->size, plan_job->count,
					     budgets[plan_job->budget]->room);
	case GQ_WAIT_ROOM:
		return gq_precision_for(0, plan_job->size,
					best < 0 ? 0 : input->plan.gpus[best].room);
	default:
		return GQ_ROUNDED;
	}
}

static void never_fits_print(const struct plan_input *input, const struct gq_plan_job *plan_job,
			     enum gq_precision precision, struct gq_text *text)
{
	const struct job *job = plan_input_job(input, plan_job);
	struct grant_end_text grant = grant_end_text(job_person(job), job->grant_term.since);

	if (job->queue.edited_ms)
		gq_text_add(text, "the limits were changed at %s, while the job was waiting; now ",
			    gq_date_at(job->queue.edited_ms / 1000).text);
	else if (*grant.str)
		gq_text_add(text, "%s, while the job was waiting; now ", grant.str);
	request_print(plan_job, precision, text);
	gq_text_add(text, " can never fit: ");
	switch (plan_job->outcome) {
	case GQ_NEVER_TOO_FEW_GPUS:
		too_few_print(input, plan_job, text);
		break;
	case GQ_NEVER_OWNED:
		owned_print(input, plan_job, text);
		break;
	case GQ_NEVER_GPU_SIZE:
		gpu_size_print(input, plan_job, precision, text);
		break;
	case GQ_NEVER_GPU_COUNT:
		gpu_count_print(input, plan_job, NULL, text);
		break;
	default:
		gq_text_add(text, "that is more than ");
		limit_print(input, plan_job, precision, NULL, text);
		if (plan_job->user->budgets[plan_job->budget]->display)
			gq_text_add(text, ", less %s that display servers hold",
				    gq_size_at(plan_job->user->budgets[plan_job->budget]->display,
					       precision)
					    .str);
	}
}

/* Prints what a job waits for that an edit has left unable to fit. */
static void stay_print(const struct plan_input *input, const struct gq_plan_job *plan_job,
		       const char *user, struct gq_text *text)
{
	gq_text_add(text, "a change of ");
	whose_print(user, text);
	gq_text_add(text, " limits, or it will soon be turned away");
	if (user)
		return;
	gq_text_add(text, ": ");
	never_fits_print(input, plan_job, refusal_precision(input, plan_job), text);
}

/* This gives no figure of what is free, or the job would get a new message at every change. */
void reasons_print_wait(const struct plan_input *input, const struct gq_plan_job *plan_job,
			const char *user, struct gq_text *text)
{
	if (gq_outcome_is_never(plan_job->outcome)) {
		stay_print(input, plan_job, user, text);
		return;
	}
	wait_print(input, plan_job, GQ_ROUNDED, user, text);
	/* A notebook does not end by itself, so the job could wait for ever. */
	if (plan_job->outcome == GQ_WAIT_QUOTA && waits_for_unbooked(input, plan_job))
		gq_text_add(text, "; programs without a booking must first free some of it");
}

void reasons_print_refusal(const struct plan_input *input, const struct gq_plan_job *plan_job,
			   struct gq_text *text)
{
	enum gq_precision precision = refusal_precision(input, plan_job);
	int best = roomiest_gpu(input, plan_job);

	if (gq_outcome_is_never(plan_job->outcome)) {
		never_fits_print(input, plan_job, precision, text);
		return;
	}
	gq_text_add(text, "%s now: the job would have to wait for ",
		    plan_job->outcome == GQ_WAIT_SERVICE ? "no GPU" : "no room");
	wait_print(input, plan_job, precision, NULL, text);
	if (plan_job->outcome == GQ_WAIT_ROOM && best >= 0 && !gq_plan_job_is_whole(plan_job))
		gq_text_add(text, " (GPU %d has the most, %s)", best,
			    gq_size_at(input->plan.gpus[best].room, precision).str);
	if (plan_job->outcome == GQ_WAIT_QUOTA && !plan_job->per_gpu)
		gq_text_add(
			text, ", of which %s is left",
			gq_size_at(plan_job->user->budgets[plan_job->budget]->room, precision).str);
	gq_text_add(text, "; --wait queues it");
}
