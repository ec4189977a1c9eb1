/* SPDX-License-Identifier: MIT */
#include "ctl/cli/status/print.h"

#include "core/util/units.h"
#include "ctl/cli/common/cells.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/hosts/hosts.h"
#include "ctl/cli/status/columns.h"

#define SHORT_LIST 10 /* a list of up to this many rows is never cut */
#define ROWS_MIN 3    /* a longer list keeps at least this many rows */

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

static void caller_print(const json_t *status, const json_t *user)
{
	struct gq_text text = GQ_TEXT(512);

	gq_text_add(&text, "you%s: %s holds ", host_phrase(" on ", status, "").str,
		    field_text(user, "name") ?: "?");
	cell_size(&text, user, "current");
	if (json_is_integer(json_object_get(user, "max"))) {
		gq_text_add(&text, " of ");
		cell_size(&text, user, "max");
	}
	printf("%s%s", table_has_colour() ? "\033[1m" : "", text.buf);
	clauses_print(user, text.len);
	puts(table_has_colour() ? "\033[0m" : "");
}

/* Returns the caller's row, or NULL if --user has narrowed the list to somebody else. */
static const json_t *caller_find(const json_t *status)
{
	return rows_find(json_object_get(status, "users"), "uid", field_number(status, "caller"));
}

/* Marks the caller's rows while their host is at hand, since the caller's name can differ by it. */
static void own_rows_mark(const json_t *status)
{
	const char *name = field_text(caller_find(status), "name");

	for (enum status_table_id id = 0; id < STATUS_TABLES; id++) {
		const char *key = id == STATUS_USERS ? "name" : "user";

		field_for_each(row, status, status_tables[id].key)
			json_object_set_new(row, "own",
					    json_boolean(name && field_is(row, key, name)));
	}
}

static bool is_own(const json_t *row)
{
	return json_is_true(json_object_get(row, "own"));
}

static const char *row_colour(const json_t *row, const void *arg)
{
	if (row_has_flag(row, "over"))
		return "red";
	return is_own(row) ? "bold" : NULL;
}

/* The caller's rows come first, then those over a limit, and then the largest. */
static int row_compare(const void *left, const void *right, void *arg)
{
	static const char *const keys[] = { "borrowed", "current", "held", "peak", "pid", "uid" };
	const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;

	if (is_own(a) != is_own(b))
		return is_own(a) ? -1 : 1;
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
static uint64_t rows_cut(json_t *rows, size_t keep)
{
	uint64_t bytes = 0;
	size_t own = 0;

	while (own < json_array_size(rows) && is_own(json_array_get(rows, own)))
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
static size_t rows_per_long_list(const json_t *statuses, json_t *const lists[STATUS_TABLES])
{
	/* The policy takes one line, and the shell's prompt one. */
	size_t taken = 2, long_lists = 0;

	/* The caller's limits take two lines for each host. */
	rows_for_each(status, statuses)
		taken += json_array_size(json_object_get(status, "warnings")) + 2;
	for (enum status_table_id id = 0; id < STATUS_TABLES; id++) {
		size_t count = json_array_size(lists[id]);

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

/* Prints the warnings, the policy's path and the caller's limits. */
static void head_print(const json_t *status)
{
	const char *policy = field_text(status, "policy");
	const json_t *caller = caller_find(status);

	field_for_each(warning, status, "warnings")
		printf("warning: %s%s\n", host_phrase("", status, ": ").str,
		       json_string_value(warning) ?: "");
	/* Of other hosts it is only worth a line that they have no policy. */
	if (!policy || !field_text(status, "host"))
		printf("policy%s: %s\n", host_phrase(" on ", status, "").str,
		       policy ?: "none; only 'run --mem' sets limits");
	if (caller)
		caller_print(status, caller);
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
		printf("GPU %s%s: %s\n", list.buf, host_phrase(" on ", status, "").str,
		       gq_text_clean(rule.buf));
		run = 0;
	}
	if (field_number(status, "waiting"))
		printf("waiting jobs%s: %" JSON_INTEGER_FORMAT "; see 'gpuquota jobs%s'\n",
		       host_phrase(" on ", status, "").str, field_number(status, "waiting"),
		       host_phrase(" --hosts ", status, "").str);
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
static int list_print(enum status_table_id id, json_t *rows, size_t keep)
{
	size_t count = json_array_size(rows);
	uint64_t cut_bytes = 0;
	int ret;

	putchar('\n');
	ret = id == STATUS_GPUS ? 0 : rows_sort(rows, row_compare, NULL);
	if (ret)
		return ret;
	if (may_be_cut(id, count))
		cut_bytes = rows_cut(rows, keep);
	ret = table_print_coloured(status_tables[id].columns, rows, row_colour, NULL);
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

/* Returns the earlier of @first and the first time at which idle_kill ends one of the own @rows. */
static const char *first_idle_end(const json_t *rows, const char *first)
{
	rows_for_each(row, rows) {
		const char *ends = field_text(row, "idle_ends");

		if (ends && is_own(row) && (!first || strcmp(ends, first) < 0))
			first = ends;
	}
	return first;
}

static void idle_ends_print(const json_t *status)
{
	const char *first = first_idle_end(json_object_get(status, "processes"), NULL);

	first = first_idle_end(json_object_get(status, "jobs"), first);
	if (first)
		printf("your idle work%s may be ended from %s; see 'gpuquota log'\n",
		       host_phrase(" on ", status, "").str, date_for_people(first).text);
}

static int lists_print(const json_t *statuses, json_t *const lists[STATUS_TABLES], size_t keep)
{
	int ret = 0;

	for (enum status_table_id id = 0; !ret && id < STATUS_TABLES; id++) {
		if (!json_array_size(lists[id]))
			continue;
		ret = list_print(id, lists[id], keep);
		if (id == STATUS_USERS)
			footnote_print(lists[id]);
		if (id != STATUS_GPUS)
			continue;
		rows_for_each(status, statuses) {
			rules_print(status);
			idle_ends_print(status);
		}
	}
	return ret;
}

int print_status(const json_t *statuses, bool whole, bool all_users)
{
	json_t *lists[STATUS_TABLES];
	int ret;

	rows_for_each(status, statuses) {
		head_print(status);
		own_rows_mark(status);
	}
	for (enum status_table_id id = 0; id < STATUS_TABLES; id++)
		lists[id] = hosts_rows(statuses, status_tables[id].key);
	if (!all_users)
		users_keep_active(lists[STATUS_USERS]);
	ret = lists_print(statuses, lists, whole ? SIZE_MAX : rows_per_long_list(statuses, lists));
	for (enum status_table_id id = 0; id < STATUS_TABLES; id++)
		json_decref(lists[id]);
	return ret;
}
