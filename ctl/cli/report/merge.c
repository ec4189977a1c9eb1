/* SPDX-License-Identifier: MIT */
#include "ctl/cli/report/merge.h"

#include "ctl/cli/common/json.h"
#include "ctl/cli/hosts/hosts.h"

enum combination {
	SUM,
	LARGEST,
	MEAN,
};

/* How the hosts' totals make one. The peak is left out, since theirs were at different times. */
static const struct figure {
	const char *key;
	enum combination how;
	const char *weight; /* of a MEAN */
} figures[] = {
	{ "gib_hours", SUM, NULL },
	{ "idle_gib_hours", SUM, NULL },
	{ "booked_gib_hours", SUM, NULL },
	{ "gpu_hours", SUM, NULL },
	{ "idle_gpu_hours", SUM, NULL },
	{ "capacity", SUM, NULL },
	{ "capacity_gpu_hours", SUM, NULL },
	{ "refusals", SUM, NULL },
	{ "would_refuse", SUM, NULL },
	{ "would_refuse_runs", SUM, NULL },
	{ "jobs", SUM, NULL },
	{ "waited_jobs", SUM, NULL },
	{ "wait_seconds", SUM, NULL },
	{ "longest_wait_seconds", LARGEST, NULL },
	{ "idle_share", MEAN, "gib_hours" },
	{ "memory_share", MEAN, "capacity_gib_hours" },
	{ "utilization", MEAN, "capacity_gpu_hours" },
};

/* Returns @figure over all @totals, which is null if any of them lacks it. */
static json_t *figure_combine(const struct figure *figure, const json_t *totals)
{
	double result = 0, weights = 0;
	bool whole = true;

	rows_for_each(total, totals) {
		const json_t *field = json_object_get(total, figure->key);
		double value = json_number_value(field), weight = 1;

		if (!json_is_number(field))
			return json_null();
		if (figure->how == MEAN)
			weight = json_number_value(json_object_get(total, figure->weight));
		if (figure->how != LARGEST)
			result += value * weight;
		else if (value > result)
			result = value;
		weights += weight;
		whole &= json_is_integer(field);
	}
	if (figure->how == MEAN)
		return json_real(weights > 0 ? result / weights : 0);
	if (whole && result >= 0 && result < (double)INT64_MAX)
		return json_integer((json_int_t)result);
	return json_real(result);
}

/* Returns the first of @reports that is drawn from the same history as @report. */
static const json_t *first_of_source(const json_t *reports, const json_t *report)
{
	const char *source = field_text(report, "source");

	rows_for_each(other, reports)
		if (source && field_is(other, "source", source))
			return other;
	return report;
}

/* Returns each host's totals, and the row "all". What that row leaves out is added to @notes. */
static json_t *totals_merge(const json_t *reports, json_t *notes)
{
	json_auto_t *all = json_pack("{ss}", "host", "all"), *counted = json_array();
	json_t *totals = json_array();

	rows_for_each(report, reports) {
		json_t *total = json_pack("{sO}", "host", json_object_get(report, "host"));
		const json_t *first = first_of_source(reports, report);

		json_object_update_missing(total, json_object_get(report, "totals"));
		if (json_is_true(json_object_get(total, "partial")))
			json_object_set_new(all, "partial", json_true());
		if (first == report)
			json_array_append(counted, total);
		else
			json_array_append_new(
				notes,
				json_sprintf(
					"%s is the same machine as %s, so \"all\" counts it once",
					field_text(report, "host"), field_text(first, "host")));
		json_array_append_new(totals, total);
	}
	for (size_t i = 0; i < ARRAY_SIZE(figures); i++)
		json_object_set_new(all, figures[i].key, figure_combine(&figures[i], counted));
	if (json_array_size(totals) > 1)
		json_array_append(totals, all);
	return totals;
}

/* Returns the texts in the list @key of all @reports. */
static json_t *texts_merge(const json_t *reports, const char *key)
{
	json_t *texts = json_array();

	rows_for_each(report, reports) {
		const char *host = field_text(report, "host");

		field_for_each(item, report, key) {
			const char *text = json_string_value(item) ?: "";

			json_array_append_new(texts, json_sprintf("%s: %s", host, text));
		}
	}
	return texts;
}

json_t *reports_merge(const json_t *reports, const char *const *lists)
{
	struct gq_text names = GQ_TEXT(256);
	json_t *notes = texts_merge(reports, "notes"), *merged;

	rows_for_each(report, reports)
		gq_text_add(&names, "%s%s", names.len ? ", " : "", field_text(report, "host"));
	if (names.len + 1 == names.size)
		gq_format(names.buf, names.size, "%zu hosts", json_array_size(reports));

	merged = json_pack("{ss so so so}", "host", names.buf, "totals",
			   totals_merge(reports, notes), "warnings",
			   texts_merge(reports, "warnings"), "notes", notes);
	for (; *lists; lists++)
		json_object_set_new(merged, *lists, hosts_rows(reports, *lists));
	return merged;
}
