/* SPDX-License-Identifier: MIT */
#include "ctl/cli/why_case.h"

/* Far beyond any real figure, and low enough for sums of a few not to overflow. */
#define FIGURE_MAX (INT64_C(1) << 56)

static int64_t figure(const json_t *value)
{
	json_int_t number = json_integer_value(value);

	return number < 0 ? 0 : (int64_t)min_u64(number, FIGURE_MAX);
}

static int64_t field_figure(const json_t *object, const char *key)
{
	return figure(json_object_get(object, key));
}

static bool field_flag(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

static struct case_holder holder_read(const json_t *row)
{
	return (struct case_holder){
		.user = field_text(row, "user") ?: "?",
		.command = field_text(row, "command") ?: "?",
		.job = field_text(row, "job"),
		.bytes = field_figure(row, "bytes"),
		.idle_ms = field_figure(row, "idle_ms"),
		.stopped_ms = field_figure(row, "stopped_ms"),
		.pid = (int)field_number(row, "pid"),
		.orphan = field_flag(row, "orphan"),
		.stray = field_flag(row, "stray"),
		.same_user = field_flag(row, "same_user"),
		.same_job = field_flag(row, "same_job"),
	};
}

static struct case_gpu gpu_read(const json_t *row)
{
	return (struct case_gpu){
		.index = (int)field_number(row, "index"),
		.capacity = field_figure(row, "capacity"),
		.max = field_figure(row, json_object_get(row, "max") ? "max" : "capacity"),
		.room = field_figure(row, "room"),
		.current = field_figure(row, "current"),
		.peak = field_figure(row, "peak"),
		.stray = field_flag(row, "stray"),
	};
}

static void trace_read(struct gq_trace *trace, const json_t *object)
{
	const json_t *lows = json_object_get(object, "lows"),
		     *peaks = json_object_get(object, "peaks");

	trace->step_ms = (int64_t)min_u64(field_figure(object, "step_ms"), FIGURE_MAX >> 10);
	trace->level = field_figure(object, "level");
	trace->count = trace->step_ms ? min_u64(json_array_size(peaks), GQ_TRACE_SLOTS) : 0;
	for (size_t i = 0; i < trace->count; i++)
		trace->slots[i] = (struct gq_trace_slot){ figure(json_array_get(lows, i)),
							  figure(json_array_get(peaks, i)) };
}

static void limit_read(struct why_case *why, const json_t *limit)
{
	uint64_t known;

	why->limited = why->cause && json_is_object(limit);
	why->per_gpu = field_flag(limit, "per_gpu");
	why->card = field_flag(limit, "card");
	why->shards = field_flag(limit, "shards");
	why->max = field_figure(limit, "max");
	why->used = field_figure(limit, "used");
	why->booked = field_figure(limit, "booked");
	why->unlisted = field_figure(limit, "unlisted");

	known = why->self.bytes + why->booked + why->unlisted;
	for (size_t i = 0; i < why->holder_count; i++)
		known += why->holders[i].bytes;
	why->unseen = why->card ? sub_floor(why->used, known) : 0;
}

void case_read(struct why_case *why, const json_t *record)
{
	const json_t *holders = json_object_get(record, "holders"),
		     *gpus = json_object_get(record, "gpus");

	*why = (struct why_case){
		.cause = field_text(record, "cause"),
		.contact = field_text(record, "contact"),
		.job = field_text(record, "job"),
		.container = field_text(record, "container"),
		.slurm_job = (uint32_t)field_figure(record, "slurm_job"),
		.time = field_text(record, "time") ?: "",
		.outcome = field_text(record, "outcome") ?: "",
		.message = field_text(record, "message") ?: "",
		.gpu = (int)field_number(record, "gpu"),
		.requested = field_figure(record, "requested"),
		.failures = field_figure(record, "failures"),
		.ended_after_ms =
			field_figure(record, "ended_ms") - field_figure(record, "time_ms"),
		.for_context = field_flag(record, "for_context"),
		.self = holder_read(json_object_get(record, "self")),
		.holder_count = min_u64(json_array_size(holders), CASE_HOLDERS),
		.gpu_count = min_u64(json_array_size(gpus), GQ_GPUS_MAX),
	};
	for (size_t i = 0; i < why->holder_count; i++)
		why->holders[i] = holder_read(json_array_get(holders, i));
	for (size_t i = 0; i < why->gpu_count; i++)
		why->gpus[i] = gpu_read(json_array_get(gpus, i));
	limit_read(why, json_object_get(record, "limit"));
	trace_read(&why->trace, json_object_get(record, "trace"));
	why->peak = gq_trace_range(&why->trace, 0, why->trace.count).peak;
}
