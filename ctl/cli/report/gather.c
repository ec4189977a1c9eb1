/* SPDX-License-Identifier: MIT */
#include "ctl/cli/report/gather.h"

#include <time.h>

#include "core/os/clock.h"
#include "core/os/host.h"
#include "core/util/calendar.h"
#include "core/util/units.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/replay/report_figures.h"
#include "ctl/cli/report/groups.h"
#include "ctl/cli/report/sums.h"

#define REPORT_VERSION 1

struct time_text {
	char str[64];
};

static struct time_text local_time(int64_t ms, const char *format)
{
	struct time_text text = { "" };
	time_t at = ms / 1000;
	struct tm parts;

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
	if (localtime_r(&at, &parts))
		strftime(text.str, sizeof(text.str), format, &parts);
#pragma GCC diagnostic pop
	return text;
}

static json_t *utc_or_null(bool known, int64_t ms)
{
	return known ? json_string(gq_date_utc(ms / 1000).text) : json_null();
}

/* Puts a period in words. Whole days are named as dates, of which the last is included. */
static json_t *period_json(int64_t from_ms, int64_t to_ms)
{
	if (!from_ms && to_ms == INT64_MAX)
		return json_string("all that is kept");
	if (!from_ms)
		return json_sprintf("until %s", local_time(to_ms, "%F %R").str);
	if (to_ms == INT64_MAX)
		return json_sprintf("since %s", local_time(from_ms, "%F %R").str);
	if (from_ms == gq_day_start(from_ms) && to_ms == gq_day_start(to_ms))
		return json_sprintf("%s to %s", local_time(from_ms, "%F").str,
				    local_time(to_ms - 1, "%F").str);
	return json_sprintf("%s to %s", local_time(from_ms, "%F %R").str,
			    local_time(to_ms, "%F %R").str);
}

/* A month that is not over must not be compared with whole ones. */
static json_t *month_json(const struct history_part *part)
{
	int64_t now_ms = gq_wall_ms();

	return json_sprintf("%s%s", local_time(part->since_ms, "%B %Y").str,
			    part->since_ms <= now_ms && now_ms < part->until_ms ? " so far" : "");
}

json_t *report_period(const struct report_request *request)
{
	const struct history_part *part = &request->part;

	tzset();
	return json_pack("{so so ss? so}", "since", utc_or_null(part->since_ms, part->since_ms),
			 "until", utc_or_null(part->until_ms != INT64_MAX, part->until_ms), "month",
			 request->month ? local_time(part->since_ms, "%Y-%m").str : NULL, "period",
			 request->month ? month_json(part) :
					  period_json(part->since_ms, part->until_ms));
}

json_t *report_head(const struct gq_site *site, const struct report_request *request,
		    struct gq_error *error)
{
	json_t *losses = history_losses(site, request->state_dir, request->part.since_ms, error);
	json_t *head;

	if (!losses)
		return NULL;
	head = json_pack("{si ss ss? so s[]}", "version", REPORT_VERSION, "host",
			 gq_host_name().str, "user", *request->user ? request->user : NULL,
			 "warnings", losses, "notes");
	json_object_update_new(head, report_period(request));
	json_object_set_new(head, "source", history_source(site, request->state_dir));
	return head;
}

static void real_set(json_t *row, const char *key, bool known, double value)
{
	json_object_set_new(row, key, known ? json_real(value) : json_null());
}

static void count_set(json_t *row, const char *key, bool known, uint64_t value)
{
	json_object_set_new(row, key,
			    known ? json_integer((json_int_t)min_u64(value, INT64_MAX)) :
				    json_null());
}

static double gib_hours(double byte_seconds)
{
	return byte_seconds / GQ_GIB / 3600;
}

static double share_of(double part, double whole)
{
	return whole > 0 ? part / whole : 0;
}

static void use_set(json_t *row, const struct sums *sums)
{
	bool placed = sums->placed || !sums->unplaced;

	real_set(row, "gib_hours", true, gib_hours(sums->byte_seconds));
	count_set(row, "peak", true, sums->peak);
	real_set(row, "idle_share", true, share_of(sums->idle_byte_seconds, sums->byte_seconds));
	real_set(row, "booked_gib_hours", true, gib_hours(sums->booked_byte_seconds));
	real_set(row, "idle_gib_hours", true, gib_hours(sums->idle_byte_seconds));
	real_set(row, "gpu_hours", placed, sums->gpu_seconds / 3600);
	real_set(row, "idle_gpu_hours", placed, sums->idle_gpu_seconds / 3600);
	json_object_set_new(row, "partial", json_boolean(sums->unplaced));
}

static void counts_set(json_t *row, const struct sums *sums)
{
	bool timed = sums->timed_jobs || !sums->jobs;

	count_set(row, "refusals", true, sums->refusals);
	count_set(row, "would_refuse", true, sums->would_refuse);
	count_set(row, "jobs", true, sums->jobs);
	count_set(row, "waited_jobs", timed, sums->waited_jobs);
	count_set(row, "wait_seconds", timed, sums->wait_ms / 1000);
	count_set(row, "longest_wait_seconds", timed, sums->longest_wait_ms / 1000);
}

/* What some GPUs had to give in some time. */
struct offer {
	double period_ms; /* the part of that time that the history covers */
	double known_ms;  /* the part of @period_ms since any of the GPUs was first recorded */
	double gpu_ms, byte_ms;
};

static double overlap_ms(int64_t from_a, int64_t to_a, int64_t from_b, int64_t to_b)
{
	return (double)sub_floor(min_u64(to_a, to_b), max_u64(from_a, from_b));
}

/* Returns the offer of @only, or if that is NULL of all GPUs, from @from_ms to @to_ms. */
static struct offer offer_of(const struct summary *summary, const struct sums *only,
			     int64_t from_ms, int64_t to_ms)
{
	struct offer offer = { .period_ms = overlap_ms(from_ms, to_ms, summary->from_ms,
						       summary->to_ms) };

	from_ms = from_ms > summary->from_ms ? from_ms : summary->from_ms;
	to_ms = to_ms < summary->to_ms ? to_ms : summary->to_ms;
	sums_for_each(gpu, &summary->gpus) {
		double ms = overlap_ms(from_ms, to_ms, gpu->gpu.first_ms, gpu->end_ms);
		double known_ms = only ? ms : overlap_ms(from_ms, to_ms, gpu->gpu.first_ms, to_ms);

		/* The memory of a MIG instance is part of its GPU's. */
		if (!gpu->end_ms || (only ? gpu != only : gpu->gpu.number < 0))
			continue;
		offer.gpu_ms += ms;
		offer.byte_ms += ms * (double)gpu->gpu.capacity;
		offer.known_ms = known_ms > offer.known_ms ? known_ms : offer.known_ms;
	}
	return offer;
}

/* A GPU on which nobody holds memory is not busy. Time without NVML's figure is left out. */
static void offer_set(json_t *row, const struct summary *summary, const struct sums *sums,
		      struct offer offer)
{
	double seconds = offer.gpu_ms / 1000 - (sums->held_seconds - sums->measured_seconds);
	double busy = share_of(sums->busy_seconds, seconds);
	bool known = offer.gpu_ms > 0;
	bool measured =
		summary->part.uid < 0 && (sums->measured_seconds > 0 || sums->held_seconds <= 0);

	real_set(row, "hours", true, offer.period_ms / GQ_HOUR_MS);
	count_set(row, "capacity", known,
		  (uint64_t)(share_of(offer.byte_ms, offer.known_ms) / GQ_KIB + 0.5) * GQ_KIB);
	real_set(row, "capacity_gib_hours", known, gib_hours(offer.byte_ms / 1000));
	real_set(row, "capacity_gpu_hours", known, offer.gpu_ms / GQ_HOUR_MS);
	real_set(row, "memory_share", offer.byte_ms > 0,
		 share_of(sums->placed_byte_seconds, offer.byte_ms / 1000));
	real_set(row, "utilization", known && measured, busy < 1 ? busy : 1);
}

/* Release 0.1.0 recorded each user's peak, but not that of several users together. */
static json_t *machine_set(json_t *row, const struct summary *summary, const struct sums *sums,
			   int64_t from_ms, int64_t to_ms)
{
	use_set(row, sums);
	count_set(row, "peak", sums->users < 2 || sums->placed || !sums->unplaced,
		  max_u64(sums->peak, sums->load_peak));
	counts_set(row, sums);
	offer_set(row, summary, sums, offer_of(summary, NULL, from_ms, to_ms));
	return row;
}

static double weight_of(const json_t *row)
{
	return json_number_value(json_object_get(row, "gib_hours")) +
	       json_number_value(json_object_get(row, "booked_gib_hours"));
}

/* Orders rows by their use, the largest first, and then by the number in the field @key. */
static int use_compare(const void *first, const void *second, void *key)
{
	const json_t *a = *(json_t *const *)first, *b = *(json_t *const *)second;

	if (weight_of(a) != weight_of(b))
		return weight_of(a) < weight_of(b) ? 1 : -1;
	return (field_number(a, key) > field_number(b, key)) -
	       (field_number(a, key) < field_number(b, key));
}

static json_t *users_json(const struct summary *summary)
{
	json_t *rows = json_array();

	sums_for_each(user, &summary->users) {
		json_t *name = *user->name ? json_string(user->name) :
					     json_sprintf("%lld", (long long)user->key);
		json_t *row = json_pack("{so sI}", "name", name, "uid", (json_int_t)user->key);

		use_set(row, user);
		counts_set(row, user);
		json_array_append_new(rows, row);
	}
	rows_sort(rows, use_compare, (void *)"uid");
	return rows;
}

static void note_add(json_t *report, json_t *sentence)
{
	json_array_append_new(json_object_get(report, "notes"), sentence);
}

static json_t *groups_json(const struct gq_site *site, const struct summary *summary,
			   json_t *report)
{
	json_auto_t *users = users_json(summary);
	json_t *rows = groups_of_users(site, users, json_object_get(report, "warnings"));
	size_t members = 0;

	rows_for_each(row, rows) {
		struct sums group = { 0 };

		field_for_each(uid, row, "uids") {
			members++;
			sums_for_each(user, &summary->users)
				if (user->key == json_integer_value(uid))
					sums_add_user(&group, user);
		}
		use_set(row, &group);
		counts_set(row, &group);
	}
	if (members > json_array_size(users))
		note_add(report,
			 json_string("A user who is in several groups counts in each of them, "
				     "and once in the total."));
	rows_sort(rows, use_compare, (void *)"gid");
	return rows;
}

/* Orders GPUs by their numbers. Those without one come last, and the unknown GPU last of all. */
static int gpu_compare(const void *first, const void *second, void *arg)
{
	const json_t *a = *(json_t *const *)first, *b = *(json_t *const *)second;
	int order =
		json_is_null(json_object_get(a, "gpu")) - json_is_null(json_object_get(b, "gpu"));

	if (order)
		return order;
	if (field_number(a, "gpu") != field_number(b, "gpu"))
		return field_number(a, "gpu") < field_number(b, "gpu") ? -1 : 1;
	return strcmp(field_text(a, "uuid") ?: "~", field_text(b, "uuid") ?: "~");
}

static json_t *gpus_json(const struct summary *summary)
{
	json_t *rows = json_array();

	sums_for_each(gpu, &summary->gpus) {
		json_t *row = json_object();

		count_set(row, "gpu", gpu->end_ms && gpu->gpu.number >= 0, gpu->gpu.number);
		json_object_update_new(row, json_pack("{ss? ss?}", "uuid",
						      *gpu->gpu.uuid ? gpu->gpu.uuid : NULL,
						      "model", *gpu->name ? gpu->name : NULL));
		use_set(row, gpu);
		count_set(row, "peak", gpu->key != GPU_UNKNOWN, max_u64(gpu->peak, gpu->load_peak));
		offer_set(row, summary, gpu, offer_of(summary, gpu, 0, INT64_MAX));
		count_set(row, "capacity", gpu->gpu.capacity, gpu->gpu.capacity);
		json_array_append_new(rows, row);
	}
	rows_sort(rows, gpu_compare, NULL);
	return rows;
}

static json_t *days_json(const struct summary *summary)
{
	json_t *rows = json_array();

	sums_for_each(day, &summary->days) {
		json_t *row = json_pack("{ss}", "day", local_time(day->key, "%F").str);

		json_array_append_new(rows, machine_set(row, summary, day, day->key, day->end_ms));
	}
	return rows;
}

/* Says what the history cannot tell. */
static void notes_add(json_t *report, const struct summary *summary)
{
	unsigned long long jobs = summary->total.jobs, untimed = jobs - summary->total.timed_jobs;

	if (summary->from_ms > summary->part.since_ms &&
	    (summary->part.since_ms || summary->from_ms >= summary->part.until_ms))
		note_add(report, json_sprintf("The history begins on %s.",
					      local_time(summary->from_ms, "%F at %R").str));
	if (summary->unplaced_ms)
		note_add(report,
			 json_sprintf(
				 "Up to %s, gpuquota did not record which card was used. So the "
				 "GPU-hours, the figures of each card and the peak of all "
				 "users together leave that time out.",
				 local_time(summary->unplaced_ms, "%F %R").str));
	if (summary->estimated_ms)
		note_add(report,
			 json_sprintf("Old use is kept as one sum for each day. Up to %s, this "
				      "report's period or time zone cuts through such a day, so "
				      "the parts of that day are estimates.",
				      local_time(summary->estimated_ms, "%F %R").str));
	if (untimed)
		note_add(report,
			 json_sprintf("The wait is not known for %llu of %llu job%s. It is not "
				      "recorded for Slurm's jobs, nor was it before gpuquota was "
				      "upgraded.",
				      untimed, jobs, jobs == 1 ? "" : "s"));
	if (summary->jobs_dropped)
		note_add(report,
			 json_string("A user has run more jobs than the history keeps, so the "
				     "jobs and their waits leave out the oldest."));
}

static void lists_add(json_t *report, const struct gq_site *site,
		      const struct report_request *request, const struct summary *summary)
{
	bool covered = summary->from_ms < summary->to_ms;

	json_object_set_new(report, "from", utc_or_null(covered, summary->from_ms));
	json_object_set_new(report, "to", utc_or_null(covered, summary->to_ms));
	if (covered && !request->month)
		json_object_set_new(
			report, "period",
			period_json(request->part.since_ms ?: summary->from_ms, summary->to_ms));
	notes_add(report, summary);
	if (request->lists & BY_USER)
		json_object_set_new(report, "users", users_json(summary));
	if (request->lists & BY_GROUP)
		json_object_set_new(report, "groups", groups_json(site, summary, report));
	if (request->lists & BY_GPU)
		json_object_set_new(report, "gpus", gpus_json(summary));
	if (request->lists & BY_DAY)
		json_object_set_new(report, "days", days_json(summary));
	json_object_set_new(report, "totals",
			    machine_set(json_object(), summary, &summary->total, 0, INT64_MAX));
}

json_t *report_gather(const struct gq_site *site, const struct report_request *request,
		      struct gq_error *error)
{
	struct summary summary = { .part = request->part, .by_day = request->lists & BY_DAY };
	json_t *report = NULL;

	if (!summary_read(&summary, site, request->state_dir, error))
		report = report_head(site, request, error);
	if (report)
		lists_add(report, site, request, &summary);
	summary_release(&summary);
	if (report &&
	    report_figures_add(report,
			       &(struct past_request){ site, request->state_dir, request->part },
			       error)) {
		json_decref(report);
		return NULL;
	}
	return report;
}
