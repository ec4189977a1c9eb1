/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/queue/claims.h"

#include "core/os/clock.h"
#include "core/protocol/notice.h"
#include "ctl/daemon/enforce/gpu_access.h"
#include "ctl/daemon/enforce/limits.h"
#include "ctl/daemon/enforce/terminate.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/publish/event.h"
#include "ctl/daemon/queue/reclaim.h"
#include "ctl/daemon/state/desktop.h"

/* A claim that comes back within this time counts as the same claim, and needs no new warning. */
#define LAPSE_MS 2000

/* Returns those GPUs in @among on which @account holds anything. */
static gq_gpu_mask gpus_held(const struct plan_input *input, const struct gq_account *account,
			     gq_gpu_mask among)
{
	gq_gpu_mask held = 0;

	gq_for_each_gpu(gpu, among)
		if (gq_account_current(account, &input->gpus[gpu]->ledger))
			held |= gq_gpu_bit(gpu);
	return held;
}

/*
 * Compares the last @warning of a job or process, which is on the GPUs @on, with the claims @now.
 * Returns true if it must be warned again, and then @warning becomes @now. Grace runs from the
 * warning that names it, so a further GPU or a change of the rules starts it anew.
 */
static bool warning_renew(struct claim_warning *warning, const struct claim_warning *now,
			  gq_gpu_mask on)
{
	if (now->at - warning->confirmed_at > LAPSE_MS || warning->grace_ms != now->grace_ms ||
	    now->terminating & warning->gpus & ~warning->terminating)
		warning->gpus = warning->terminating = 0;
	if (warning->gpus & now->gpus)
		warning->confirmed_at = now->at;
	if (!(on & now->gpus & ~warning->gpus))
		return false;
	*warning = *now;
	return true;
}

/* Returns the time, in seconds since 1970, from which work that gets @warning now may be ended. */
static int64_t warning_deadline(const struct claim_warning *warning)
{
	return (gq_wall_ms() + (int64_t)max_u64(warning->grace_ms, GQ_NOTICE_MS)) / 1000;
}

/* Records that @process, or if that is NULL @job, may be ended for a claim on one of @on. */
static void warning_record(const struct plan_input *input, const struct claim_warning *warning,
			   gq_gpu_mask on, const struct job *job, const struct process *process)
{
	struct event event = { .kind = EVENT_WARNED,
			       .process = process,
			       .job = job,
			       .gpus = warning->terminating & on,
			       .cause = gq_result_word(GQ_RESULT_RECLAIMED),
			       .ends_at = warning_deadline(warning) };
	const struct gpu *gpu = event.gpus ? input->gpus[gq_gpu_mask_first(event.gpus)] : NULL;

	if (!gpu)
		return;
	event.by = gpu->claim.user->name;
	event_record(&event, "%s may be ended from %s, because %s needs GPU %d back",
		     terminate_name_of(job, process).str, gq_date_at(event.ends_at).text,
		     gpu_claimant(gpu).str, gpu->index);
}

static void warning_print(const struct plan_input *input, const struct gq_plan_user *plan_user,
			  const struct claim_warning *warning, struct gq_text *text)
{
	int first = gq_gpu_mask_first(warning->gpus);
	gq_gpu_mask others = warning->gpus & ~gq_gpu_bit(first);

	gq_text_add(text, "GPU %d is claimed by %s, and you are borrowing %s of it", first,
		    gpu_claimant(input->gpus[first]).str,
		    gq_size_human(gq_plan_user_borrowed(plan_user, first)).str);
	if (others) {
		gq_text_add(text, "; so is GPU ");
		gq_gpu_mask_print(others, true, text);
	}
	if (warning->terminating)
		gq_text_add(text,
			    "\n  your newest work there may be ended in %s, at %s: save a "
			    "checkpoint now",
			    gq_time_exact(warning->grace_ms).str,
			    gq_date_at(warning_deadline(warning)).text);
	gq_text_add(text, "\n  until that job has room, you can start nothing new there, and only "
			  "booked jobs can grow");
}

/* Warns the jobs and processes of @user. Each has its own warning, and so its own grace. */
static void borrower_warn(const struct plan_input *input, struct user *user,
			  const struct claim_warning *now)
{
	const struct gq_member *member;
	struct gq_text text = GQ_TEXT(GQ_NOTICE_SIZE);
	bool told = false;
	struct job *job;

	warning_print(input, plan_input_user(input, user), now, &text);
	list_for_each(member, &user->account.members, node) {
		struct process *process = process_of_member(member);
		gq_gpu_mask on = gpus_held(input, &process->ledger.self, now->gpus);

		if (process_is_spared(process) ||
		    !warning_renew(&process->termination.warning, now, on))
			continue;
		told = true;
		if (!reclaim_takes_with_job(process))
			warning_record(input, now, on, NULL, process);
		/* If a "run" listens, the loop below warns the job, and "run" prints that. */
		if (!job_has_listener(process->job))
			process_tell(process, text.buf);
		else if (!reclaim_takes_with_job(process))
			process->job->termination.warning.gpus = 0;
	}
	list_for_each(job, &jobs, node) {
		gq_gpu_mask on;

		if (job_person(job) != user || !job_has_started(job) || job->state == JOB_ENDING)
			continue;
		on = job_gpus_occupied(job) | gpus_held(input, &job->account, now->gpus);
		if (!warning_renew(&job->termination.warning, now, on))
			continue;
		told = true;
		if (reclaim_takes_job(job))
			warning_record(input, now, on, job, NULL);
		job_tell(job, text.buf, true);
	}
	if (told)
		event_record(&(struct event){ .kind = EVENT_CLAIMED,
					      .user = user,
					      .gpus = now->gpus,
					      .echo = now->terminating == now->gpus },
			     "%s", text.buf);
}

/* Applies the claims on one user, and warns them if they borrow a claimed GPU. */
static void user_apply_claims(const struct plan_input *input, const struct gq_plan_user *plan_user,
			      struct user *user)
{
	struct claim_warning now = { .at = gq_now_ms(),
				     .grace_ms = gq_policy_grace_ms(policy_current()) };
	bool changed = user->claimed != plan_user->claimed;

	user->claimed = plan_user->claimed;
	now.confirmed_at = now.at;
	gq_for_each_gpu(gpu, plan_user->unenforced ? 0 : plan_user->claimed) {
		if (!gq_plan_user_borrowed(plan_user, gpu))
			continue;
		now.gpus |= gq_gpu_bit(gpu);
		if (gpu_access_rules(input->gpus[gpu]).terminate)
			now.terminating |= gq_gpu_bit(gpu);
	}
	if (now.gpus)
		borrower_warn(input, user, &now);
	if (changed)
		limits_enforce(user);
}

bool claims_act(const struct plan_input *input)
{
	struct gpu *gpus[GQ_GPUS_MAX];
	bool any = false;

	for (unsigned int i = gpus_list(gpus); i--;)
		gpus[i]->claim.job = 0;
	for (unsigned int i = 0; i < input->plan.gpu_count; i++) {
		const struct gq_plan_job *plan_job = input->plan.gpus[i].claimant;
		const struct job *job = plan_job ? plan_input_job(input, plan_job) : NULL;

		if (job)
			input->gpus[i]->claim = (struct gpu_claim){ job->id, job_person(job) };
		any = any || job;
	}
	for (size_t i = 0; i < input->plan.user_count; i++)
		user_apply_claims(input, &input->plan.users[i], input->users[i]);
	for (size_t i = 0; i < input->plan.job_count; i++)
		if (input->plan.jobs[i].memory.claim)
			reclaim_run(input, &input->plan.jobs[i]);
	return any;
}
