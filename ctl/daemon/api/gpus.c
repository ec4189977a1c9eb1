/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/api/gpus.h"

#include <time.h>

#include "core/os/shortage.h"
#include "core/policy/cover.h"
#include "ctl/daemon/api/status.h"
#include "ctl/daemon/enforce/gpu_access.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/owner/owner.h"
#include "ctl/daemon/place/shown.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/policy/numbers.h"

/* Returns what a new program of the caller is shown. The caller may be about to start one. */
static struct shown shown_to_caller(const struct call *call)
{
	struct launch_member member = { .user = user_person(call->user) };

	if (json_is_true(json_object_get(call->request, "take")) &&
	    gq_rights_spread(&member.user->rights) &&
	    !launch_identify(&member, call->peer->cred.pid)) {
		struct shown shown = shown_place(&member, 0);

		if (shown.order.count)
			return shown;
	}
	return shown_to_user(member.user);
}

/* Returns the fields that say what a new program of the caller, who is in @job, is shown. */
static json_t *shown_json(const struct call *call, struct job *job)
{
	const struct job *placed = shown_job(job);
	struct shown shown = placed ? (struct shown){ .order = gq_gpu_order_of(job_gpus(placed)) } :
				      shown_to_caller(call);
	gq_gpu_mask counted = shown_counted();
	json_t *order = json_array();

	for (unsigned int i = 0; i < shown.order.count; i++)
		json_array_append_new(order, json_integer(shown.order.gpus[i]));
	return json_pack("{so sb sb so}", "shown", order, "spread", shown.spread, "in_job",
			 placed != NULL, "counted", ~counted ? status_mask(counted) : json_null());
}

static json_t *capacities_json(const struct gq_inventory *inventory)
{
	json_t *list = json_array();

	for (unsigned int i = 0; i < inventory->count; i++)
		json_array_append_new(list, json_integer((json_int_t)inventory->capacities[i]));
	return list;
}

static json_t *cover_json(void)
{
	struct gq_cover cover = gq_policy_cover(policy_current(), time(NULL));

	return json_pack("[iiii]", cover.reach, cover.limits, cover.main_limits, cover.files);
}

json_t *verb_gpus(struct call *call)
{
	const struct gq_rights *rights = &user_person(call->user)->rights;
	const struct gq_inventory *inventory = gpus_inventory();
	const char *nvml = sampler_has_hung() ? "hung" : NULL;
	char uuid[GQ_UUID_TEXT_SIZE];
	struct job *job;
	json_t *uuids, *shown, *reply;

	if (call_waits_for(call, !call->user->lookup.ended || sampler_is_coming(SAMPLE_FIRST)))
		return NULL;
	if (sampler_is_starting())
		nvml = "starting";
	/* After a shortage the caller gets no reply and asks again, or it would hear of no GPUs. */
	if (gq_is_shortage(owner_job_of_pid(call->peer->cred.pid, &job)))
		return NULL;
	uuids = json_array();
	for (unsigned int i = 0; i < inventory->count; i++)
		json_array_append_new(uuids,
				      json_string(gq_uuid_format(&inventory->uuids[i], uuid)));
	if (json_array_size(uuids) < inventory->count) {
		json_decref(uuids);
		return NULL;
	}
	shown = shown_json(call, job);
	while (job && job->parent)
		job = job->parent;
	reply = json_pack("{so ss? so so s[] so so}", "uuids", uuids, "nvml", nvml, "policy",
			  status_policy(), "cover", cover_json(), "warnings", "pin",
			  gq_rights_are_pinned(rights) ? status_allowed_gpus(rights) : json_null(),
			  "slurm_gpus",
			  job_slurm_id(job) && job_gpus(job) ? status_mask(job_gpus(job)) :
							       json_null());
	json_object_update_new(reply, shown);
	/* This tells the tool that we read the policy's folder, which 0.1.0 did not. */
	json_object_set_new(reply, "folder", json_true());
	json_object_set_new(reply, "capacities", capacities_json(inventory));
	json_object_set_new(reply, "memory", json_integer((json_int_t)numbers_memory()));
	json_object_set_new(
		reply, "none_open",
		status_text(gpu_access_none_open(&user_person(call->user)->identity).str));
	return reply;
}
