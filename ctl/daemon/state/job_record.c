/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/state/job_record.h"

#include <time.h>

#include "core/os/clock.h"
#include "core/os/task.h"

static_assert(ROSTER_LABELS_MAX * ROSTER_TEXT_SIZE == JOB_LABEL_SIZE + JOB_COMMAND_SIZE, "label");

void job_record_add(struct job *job)
{
	job->roster.cell = roster_add(&(union roster_record){
		.job = { .type = ROSTER_WAITING,
			 .keeper_pid = job->keeper.pid,
			 .keeper_start = job->keeper.start,
			 .uid = job->user->identity.user.id,
			 .id = job->id,
			 .cap = GQ_UNLIMITED,
			 .parent_id = job->parent ? job->parent->id : 0 } });
}

void job_record_update(const struct job *job)
{
	struct roster_job *own = &roster_at(job->roster.cell)->job;

	/* A store of the same value would still make the kernel write the page out. */
	if (own->peak != job->account.peak)
		own->peak = job->account.peak;
	if (own->refusals != job->account.refusals)
		own->refusals = job->account.refusals;
	if (job->state == JOB_ENDING)
		own->signalled = termination_stamp(&job->termination);
}

/* The other fields are those that job_add() takes. */
static void own_read(struct job *job, const struct roster_job *own)
{
	job->state = own->type == ROSTER_JOB ? JOB_RUNNING : JOB_RESTORED;
	if (job->state == JOB_RUNNING && own->signalled) {
		job->state = JOB_ENDING;
		termination_restore(&job->termination, own->signalled);
	}
	/* This estimate stands only if none of the job's details has its start. */
	job->started_at = gq_now_ms();
	if (own->keeper_pid && own->keeper_start < gq_task_start_now())
		job->started_at = gq_task_start_ms(own->keeper_start);
	if (own->cap != GQ_UNLIMITED)
		job->account.quota.total.max = min_u64(own->cap, INT64_MAX);
	job->account.peak = min_u64(own->peak, INT64_MAX);
	job->account.refusals = min_u64(own->refusals, INT64_MAX / 2);
	job_record_update(job);
}

static uint32_t booking_write(const struct job *job, const struct gpu *gpu)
{
	return roster_add(&(union roster_record){
		.booking = { .type = ROSTER_BOOKING,
			     .grant_since = job->grant_term.since,
			     .started_at = job->started_at,
			     .gpu_index = gpu->index,
			     .job_id = job->id,
			     .given_back = job->booking.given_back,
			     .bytes = gq_booking_bytes(&job->booking, &gpu->ledger),
			     .gpu_uuid = gpu->uuid,
			     .gpu_capacity = gpu->ledger.capacity } });
}

static void booking_read(struct job *job, const struct roster_booking *booking)
{
	struct gq_wire_device device = { .uuid = booking->gpu_uuid,
					 .capacity = booking->gpu_capacity,
					 .index = booking->gpu_index };

	job->grant_term.since = booking->grant_since ?: time(NULL);
	job_place(job, &device, min_u64(booking->bytes, GQ_PROCESS_BYTES_MAX));
	job->booking.given_back = booking->given_back && job->booking.bytes;
	job->started_at = (int64_t)min_u64(booking->started_at, gq_now_ms());
}

/* A piece that is all zeros is left out, except the first, for the runner and the start. */
static void labels_write(const struct job *job, uint32_t *cells)
{
	char text[ROSTER_LABELS_MAX][ROSTER_TEXT_SIZE] = { 0 };

	memcpy(text, job->label, strlen(job->label));
	memcpy((char *)text + JOB_LABEL_SIZE, job->command, strlen(job->command));
	for (int i = 0; i < ROSTER_LABELS_MAX; i++) {
		union roster_record record = { .label = { ROSTER_LABEL, .runner = job->runner,
							  .started_at = job->started_at, .piece = i,
							  .job_id = job->id } };

		memcpy(record.label.text, text[i], ROSTER_TEXT_SIZE);
		if (!i || memcmp(text[i], (char[ROSTER_TEXT_SIZE]){ 0 }, ROSTER_TEXT_SIZE) != 0)
			*cells++ = roster_add(&record);
	}
}

static void label_read(struct job *job, const struct roster_label *label)
{
	if (label->piece >= ROSTER_LABELS_MAX)
		return;
	memcpy(job->text_pieces[label->piece], label->text, ROSTER_TEXT_SIZE);
	job->runner = label->runner > 0 ? label->runner : 0;
	if (label->started_at)
		job->started_at = (int64_t)min_u64(label->started_at, gq_now_ms());
}

void job_record_write_token(struct job *job)
{
	union roster_record record = { .token = { ROSTER_TOKEN, .job_id = job->id,
						  .token = job->container.token } };
	uint32_t old = job->roster.token_cell;

	gq_format(record.token.container, ROSTER_TEXT_SIZE, "%s", job->container.id);
	job->roster.token_cell = job->container.token ? roster_add(&record) : 0;
	roster_remove(&old);
}

static void token_read(struct job *job, const struct roster_token *token)
{
	job->container.token = token->token;
	gq_text_copy(job->container.id, token->container, ROSTER_TEXT_SIZE);
}

void job_record_write_end(struct job *job)
{
	const struct job_end *end = &job->end;
	union roster_record record = { .end = { .type = ROSTER_END,
						.exited_at = (end->exited_at + 999) / 1000,
						.ordered_at = end->ordered_at / 1000,
						.failed_members = end->failed_members,
						.exit_code = end->exit_code,
						.signal = end->signal,
						.cause = end->cause,
						.whole = end->whole,
						.job_id = job->id } };
	uint32_t old = job->roster.end_cell;
	bool empty = !end->exited_at && !end->cause && !end->failed_members;

	gq_format(record.end.by, sizeof(record.end.by), "%s", end->by);
	job->roster.end_cell = job->roster.cell && !empty ? roster_add(&record) : 0;
	roster_remove(&old);
}

static void end_read(struct job *job, const struct roster_end *record)
{
	job->end = (struct job_end){
		.exited_at = (int64_t)min_u64(record->exited_at * UINT64_C(1000), gq_now_ms()),
		.exit_code = record->exit_code,
		.signal = record->signal,
		.failed_members = record->failed_members > 0,
		.cause = gq_result_is_cause(record->cause) ? record->cause : 0,
		.whole = record->whole,
		.ordered_at = record->ordered_at * INT64_C(1000),
	};
	gq_text_copy(job->end.by, record->by, sizeof(record->by));
	job_record_write_end(job);
}

static void details_remove(struct job *job)
{
	for (size_t i = 0; i < ARRAY_SIZE(job->roster.detail_cells); i++)
		roster_remove(&job->roster.detail_cells[i]);
	roster_remove(&job->roster.token_cell);
}

void job_record_remove(struct job *job)
{
	roster_remove(&job->roster.cell);
	roster_remove(&job->roster.end_cell);
	details_remove(job);
}

void job_record_write(struct job *job)
{
	uint32_t *cell = job->roster.detail_cells;
	struct roster_job *own;

	details_remove(job);
	for (unsigned int i = 0; i < job->booking.gpu_count; i++)
		*cell++ = booking_write(job, gpu_from(job->booking.gpus[i]));
	labels_write(job, cell);
	job_record_write_token(job);

	/*
	 * The type changes last, because the next daemon ignores the details of a job that
	 * waits.
	 */
	own = &roster_at(job->roster.cell)->job;
	own->uid = job->user->identity.user.id;
	own->cap = job->account.quota.total.max;
	atomic_signal_fence(memory_order_release);
	own->type = ROSTER_JOB;
}

void job_record_read(struct job *job, const union roster_record *record)
{
	if (job->state == JOB_NEW)
		own_read(job, &record->job);
	else if (record->type == ROSTER_END)
		end_read(job, &record->end);
	else if (job_has_started(job) && record->type == ROSTER_BOOKING)
		booking_read(job, &record->booking);
	else if (job_has_started(job) && record->type == ROSTER_LABEL)
		label_read(job, &record->label);
	else if (job_has_started(job) && record->type == ROSTER_TOKEN)
		token_read(job, &record->token);
}

void job_record_read_end(struct job *job)
{
	uint64_t cap = job->account.quota.total.max;

	job->label[JOB_LABEL_SIZE - 1] = job->command[JOB_COMMAND_SIZE - 1] = '\0';
	gq_text_clean(job->label);
	gq_text_clean(job->command);
	job->request.count = job->booking.gpu_count;
	job->request.size = cap == GQ_UNLIMITED ? cap : cap / (job->request.count ?: 1);
	/* The GPUs of a job that asked for a percentage may have unequal parts of its cap. */
	if (job->booking.bytes && cap == gq_booking_bytes(&job->booking, GQ_ALL_GPUS))
		job->request.size = job->booking.bytes;
	job->account.quota.per_gpu.max = job->request.size;
}
