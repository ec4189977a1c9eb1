/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/state/job.h"

#include <errno.h>
#include <stdlib.h>

#include "core/os/clock.h"
#include "ctl/daemon/base/events.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/state/job_record.h"

struct list jobs = LIST_INIT(jobs);

struct job *job_get(struct job *job)
{
	if (job)
		job->refs++;
	return job;
}

/* Undoes job_link_booking() and job_place(). */
static void job_unplace(struct job *job)
{
	gq_booking_release(&job->booking);
	while (job->booking.gpu_count)
		gpu_put(gpu_from(job->booking.gpus[--job->booking.gpu_count]));
	job->booking.bytes = 0;
	job->booking.given_back = false;
}

void job_put(struct job *job)
{
	while (job && !--job->refs) {
		struct job *parent = job->parent;

		assert(!job->account.issued && list_empty(&job->account.members));
		on_job_ending(job);
		job_record_remove(job);
		job_unplace(job);
		list_del(&job->node);
		free(job);
		on_room_changed();
		job = parent;
	}
}

static void keeper_ended(struct pidwatch *keeper)
{
	struct job *job = container_of(keeper, struct job, keeper);

	pidwatch_stop(keeper);
	job->keeper_alive = false;
	job_put(job);
}

struct job *job_add(uint64_t id, uid_t uid, struct job *parent, pid_t keeper, uint64_t keeper_start)
{
	struct user *user = user_get(uid);
	struct job *job = user ? calloc(1, sizeof(*job)) : NULL;

	if (!job)
		return NULL;
	gq_account_init(&job->account, GQ_SCOPE_JOB);
	job->booking.job = &job->account;
	job->request.size = GQ_UNLIMITED;
	job->id = id;
	job->user = user;
	job->parent = job_get(parent);
	job->keeper_alive = !pidwatch_start(&job->keeper, keeper, keeper_start, uid, keeper_ended);
	job->refs = 1 + job->keeper_alive;
	job_record_add(job);
	list_add(&jobs, &job->node);
	return job;
}

struct job_program job_public_name(const struct job *job)
{
	struct job_program name = job_program(job);

	if (*job->label)
		gq_format(name.str, sizeof(name.str), "%s", job->label);
	return name;
}

struct job *job_by_id(uint64_t id)
{
	struct job *job;

	list_for_each(job, &jobs, node)
		if (job->id == id)
			break;
	return job;
}

struct job *job_by_token(uint64_t token)
{
	struct job *job = NULL;

	if (token)
		list_for_each(job, &jobs, node)
			if (job->container.token == token)
				break;
	return job;
}

uint32_t job_slurm_id(const struct job *job)
{
	while (job && job->parent)
		job = job->parent;
	return job ? gq_job_slurm(job->id) : 0;
}

bool job_has_waiting_child(const struct job *outer)
{
	const struct job *job;

	list_for_each(job, &jobs, node)
		if (job->parent == outer && job_is_pending(job))
			return true;
	return false;
}

struct job *job_with_booking(struct job *job)
{
	while (job && !job->booking.bytes)
		job = job->parent;
	return job;
}

gq_gpu_mask job_gpus(const struct job *job)
{
	gq_gpu_mask mask = 0;

	for (unsigned int i = 0; i < job->booking.gpu_count; i++)
		mask |= gq_gpu_bit(gpu_from(job->booking.gpus[i])->index);
	return mask;
}

uint64_t job_booked_on(const struct job *job, int index)
{
	const struct gpu *gpu = gpu_by_index(index);

	return gpu ? gq_booking_bytes(&job->booking, &gpu->ledger) : 0;
}

int job_link_booking(struct job *job)
{
	struct gq_account **accounts;
	size_t count;
	int ret;

	if (!job->booking.bytes || job->booking.given_back)
		return 0;
	accounts = user_accounts(job_person(job), 0, &count);
	ret = accounts ? gq_booking_set_accounts(&job->booking, accounts, count) : -ENOMEM;
	free(accounts);
	return ret;
}

void job_release_booking(struct job *job)
{
	job_unplace(job);
	if (job_has_started(job))
		job_record_write(job);
}

void job_start(struct job *job)
{
	uint64_t size = job->request.size, total = mul_ceil(size, job->request.count ?: 1);

	if (job->booking.bytes)
		total = gq_booking_bytes(&job->booking, GQ_ALL_GPUS);
	job->account.quota.per_gpu.max = size;
	job->account.quota.total.max = size == GQ_UNLIMITED ? size : min_u64(total, INT64_MAX);
	if (!job_has_started(job)) {
		job->started_at = gq_now_ms();
		job->grant_term = (struct grant_term){ policy_time(), policy_edition() };
		job->state = JOB_RUNNING;
	}
	job_record_write(job);
	job_tell(job, "", true);
}

struct job_program job_program(const struct job *job)
{
	size_t len = strcspn(job->command, " ");
	const char *slash = memrchr(job->command, '/', len),
		   *name = slash ? slash + 1 : job->command;
	struct job_program program;

	gq_text_copy(program.str, name, job->command + len - name + 1);
	return program;
}

void job_tell(struct job *job, const char *text, bool always)
{
	if (!always && !strcmp(job->message.text, text))
		return;
	gq_format(job->message.text, sizeof(job->message.text), "%s", text);
	job->message.for_others[0] = '\0';
	job->message.count++;
	on_job_message(job);
}

bool job_has_listener(const struct job *job)
{
	while (job && !job->message.listener)
		job = job->parent;
	return job;
}

void jobs_tick(void)
{
	struct job *job;

	list_for_each(job, &jobs, node)
		job_record_update(job);
}
