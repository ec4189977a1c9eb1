/* SPDX-License-Identifier: MIT */
#include "ctl/cli/status/print.h"

#include "core/util/units.h"
#include "ctl/cli/common/cells.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/status/columns.h"

#define SHORT_LIST 10 /* a list of up to this many rows is never cut */
#define ROWS_MIN 3    /* a longer list keeps at least this many rows */

/* How to recognise the rows of the user who runs the tool. */
struct caller {
	const char *name; /* "" if the status does not list them */
	const char *key;  /* of the field that has the user's name, in the table at hand */
};

/* Continues the line about the caller, which has reached *@column, and wraps it at 80. */
static void clause_print(const char *clause, size_t *column)
{
	bool wraps = *column + strlen(clause) + 3 > 80;

	printf(wraps ? ";\n     %s" : "; %s", clause);
	*column = (wraps ? 5 : *column + 2) + strlen(clause);
}

/* Prints the caller's limits other than user_mem, under the policy's own names. */
static void clauses_print(const json_t *user, size_t column)
{
	char buf[GQ_MASK_TEXT_SIZE + 32];
	struct gq_text text;

	if (json_is_array(json_object_get(user, "allowed_gpus"))) {
		text = gq_text_on(buf, sizeof(buf));
		gq_text_add(&text, "%s",
			    field_mask(user, "allowed_gpus") ? "allowed GPUs " : "no GPU allowed");
		cell_gpus(&text, user, "allowed_gpus");
		clause_print(buf, &column);
	}
	if (json_is_integer(json_object_get(user, "gpu_count"))) {
		int count = (int)field_number(user, "gpu_count");

		gq_format(buf, sizeof(buf), "%d GPU%s at a time", count, count == 1 ? "" : "s");
		clause_print(buf, &column);
	}
	field_for_each(limit, user, "limits") {
		if (field_is(limit, "key", "user_mem"))
			continue;
		text = gq_text_on(buf, sizeof(buf));
		gq_text_add(&text, "%s ", field_text(limit, "key") ?: "?");
		cell_add_limit(&text, limit);
		clause_print(buf, &column);
	}
	if (field_text(user, "grant_until")) {
		gq_format(buf, sizeof(buf), "a grant until %s",
			  date_for_people(field_text(user, "grant_until")).text);
		clause_print(buf, &column);
	}
	if (field_is(user, "mode", "watch"))
		clause_print("only watched", &column);
}

static void caller_print(const json_t *user)
{
	struct gq_text text = GQ_TEXT(160);

	gq_text_add(&text, "you: %s holds ", field_text(user, "name") ?: "?");
	cell_size(&text, user, "current");
	if (json_is_integer(json_object_get(user, "max"))) {
		gq_text_add(&text, " of ");
		cell_size(&text, user, "max");
	}
	printf("%s%s", table_has_colour() ? "\033[1m" : "", text.buf);
	clauses_print(user, text.len);
	puts(table_has_colour() ? "\033[0m" : "");
}

static bool is_own(const json_t *row, const struct caller *caller)
{
	return *caller->name && field_is(row, caller->key, caller->name);
}

static const char *row_colour(const json_t *row, const void *caller)
{
	if (row_has_flag(row, "over"))
		return "red";
	return is_own(row, caller) ? "bold" : NULL;
}

/* The caller's rows come first, then those over a limit, and then the largest. */
static int row_compare(const void *left, const void *right, void *caller)
{
	static const char *const keys[] = { "borrowed", "current", "held", "peak", "pid", "uid" };
	const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;

	if (is_own(a, caller) != is_own(b, caller))
		return is_own(a, caller) ? -1 : 1;
	if (row_has_flag(a, "over") != row_has_flag(b, "over"))
		return row_has_flag(a, "over") ? -1 : 1;
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (field_number(a, keys[i]) != field_number(b, keys[i]))
			return field_number(a, keys[i]) > field_number(b, keys[i]) ? -1 : 1;
	return 0;
}

/*
 * Cuts the sorted @rows down to @keep, and returns the bytes that the removed rows held. The
 * caller's rows go first until they take only half of @keep, so that other users stay in view.
 */
static uint64_t rows_cut(json_t *rows, size_t keep, const struct caller *caller)
{
	uint64_t bytes = 0;
	size_t own = 0;

	while (own < json_array_size(rows) && is_own(json_array_get(rows, own), caller))
		own++;
	while (json_array_size(rows) > keep) {
		size_t at = own > (keep + 1) / 2 ? --own : json_array_size(rows) - 1;
		const json_t *row = json_array_get(rows, at);

		bytes += field_number(row, "current") ?: field_number(row, "held");
		json_array_remove(rows, at);
	}
	return bytes;
}

static bool may_be_cut(enum status_table_id id, size_t count)
{
	return id != STATUS_GPUS && count > SHORT_LIST;
}

/* Returns how many rows each long list can have without pushing the GPUs off the screen. */
static size_t rows_per_long_list(const json_t *status)
{
	/* The policy takes one line, the caller two, and the shell's prompt one. */
	size_t taken = json_array_size(json_object_get(status, "warnings")) + 4, long_lists = 0;

	for (enum status_table_id id = 0; id < STATUS_TABLES; id++) {
		size_t count = json_array_size(json_object_get(status, status_tables[id].key));

		/* Each table has a blank line and titles, and one that is cut ends in a note. */
		if (may_be_cut(id, count)) {
			long_lists++;
			taken += 3;
		} else if (count) {
			taken += count + 2;
		}
	}
	return max_u64(sub_floor(table_screen_size().ws_row, taken) / (long_lists ?: 1), ROWS_MIN);
}

/*
 * Prints the warnings, the policy's path and the caller's limits. Returns the caller's name, or
 * NULL if --user has narrowed the list to somebody else.
 */
static const char *head_print(const json_t *status)
{
	const json_t *caller =
		rows_find(json_object_get(status, "users"), "uid", field_number(status, "caller"));

	field_for_each(warning, status, "warnings")
		printf("warning: %s\n", json_string_value(warning) ?: "");
	printf("policy: %s\n",
	       field_text(status, "policy") ?: "none; only 'run --mem' sets limits");
	if (caller)
		caller_print(caller);
	return field_text(caller, "name");
}

/* Describes in the empty @text who owns @gpu, how it is shared, and whether it is closed. */
static void rule_add(struct gq_text *text, const json_t *gpu)
{
	struct gq_text state = GQ_TEXT(GQ_MASK_TEXT_SIZE);

	field_for_each(owner, gpu, "owners")
		gq_text_add(text, "%s%s", text->len ? ", " : "owned by ",
			    json_string_value(owner) ?: "?");
	if (text->len && json_is_true(json_object_get(gpu, "lend")))
		gq_text_add(text, ", and lent");
	if (json_is_true(json_object_get(gpu, "fair_share")))
		gq_text_add(text, "%sshared fairly", text->len ? "; " : "");
	if (field_text(gpu, "claimed_by"))
		gq_text_add(text, "; claimed by %s", field_text(gpu, "claimed_by"));
	cell_add_gpu_state(&state, gpu);
	gq_text_add(text, "%s%s", text->len && state.len ? "; " : "", state.buf);
}

/* Prints a line for each run of GPUs that have the same rules, and one for the queue. */
static void rules_print(const json_t *status)
{
	const json_t *gpus = json_object_get(status, "gpus");
	gq_gpu_mask run = 0;
	json_t *gpu;
	size_t i;

	json_array_foreach(gpus, i, gpu) {
		char buf[3][GQ_MASK_TEXT_SIZE];
		struct gq_text rule = gq_text_on(buf[0], sizeof(buf[0]));
		struct gq_text next = gq_text_on(buf[1], sizeof(buf[1]));
		struct gq_text list = gq_text_on(buf[2], sizeof(buf[2]));

		rule_add(&rule, gpu);
		rule_add(&next, json_array_get(gpus, i + 1));
		run = rule.len ? run | gq_gpu_bit((int)field_number(gpu, "index")) : 0;
		if (!run || !strcmp(rule.buf, next.buf))
			continue;
		gq_gpu_mask_print(run, true, &list);
		printf("GPU %s: %s\n", list.buf, gq_text_clean(rule.buf));
		run = 0;
	}
	if (field_number(status, "waiting"))
		printf("waiting jobs: %" JSON_INTEGER_FORMAT "; see 'gpuquota jobs'\n",
		       field_number(status, "waiting"));
}

static void footnote_print(const json_t *users)
{
	rows_for_each(user, users) {
		if (field_number(user, "would_refuse")) {
			puts("(N): would have been refused, but was only watched");
			return;
		}
	}
}

/* Sorts and prints one list, which must not be empty, and cuts it to @keep rows if it is long. */
static int list_print(enum status_table_id id, json_t *rows, const char *caller_name, size_t keep)
{
	struct caller caller = { caller_name, id == STATUS_USERS ? "name" : "user" };
	size_t count = json_array_size(rows);
	uint64_t cut_bytes = 0;
	int ret;

	putchar('\n');
	ret = id == STATUS_GPUS ? 0 : rows_sort(rows, row_compare, &caller);
	if (ret)
		return ret;
	if (may_be_cut(id, count))
		cut_bytes = rows_cut(rows, keep, &caller);
	ret = table_print_coloured(status_tables[id].columns, rows, row_colour, &caller);
	if (json_array_size(rows) < count)
		printf("and %zu more, with %s; see --all, --user or --gpu\n", count - keep,
		       gq_size_human(cut_bytes).str);
	return ret;
}

/* Removes the users who have no memory, no booking, no GPU and no waiting job. */
static void users_keep_active(json_t *users)
{
	for (size_t i = json_array_size(users); i--;) {
		const json_t *user = json_array_get(users, i);

		if (!field_number(user, "current") && !field_number(user, "booked") &&
		    !field_mask(user, "gpus") && !field_number(user, "waiting"))
			json_array_remove(users, i);
	}
}

/* Returns the earlier of @first and the first time at which idle_kill ends @user's work in @rows.
 */
static const char *first_idle_end(const json_t *rows, const char *user, const char *first)
{
	rows_for_each(row, rows) {
		const char *ends = field_text(row, "idle_ends");

		if (ends && !strcmp(field_text(row, "user") ?: "", user) &&
		    (!first || strcmp(ends, first) < 0))
			first = ends;
	}
	return first;
}

static void idle_ends_print(const json_t *status, const char *caller_name)
{
	const char *first = first_idle_end(json_object_get(status, "processes"), caller_name, NULL);

	first = first_idle_end(json_object_get(status, "jobs"), caller_name, first);
	if (first)
		printf("your idle work may be ended from %s; see 'gpuquota log'\n",
		       date_for_people(first).text);
}

int print_status(json_t *status, bool whole, bool all_users)
{
	char caller_name[GQ_NAME_SIZE];
	size_t keep;
	int ret = 0;

	gq_format(caller_name, sizeof(caller_name), "%s", head_print(status) ?: "");
	if (!all_users)
		users_keep_active(json_object_get(status, "users"));
	keep = whole ? SIZE_MAX : rows_per_long_list(status);
	for (enum status_table_id id = 0; !ret && id < STATUS_TABLES; id++) {
		json_t *rows = json_object_get(status, status_tables[id].key);

		if (!json_array_size(rows))
			continue;
		ret = list_print(id, rows, caller_name, keep);
		if (id == STATUS_GPUS) {
			rules_print(status);
			idle_ends_print(status, caller_name);
		}
		if (id == STATUS_USERS)
			footnote_print(rows);
	}
	return ret;
}
