/* SPDX-License-Identifier: MIT */
#include "ctl/cli/common/cells.h"

#include <string.h>

#include "core/types/jobid.h"
#include "core/util/units.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/json.h"

#define BAR_WIDTH 10
#define IDLE_SHOWN_MS 60000

void cell_text(struct gq_text *cell, const json_t *row, const char *key)
{
	gq_text_add(cell, "%s", field_text(row, key) ?: "");
}

void cell_number(struct gq_text *cell, const json_t *row, const char *key)
{
	gq_text_add(cell, "%" JSON_INTEGER_FORMAT, field_number(row, key));
}

static uint64_t size_of(const json_t *row, const char *key)
{
	if (json_is_null(json_object_get(row, key)))
		return GQ_UNLIMITED;
	return field_number(row, key);
}

/* A row that is over its limit must not show the same figure for what it holds and may hold. */
static enum gq_precision row_precision(const json_t *row)
{
	uint64_t current = field_number(row, "current"), booked = field_number(row, "booked");
	enum gq_precision precision = GQ_ROUNDED;

	if (json_is_integer(json_object_get(row, "max")))
		precision = gq_precision_for(current, booked, size_of(row, "max"));
	field_for_each(limit, row, "limits")
		if (row_has_flag(row, "over"))
			precision = max_u64(precision, gq_precision_for(current, booked,
									size_of(limit, "max")));
	return precision;
}

void cell_size(struct gq_text *cell, const json_t *row, const char *key)
{
	gq_text_add(cell, "%s", gq_size_at(size_of(row, key), row_precision(row)).str);
}

/* Returns how many characters of a bar stand for @part. */
static uint64_t bar_length(uint64_t part, uint64_t whole)
{
	uint64_t length = whole ? (min_u64(part, whole) * BAR_WIDTH + whole / 2) / whole : 0;

	/* Even the smallest part gets one character, and only the whole fills the bar. */
	return min_u64(max_u64(length, !!part), BAR_WIDTH - (part < whole));
}

void cell_add_bar(struct gq_text *cell, uint64_t used, uint64_t booked, uint64_t whole)
{
	static const char *const symbols[2][3] = { { "#", "+", "." }, { "█", "▒", "░" } };
	uint64_t used_end = bar_length(used, whole), booked_end = bar_length(used + booked, whole);

	for (uint64_t i = 0; i < BAR_WIDTH; i++)
		gq_text_add(cell, "%s",
			    symbols[table_has_unicode()][(i >= used_end) + (i >= booked_end)]);
}

void cell_memory_bar(struct gq_text *cell, const json_t *row, const char *key)
{
	cell_add_bar(cell, field_number(row, key), field_number(row, "booked"),
		     field_number(row, "capacity"));
}

void cell_size_or_blank(struct gq_text *cell, const json_t *row, const char *key)
{
	if (field_number(row, key))
		cell_size(cell, row, key);
}

void cell_percent(struct gq_text *cell, const json_t *row, const char *key)
{
	if (json_is_integer(json_object_get(row, key)))
		gq_text_add(cell, "%" JSON_INTEGER_FORMAT "%%", field_number(row, key));
}

void cell_add_gpu_state(struct gq_text *text, const json_t *gpu)
{
	if (field_text(gpu, "closed"))
		gq_text_add(text, "closed to new work: %s", field_text(gpu, "closed"));
	else if (json_is_true(json_object_get(gpu, "exclusive")))
		gq_text_add(text, "%sadmits one process at a time (exclusive mode)",
			    field_is(gpu, "health", "taken") ? "taken, and " : "");
}

void cell_model(struct gq_text *cell, const json_t *row, const char *key)
{
	const char *name = field_text(row, key) ?: "";

	gq_text_add(cell, "%s", text_after(name, "NVIDIA ") ?: name);
}

void cell_add_limit(struct gq_text *text, const json_t *limit)
{
	double percent = json_number_value(json_object_get(limit, "percent"));

	if (percent > 0)
		gq_text_add(text, "%g%%", percent);
	else
		cell_size(text, limit, "max");
}

void cell_limit(struct gq_text *cell, const json_t *row, const char *key)
{
	const json_t *other = json_array_get(json_object_get(row, "limits"), 0);

	if (!json_is_null(json_object_get(row, key)) || !other) {
		cell_size(cell, row, key);
		return;
	}
	cell_add_limit(cell, other);
	gq_text_add(cell, text_after(field_text(other, "key") ?: "", "process") ? "/proc" : "/GPU");
}

void cell_use_percent(struct gq_text *cell, const json_t *row, const char *key)
{
	uint64_t max = field_number(row, "max");
	uint64_t held = add_ceil(field_number(row, key), field_number(row, "booked"));
	double percent;

	if (!max)
		return;
	percent = 100.0 * (double)held / (double)max;
	/* Whoever is over the limit is shown above 100%. */
	gq_text_add(cell, "%.0f%%", held > max && percent < 101 ? 101 : percent);
}

void cell_gpus(struct gq_text *cell, const json_t *row, const char *key)
{
	gq_gpu_mask_print(field_mask(row, key), true, cell);
}

static void word_add(struct gq_text *cell, const char *word)
{
	gq_text_add(cell, "%s%s", cell->len ? "," : "", word);
}

void cell_refusals(struct gq_text *cell, const json_t *row, const char *key)
{
	if (field_number(row, key) || !field_number(row, "would_refuse"))
		cell_number(cell, row, key);
	if (field_number(row, "would_refuse"))
		gq_text_add(cell, "%s(%" JSON_INTEGER_FORMAT ")", cell->len ? " " : "",
			    field_number(row, "would_refuse"));
}

void cell_state(struct gq_text *cell, const json_t *row, const char *key)
{
	if (json_is_false(json_object_get(row, "tracked")) && !row_has_flag(row, "dead"))
		word_add(cell, "untracked");
	if (strcmp(field_text(row, "mode") ?: "enforce", "enforce") != 0)
		word_add(cell, field_text(row, "mode"));
	if (field_text(row, "grant_until"))
		word_add(cell, "grant");
	field_for_each(word, row, key)
		word_add(cell, json_string_value(word) ?: "?");
}

void cell_name_or_command(struct gq_text *cell, const json_t *row, const char *key)
{
	cell_text(cell, row, field_text(row, key) ? key : "command");
}

void cell_title(struct gq_text *cell, const json_t *row, const char *key)
{
	cell_text(cell, row, field_text(row, "title") ? "title" : key);
}

void cell_name_or_title(struct gq_text *cell, const json_t *row, const char *key)
{
	if (field_text(row, key))
		cell_text(cell, row, key);
	else
		cell_title(cell, row, "command");
}

void cell_login(struct gq_text *cell, const json_t *row, const char *key)
{
	if (!field_is(row, key, field_text(row, "user") ?: ""))
		cell_text(cell, row, key);
}

void cell_duration(struct gq_text *cell, const json_t *row, const char *key)
{
	json_int_t ms = field_number(row, key);

	if (json_is_integer(json_object_get(row, key)))
		gq_text_add(cell, "%s", ms < 1000 ? "0 s" : gq_age_human(ms).str);
}

void cell_elapsed(struct gq_text *cell, const json_t *row, const char *key)
{
	cell_duration(cell, row, json_is_integer(json_object_get(row, key)) ? key : "wait_ms");
}

void cell_idle(struct gq_text *cell, const json_t *row, const char *key)
{
	if (row_has_flag(row, "idle") || field_number(row, key) >= IDLE_SHOWN_MS)
		cell_duration(cell, row, key);
}

void cell_time(struct gq_text *cell, const json_t *row, const char *key)
{
	if (field_text(row, key))
		gq_text_add(cell, "%.11s",
			    date_for_people(field_text(row, key)).text + strlen("2000-"));
}

void cell_number_or_blank(struct gq_text *cell, const json_t *row, const char *key)
{
	if (field_number(row, key))
		cell_number(cell, row, key);
}

void cell_job(struct gq_text *cell, const json_t *row, const char *key)
{
	uint64_t slurm = gq_job_as_slurm(field_number(row, "slurm_job"));

	cell_text(cell, row, key);
	if (slurm && !field_is(row, key, gq_job_name(slurm).str))
		gq_text_add(cell, " in %s", gq_job_name(slurm).str);
}

void cell_container(struct gq_text *cell, const json_t *row, const char *key)
{
	gq_text_add(cell, "%.12s", field_text(row, key) ?: "");
}

/* Shows a list of sizes as "2 x 16.0 GiB + 2.0 GiB". */
static void shares_print(struct gq_text *cell, const json_t *shares)
{
	for (size_t first = 0, end; first < json_array_size(shares); first = end) {
		const json_t *share = json_array_get(shares, first);

		for (end = first + 1; json_equal(share, json_array_get(shares, end));)
			end++;
		gq_text_add(cell, "%s", first ? " + " : "");
		if (end - first > 1)
			gq_text_add(cell, "%zu x ", end - first);
		gq_text_add(cell, "%s", gq_size_human(json_integer_value(share)).str);
	}
}

void cell_requested_memory(struct gq_text *cell, const json_t *row, const char *key)
{
	double percent = json_number_value(json_object_get(row, "mem_percent"));
	json_int_t count = field_number(row, "gpu_count");
	const json_t *shares = json_object_get(row, "mem_on_gpus");

	if (json_array_size(shares)) {
		shares_print(cell, shares);
		return;
	}
	if (!json_is_integer(json_object_get(row, key)) && percent <= 0) {
		gq_text_add(cell, "-");
		return;
	}
	if (count > 1)
		gq_text_add(cell, "%" JSON_INTEGER_FORMAT " x ", count);
	if (!json_is_integer(json_object_get(row, key)))
		gq_text_add(cell, "%g%%", percent);
	else
		cell_size(cell, row, key);
}
