/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/api/status_view.h"

#include <errno.h>
#include <search.h>

#include "ctl/daemon/enforce/gpu_access.h"
#include "ctl/daemon/enforce/limits.h"
#include "ctl/daemon/measure/activity.h"
#include "ctl/daemon/measure/leftover.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/state/desktop.h"
#include "ctl/daemon/state/gpu_health.h"

#define SURVIVORS_FRESH_MS 1000

/*
 * This is the only step that writes anything. It takes now, and for every process, measurements
 * that the tick would take later.
 */
static void measurements_refresh(void)
{
	users_observe();
	leftovers_refresh(SURVIVORS_FRESH_MS);
	activity_update_all();
}

static int pointer_compare(const void *a, const void *b)
{
	return (a > b) - (a < b);
}

/*
 * Adds members of @account to @view->over: all of them if it is above its total limit, and
 * otherwise those that have a GPU on which it is above its limit. Returns false if memory is short.
 */
static bool over_add_members(struct view *view, const struct gq_account *account)
{
	bool in_total = gq_account_exceeds(account, GQ_ALL_GPUS, account->quota.total.max);
	const struct gq_member *member;
	bool over_on[GQ_GPUS_MAX] = { 0 }; /* by the GPU's id */

	/* A job's limit on a GPU is its booking there, which is the same for all its members. */
	list_for_each(member, &account->members, node)
		break;
	for (unsigned int i = 0; member && i < view->gpu_count; i++) {
		const struct gq_gpu *gpu = &view->gpus[i]->ledger;
		uint64_t max = gq_account_limit(account, member->process, gpu).max;

		over_on[gpu->id] = in_total || gq_account_exceeds(account, gpu, max);
	}
	list_for_each(member, &account->members, node)
		for (unsigned int i = 0; i < member->process->device_count; i++)
			if (over_on[member->process->usages[i].gpu->id] &&
			    !tsearch(member->process, &view->over, pointer_compare))
				return false;
	return true;
}

/* Each account is judged once, at its first member, because judging it can visit all members. */
static bool over_find(struct view *view)
{
	const struct process *process;

	list_for_each(process, &processes, node) {
		for (size_t i = 0; i < process->ledger.member_count; i++) {
			const struct gq_member *member = &process->ledger.members[i];

			if (member->account != &machine &&
			    member->account->members.next == &member->node &&
			    !over_add_members(view, member->account))
				return false;
		}
	}
	return true;
}

int view_take(struct view *view, struct user *caller)
{
	measurements_refresh();
	*view = (struct view){ .caller = caller };
	view->gpu_count = gpus_list(view->gpus);
	if (plan_input_build(&view->input, caller) || !over_find(view))
		return -ENOMEM;
	/* The planner works on copies. It is run here for the entitlements and the kept room. */
	gq_plan(&view->input.plan);
	return 0;
}

static void free_nothing(void *process)
{
}

void view_release(struct view *view)
{
	plan_input_release(&view->input);
	tdestroy(view->over, free_nothing);
}

uint64_t view_gpu_free(const struct gpu *gpu)
{
	const struct gq_gpu *ledger = &gpu->ledger;
	uint64_t taken = gq_account_current(&machine, ledger) + ledger->unowned;

	if (gpu->lost)
		return 0;
	taken = max_u64(taken, gpu_shown_used(gpu));
	return sub_floor(ledger->capacity,
			 taken + gq_account_unused(&machine, ledger, gq_account_current));
}

uint64_t view_gpu_free_for_caller(const struct view *view, const struct gpu *gpu)
{
	const struct plan_input *input = &view->input;
	struct user *caller = view->caller;
	uint64_t room = view_gpu_free(gpu);

	if ((policy_is_unusable() && user_is_governed(caller)) ||
	    gpu_health_for(gpu, caller) != GPU_FINE)
		return 0;
	/* The planner does not know a MIG instance, or a GPU that NVML has not listed. */
	if (gpu->index < 0 || gpu->index >= GQ_GPUS_MAX || input->gpus[gpu->index] != gpu) {
		uint64_t max, left = 0;

		if (caller->rights.mode != GQ_MODE_ENFORCE ||
		    gpu_access_of(caller, gpu, gpu_access_in_use(caller, false)).rule ==
			    GQ_ACCESS_OPEN)
			limits_preview(caller, NULL, gpu, &max, &left);
		return min_u64(room, left);
	}
	if (caller->rights.mode == GQ_MODE_ENFORCE)
		room = min_u64(room,
			       min_u64(caller->rights.process.total.max,
				       gq_quota_on(&caller->rights.process, &gpu->ledger).max));
	return min_u64(room,
		       gq_plan_room_for(&input->plan, plan_input_user(input, caller), gpu->index));
}

bool view_lists_user(const struct view *view, const struct user *user)
{
	return user == view->caller || plan_input_user(&view->input, user) || user->account.peak ||
	       user->account.refusals || user->account.would_refuse;
}

bool view_usage_is_over(const struct view *view, const struct process *process, unsigned int device)
{
	return process->user->rights.mode != GQ_MODE_OFF &&
	       (tfind(&process->ledger, &view->over, pointer_compare) ||
		(gq_usage_current(&process->ledger, device) && !usage_is_desktop(process, device) &&
		 gpu_access_is_barred(process, device)));
}

/* Whether an account that @booking counts in is above a limit, in total or on a booked GPU. */
static bool booking_is_over(const struct gq_booking *booking)
{
	for (size_t i = 0; i < booking->link_count; i++) {
		const struct gq_account *account = booking->links[i].account;

		for (unsigned int n = 0; n <= booking->gpu_count; n++) {
			const struct gq_gpu *gpu = n ? booking->gpus[n - 1] : GQ_ALL_GPUS;

			if (gq_account_exceeds(account, gpu, gq_quota_on(&account->quota, gpu).max))
				return true;
		}
	}
	return false;
}

bool view_user_is_over(const struct view *view, const struct user *user)
{
	const struct gq_booking_link *link;
	const struct gq_member *member;

	list_for_each(member, &user->account.members, node)
		for (unsigned int i = 0; i < member->process->device_count; i++)
			if (view_usage_is_over(view, process_of_member(member), i))
				return true;
	list_for_each(link, &user->account.booking_links, node)
		if (user->rights.mode != GQ_MODE_OFF && booking_is_over(link->booking))
			return true;
	return gq_gpu_mask_count(gpu_access_in_use(user, false)) > user->rights.gpu_count;
}

uint64_t view_user_max(const struct user *user)
{
	return policy_is_unusable() && user_is_governed(user) ? 0 : user->account.quota.total.max;
}
