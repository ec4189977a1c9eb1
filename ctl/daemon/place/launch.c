/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/place/launch.h"

#include <errno.h>
#include <stdlib.h>

#include "core/os/clock.h"

/* /proc is asked about an entry at most this often, or a crowd would take quadratic time. */
#define CHECK_MS 200

struct list placed_list = LIST_INIT(placed_list);

/* Climbs from @pid to the process that it was forked from. Returns 0, or -errno. */
static int forks_climb(pid_t *pid, struct gq_task *stat)
{
	struct gq_task parent;

	for (int depth = 0; stat->forked && depth < GQ_ANCESTORS_MAX; depth++) {
		int ret = gq_task_stat(stat->parent, &parent);

		/* A process whose parent has died has a stranger as its parent. */
		if (ret || parent.image != stat->image)
			return ret == -ESRCH ? 0 : ret;
		*pid = stat->parent;
		*stat = parent;
	}
	return 0;
}

int launch_identify(struct launch_member *member, pid_t pid)
{
	struct gq_task stat, parent;
	int ret = gq_task_stat(pid, &stat);

	if (ret)
		return ret;
	member->task = (struct gq_task_id){ pid, stat.start };
	gq_task_stat(stat.parent, &parent);
	member->parent = (struct gq_task_id){ stat.parent, parent.start };

	/* A fork server stands between a pool and its workers, and has their command line. */
	ret = forks_climb(&pid, &stat);
	if (!ret && member->launch.flags & GQ_LAUNCH_WORKER && stat.parent > 1 &&
	    !gq_task_stat(stat.parent, &parent)) {
		pid = stat.parent;
		stat = parent;
		ret = forks_climb(&pid, &stat);
	}
	member->root = (struct gq_task_id){ pid, stat.start };
	return ret;
}

/* Whether @member and @placed, which are of one user, are of one launch. */
static bool shares_launch(const struct launch_member *member, const struct placed *placed)
{
	const struct launch_member *other = &placed->member;

	if ((member->job && member->job == other->job) ||
	    gq_task_id_equal(member->root, other->root) ||
	    gq_task_id_equal(member->root, other->task) ||
	    gq_task_id_equal(member->task, other->root))
		return true;
	for (int i = 0; i < GQ_LAUNCH_KEYS && !placed->ended; i++)
		if (member->launch.keys[i] && member->launch.keys[i] == other->launch.keys[i])
			return true;
	return false;
}

const struct placed *launch_find(const struct launch_member *member)
{
	const struct placed *placed, *found = NULL, *parent = NULL;

	list_for_each(placed, &member->user->placed, user_node) {
		/* An entry of the process itself is from before an exec(), or a failed cuInit(). */
		if (gq_task_id_equal(placed->member.task, member->task))
			continue;
		if (shares_launch(member, placed) && (!found || found->ended || !placed->ended))
			found = placed;
		if (gq_task_id_equal(placed->member.task, member->parent))
			parent = placed;
	}
	/* Lightning's rank 0 starts CUDA before it chooses a port and starts the other ranks. */
	return !found && member->launch.flags & GQ_LAUNCH_LATER_RANK ? parent : found;
}

static void placed_free(struct placed *placed)
{
	list_del(&placed->node);
	list_del(&placed->user_node);
	free(placed);
}

struct placed *launch_add(const struct launch_member *member, const struct gq_gpu_order *order,
			  gq_gpu_mask on)
{
	const struct placed *fellow = launch_find(member);
	struct placed *added = malloc(sizeof(*added)), *placed, *next;

	if (!added)
		return NULL;
	*added = (struct placed){ .member = *member, .order = *order, .placed_at = gq_now_ms() };
	added->checked_at = added->placed_at;
	if (fellow && !fellow->ended)
		added->position = (fellow->position + 1) % order->count;
	added->is_users_first = !(on & gq_gpu_bit(order->gpus[added->position]));

	list_for_each_safe(placed, next, &placed_list, node)
		if (gq_task_id_equal(placed->member.task, member->task) ||
		    (placed->ended && placed->member.user == member->user &&
		     shares_launch(member, placed)))
			placed_free(placed);
	list_add(&placed_list, &added->node);
	list_add(&member->user->placed, &added->user_node);
	return added;
}

/* Returns the GPUs that CUDA shows to @process. */
static struct gq_gpu_order order_of(const struct process *process)
{
	struct gq_gpu_order order = { 0 };

	for (unsigned int i = 0; i < process->ledger.device_count; i++)
		gq_gpu_order_add(&order, gq_gpu_bit(gpu_of(&process->ledger.usages[i])->index),
				 GQ_GPUS_MAX);
	return order;
}

/* Makes an entry for a process that an earlier daemon has placed, or that has found no daemon. */
static struct placed *placed_from_page(const struct process *process,
				       const struct gq_gpu_order *order)
{
	struct launch_member member = { .user = process->user,
					.job = process->job ? process->job->id : 0,
					.launch = gq_page_launch_get(process->ledger.page) };
	struct placed *placed;

	if (!gq_rights_spread(&process->user->rights) || *process->container ||
	    job_slurm_id(process->job) || launch_identify(&member, process->task.pid))
		return NULL;
	placed = launch_add(&member, order, 0);
	if (placed)
		placed->placed_at = gq_task_start_ms(process->task.start);
	return placed;
}

void launch_join(struct process *process)
{
	struct gq_task_id task = { process->task.pid, process->task.start };
	struct gq_gpu_order order = order_of(process);
	bool is_placed =
		order.count && gq_page_launch_get(process->ledger.page).flags & GQ_LAUNCH_PLACED;
	struct placed *placed;

	list_for_each(placed, &placed_list, node)
		if (!placed->ended && gq_task_id_equal(placed->member.task, task))
			break;
	if (!placed && is_placed)
		placed = placed_from_page(process, &order);
	if (!placed)
		return;
	placed->process = process;
	/* Our reply may have come too late for the process. Its fellows must see what it sees. */
	if (is_placed) {
		placed->order = order;
		placed->position %= order.count;
	}
}

static void placed_end(struct placed *placed)
{
	placed->process = NULL;
	placed->ended = true;
	if (!placed->member.job && gq_task_id_equal(placed->member.root, placed->member.task))
		placed_free(placed);
}

void launch_leave(const struct process *process)
{
	struct placed *placed, *next;

	list_for_each_safe(placed, next, &placed_list, node)
		if (placed->process == process)
			placed_end(placed);
}

static bool task_is_gone(struct gq_task_id task)
{
	struct gq_task stat;
	int ret = gq_task_stat(task.pid, &stat);

	return ret ? ret == -ESRCH : stat.start != task.start || stat.state == 'Z';
}

void launch_tidy(void)
{
	int64_t now = gq_now_ms();
	struct placed *placed, *next;

	list_for_each_safe(placed, next, &placed_list, node) {
		if (placed->process || now - placed->checked_at < CHECK_MS)
			continue;
		placed->checked_at = now;
		if (!placed->ended && task_is_gone(placed->member.task))
			placed_end(placed);
		else if (placed->ended && !job_by_id(placed->member.job) &&
			 task_is_gone(placed->member.root))
			placed_free(placed);
	}
}
