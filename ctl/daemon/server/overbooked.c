/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/server/overbooked.h"

#include "core/protocol/messages.h"
#include "ctl/daemon/measure/survey.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/publish/event.h"
#include "ctl/daemon/why/snapshot.h"

/* A display server has a few MiB of every card, and the last of a card's shards would lack them. */
#define TOLERANCE (64 * GQ_MIB)

/*
 * Returns whether the policy leaves @job less than its booking, and if so says that in @text. A
 * process's own limit does not count, because the job can have several processes.
 */
static bool limit_explain(const struct job *job, const struct process *process, unsigned int device,
			  struct gq_text *text)
{
	const struct gq_process *ledger = &process->ledger;
	struct gq_room_query query = { ledger, device, gq_account_current, ledger->unenforced };
	int index = gpu_of(&ledger->usages[device])->index;

	for (size_t i = 0; i < ledger->member_count; i++) {
		const struct gq_account *account = ledger->members[i].account;
		const struct gq_gpu *gpu;
		struct gq_room room;
		uint64_t booked, left;

		if (account == &machine || !gq_account_has_booking(account, &job->booking))
			continue;
		room = gq_room_of(query, i, 1);
		gpu = room.limit.per_gpu ? ledger->usages[device].gpu : GQ_ALL_GPUS;
		booked = gq_booking_bytes(&job->booking, gpu);
		left = add_ceil(room.left, gq_account_current(&job->account, gpu));
		if (sub_floor(booked, left) <= TOLERANCE)
			continue;
		gq_text_add(text, "%s", gq_size_human(booked).str);
		if (gpu || job->booking.gpu_count == 1)
			gq_text_add(text, " of GPU %d", index);
		gq_text_add(text, ", but the limit %s leaves it only %s",
			    gq_limit_name(&room.limit), gq_size_human(left).str);
		return true;
	}
	return false;
}

/*
 * Returns whether others leave @job less of @gpu than its booking, and if so says that in @text.
 * What the driver keeps for itself does not count, or a card's shards would never all fit.
 */
static bool gpu_explain(const struct job *job, const struct process *process, const struct gpu *gpu,
			struct gq_text *text)
{
	const struct gq_gpu *on = &gpu->ledger;
	uint64_t share = gq_booking_bytes(&job->booking, on);
	uint64_t held = sub_floor(snapshot_gpu_room(process, gpu).used,
				  gq_account_current(&job->account, on));
	uint64_t booked = sub_floor(survey_of(process, &machine, on).unused,
				    gq_booking_unused(&job->booking, on, gq_account_current));
	uint64_t left = sub_floor(on->capacity, held + booked);

	if (sub_floor(share, left) <= TOLERANCE)
		return false;
	gq_text_add(text, "%s of GPU %d, but only %s is left there: other programs hold %s",
		    gq_size_human(share).str, gpu->index, gq_size_human(left).str,
		    gq_size_human(held).str);
	if (booked)
		gq_text_add(text, ", and other jobs have booked %s more",
			    gq_size_human(booked).str);
	return true;
}

void overbooked_check(const struct process *process, unsigned int device, struct gq_text *warning)
{
	const struct gpu *gpu = gpu_of(&process->ledger.usages[device]);
	const char *contact = gq_policy_contact(policy_current());
	struct job *job = job_with_booking(process->job);
	gq_gpu_mask here = gq_gpu_bit(gpu->index);
	struct gq_text fact = GQ_TEXT(256);
	bool by_limit;

	if (!job || !gq_job_slurm(job->id) || !(job_gpus(job) & here & ~job->slurm.overbooked))
		return;
	gq_text_add(&fact, "the shards of Slurm job %u are ", gq_job_slurm(job->id));
	by_limit = limit_explain(job, process, device, &fact);
	if (!by_limit && !gpu_explain(job, process, gpu, &fact))
		return;
	job->slurm.overbooked |= here;
	event_record(&(struct event){ .kind = EVENT_OVERBOOKED,
				      .process = process,
				      .job = job,
				      .gpus = here,
				      .cause = by_limit ? "limit" : "gpu_full" },
		     "%s", fact.buf);

	gq_text_add(warning,
		    GQ_MESSAGE_WARNING "%s\n  the job goes on, but may run out of memory; %s\n",
		    fact.buf,
		    by_limit ? "'gpuquota show' lists your limits" :
			       "'gpuquota status' on the node shows who has it");
	if (contact)
		gq_text_add(warning, "  for more: %s\n", contact);
}
