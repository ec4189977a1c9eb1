/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/enforce/unused_booking.h"

#include <signal.h>

#include "core/os/clock.h"
#include "core/site/site.h"
#include "ctl/daemon/base/events.h"
#include "ctl/daemon/enforce/limits.h"
#include "ctl/daemon/publish/event.h"
#include "ctl/daemon/state/job_record.h"

/* A job that has neither held a GPU nor worked for this long is not about to need one. */
#define QUIET_MS 60000

/* A process that waits for a booking asks again well within this time. */
#define WANTED_MS 5000

static bool job_holds_gpu(const struct job *job)
{
	const struct gq_member *member;

	list_for_each(member, &job->account.members, node) {
		const struct process *process = process_of_member(member);

		for (unsigned int i = 0; i < process->ledger.device_count; i++)
			if (gq_usage_current(&process->ledger, i) ||
			    process->overhead.on[i].contexts)
				return true;
	}
	return false;
}

/* We ask the keeper, because the job's "run" may have been killed, or have found no daemon. */
static bool command_has_ended(const struct job *job)
{
	struct gq_task keeper;

	return job->keeper_alive && !gq_task_stat(job->keeper.pid, &keeper) &&
	       !strcmp(keeper.command, GQ_KEEPER_AFTER_COMMAND);
}

int64_t booking_unused_ms(const struct job *job)
{
	if (!job->booking.bytes || job->booking.given_back || !job->use.held_at)
		return 0;
	return gq_now_ms() - job->use.held_at;
}

int64_t booking_quiet_ms(const struct job *job)
{
	int64_t active_at = (int64_t)max_u64(job->active_at, job->use.held_at);

	if (!booking_unused_ms(job) || job->state != JOB_RUNNING || job_holds_gpu(job) ||
	    user_is_exempt(job_person(job)))
		return -1;
	return job->looked_at > active_at ? gq_now_ms() - active_at : 0;
}

bool booking_is_idle(const struct job *job)
{
	return !user_is_exempt(job_person(job)) && booking_unused_ms(job) &&
	       booking_unused_ms(job) >= booking_idle_after_ms(job);
}

/* Only the time up to the last look counts as quiet, because we know nothing of the time since. */
bool booking_idle_job_works(const struct job *job)
{
	return job->looked_at - (int64_t)max_u64(job->active_at, job->use.held_at) <
	       booking_idle_after_ms(job) / 2;
}

bool booking_is_wanted(const struct job *job)
{
	return job->booking.given_back && job->state == JOB_RUNNING && job->use.wanted_at &&
	       gq_now_ms() - job->use.wanted_at < WANTED_MS;
}

/* Whether @job has GPUs and no size, and has never had anything on them. */
static bool gpus_are_unused(const struct job *job)
{
	return job->request.size == GQ_UNLIMITED && job->booking.gpu_count && !job->account.peak;
}

bool job_leaves_gpus_unused(const struct job *job)
{
	return gpus_are_unused(job) &&
	       job->looked_at - (int64_t)max_u64(job->started_at, job->active_at) >= QUIET_MS;
}

bool unused_bookings_need_look(void)
{
	const struct job *job;

	list_for_each(job, &jobs, node) {
		if (booking_unused_ms(job) &&
		    (job->use.command_ended_at ||
		     booking_unused_ms(job) >= booking_idle_after_ms(job) / 4))
			return true;
		if (gpus_are_unused(job) && gq_now_ms() - job->started_at >= QUIET_MS / 4)
			return true;
	}
	return false;
}

static uint64_t booked_total(const struct job *job)
{
	return gq_booking_bytes(&job->booking, GQ_ALL_GPUS);
}

static void booking_give_back(struct job *job)
{
	event_record(
		&(struct event){ .kind = EVENT_GIVEN_BACK, .job = job },
		"job %s has given back its booking of %s: its command has ended, and what it left "
		"running has done nothing for a minute",
		job_name(job).str, gq_size_human(booked_total(job)).str);
	/* The job's "run" has ended with the command, so only the keeper can reach the user. */
	gq_task_signal(job->keeper.pid, job->keeper.start, GQ_KEEPER_GIVEN_BACK);

	job->booking.given_back = true;
	job->use.wanted_at = 0;
	gq_booking_release(&job->booking);
	job_record_write(job);
	limits_outdate();
	on_room_changed();
}

int booking_resume(struct job *job)
{
	int ret;

	job->booking.given_back = false;
	ret = job_link_booking(job);
	job->booking.given_back = ret;
	if (ret)
		return ret;
	job->use.held_at = gq_now_ms();
	job_record_write(job);
	on_figures_changed();
	return 0;
}

static void booking_want(struct job *job)
{
	bool is_new = !booking_is_wanted(job);

	job->use.wanted_at = gq_now_ms();
	if (!is_new)
		return;
	job->queue.memory = (struct gq_plan_memory){ 0 };
	job->message.text[0] = '\0';
	on_room_changed();
}

bool booking_holds_growth(const struct process *process, struct gq_text *text)
{
	struct job *job = job_with_booking(process->job);

	if (!job)
		return false;
	job->use.held_at = gq_now_ms();
	if (!job->booking.given_back || job->state != JOB_RUNNING)
		return false;
	booking_want(job);
	if (*job->message.text)
		gq_text_add(text,
			    "job %s had given back its booking, and now waits for %s\n"
			    "  this program is part of that job; outside it, it would not wait",
			    job_name(job).str, job->message.text);
	return true;
}

static void job_tick(struct job *job)
{
	struct booking_use *use = &job->use;
	bool holds = job_holds_gpu(job);
	int64_t now = gq_now_ms(), quiet_since;

	if (holds || !use->held_at)
		use->held_at = now;
	/* A process without the shim takes memory without asking. */
	if (holds && job->booking.given_back)
		booking_want(job);
	if (holds || job->booking.given_back)
		return;

	if (!use->command_ended_at && command_has_ended(job))
		use->command_ended_at = now;
	quiet_since =
		(int64_t)max_u64(max_u64(use->command_ended_at, use->held_at), job->active_at);
	if (use->command_ended_at && job->looked_at - quiet_since >= QUIET_MS)
		booking_give_back(job);
}

void unused_bookings_tick(void)
{
	struct job *job;

	list_for_each(job, &jobs, node)
		if (job->booking.bytes && job->state == JOB_RUNNING)
			job_tick(job);
}
