/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/queue/reclaim.h"

#include <stdlib.h>

#include "core/os/clock.h"
#include "core/protocol/notice.h"
#include "core/queue/size.h"
#include "ctl/daemon/enforce/gpu_access.h"
#include "ctl/daemon/enforce/terminate.h"
#include "ctl/daemon/state/desktop.h"

/* The search for the units to end for one claim, which takes its GPUs one at a time. */
struct victim_search {
	const struct plan_input *input;
	const struct gpu *gpu;
	uint64_t *borrowed; /* on @gpu, for each of the plan's users */
	uint64_t freeing;   /* on @gpu, by the units that are chosen or are being ended already */

	/* The first @chosen were chosen on earlier GPUs. The rest are the candidates on @gpu. */
	struct gq_victim *victims;
	size_t chosen, count;
};

bool reclaim_takes_job(struct job *job)
{
	const struct job *other;

	if (!job_has_started(job))
		return false;
	if (job_with_booking(job))
		return job_with_booking(job) == job;
	list_for_each(other, &jobs, node)
		if (other->parent == job)
			return false;
	return job_gpus(job);
}

bool reclaim_takes_with_job(const struct process *process)
{
	return job_with_booking(process->job) || (process->job && reclaim_takes_job(process->job));
}

static bool grace_is_over(const struct user *user, const struct claim_warning *warning, int gpu)
{
	return user_is_certain(user) && user->rights.mode == GQ_MODE_ENFORCE &&
	       warning->terminating & gq_gpu_bit(gpu) &&
	       gq_now_ms() - warning->at >= (int64_t)max_u64(warning->grace_ms, GQ_NOTICE_MS);
}

/* Whether the unit that owns @termination has been chosen as a victim. */
static bool is_chosen(const struct victim_search *search, const struct termination *termination)
{
	for (size_t i = 0; i < search->chosen; i++)
		if (search->victims[i].owner == termination)
			return true;
	return false;
}

/* Takes a unit that holds @bytes on the GPU as a candidate, or counts what it will free anyway. */
static void unit_consider(struct victim_search *search, const struct user *user,
			  struct termination *termination, uint64_t bytes, uint64_t started)
{
	const struct gq_plan_user *plan_user = plan_input_user(search->input, user);
	uint64_t *borrowed;

	if (!plan_user)
		return;
	borrowed = &search->borrowed[plan_user - search->input->plan.users];
	if (termination->since || is_chosen(search, termination)) {
		search->freeing += bytes;
		*borrowed = sub_floor(*borrowed, bytes);
	} else if (grace_is_over(user, &termination->warning, search->gpu->index)) {
		search->victims[search->count++] =
			(struct gq_victim){ bytes, started, borrowed, termination, false };
	}
}

static void units_gather(struct victim_search *search)
{
	const struct gq_gpu *gpu = &search->gpu->ledger;
	struct process *process;
	struct job *job;

	list_for_each(job, &jobs, node) {
		uint64_t bytes = gq_account_current(&job->account, gpu) +
				 gq_booking_unused(&job->booking, gpu, gq_account_current);

		if (bytes && reclaim_takes_job(job))
			unit_consider(search, job_person(job), &job->termination, bytes,
				      job->started_at);
	}
	list_for_each(process, &processes, node) {
		uint64_t bytes = gq_process_current(&process->ledger, gpu);

		if (!bytes || reclaim_takes_with_job(process) || process_is_spared(process) ||
		    terminate_is_futile(process))
			continue;
		unit_consider(search, process->user, &process->termination, bytes,
			      gq_task_start_ms(process->task.start));
	}
}

/* Chooses the victims on one GPU. Returns whether they make room there. */
static bool victims_choose(struct victim_search *search, const struct gq_plan_job *plan_job,
			   int index)
{
	const struct gq_plan_input *plan = &search->input->plan;
	size_t first = search->chosen;

	search->gpu = search->input->gpus[index];
	if (plan->gpus[index].claimant != plan_job || !gpu_access_rules(search->gpu).terminate)
		return false;
	for (size_t i = 0; i < plan->user_count; i++)
		search->borrowed[i] = gq_plan_user_borrowed(&plan->users[i], index);
	search->freeing = 0;
	search->count = first;
	units_gather(search);

	if (!gq_victims_choose(search->victims + first, search->count - first,
			       sub_floor(gq_job_need(plan, plan_job, index),
					 plan->gpus[index].room + search->freeing)))
		return false;
	for (size_t i = first; i < search->count; i++)
		if (search->victims[i].chosen)
			search->victims[search->chosen++] = search->victims[i];
	return true;
}

static void victims_end(const struct victim_search *search, const struct gq_plan_job *plan_job)
{
	const struct job *claimant = plan_input_job(search->input, plan_job);
	struct gq_text text = GQ_TEXT(256);
	struct end_order order = { .cause = GQ_RESULT_RECLAIMED,
				   .by = job_person(claimant)->name,
				   .key = "reclaim",
				   .value = "terminate",
				   .line = gpu_access_rules(search->gpu).reclaim_line,
				   .reason = text.buf };
	struct process *process;
	struct job *job;

	gq_text_add(&text, "it borrows GPU ");
	gq_gpu_mask_print(plan_job->memory.claim, true, &text);
	gq_text_add(&text, ", and job %s of %s has the right to that memory and needs it",
		    job_name(claimant).str, order.by);
	list_for_each(job, &jobs, node)
		if (is_chosen(search, &job->termination))
			terminate_job(job, &order);
	list_for_each(process, &processes, node)
		if (is_chosen(search, &process->termination))
			terminate_process(process, &order);
}

void reclaim_run(const struct plan_input *input, const struct gq_plan_job *plan_job)
{
	size_t units_max = 1 + list_length(&jobs) + list_length(&processes);
	struct victim_search search = { .input = input,
					.borrowed =
						calloc(input->plan.user_count, sizeof(uint64_t)),
					.victims = calloc(units_max, sizeof(struct gq_victim)) };
	bool enough = search.borrowed && search.victims;

	gq_for_each_gpu(gpu, plan_job->memory.claim)
		enough = enough && victims_choose(&search, plan_job, gpu);
	if (enough)
		victims_end(&search, plan_job);
	free(search.victims);
	free(search.borrowed);
}
