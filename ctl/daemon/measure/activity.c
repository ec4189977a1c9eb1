/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/measure/activity.h"

#include <time.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "ctl/daemon/enforce/doubt.h"
#include "ctl/daemon/enforce/unused_booking.h"
#include "ctl/daemon/measure/gpu_work.h"
#include "ctl/daemon/owner/relatives.h"
#include "ctl/daemon/state/desktop.h"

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
	return (int64_t)min_u64(least_idle_after_ms / 2, ACTIVITY_LOOK_MS);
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
	return BURST_RATIO *
	       (usual_us * min_u64(max_u64(passed, ACTIVITY_LOOK_MS), SPAN_MAX_MS) / 1000);
}

/*
 * Whether @process, which has used @used_us in the @passed ms since the last look, has done some
 * light work. This reads /proc, so we ask only where idleness can cost a process its life.
 */
static bool works_lightly(const struct process *process, uint64_t used_us, int64_t passed,
			  struct gq_thread_use *main_thread)
{
	const struct activity *activity = &process->activity;

	if (!gq_rights_end_idle(&process->user->rights))
		return false;
	*main_thread = used_us || !activity->main.us ? gq_task_main_thread(process->task.pid) :
						       activity->main;
	if (activity->usual_us && activity->looked_at - activity->disturbed_at > DISTURBED_MS &&
	    used_us > BURST_US + burst_margin_us(activity->usual_us, passed))
		return true;
	if (main_thread->turns && activity->main.turns &&
	    gq_task_turns_are_work(main_thread->turns - activity->main.turns, passed))
		return true;
	return main_thread->us && activity->main.us &&
	       main_thread->us - activity->main.us >
		       MAIN_BURST_US + burst_margin_us(activity->main_usual_us, passed);
}

/* Moves @usual_us towards the rate of @used_us in @passed ms. It is never 0 afterwards. */
static void usual_update(uint32_t *usual_us, uint64_t used_us, int64_t passed)
{
	uint64_t rate = used_us * 1000 / max_u64(passed, ACTIVITY_LOOK_MS);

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
	struct gq_thread_use main_thread = { 0 };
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
		works_lightly(process, used_ns / 1000, passed, &main_thread);
	if (activity->working)
		activity->worked_at = now;
	if (activity->working || (activity->gpu_busy && !activity->stopped_at) ||
	    waits_for_us(process))
		activity->active_at = now;
	/* Keep the old figures for a whole period, so that small amounts of work can add up. */
	if (!activity->working && passed < look_period_ms())
		return;
	activity->looked_at = now;
	if (main_thread.us && activity->main.us) {
		usual_update(&activity->main_usual_us, main_thread.us - activity->main.us, passed);
		usual_update(&activity->usual_us, used_ns / 1000, passed);
	}
	activity->main = main_thread;
	activity->no_cpu = cpu_ns == activity->cpu_ns;
	activity->cpu_ns = cpu_ns;
	activity->allocations = allocations;
	activity->held = held;
}

void activity_update(struct process *process)
{
	look(process, true);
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
	gpu_work_judge();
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

	gpu_work_judge();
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
