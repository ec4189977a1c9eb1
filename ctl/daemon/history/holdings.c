/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/history/holdings.h"

#include <stdlib.h>

#include "core/os/clock.h"
#include "core/site/holding_row.h"
#include "ctl/daemon/history/row.h"
#include "ctl/daemon/history/steps.h"
#include "ctl/daemon/loop/loop.h"
#include "ctl/daemon/place/shown.h"
#include "ctl/daemon/state/desktop.h"

#define GROWTH_LOOKS_MAX 100 /* in one tick */
#define ENDED_MAX 16384      /* that wait for a history which cannot be written */
#define CLOCK_LEAP_MS 1000
#define REWRITE_MS 30000

/* A holding whose steps have become coarse goes on in a new row, once its row is this old. */
#define ROW_MS 3600000

struct holding {
	struct list node;     /* in @holdings.open or @holdings.ended */
	struct holding *next; /* of the same process or job */
	uint64_t look;        /* the last look that found its process or job */
	uint64_t level;       /* what it held at that look */
	int64_t written_ms;   /* how far the history has it */
	uint64_t written_peak;
	struct holding_facts {
		int64_t uid, holder, run, choices;
		int gpu, device;
		unsigned int flags;
	} facts;
	struct steps steps;
};

static struct {
	struct list open, ended;
	size_t ended_count;
	uint64_t look;      /* counts the looks */
	int64_t last_ms;    /* when the last look was, counted from 1970 */
	int64_t to_wall;    /* what to add to gq_now_ms() for such a time */
	int64_t rewrite_at; /* when all open holdings are next written */
	int64_t counted_at;
	unsigned int growth_looks; /* since @counted_at */
} holdings = { .open = LIST_INIT(holdings.open), .ended = LIST_INIT(holdings.ended) };

/* Returns a number that is the same under the next daemon, and that nothing else will have. */
static int64_t number_of(const char *kind, uint64_t id, uint64_t start)
{
	char text[64];

	gq_format(text, sizeof(text), "%s %llu %llu", kind, (unsigned long long)id,
		  (unsigned long long)start);
	return (int64_t)(gq_hash_add(GQ_HASH_START, text) >> 1 | 1);
}

static int64_t task_number(struct gq_task_id task)
{
	return number_of("task", task.pid, task.start);
}

static uint64_t launch_number(const struct process *process)
{
	return process->ledger.page ? gq_peek(process->ledger.page->program.launch) : 0;
}

/*
 * Returns the run of @process, which is in no job. Ranks are known by their launch number, but the
 * next launch may have that too, so the run is named after the rank that started first.
 */
static int64_t launch_run(const struct process *process)
{
	struct launch_member self = { 0 };
	const struct process *first = process;
	const struct gq_member *member;

	if (process->ledger.page)
		self.launch = gq_page_launch_get(process->ledger.page);
	list_for_each(member, &process->user->account.members, node) {
		const struct process *other = process_of_member(member);
		bool is_rank_0 = self.launch.flags & GQ_LAUNCH_LATER_RANK &&
				 other->task.pid == process->activity.launcher;

		if (other->dead || other->job ||
		    !(is_rank_0 ||
		      (launch_number(process) && launch_number(other) == launch_number(process))))
			continue;
		if (other->holdings.run)
			return other->holdings.run;
		if (other->task.start < first->task.start)
			first = other;
	}
	if (first->dead || launch_identify(&self, first->task.pid))
		self.root = (struct gq_task_id){ first->task.pid, first->task.start };
	return task_number(self.root);
}

/* Fills in the facts that all holdings of @job share. */
static void facts_of_job(struct holding_facts *facts, struct job *job)
{
	const struct job *placed = job_with_booking(job) ?: shown_job(job);

	facts->run = number_of("job", (placed ?: job)->id, 0);
	if (!placed || gq_job_slurm(placed->id))
		return;
	facts->flags |= GQ_HOLDING_JOB | (placed->request.waits ? GQ_HOLDING_WAITS : 0) |
			(placed->request.ppm == GQ_WHOLE_PPM ? GQ_HOLDING_WHOLE : 0);
	facts->choices = (int64_t)placed->request.candidates;
}

static struct holding_facts facts_of_process(struct process *process, unsigned int device)
{
	const struct gq_rights *rights = &process->user->rights;
	struct gq_page *page = process->ledger.page;
	struct holding_facts facts = {
		.uid = process->user->identity.user.id,
		.holder =
			task_number((struct gq_task_id){ process->task.pid, process->task.start }),
		.gpu = gpu_of(&process->ledger.usages[device])->index,
		.device = (int)device,
		.flags = (gq_rights_spread(rights) ? GQ_HOLDING_SPREAD : 0) |
			 (gq_rights_are_pinned(rights) ? GQ_HOLDING_PINNED : 0),
	};

	if (page && gq_page_launch_get(page).flags & GQ_LAUNCH_PLACED && !*process->container &&
	    !job_slurm_id(process->job))
		facts.choices = GQ_HOLDING_ANY_GPU;
	if (process->job)
		facts_of_job(&facts, process->job);
	else
		facts.run = process->holdings.run ?: launch_run(process);
	process->holdings.run = facts.run;
	return facts;
}

/* Returns the flags that can come up at any time in the life of a holding. */
static unsigned int flags_now(const struct process *process, unsigned int device)
{
	return (usage_is_desktop(process, device) ? 0 : GQ_HOLDING_WORK) |
	       (process->ledger.self.refusals ? GQ_HOLDING_REFUSED : 0) |
	       (process->ledger.self.would_refuse ? GQ_HOLDING_WAIVED : 0);
}

static struct holding *holding_find(struct holding *holding, int gpu)
{
	while (holding && holding->facts.gpu != gpu)
		holding = holding->next;
	return holding;
}

/* Adds a holding to the chain at @first. Returns NULL if memory is short. */
static struct holding *holding_add(struct holding **first, struct holding_facts facts)
{
	struct holding *holding = malloc(sizeof(*holding));

	if (!holding)
		return NULL;
	*holding = (struct holding){ .next = *first,
				     .facts = facts,
				     .steps.last_ms = holdings.last_ms };
	list_add(&holdings.open, &holding->node);
	*first = holding;
	return holding;
}

static void holding_free(struct holding *holding)
{
	list_del(&holding->node);
	free(holding);
	holdings.ended_count--;
}

/* @holding must be in no list, and no process or job may point to it any more. */
static void ended_add(struct holding *holding)
{
	list_add(&holdings.ended, &holding->node);
	if (++holdings.ended_count > ENDED_MAX)
		holding_free(container_of(holdings.ended.next, struct holding, node));
}

/* Ends the row of @holding, which goes on in a new one from @from_ms. */
static void holding_cut(struct holding *holding, int64_t from_ms)
{
	struct holding *copy = malloc(sizeof(*copy));

	if (copy) {
		*copy = *holding;
		ended_add(copy);
	}
	holding->steps = (struct steps){ .last_ms = from_ms };
	holding->written_peak = 0;
}

/* Notes that @holding has @level at @now_ms, and has had at most @peak since the last look. */
static void holding_advance(struct holding *holding, uint64_t level, uint64_t peak, int64_t now_ms)
{
	struct steps *steps = &holding->steps;

	peak = max_u64(max_u64(peak, level), holding->level);
	holding->level = level;
	holding->look = holdings.look;
	if (steps->coarse && now_ms - steps->list[0].at_ms > ROW_MS)
		holding_cut(holding, steps->last_ms);
	/* A time in which nothing is held becomes a step only if something is held again. */
	if (!peak)
		return;
	if (steps->count && steps->last_ms < holdings.last_ms)
		steps_add(steps, 0, holdings.last_ms);
	if (!steps->count)
		steps->last_ms = holdings.last_ms;
	steps_add(steps, peak, now_ms);
}

static void chain_end(struct holding **first)
{
	while (*first) {
		struct holding *holding = *first;

		*first = holding->next;
		list_del(&holding->node);
		ended_add(holding);
	}
}

static void usage_look(struct process *process, unsigned int device, int64_t now_ms)
{
	const struct gq_gpu_usage *usage = &process->ledger.usages[device];
	struct holding *holding = holding_find(process->holdings.first, gpu_of(usage)->index);
	uint64_t peak = process_take_recent_peak(process, device, PEAK_FOR_HOLDINGS);
	uint64_t level = gq_usage_current(&process->ledger, device);

	peak = min_u64(peak, max_u64(usage->gpu->capacity, usage->issued)) + usage->overhead;
	/* What has been charged and is still with the driver may yet fail, as too large. */
	if (process->ledger.page)
		level = min_u64(level,
				add_ceil(gq_peek(process->ledger.page->held), usage->overhead));
	if (process->ledger.unrecorded || !user_is_governed(process->user))
		return;
	if (!holding && (peak || level)) {
		holding = holding_add(&process->holdings.first, facts_of_process(process, device));
		if (holding && !process->tracked && !process->dead)
			holding->facts.flags |= GQ_HOLDING_UNTRACKED;
	}
	if (!holding)
		return;
	holding->facts.flags |= flags_now(process, device);
	if (peak > usage->overhead)
		holding->facts.flags |= GQ_HOLDING_WORK;
	holding_advance(holding, level, peak, now_ms);
}

static void process_look(struct process *process, int64_t now_ms)
{
	struct holding *first = process->holdings.first;

	/* A user can turn out to be somebody's alias. */
	if (first && first->facts.uid != process->user->identity.user.id)
		chain_end(&process->holdings.first);
	for (struct holding *holding = process->holdings.first; holding; holding = holding->next)
		holding->look = holdings.look;
	/* A dead process's charge counts only if a sample has shown that it is still there. */
	if (process->dead && !process->leftover.measured)
		return;
	/* The figures from the roster include stock, so we wait for the process to rejoin. */
	if (process->tracked && !process->ledger.page && !process_is_overdue(process, gq_now_ms()))
		return;
	for (unsigned int i = 0; i < process->ledger.device_count; i++)
		usage_look(process, i, now_ms);
}

/* Slurm's jobs are left out, because it is not our policy that lets them start. */
static void job_look(struct job *job, int64_t now_ms)
{
	const struct gq_booking *booking = &job->booking;

	if (!booking->link_count || booking->given_back || job->request.trial ||
	    gq_job_slurm(job->id)) {
		chain_end(&job->holdings);
		return;
	}
	for (struct holding *holding = job->holdings; holding; holding = holding->next)
		holding->look = holdings.look;
	for (unsigned int i = 0; i < booking->gpu_count; i++) {
		struct holding_facts facts = { .uid = job_person(job)->identity.user.id,
					       .gpu = gpu_from(booking->gpus[i])->index,
					       .flags = GQ_HOLDING_BOOKING | GQ_HOLDING_WORK };
		struct holding *holding = holding_find(job->holdings, facts.gpu);

		if (!holding) {
			facts_of_job(&facts, job);
			facts.holder = facts.run;
			holding = holding_add(&job->holdings, facts);
		}
		if (holding)
			holding_advance(holding, booking->bytes_on[i], 0, now_ms);
	}
}

/*
 * Returns the time for a look. No two looks have the same, and all rows go by one reading of the
 * time of day, or holdings that follow each other could seem to overlap by a millisecond.
 */
static int64_t look_time(void)
{
	int64_t now = gq_now_ms(), to_wall = gq_wall_ms() - now;
	struct holding *holding;

	if (llabs(to_wall - holdings.to_wall) > CLOCK_LEAP_MS || !holdings.last_ms) {
		holdings.to_wall = to_wall;
		holdings.last_ms = now + to_wall - 1;
		list_for_each(holding, &holdings.open, node)
			holding_cut(holding, holdings.last_ms);
	}
	return (int64_t)max_u64(now + holdings.to_wall, holdings.last_ms + 1);
}

void holdings_look(void)
{
	int64_t now_ms = look_time();
	struct holding *holding, *next;
	struct process *process;
	struct job *job;

	holdings.look++;
	list_for_each(job, &jobs, node)
		job_look(job, now_ms);
	list_for_each(process, &processes, node)
		process_look(process, now_ms);
	/* The entry of a dead process goes without a word. */
	list_for_each_safe(holding, next, &holdings.open, node) {
		if (holding->look == holdings.look)
			continue;
		list_del(&holding->node);
		ended_add(holding);
	}
	holdings.last_ms = now_ms;
}

void holdings_look_before_growth(void)
{
	if (processes_are_many())
		return;
	if (gq_now_ms() - holdings.counted_at >= TICK_MS) {
		holdings.counted_at = gq_now_ms();
		holdings.growth_looks = 0;
	}
	if (holdings.growth_looks++ < GROWTH_LOOKS_MAX)
		holdings_look();
}

void holdings_end_process(struct process *process)
{
	if (process->user && processes_are_many())
		process_look(process, look_time());
	else if (process->user)
		holdings_look();
	chain_end(&process->holdings.first);
}

void holdings_end_job(struct job *job)
{
	if (!job->booking.link_count && !job->holdings)
		return;
	if (processes_are_many())
		job_look(job, look_time());
	else
		holdings_look();
	chain_end(&job->holdings);
}

void holdings_catch_up(void)
{
	holdings_look();
	holdings.rewrite_at = 0;
}

static void holding_write(struct list *rows, struct holding *holding)
{
	const struct holding_facts *facts = &holding->facts;
	struct gq_text steps = GQ_TEXT(STEPS_TEXT_SIZE);
	struct row row = {
		.kind = ROW_HOLDING,
		.uid = facts->uid,
		.holder = facts->holder,
		.run = facts->run,
		.choices = facts->choices,
		.gpu = facts->gpu,
		.device = facts->device,
		.flags = facts->flags,
		.first_ms = holding->steps.list[0].at_ms,
		.last_ms = holding->steps.last_ms,
		.peak = (int64_t)holding->steps.peak,
		.record = steps.buf,
	};

	steps_print(&holding->steps, &steps);
	if (!holding->steps.count || !rows_append(rows, &row))
		return;
	holding->written_ms = row.last_ms;
	holding->written_peak = holding->steps.peak;
}

void holdings_take(struct list *rows)
{
	bool all = gq_now_ms() >= holdings.rewrite_at;
	struct holding *holding, *next;

	list_for_each_safe(holding, next, &holdings.ended, node) {
		holding_write(rows, holding);
		holding_free(holding);
	}
	if (all)
		holdings.rewrite_at = gq_now_ms() + REWRITE_MS;
	list_for_each(holding, &holdings.open, node)
		if (holding->steps.peak != holding->written_peak ||
		    (all && holding->steps.last_ms != holding->written_ms))
			holding_write(rows, holding);
}
