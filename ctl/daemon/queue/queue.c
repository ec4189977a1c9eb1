/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/queue/queue.h"

#include "core/os/clock.h"
#include "core/protocol/notice.h"
#include "ctl/daemon/base/events.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/enforce/doubt.h"
#include "ctl/daemon/enforce/limits.h"
#include "ctl/daemon/enforce/unused_booking.h"
#include "ctl/daemon/loop/loop.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/policy/names.h"
#include "ctl/daemon/publish/limit_events.h"
#include "ctl/daemon/publish/limits_file.h"
#include "ctl/daemon/queue/claims.h"
#include "ctl/daemon/queue/plan_input.h"
#include "ctl/daemon/queue/reasons.h"
#include "ctl/daemon/state/job_record.h"

#define PASS_MS 100     /* between passes while a job waits */
#define GATHER_MS 1500  /* how long a new daemon waits for requests and look-ups */
#define STOPPED_MS 1000 /* between two looks at whether a waiting "run" is stopped */
#define STAY_MS 30000   /* the most that an admin has to undo an edit; see job_stays() */
#define TICKS_MS 50     /* the error of times that the kernel keeps in clock ticks */

#define DIRECTORY "the user directory (such as LDAP), to say which groups "

static sd_event_source *timer;
static bool any_claim; /* the last pass left a claim, which another must lift */

void queue_refuse(struct job *job, const char *why)
{
	job->state = JOB_REFUSED;
	job_record_remove(job);
	job_tell(job, why, true);
}

/* Says what a job waits for, once to its own user and once for everybody else. */
static void wait_tell(const struct plan_input *input, const struct gq_plan_job *plan_job)
{
	struct job *job = plan_input_job(input, plan_job);
	struct gq_text text = GQ_TEXT(GQ_NOTICE_SIZE);

	reasons_print_wait(input, plan_job, NULL, &text);
	job_tell(job, text.buf, false);
	if (*job->message.for_others)
		return;
	text = gq_text_on(job->message.for_others, sizeof(job->message.for_others));
	reasons_print_wait(input, plan_job, job_person(job)->name, &text);
}

static void directory_tell(struct job *job)
{
	job_tell(job, DIRECTORY "you are in", false);
	gq_format(job->message.for_others, sizeof(job->message.for_others), DIRECTORY "%s is in",
		  job_person(job)->name);
}

/* Starts @job on @gpus. @sizes has what to book on each of them, or is NULL to book nothing. */
static void job_launch(struct job *job, gq_gpu_mask gpus, const uint64_t *sizes)
{
	gq_for_each_gpu(gpu, gpus)
		job_place(job, &(struct gq_wire_device){ .uuid = gpu_by_index(gpu)->uuid },
			  sizes ? *sizes++ : 0);
	if (job->booking.bytes)
		job->request.size = job->booking.bytes;
	if (job_link_booking(job)) {
		job_release_booking(job);
		queue_refuse(job, "the daemon is out of memory");
		return;
	}
	job_start(job);
}

/*
 * Does what the planner has decided with a booking that was given back. If that can never be had
 * again, the job goes on with its cap alone.
 */
static void former_booking_decide(const struct plan_input *input,
				  const struct gq_plan_job *plan_job)
{
	struct job *job = plan_input_job(input, plan_job);

	if (plan_job->outcome == GQ_START) {
		booking_resume(job);
	} else if (gq_outcome_is_never(plan_job->outcome)) {
		job_release_booking(job);
		on_figures_changed();
	} else {
		wait_tell(input, plan_job);
	}
}

int64_t queue_stay_ms(void)
{
	int64_t grace_ms = (int64_t)max_u64(gq_policy_grace_ms(policy_current()), GQ_NOTICE_MS);

	return grace_ms < STAY_MS ? grace_ms : STAY_MS;
}

/*
 * Whether it is the latest edit of the policy that keeps the waiting @job from fitting. An edit can
 * take effect late, if the directory has to be asked first.
 */
static bool edit_is_to_blame(const struct job *job)
{
	int64_t waited_ms = gq_now_ms() - gq_task_start_ms(job->keeper.start) + TICKS_MS;
	int64_t edited_ms = policy_edited_ms();

	return job->state == JOB_WAITING && edited_ms >= gq_wall_ms() - waited_ms &&
	       edited_ms >= job->queue.fitted_ms - GQ_DOUBT_MS &&
	       edited_ms / 1000 >= policy_last_grant_end();
}

/*
 * Whether @job, which can never fit, is kept in the queue for now. An edit may be a typing error,
 * or the first of two, and must not cost a user all that they have queued. The planner passes over
 * such a job, so it holds nobody up.
 */
static bool job_stays(struct job *job)
{
	if (!job->queue.edited_ms && edit_is_to_blame(job)) {
		job->queue.edited_ms = policy_edited_ms();
		job->queue.leaves_at = gq_now_ms() + queue_stay_ms();
	}
	return gq_now_ms() < job->queue.leaves_at;
}

/* Does with one job what the planner has decided. */
static void job_decide(const struct plan_input *input, const struct gq_plan_job *plan_job)
{
	struct job *job = plan_input_job(input, plan_job);
	struct gq_text text = GQ_TEXT(GQ_NOTICE_SIZE);
	bool never = gq_outcome_is_never(plan_job->outcome);

	if (!never) {
		job->queue.fitted_ms = gq_wall_ms();
		job->queue.edited_ms = job->queue.leaves_at = 0;
	}
	if (plan_job->outcome == GQ_START) {
		job_launch(job, plan_job->gpus, plan_job->sizes);
		reasons_print_cut(input, plan_job, &text);
		if (job_has_started(job))
			job_tell(job, text.buf, false);
	} else if (never && plan_job->waits && job_person(job)->doubt.state == DOUBT_OVERDUE) {
		/* The job may well fit the user's true limits. */
		job->state = JOB_WAITING;
		directory_tell(job);
	} else if (!plan_job->waits || (never && !job_stays(job))) {
		/* The log must have the change of the limits before what it has caused. */
		if (job->state == JOB_WAITING)
			limit_events_tell();
		reasons_print_refusal(input, plan_job, &text);
		queue_refuse(job, text.buf);
	} else {
		job->state = JOB_WAITING;
		wait_tell(input, plan_job);
	}
}

bool queue_is_starting(void)
{
	const struct job *job;

	if (sampler_is_starting())
		return true;
	/* A new group leaves everybody in doubt for a moment, which must not lift the claims. */
	if (policy_current() && policy_current()->unanswered && names_are_pending(GATHER_MS))
		return true;
	if (gq_now_ms() - settings.started_at >= GATHER_MS)
		return false;
	list_for_each(job, &jobs, node)
		if (job->state == JOB_RESTORED)
			return true;
	return user_lookups_are_running(true, GATHER_MS);
}

/*
 * Decides on a job while no GPU can be booked. A job that does not wait starts with a cap on its
 * total alone, and its "run" decides whether that will do.
 */
static void job_decide_without_gpus(struct job *job)
{
	if (job->request.waits && (job->state == JOB_WAITING || sampler_has_hung())) {
		job->state = JOB_WAITING;
		job_tell(job, "NVML, which lists no GPU now", false);
		return;
	}
	if (job->request.waits) {
		queue_refuse(job,
			     "there is no queue here: NVML lists no whole GPU of a known size");
		return;
	}
	if (job->request.size != GQ_UNLIMITED)
		job->request.size =
			min_u64(mul_ceil(job->request.size, job->request.count), INT64_MAX);
	job->request.count = 0;
	job_start(job);
}

static void jobs_in_doubt_tell(void)
{
	struct job *job;

	list_for_each(job, &jobs, node)
		if (job_is_pending(job) && doubt_waits(job_person(job)))
			directory_tell(job);
}

static bool runner_is_stopped(struct job *job)
{
	struct gq_task runner;

	job->queue.checked_at = gq_now_ms();
	return job_is_pending(job) && !gq_task_stat(job->runner, &runner) &&
	       gq_task_is_stopped(&runner);
}

/*
 * Finds out which jobs have a stopped "run", and returns whether the plan was wrong about that. It
 * takes a look at /proc, so jobs that are behind another are left alone until something changes.
 */
static bool stopped_jobs_update(const struct plan_input *input)
{
	bool changed = false;

	for (size_t i = 0; i < input->plan.job_count; i++) {
		const struct gq_plan_job *plan_job = &input->plan.jobs[i];
		struct job *job = input->jobs[i];
		bool due = plan_job->outcome != GQ_WAIT_BEHIND &&
			   gq_now_ms() - job->queue.checked_at >= STOPPED_MS;

		if (plan_job->waits && (changed || due || plan_job->outcome == GQ_START))
			job->queue.stopped = runner_is_stopped(job);
		changed = changed || job->queue.stopped != plan_job->stopped;
	}
	return changed;
}

/* Fills @input and runs the planner on it. Returns how many jobs start, or -ENOMEM. */
static ssize_t plan_make(struct plan_input *input)
{
	int ret = plan_input_build(input, NULL);

	return ret ? ret : (ssize_t)gq_plan(&input->plan);
}

static void queue_pass(void)
{
	struct plan_input input;
	ssize_t ret = plan_make(&input);
	bool changed = ret >= 0 && stopped_jobs_update(&input), starts = ret > 0 || changed;

	/*
	 * The plan counts stock as room, but a process can still allocate from its stock. So before
	 * a job starts, we take all stock back and plan again.
	 */
	if (starts) {
		plan_input_release(&input);
		gq_account_drain(&machine);
		ret = plan_make(&input);
	}
	if (ret >= 0) {
		plan_input_keep(&input);
		for (size_t i = 0; i < input.plan.job_count; i++) {
			if (input.plan.jobs[i].former)
				former_booking_decide(&input, &input.plan.jobs[i]);
			else if (input.plan.gpu_count)
				job_decide(&input, &input.plan.jobs[i]);
			else
				job_decide_without_gpus(input.jobs[i]);
		}
		any_claim = claims_act(&input);
	}
	jobs_in_doubt_tell();
	if (starts) {
		limits_enforce(NULL);
		limits_file_flush();
	}
	if (ret < 0 || input.plan.job_count)
		loop_set_timer_by(timer, gq_now_ms() + PASS_MS);
	plan_input_release(&input);
}

static int timer_expired(sd_event_source *source, uint64_t usec, void *arg)
{
	if (queue_is_starting())
		loop_set_timer_by(timer, gq_now_ms() + PASS_MS / 2);
	else
		queue_pass();
	return 0;
}

int queue_init(void)
{
	return loop_add_timer(&timer, timer_expired);
}

void queue_wake(void)
{
	const struct job *job;

	list_for_each(job, &jobs, node)
		if (job_waits(job))
			break;
	if (job || any_claim)
		loop_set_timer_by(timer, gq_now_ms());
}

/* Returns how many of the jobs that have the same parent as @job are on @gpu. */
static unsigned int siblings_on(const struct job *job, int gpu)
{
	const struct job *other;
	unsigned int count = 0;

	list_for_each(other, &jobs, node)
		count += other->parent == job->parent && job_gpus(other) & gq_gpu_bit(gpu);
	return count;
}

/*
 * Whether @gpu suits @job better than @other does, inside @outer, whose shares of the two may be
 * uneven. A share that has room for @job's size comes first, and then the one that has fewer of
 * @job's siblings for its size. After that a job with a size takes the smaller share, which keeps
 * the larger for a job that needs it, and a job with no size takes the larger.
 */
static bool nested_prefers(const struct job *job, const struct job *outer, int gpu, int other)
{
	uint64_t size =
		job->request.ppm || job->request.size == GQ_UNLIMITED ? 0 : job->request.size;
	uint64_t here = job_booked_on(outer, gpu), there = job_booked_on(outer, other);
	uint64_t crowd_here = mul_ceil(siblings_on(job, gpu), there);
	uint64_t crowd_there = mul_ceil(siblings_on(job, other), here);

	if (min_u64(size, here) != min_u64(size, there))
		return here > there;
	if (crowd_here != crowd_there)
		return crowd_here < crowd_there;
	return size ? here < there : here > there;
}

/* Starts a job inside @outer, whose booking covers it. So @job needs no room of its own. */
static void nested_launch(struct job *job, const struct job *outer)
{
	gq_gpu_mask among = job_gpus(outer) & job->request.candidates, picked = 0;
	uint64_t share = 0;
	char why[128];

	if (gq_gpu_mask_count(among) < job->request.count) {
		gq_format(why, sizeof(why), "it runs inside job %s, which has not booked such GPUs",
			  job_name(outer).str);
		queue_refuse(job, why);
		return;
	}
	while (gq_gpu_mask_count(picked) < job->request.count) {
		int best = gq_gpu_mask_first(among & ~picked);

		gq_for_each_gpu(gpu, among & ~picked)
			if (nested_prefers(job, outer, gpu, best))
				best = gpu;
		picked |= gq_gpu_bit(best);
		share = max_u64(share, job_booked_on(outer, best));
	}
	/* Inside @outer, its booking is the size of the card. */
	if (job->request.ppm)
		job->request.size =
			gq_size_bytes((struct gq_size){ .ppm = job->request.ppm }, share);
	if (job->request.size != GQ_UNLIMITED)
		job->request.size = min_u64(job->request.size, share);
	job_launch(job, picked, NULL);
}

void queue_submit(struct job *job)
{
	const struct job *outer = job_with_booking(job->parent);

	/* After a restart, only the keeper's start tells since when the job has waited. */
	job->grant_term.since =
		job->state == JOB_NEW ? policy_time() : gq_task_start_time(job->keeper.start);

	if (!job->request.count)
		job_start(job);
	else if (outer)
		nested_launch(job, outer);
	else if (queue_is_starting())
		queue_wake();
	else
		queue_pass();
}
