/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/server/place_request.h"

#include <string.h>

#include "ctl/daemon/enforce/doubt.h"
#include "ctl/daemon/loop/loop.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/owner/owner.h"
#include "ctl/daemon/place/shown.h"
#include "ctl/daemon/policy/current.h"

/* Whether CUDA counts the same GPUs in the process of @peer as on the host. */
static bool is_on_host(const struct peer *peer)
{
	return !*peer->origin.container && !gq_origin_in_slurm(&peer->origin);
}

static int reply_send(struct peer *peer, const struct shown *shown, unsigned int flags, int index)
{
	struct gq_place_reply reply = { .flags = flags, .index = index };
	struct gq_text numbers = gq_text_on(reply.numbers, sizeof(reply.numbers));

	if (shown->order.count && shown->order.count < gpus_inventory()->count)
		reply.flags |= GQ_PLACE_HIDES;
	for (; reply.count < min_u64(shown->order.count, GQ_DEVICES_MAX); reply.count++)
		reply.uuids[reply.count] = gpu_by_index(shown->order.gpus[reply.count])->uuid;
	if (is_on_host(peer))
		gq_visible_print(&shown->order, shown_counted(), shown->spread, &numbers);
	peer_send(peer, &reply, sizeof(reply), -1);
	return PEER_CLOSE;
}

static int reply_no_change(struct peer *peer)
{
	return reply_send(peer, &(struct shown){ 0 }, 0, 0);
}

/* Parks the request, and then has the process ask again, before it takes us for dead. */
static int reply_later(struct peer *peer, unsigned int flags)
{
	const struct gq_place_reply wait = { .status = GQ_REPLY_WAIT, .flags = flags };

	return peer_waited_ms(peer) < PARK_MS ? PEER_PARK :
						peer_send(peer, &wait, sizeof(wait), -1);
}

/* Whether the user has named @gpu by its UUID, or by the beginning of that. */
static bool request_names(const struct gq_place_request *request, const struct gpu *gpu)
{
	char uuid[GQ_UUID_TEXT_SIZE];

	return !strncmp(gq_uuid_format(&gpu->uuid, uuid), request->chosen,
			strnlen(request->chosen, sizeof(request->chosen)));
}

/* In a job with several GPUs the user's own choice stands, and other GPUs are refused later. */
static int job_answer(struct peer *peer, const struct gq_place_request *request, struct job *job)
{
	struct shown shown = { .order = gq_gpu_order_of(job_gpus(job)) };
	bool by_user = request->request.mode == GQ_CHOSEN_BY_USER;
	gq_gpu_mask lost = job_gpus(job) & ~shown_counted();
	int first = shown.order.gpus[0];

	if (by_user && shown.order.count > 1)
		return reply_no_change(peer);
	if (lost)
		return reply_send(peer, &shown, GQ_PLACE_JOB | GQ_PLACE_LOST,
				  gq_gpu_mask_first(lost));
	if (!by_user || job->told_of_gpu || request_names(request, gpu_by_index(first)))
		return reply_send(peer, &shown, GQ_PLACE_JOB, first);
	job->told_of_gpu = true;
	return reply_send(peer, &shown, GQ_PLACE_JOB | GQ_PLACE_TELL, first);
}

/* After a restart, the earlier ranks of a launch are known only once they have joined again. */
static bool user_is_rejoining(const struct user *user)
{
	const struct gq_member *member;

	list_for_each(member, &user->account.members, node)
		if (process_of_member(member)->tracked && !process_of_member(member)->ledger.page)
			return true;
	return false;
}

/* Whether the room on the GPUs cannot be judged yet. Only a sample shows untracked processes. */
static bool spread_must_wait(struct peer *peer, const struct user *user)
{
	if (user_is_rejoining(user) && peer_waited_ms(peer) < PARK_MS)
		return true;
	return sampler_age_ms() > sampler_period_ms() && peer_awaits_sample(peer, 0, PARK_MS);
}

/* Whether the policy may keep @user from some GPU. Other users need not wait for NVML. */
static bool policy_may_hide(const struct user *user)
{
	const struct gq_policy *policy = policy_current();

	if (!policy || user->rights.mode != GQ_MODE_ENFORCE)
		return false;
	for (size_t i = 0; i < policy->count; i++)
		if (gq_section_setting(policy->sections[i], GQ_KEY_OWNER) ||
		    gq_section_setting(policy->sections[i], GQ_KEY_CLOSED))
			return true;
	return gq_rights_are_pinned(&user->rights);
}

int place_request_handle(struct peer *peer, const struct gq_place_request *request,
			 struct user *login)
{
	struct launch_member member = { .user = user_person(login), .launch = request->launch };
	bool spreads = gq_rights_spread(&member.user->rights), counted;
	unsigned int chooser = request->request.mode, count = request->request.device;
	struct shown shown;
	struct job *job;

	if (owner_find_job(peer->cred.pid, &peer->origin, &job))
		return PEER_CLOSE;
	if (shown_job(job))
		return job_answer(peer, request, shown_job(job));
	if (chooser > GQ_CHOSEN_BY_US || !is_on_host(peer))
		return reply_no_change(peer);

	/* A program keeps its GPUs for good, so it must not get them by a guess. */
	if (doubt_holds_placement(member.user))
		return reply_later(peer, GQ_PLACE_DOUBT);
	if (sampler_is_starting() &&
	    (spreads || (chooser == GQ_CHOSEN_BY_NOBODY && policy_may_hide(member.user))))
		return reply_later(peer, 0);
	if (!shown_can_place())
		return reply_no_change(peer);
	if (request->only_looks) {
		shown = shown_to_user(member.user);
		return reply_send(peer, &shown, 0, 0);
	}
	if (spreads && spread_must_wait(peer, member.user))
		return PEER_PARK;
	if (launch_identify(&member, peer->cred.pid))
		return reply_no_change(peer);
	member.job = job ? job->id : 0;
	shown = shown_place(&member, count);
	counted = shown.spread && shown.order.count == member.user->rights.gpu_count;
	return reply_send(peer, &shown, counted ? GQ_PLACE_COUNTED : 0, 0);
}
