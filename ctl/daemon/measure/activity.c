/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/measure/activity.h"

#include <time.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "ctl/daemon/enforce/unused_booking.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/owner/relatives.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/publish/notify.h"
#include "ctl/daemon/state/desktop.h"

#define LOOK_MS 1000

/*
 * With many processes, each look reads /proc for only about this many, in turn, and for any process
 * that may have stopped.
 */
#define MANY_PROCESSES_READS 32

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

static int64_t look_period_ms(void)
{
	return (int64_t)min_u64(gq_policy_idle_ms(policy_current()) / 2, LOOK_MS);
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

/*
 * Updates the activity of @process. Without @read_proc, we read /proc only if the processor time is
 * unknown, or suggests that the process has stopped or continued.
 */
static void look(struct process *process, bool read_proc)
{
	uint64_t tick_ns = 1000000000 / sysconf(_SC_CLK_TCK), cpu_ns = cpu_ns_of(process);
	uint64_t held = gq_process_current(&process->ledger, GQ_ALL_GPUS), allocations = 0;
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
		allocations += activity_allocations(process, i);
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

	activity->working =
		!activity->looked_at || allocations != activity->allocations ||
		held != activity->held ||
		gq_task_cpu_is_work(sub_floor(cpu_ns, activity->cpu_ns) / tick_ns, passed);
	if (activity->working)
		activity->worked_at = now;
	if (activity->working || (activity->gpu_busy && !activity->stopped_at))
		activity->active_at = now;
	/* Keep the old figures for a whole period, so that small amounts of work can add up. */
	if (!activity->working && passed < look_period_ms())
		return;
	activity->looked_at = now;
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
		if (gq_usage_current(&process->ledger, i))
			mask |= gq_gpu_bit(gpu_of(&process->ledger.usages[i])->index);
	return mask;
}

/*
 * Returns the GPUs that are busy although no process on them seems to work. A long kernel needs no
 * processor time, so any process on such a GPU may be active.
 */
static gq_gpu_mask gpus_busy_unexplained(void)
{
	/* The last look may span only a moment, and the GPU's figure is one sample old. */
	int64_t recently = gq_now_ms() - sampler_period_ms() - 2 * (int64_t)LOOK_MS;
	struct gpu *gpus[GQ_GPUS_MAX];
	const struct process *process;
	gq_gpu_mask mask = 0;

	for (unsigned int i = gpus_list(gpus); i--;)
		if (gpus[i]->utilization && gpus[i]->utilization != SAMPLE_NO_FIGURE)
			mask |= gq_gpu_bit(gpus[i]->index);
	list_for_each(process, &processes, node)
		if (mask && !process->dead && process->activity.worked_at > recently)
			mask &= ~gpus_of(process);
	return mask;
}

/* Returns for how long @process must have done nothing to be idle. */
static int64_t idle_after_ms(const struct process *process)
{
	const struct activity *activity = &process->activity;
	int64_t usual = gq_policy_idle_ms(policy_current());

	return activity->abandoned_at && !activity->detached ? (int64_t)min_u64(usual, ORPHAN_MS) :
							       usual;
}

/* A dead process with no survivor in sight is not idle either: there is nothing to end. */
static bool can_be_idle(const struct process *process)
{
	return process->activity.looked_at && !process_is_spared(process) &&
	       (!process->dead || process->leftover.survivor_count);
}

static int64_t relatives_looked_at;

static void relatives_look_every(int64_t period_ms)
{
	if (gq_now_ms() - relatives_looked_at < period_ms)
		return;
	relatives_looked_at = gq_now_ms();
	relatives_look();
}

/*
 * Looks at the relatives of all processes, unless that was done in the last @period_ms. It reads
 * all of /proc, so we do it only while some process is a quarter of the way to being idle, or a
 * booking is unused.
 */
static void relatives_update(int64_t period_ms)
{
	const struct process *process;
	int64_t now = gq_now_ms();

	if (now - relatives_looked_at < period_ms)
		return;
	list_for_each(process, &processes, node)
		if (now - process->activity.active_at >= idle_after_ms(process) / 4 &&
		    can_be_idle(process))
			break;
	if (process || unused_bookings_need_look())
		relatives_look_every(period_ms);
	else if (list_empty(&processes) && list_empty(&jobs))
		relatives_forget();
}

void activity_update_all(void)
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
		relatives_look_every(RELATIVES_FRESH_MS);
}

void activity_tick(void)
{
	size_t turns = processes_are_many() ? machine.member_count / MANY_PROCESSES_READS : 1, turn;
	static int64_t ticked_at;
	static size_t looks;
	struct process *process;
	gq_gpu_mask busy;

	if (gq_now_ms() - ticked_at < look_period_ms())
		return;
	ticked_at = gq_now_ms();
	turn = looks++;
	list_for_each(process, &processes, node)
		look(process, !(turn++ % turns));

	relatives_update((int64_t)min_u64(gq_policy_idle_ms(policy_current()), ORPHAN_MS) / 4);
	unused_bookings_tick();

	busy = gpus_busy_unexplained();
	list_for_each(process, &processes, node) {
		struct activity *activity = &process->activity;
		bool idle;

		activity->gpu_busy = busy && !process->dead && gpus_of(process) & busy;
		if (activity->gpu_busy && !activity->stopped_at)
			activity->active_at = ticked_at;
		idle = activity_idle_ms(process) && activity->held;
		if (idle && !activity->idle_notified)
			notify_idle(process, idle_after_ms(process));
		activity->idle_notified = idle;
	}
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

int64_t activity_idle_ms(const struct process *process)
{
	const struct activity *activity = &process->activity;
	int64_t now = gq_now_ms(), ms = quiet_ms(process);

	if (ms < idle_after_ms(process) || !can_be_idle(process))
		return 0;
	/* An orphan gets its minute to notice its launcher's death, and to leave by itself. */
	if (ms < gq_policy_idle_ms(policy_current()) && now - activity->abandoned_at < ORPHAN_MS)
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
