/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/measure/sampler.h"

#include <errno.h>
#include <string.h>

#include "core/os/clock.h"
#include "core/os/shortage.h"
#include "ctl/daemon/base/events.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/loop/loop.h"
#include "ctl/daemon/nvml/child.h"
#include "ctl/daemon/nvml/warnings.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/state/process.h"

#define NEVER INT64_MAX

/* The rest after a sample is as long as the sample took, within these bounds. */
#define REST_MS 50
#define REST_MAX_MS 150

/* Nobody waits for a sample that is more than SOON_MS away, or has already taken SLOW_MS. */
#define SOON_MS 500
#define SLOW_MS 2000

/* The rest after a sample that failed. */
#define RETRY_MS 2000

/* NVML is closed LINGER_MS after a sample, if the next sample is more than FAR_MS away. */
#define LINGER_MS 1000
#define FAR_MS 10000

/* How long SIGUSR1 closes NVML for. */
#define PAUSE_MS 60000

/*
 * A sample that misses its deadline counts as hung, and each miss doubles the deadline. A sample
 * that has to open NVML gets longer: without persistence mode that wakes every GPU, which can take
 * half a minute.
 */
#define DEADLINE_OPEN_MS 45000
#define DEADLINE_MIN_MS 5000
#define DEADLINE_MAX_MS 60000

#define NO_NVML "NVML is not available"
#define UNMEASURED "so contexts and untracked processes are not measured"

static struct {
	sd_event_source *timer;
	uint64_t begun, ended; /* sample numbers, which differ while one is being taken */
	int64_t begun_at, ended_at;
	int64_t gap_ms; /* the shortest gap that anybody has asked for, or NEVER */
	int64_t not_before;
	int64_t held_until; /* 0 unless sampler_hold() has delayed the next sample */
	int64_t deadline_ms;
	bool paused, hung;
	bool opening;            /* the sample that is being taken has to open NVML */
	bool lacks_gpu;          /* the last sample has no GPU, or one that NVML could not read */
	struct gq_error failure; /* of the last sample */
} sampler = { .gap_ms = NEVER, .deadline_ms = DEADLINE_MIN_MS };

static bool is_busy(void)
{
	return sampler.begun != sampler.ended;
}

static bool is_slow(void)
{
	return sampler.hung || (is_busy() && gq_now_ms() - sampler.begun_at >= SLOW_MS);
}

static int64_t due_at(void)
{
	/* A process without the shim does not announce itself, so we must keep looking for one. */
	bool seeks_untracked = gq_policy_untracked(policy_current()) != GQ_UNTRACKED_COUNT;
	bool idle = list_empty(&processes) && list_empty(&jobs) && !seeks_untracked;
	uint64_t due = idle ? NEVER : sampler.begun_at + sampler_period_ms();

	due = min_u64(due, (uint64_t)sampler.ended_at + sampler.gap_ms);
	return (int64_t)max_u64(due, max_u64(sampler.not_before, sampler.held_until));
}

static void schedule(void)
{
	if (!is_busy() && due_at() != NEVER)
		loop_set_timer_by(sampler.timer, due_at());
}

static void sample_end(int64_t rest_ms)
{
	sampler.ended = sampler.begun;
	sampler.ended_at = gq_now_ms();
	sampler.not_before = sampler.ended_at + rest_ms;
	schedule();
	on_figures_changed();
}

/* Closes NVML for @rest_ms. All charges stay, because nothing says that the memory was freed. */
static void sampling_stop(int64_t rest_ms)
{
	nvml_child_release();
	gpus_forget_sample();
	nvml_warnings_publish();
	sample_end(rest_ms);
}

static void sample_fail(const char *cause)
{
	bool first = !*sampler.failure.text;

	gq_error_set(&sampler.failure, NO_NVML ", " UNMEASURED ": %s", cause);
	if (first)
		log_line("%s", sampler.failure.text);
	sampling_stop(RETRY_MS);
}

static void sample_done(const struct sample *sample)
{
	sampler.hung = false;
	if (*sample->error.text) {
		sample_fail(sample->error.text);
		return;
	}
	if (*sampler.failure.text)
		log_line("NVML is back");
	sampler.failure.text[0] = '\0';

	sampler.lacks_gpu = !sample->gpu_count;
	for (unsigned int i = 0; i < sample->gpu_count; i++)
		sampler.lacks_gpu |= !sample->gpus[i].described;
	on_sample(sample);
	nvml_warnings_publish();
	sample_end((int64_t)min_u64(max_u64(gq_now_ms() - sampler.begun_at, REST_MS), REST_MAX_MS));
}

/* A shortage says nothing about the GPUs, so the first sample is soon tried again. */
static void first_sample_put_off(int ret)
{
	gq_error_set(&sampler.failure, NO_NVML ", " UNMEASURED ": %s", strerror(-ret));
	sampler.begun = 0;
	sampler.gap_ms = 0;
	sampler.not_before = gq_now_ms() + REST_MAX_MS;
}

static void sample_begin(void)
{
	int ret;

	sampler.begun++;
	sampler.begun_at = gq_now_ms();
	sampler.gap_ms = NEVER;
	sampler.held_until = 0;
	sampler.paused = false;
	sampler.opening = !nvml_child_is_running();
	on_sample_begin();
	ret = nvml_child_ask(sample_done);
	if (gq_is_shortage(ret) && !sampler.ended)
		first_sample_put_off(ret);
	else if (ret)
		sample_fail(ret == -EBUSY ? "earlier calls are stuck in the driver" :
					    strerror(-ret));
}

static int timer_expired(sd_event_source *source, uint64_t usec, void *arg)
{
	if (!is_busy() && gq_now_ms() >= due_at())
		sample_begin();
	schedule();
	return 0;
}

int sampler_init(void)
{
	return loop_add_timer(&sampler.timer, timer_expired);
}

/*
 * Any user can cause this by a reload, so it keeps to the rest and never interrupts a sample.
 * Opening NVML can take long, and nothing is measured meanwhile, so we do that only to look for a
 * GPU.
 */
void sampler_restart(void)
{
	if (!is_busy() && (sampler.lacks_gpu || gpus_are_missing_from_sample()))
		nvml_child_release();
	sampler.paused = false;
	sampler.not_before = sampler.ended_at + REST_MS;
	sampler_request(0);
}

void sampler_pause(void)
{
	log_line("letting go of the GPUs for a minute");
	sampler.paused = true;
	sampling_stop(PAUSE_MS);
}

uint64_t sampler_request(int64_t gap_ms)
{
	sampler.gap_ms = (int64_t)min_u64(sampler.gap_ms, gap_ms);
	schedule();
	return sampler.begun + 1;
}

void sampler_hold(bool on)
{
	if (on && !sampler.held_until)
		sampler.held_until = gq_now_ms() + REST_MS;
	else if (!on && sampler.held_until)
		sampler.held_until = gq_now_ms();
	schedule();
}

bool sampler_is_coming(uint64_t sample_number)
{
	return sample_number > sampler.ended && !is_slow() &&
	       (is_busy() || due_at() - gq_now_ms() <= SOON_MS);
}

bool sampler_is_starting(void)
{
	return !sampler.ended;
}

bool sampler_has_hung(void)
{
	return sampler.hung;
}

int64_t sampler_period_ms(void)
{
	return gq_policy_poll_ms(policy_current());
}

int64_t sampler_age_ms(void)
{
	return gq_now_ms() - sampler.ended_at;
}

bool sampler_is_resting(void)
{
	return !is_busy() && due_at() == NEVER;
}

const char *sampler_failure(void)
{
	return sampler.ended && *sampler.failure.text ? sampler.failure.text : NULL;
}

const char *sampler_warning(void)
{
	if (sampler.paused && gq_now_ms() < sampler.not_before)
		return "NVML is closed for a minute on request, " UNMEASURED;
	if (is_slow())
		return "NVML is not answering, " UNMEASURED;
	return *sampler.failure.text ? sampler.failure.text : NULL;
}

void sampler_tick(void)
{
	int64_t deadline_ms =
		(int64_t)max_u64(sampler.deadline_ms, sampler.opening ? DEADLINE_OPEN_MS : 0);
	int64_t now = gq_now_ms();

	if (is_busy() && now - sampler.begun_at >= deadline_ms) {
		sampler.deadline_ms = (int64_t)min_u64(2 * deadline_ms, DEADLINE_MAX_MS);
		sampler.hung = true;
		sample_fail("it hung");
	}
	if (!is_busy() && sampler_age_ms() >= LINGER_MS && due_at() - now > FAR_MS)
		nvml_child_release();
	schedule();
	nvml_child_tick();
}
