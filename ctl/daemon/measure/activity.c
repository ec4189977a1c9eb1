/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/measure/activity.h"

#include <time.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "ctl/daemon/enforce/doubt.h"
#include "ctl/daemon/enforce/unused_booking.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/owner/relatives.h"
#include "ctl/daemon/state/desktop.h"

#define LOOK_MS 1000

/*
 * With many processes, each look reads /proc for only about this many, in turn, and for any process
 * that may have stopped.
 */
#define MANY_PROCESSES_READS 32

/* Work that was done unseen, as while no daemon ran, is not averaged over more than this. */
#define SPAN_MAX_MS 30000

/*
 * A short cell of a notebook or a request to a server takes a few milliseconds, which is far below
 * the share that counts as work. But such a program otherwise sleeps, or polls at a steady rate. So
 * it works if it uses BURST_US more than BURST_RATIO times what it usually does. Cells run in the
 * main thread, which has no chores, so less will do there.
 */
#define BURST_US 5000
#define MAIN_BURST_US 1000
#define BURST_RATIO 3
#define USUAL_LOOKS 8 /* what is usual follows about so many looks */

/* For this long, a burst outside the main thread may only be what we have made the process do. */
#define DISTURBED_MS 3000

/* A process that has lost its launcher by accident is idle after this long, at the latest. */
#define ORPHAN_MS 60000

/* Whoever reads the status may end what it calls idle, so the relatives are then seen afresh. */
#define RELATIVES_FRESH_MS 2000

/*
 * Beside its context, a stray holds at most STRAY_BYTES, such as what is left of a model that was
 * loaded there by mistake. On another GPU the process has held STRAY_RATIO times as much.
 */
#define STRAY_BYTES (256 * GQ_MIB)
#define STRAY_RATIO 8

static int64_t least_idle_after_ms = GQ_NEVER; /* among all users */

static int64_t look_period_ms(void)
{
	return (int64_t)min_u64(least_idle_after_ms / 2, LOOK_MS);
}

uint64_t activity_allocations(const struct process *process, unsigned int device)
{
	return process->ledger.page ? gq_peek(process->ledger.page->devices[device].allocations) :
				      0;
}

/*
 * Whether the process that started @process has died. In a job, the keeper starts or adopts every
 * process, so we ask whether the job's "run" has died.
 */
static bool launcher_is_dead(const struct process *process, const struct gq_task *stat)
{
	const struct job *job = process->job;
	struct gq_task keeper, parent;

	/* A container engine or Slurm has started the process, and will end it. */
	if (*process->container || (job && (job->container.token || !job->keeper.pid)))
		return false;
	if (stat->parent != process->activity.launcher)
		return true;
	if (job)
		return !job->keeper_alive || gq_task_stat(job->keeper.pid, &keeper) ||
		       keeper.parent != job->runner;
	/*
	 * The process may have been adopted before we met it, by pid 1 or by a login's service
	 * manager. A true parent is in the same session, unless the process is a service and leads
	 * its own session.
	 */
	if (stat->session == process->task.pid)
		return false;
	return gq_task_stat(stat->parent, &parent) ? stat->parent == 1 :
						     parent.session != stat->session;
}

/*
 * Returns the processor time of @process, or 0, at a twentieth of the cost of reading /proc. We
 * build the clock's id ourselves, because clock_getcpuclockid() would cost a second system call.
 */
static uint64_t cpu_ns_of(const struct process *process)
{
	clockid_t clock = (clockid_t)(~(unsigned int)process->task.pid << 3 | 2);
	struct timespec used;

	return clock_gettime(clock, &used) ? 0 : used.tv_sec * UINT64_C(1000000000) + used.tv_nsec;
}

/* Returns how much more than @usual_us in each second a burst has to be, within @passed ms. */
static uint64_t burst_margin_us(uint32_t usual_us, int64_t passed)
{
	return BURST_RATIO * (usual_us * min_u64(max_u64(passed, LOOK_MS), SPAN_MAX_MS) / 1000);
}

/*
 * Whether @process, which has used @used_us in the @passed ms since the last look, has done some
 * light work. This reads /proc, so we ask only where idleness can cost a process its life.
 */
static bool works_lightly(const struct process *process, uint64_t used_us, int64_t passed,
			  struct gq_thread_use *main)
{
	const struct activity *activity = &process->activity;

	if (!gq_rights_end_idle(&process->user->rights))
		return false;
	*main = used_us || !activity->main.us ? gq_task_main_thread(process->task.pid) :
						activity->main;
	if (activity->usual_us && activity->looked_at - activity->disturbed_at > DISTURBED_MS &&
	    used_us > BURST_US + burst_margin_us(activity->usual_us, passed))
		return true;
	if (main->turns && activity->main.turns &&
	    gq_task_turns_are_work(main->turns - activity->main.turns, passed))
		return true;
	return main->us && activity->main.us &&
	       main->us - activity->main.us >
		       MAIN_BURST_US + burst_margin_us(activity->main_usual_us, passed);
}

/* Moves @usual_us towards the rate of @used_us in @passed ms. It is never 0 afterwards. */
static void usual_update(uint32_t *usual_us, uint64_t used_us, int64_t passed)
{
	uint64_t rate = used_us * 1000 / max_u64(passed, LOOK_MS);

	if (*usual_us)
		rate = ((USUAL_LOOKS - 1) * (uint64_t)*usual_us + rate) / USUAL_LOOKS;
	*usual_us = (uint32_t)max_u64(rate, 1);
}

/* Whether @process may be kept waiting by us: for its job's booking, or for its user's limits. */
static bool waits_for_us(const struct process *process)
{
	const struct job *booked = job_with_booking(process->job);

	return (booked && booking_is_wanted(booked)) || doubt_waits(process->user);
}

/*
 * Updates the activity of @process. Without @read_proc, we read /proc only if the processor time is
 * unknown, or suggests that the process has stopped or continued.
 */
static void look(struct process *process, bool read_proc)
{
	uint64_t tick_ns = 1000000000 / sysconf(_SC_CLK_TCK), cpu_ns = cpu_ns_of(process);
	uint64_t held = gq_process_current(&process->ledger, GQ_ALL_GPUS);
	struct gq_thread_use main = { 0 };
	uint32_t allocations = 0;
	uint64_t used_ns;
	struct activity *activity = &process->activity;
	int64_t now = gq_now_ms(), passed = now - activity->looked_at;
	struct gq_task stat;

	if (process->dead) {
		activity->looked_at = now;
		activity->active_at = process->disconnected_at;
		activity->abandoned_at = process->disconnected_at;
		activity->detached = process->leftover.detached;
		activity->stopped_at = 0;
		activity->held = held;
		return;
	}
	for (unsigned int i = 0; i < process->ledger.device_count; i++)
		allocations += (uint32_t)activity_allocations(process, i);
	/* A process from the roster has no figures of its own until it rejoins. */
	if (process->tracked && !process->ledger.page) {
		allocations = activity->allocations;
		held = activity->held ?: held;
	}
	/* Both stopping and continuing take a little processor time. */
	if (read_proc || !cpu_ns || activity->no_cpu != (cpu_ns == activity->cpu_ns) ||
	    (activity->stopped_at && !activity->no_cpu)) {
		if (gq_task_stat(process->task.pid, &stat) || stat.start != process->task.start)
			return;
		process_describe(process, &stat);
		activity->stopped_at =
			gq_task_is_stopped(&stat) ? (activity->stopped_at ?: now) : 0;
		if (!activity->looked_at)
			activity->launcher = stat.parent;
		activity->abandoned_at =
			launcher_is_dead(process, &stat) ? (activity->abandoned_at ?: now) : 0;
		activity->detached = gq_task_is_detached(process->task.pid, &stat);
		if (stat.reaped_cpu != activity->reaped_cpu)
			activity->reaped_at = now;
		activity->reaped_cpu = stat.reaped_cpu;
		cpu_ns = cpu_ns ?: stat.cpu * tick_ns;
	}

	used_ns = sub_floor(cpu_ns, activity->cpu_ns);
	activity->working =
		!activity->looked_at || allocations != activity->allocations ||
		held != activity->held ||
		gq_task_cpu_is_work(used_ns / tick_ns, (int64_t)min_u64(passed, SPAN_MAX_MS)) ||
		works_lightly(process, used_ns / 1000, passed, &main);
	if (activity->working)
		activity->worked_at = now;
	if (activity->working || (activity->gpu_busy && !activity->stopped_at) ||
	    waits_for_us(process))
		activity->active_at = now;
	/* Keep the old figures for a whole period, so that small amounts of work can add up. */
	if (!activity->working && passed < look_period_ms())
		return;
	activity->looked_at = now;
	if (main.us && activity->main.us) {
		usual_update(&activity->main_usual_us, main.us - activity->main.us, passed);
		usual_update(&activity->usual_us, used_ns / 1000, passed);
	}
	activity->main = main;
	activity->no_cpu = cpu_ns == activity->cpu_ns;
	activity->cpu_ns = cpu_ns;
	activity->allocations = allocations;
	activity->held = held;
}

void activity_update(struct process *process)
{
	look(process, true);
}

static gq_gpu_mask gpus_of(const struct process *process)
{
	gq_gpu_mask mask = 0;

	for (unsigned int i = 0; i < process->ledger.device_count; i++)
		if (activity_is_on(process, i))
			mask |= gq_gpu_bit(gpu_of(&process->ledger.usages[i])->index);
	return mask;
}

/* The last look may span only a moment, and a GPU's figures are one sample old. */
static bool is_recent(int64_t at)
{
	return at && gq_now_ms() - at < sampler_period_ms() + 2 * (int64_t)LOOK_MS;
}

static bool gpu_is_busy(const struct gpu *gpu)
{
	return gpu->utilization && gpu->utilization != SAMPLE_NO_FIGURE;
}

void activity_take_sample(const struct sample *sample)
{
	struct gpu *gpus[GQ_GPUS_MAX];
	struct process *process;

	list_for_each(process, &processes, node) {
		unsigned int count;
		const struct sample_use *use = sample_find(sample, process->task.pid, &count);

		for (; !process->dead && count--; use++) {
			struct gpu *gpu = use->work_age_ms ? gpu_by_index((int)use->gpu) : NULL;
			uint64_t worked_at = sub_floor(gq_now_ms(), use->work_age_ms);

			if (!gpu)
				continue;
			process->activity.active_at =
				(int64_t)max_u64(process->activity.active_at, worked_at);
			gpu->work.named_at = (int64_t)max_u64(gpu->work.named_at, worked_at);
		}
	}
	for (unsigned int i = gpus_list(gpus); i--;) {
		struct gpu *gpu = gpus[i];
		bool by_process =
			gpu->listed && sample->gpus[gpu->index].by_process && !gpu->has_mps_server;

		/* The figures for each process may lag behind the GPU's, so they get some time. */
		if (!gpu_is_busy(gpu))
			gpu->work.resting_at = by_process ? gq_now_ms() : 0;
		gpu->work.unnamed =
			gpu_is_busy(gpu) && !(by_process && is_recent(gpu->work.named_at));
		gpu->work.unexplained =
			gpu->work.unnamed && !(by_process && is_recent(gpu->work.resting_at));
		/* Copies, and programs that have just left, keep a GPU busy in nobody's name. */
		gpu->work.untrusted =
			gpu->work.unexplained &&
			!(by_process && gpu->work.named_at &&
			  gq_now_ms() - (int64_t)max_u64(gpu->work.named_at, gpu->work.resting_at) <
				  ACTIVITY_OUTAGE_MS);
	}
}

/*
 * Notes whether @process may have a kernel running although NVML has not named it. A long kernel
 * needs no processor time. If others have lately worked on the processor, which they have on the
 * GPUs @driven, the work there is most likely theirs; but that is too little to end anything by.
 */
static void gpus_judge(struct process *process, gq_gpu_mask driven, bool outage_excused)
{
	struct activity *activity = &process->activity;

	activity->gpu_busy = activity->gpu_unclear = false;
	if (process->dead || activity->stopped_at)
		return;
	for (unsigned int i = 0; i < process->ledger.device_count; i++) {
		const struct gpu *gpu = gpu_of(&process->ledger.usages[i]);
		bool no_figure = gpu->utilization == SAMPLE_NO_FIGURE, busy = gpu_is_busy(gpu);
		const struct overhead_gpu *on = &process->overhead.on[i];
		/* NVML can name only a process that it lists under our pid. */
		bool unlisted = on->sampled && !on->lists;

		if (!activity_is_on(process, i))
			continue;
		if (no_figure || (busy && (!on->lists || gpu->work.unnamed)))
			activity->gpu_unclear = true;
		if ((no_figure && !outage_excused) || (busy && (unlisted || gpu->work.untrusted)))
			activity->unsure_at = gq_now_ms();
		if (busy && (unlisted || gpu->work.unexplained) &&
		    (is_recent(activity->worked_at) || !(driven & gq_gpu_bit(gpu->index))))
			activity->gpu_busy = true;
	}
	if (activity->gpu_busy)
		activity->active_at = gq_now_ms();
}

/* Whether NVML is down or starting, but not for long enough to start the clocks anew. */
static bool outage_is_excused(void)
{
	static int64_t since;

	since = sampler_warning() || sampler_is_starting() ? (since ?: gq_now_ms()) : 0;
	return since && gq_now_ms() - since < ACTIVITY_OUTAGE_MS;
}

/* Judges the GPU work of all processes, and has NVML asked about those that may be idle. */
static void gpus_judge_all(void)
{
	bool outage_excused = outage_is_excused();
	gq_gpu_mask driven = 0, wanted = 0;
	struct gpu *gpus[GQ_GPUS_MAX];
	struct process *process;

	list_for_each(process, &processes, node) {
		if (process->dead)
			continue;
		if (is_recent(process->activity.worked_at))
			driven |= gpus_of(process);
		if (!process->activity.working && !process_is_spared(process))
			wanted |= gpus_of(process);
	}
	for (unsigned int i = gpus_list(gpus); i--;)
		gpus[i]->work.unwanted = !(wanted & gq_gpu_bit(gpus[i]->index));
	list_for_each(process, &processes, node)
		gpus_judge(process, driven, outage_excused);
}

int64_t activity_idle_after_ms(const struct process *process)
{
	const struct activity *activity = &process->activity;
	int64_t usual = gq_idle_after_ms(&process->user->rights.idle);

	return activity->abandoned_at && !activity->detached ? (int64_t)min_u64(usual, ORPHAN_MS) :
							       usual;
}

/* A dead process with no survivor in sight is not idle either: there is nothing to end. */
static bool can_be_idle(const struct process *process)
{
	return process->activity.looked_at && !user_is_exempt(process->user) &&
	       !process_is_spared(process) && (!process->dead || process->leftover.survivor_count);
}

static void relatives_look_every(int64_t period_ms)
{
	static int64_t looked_at;

	if (gq_now_ms() - looked_at < period_ms)
		return;
	looked_at = gq_now_ms();
	relatives_look();
}

/*
 * Looks at the relatives of all processes now and then. That reads all of /proc, so we do it only
 * while some process is a quarter of the way to being idle, or a booking is unused.
 */
static void relatives_update(void)
{
	const struct process *process;

	list_for_each(process, &processes, node)
		if (gq_now_ms() - process->activity.active_at >=
			    activity_idle_after_ms(process) / 4 &&
		    can_be_idle(process))
			break;
	if (process || unused_bookings_need_look())
		relatives_look_every((int64_t)min_u64(least_idle_after_ms, ORPHAN_MS) / 4);
	else if (list_empty(&processes) && list_empty(&jobs))
		relatives_forget();
}

static void look_at_all(int64_t relatives_period_ms)
{
	struct process *process;
	bool any_quiet = false;
	const struct job *job;

	list_for_each(process, &processes, node) {
		look(process, true);
		if (gq_now_ms() - process->activity.active_at >= look_period_ms() &&
		    can_be_idle(process))
			any_quiet = true;
	}
	list_for_each(job, &jobs, node)
		any_quiet = any_quiet || booking_unused_ms(job) >= look_period_ms();
	if (any_quiet)
		relatives_look_every(relatives_period_ms);
}

void activity_update_all(void)
{
	look_at_all(RELATIVES_FRESH_MS);
}

void activity_update_exactly(void)
{
	look_at_all(0);
	gpus_judge_all();
}

bool activity_tick(void)
{
	size_t turns = processes_are_many() ? machine.member_count / MANY_PROCESSES_READS : 1, turn;
	static int64_t ticked_at;
	static size_t looks;
	struct process *process;

	if (gq_now_ms() - ticked_at < look_period_ms())
		return false;
	ticked_at = gq_now_ms();
	turn = looks++;
	list_for_each(process, &processes, node)
		look(process, !(turn++ % turns));

	gpus_judge_all();
	relatives_update();
	unused_bookings_tick();
	return true;
}

void activity_apply_policy(void)
{
	const struct user *user;

	least_idle_after_ms = GQ_NEVER;
	list_for_each(user, &users, node)
		if (!user->person)
			least_idle_after_ms = (int64_t)min_u64(
				least_idle_after_ms, gq_idle_after_ms(&user->rights.idle));
}

/* As activity_quiet_ms(), but whether or not @process can be idle. */
static int64_t quiet_ms(const struct process *process)
{
	const struct activity *activity = &process->activity;
	int64_t active_at = (int64_t)max_u64(activity->active_at, activity->relative_at);

	return activity->relatives_seen_at > active_at ? gq_now_ms() - active_at : 0;
}

int64_t activity_quiet_ms(const struct process *process)
{
	return can_be_idle(process) ? quiet_ms(process) : -1;
}

int64_t activity_surely_quiet_ms(const struct process *process)
{
	if (!can_be_idle(process))
		return -1;
	return (int64_t)min_u64(quiet_ms(process), gq_now_ms() - process->activity.unsure_at);
}

int64_t activity_idle_ms(const struct process *process)
{
	const struct activity *activity = &process->activity;
	int64_t now = gq_now_ms(), ms = quiet_ms(process);

	if (ms < activity_idle_after_ms(process) || !can_be_idle(process))
		return 0;
	/* An orphan gets its minute to notice its launcher's death, and to leave by itself. */
	if (ms < gq_idle_after_ms(&process->user->rights.idle) &&
	    now - activity->abandoned_at < ORPHAN_MS)
		return 0;
	return ms;
}

/* Returns the most that @process has allocated on @device, without its overhead. */
static uint64_t own_peak(const struct process *process, unsigned int device)
{
	return sub_floor(process_peak(process, device), process->ledger.usages[device].overhead);
}

bool activity_is_stray(const struct process *process, unsigned int device)
{
	uint64_t here = sub_floor(gq_usage_current(&process->ledger, device),
				  process->ledger.usages[device].overhead);

	if (!process->tracked || here > STRAY_BYTES ||
	    (!here && !process->overhead.on[device].contexts))
		return false;
	for (unsigned int i = 0; i < process->ledger.device_count; i++)
		if (i != device && gq_usage_current(&process->ledger, i) &&
		    own_peak(process, i) > max_u64(STRAY_RATIO * here, own_peak(process, device)) &&
		    own_peak(process, i) >= STRAY_BYTES)
			return true;
	return false;
}

void activity_flags_add(json_t *flags, const struct process *process, unsigned int device)
{
	if (process->dead)
		json_array_append_new(flags, json_string("dead"));
	if (process->activity.stopped_at)
		json_array_append_new(flags, json_string("stopped"));
	if (activity_is_stray(process, device))
		json_array_append_new(flags, json_string("stray_context"));
	if (activity_idle_ms(process))
		json_array_append_new(flags, json_string("idle"));
	if (activity_idle_ms(process) && process->activity.abandoned_at)
		json_array_append_new(flags, json_string("orphan"));
}
