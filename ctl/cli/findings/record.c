/* SPDX-License-Identifier: MIT */
#include "ctl/cli/findings/record.h"

#include "ctl/cli/common/json.h"

/*
 * A record may be damaged, so its figures are clamped. The bound is far beyond any real figure, and
 * low enough that the sum of a few cannot overflow.
 */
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

/* Returns the value below @count whose name the field holds, or else 0. */
static unsigned int field_choice(const json_t *object, const char *key, unsigned int count,
				 const char *(*name_of)(unsigned int value))
{
	while (--count && !field_is(object, key, name_of(count)))
		continue;
	return count;
}

static struct record_holder holder_read(const json_t *row)
{
	const json_t *survivors = json_object_get(row, "survivors");
	struct record_holder holder = {
		.user = field_text(row, "user") ?: "?",
		.command = field_text(row, "command") ?: "?",
		.title = field_text(row, "title"),
		.job = field_text(row, "job"),
		.bytes = field_figure(row, "bytes"),
		.idle_ms = field_figure(row, "idle_ms"),
		.stopped_ms = field_figure(row, "stopped_ms"),
		.pid = (int)field_number(row, "pid"),
		.framework = field_choice(row, "framework", GQ_FRAMEWORKS, gq_framework_name),
		.allocator = field_choice(row, "allocator", GQ_ALLOCATORS, gq_allocator_name),
		.on_other_gpu = field_flag(row, "elsewhere"),
		.orphan = field_flag(row, "orphan"),
		.stray_context = field_flag(row, "stray"),
		.same_user = field_flag(row, "same_user"),
		.same_job = field_flag(row, "same_job"),
		.spared = field_flag(row, "spared"),
		.dead = field_flag(row, "dead"),
	};

	for (size_t i = 0; i < RECORD_SURVIVORS_MAX; i++)
		holder.survivors[i] = (int)field_number(json_array_get(survivors, i), "pid");
	return holder;
}

static struct record_gpu gpu_read(const json_t *row)
{
	return (struct record_gpu){
		.index = (int)field_number(row, "index"),
		.capacity = field_figure(row, "capacity"),
		.max = field_figure(row, json_object_get(row, "max") ? "max" : "capacity"),
		.room = field_figure(row, "room"),
		.current = field_figure(row, "current"),
		.peak = field_figure(row, "peak"),
		.stray_context = field_flag(row, "stray"),
	};
}

static void trace_read(struct gq_trace *trace, const json_t *object)
{
	const json_t *lows = json_object_get(object, "lows"),
		     *peaks = json_object_get(object, "peaks"),
		     *marks = json_object_get(object, "marks");

	trace->step_ms = (int64_t)min_u64(field_figure(object, "step_ms"), FIGURE_MAX >> 10);
	trace->level = field_figure(object, "level");
	trace->count = trace->step_ms ? min_u64(json_array_size(peaks), GQ_TRACE_SLOTS) : 0;
	for (size_t i = 0; i < trace->count; i++)
		trace->slots[i] = (struct gq_trace_slot){ figure(json_array_get(lows, i)),
							  figure(json_array_get(peaks, i)),
							  figure(json_array_get(marks, i)) };
}

/* The holders must have been read. */
static void limit_read(struct record *record, const json_t *json)
{
	struct record_limit *limit = &record->limit;
	const json_t *lowered = json_object_get(json, "lowered");
	uint64_t known;

	record->has_limit = record->cause && json_is_object(json);
	*limit = (struct record_limit){
		.max = field_figure(json, "max"),
		.used = field_figure(json, "used"),
		.booked = field_figure(json, "booked"),
		.unlisted = field_figure(json, "unlisted"),
		.per_gpu = field_flag(json, "per_gpu"),
		.is_capacity = field_flag(json, "card"),
		.is_shards = field_flag(json, "shards"),
		.is_most = field_flag(json, "most"),
		.lowered = { .time = field_text(lowered, "time"),
			     .from = (uint64_t)field_figure(lowered, "from") ?: GQ_UNLIMITED,
			     .by_grant = field_flag(lowered, "by_grant"),
			     .fits = field_flag(lowered, "fits") },
	};

	known = record->self.bytes + limit->booked + limit->unlisted;
	for (size_t i = 0; i < record->holder_count; i++) {
		struct record_holder *holder = &record->holders[i];

		known += holder->bytes;
		holder->is_working_rank = !limit->per_gpu && holder->same_job && !holder->idle_ms &&
					  !holder->dead && !holder->stopped_ms;
		holder->is_misplaced_rank =
			holder->same_job && (holder->on_other_gpu || record->self.on_other_gpu);
	}
	limit->unseen = limit->is_capacity ? sub_floor(limit->used, known) : 0;
}

void record_read(struct record *record, const json_t *json)
{
	const json_t *holders = json_object_get(json, "holders"),
		     *gpus = json_object_get(json, "gpus");

	*record = (struct record){
		.cause = field_text(json, "cause"),
		.contact = field_text(json, "contact"),
		.job = field_text(json, "job"),
		.container = field_text(json, "container"),
		.slurm_job = (uint32_t)field_figure(json, "slurm_job"),
		.time = field_text(json, "time") ?: "",
		.outcome = field_text(json, "outcome") ?: "",
		.message = field_text(json, "message") ?: "",
		.gpu = (int)field_number(json, "gpu"),
		.requested = field_figure(json, "requested"),
		.overhead = field_figure(json, "overhead"),
		.failures = field_figure(json, "failures"),
		.ended_after_ms = field_figure(json, "ended_ms") - field_figure(json, "time_ms"),
		.retries = field_figure(json, "retries"),
		.failed_gpus = field_figure(json, "failed_gpus"),
		.running = field_is(json, "outcome", "running"),
		.booker = holder_read(json_object_get(json, "booker")),
		.none_open = field_text(json, "none_open"),
		.ended_grant = field_text(json, "ended_grant"),
		.fits_grant = field_flag(json, "fits_grant"),
		.for_context = field_flag(json, "for_context"),
		.in_pieces = field_flag(json, "in_pieces"),
		.in_backward = field_flag(json, "in_backward"),
		.trained = json_is_integer(json_object_get(json, "trained_ms")),
		.trained_ms = field_figure(json, "trained_ms"),
		.forward_ms = field_figure(json, "forward_ms"),
		.self = holder_read(json_object_get(json, "self")),
		.holder_count = min_u64(json_array_size(holders), RECORD_HOLDERS_MAX),
		.gpu_count = min_u64(json_array_size(gpus), GQ_GPUS_MAX),
	};
	for (size_t i = 0; i < record->holder_count; i++)
		record->holders[i] = holder_read(json_array_get(holders, i));
	for (size_t i = 0; i < record->gpu_count; i++)
		record->gpus[i] = gpu_read(json_array_get(gpus, i));
	limit_read(record, json_object_get(json, "limit"));
	trace_read(&record->trace, json_object_get(json, "trace"));
	record->peak = max_u64(gq_trace_range(&record->trace, 0, record->trace.count).peak,
			       field_figure(json, "peak"));
}
