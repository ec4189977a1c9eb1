/* SPDX-License-Identifier: MIT */
#include "ctl/cli/report/sums.h"

#include <errno.h>
#include <time.h>

#include "core/os/clock.h"
#include "core/util/calendar.h"
#include "ctl/cli/common/history_query.h"

/* A row begins with the second that ends in its span, so it may reach this far back. */
#define SPAN_SLACK_MS 5000

/* A wrong clock can date a row anywhere. These bound the days that such a row can cause. */
#define TIME_MAX_MS INT64_C(253402000000000)
#define ROW_MAX_MS (400 * GQ_DAY_MS)
#define EMPTY_DAYS_MS (3660 * GQ_DAY_MS)

/* The history keeps so many jobs of each user; see ctl/daemon/history/schema.c. */
#define JOBS_KEPT "5000"

/* The time that a row covers. It includes its last moment and not its first. */
struct interval {
	int64_t first_ms, last_ms;
};

static int64_t earlier(int64_t a, int64_t b)
{
	return a < b ? a : b;
}

static int64_t later(int64_t a, int64_t b)
{
	return a > b ? a : b;
}

/* Returns how many entries of @list have a key of at most @key. */
static size_t list_place(const struct sums_list *list, int64_t key)
{
	size_t low = 0, high = list->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (list->all[middle].key <= key)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* Returns the last entry whose key is at most @key, or NULL. */
static struct sums *list_floor(const struct sums_list *list, int64_t key)
{
	size_t at = list->all ? list_place(list, key) : 0;

	return at ? &list->all[at - 1] : NULL;
}

static struct sums *list_find(const struct sums_list *list, int64_t key)
{
	struct sums *sums = list_floor(list, key);

	return sums && sums->key == key ? sums : NULL;
}

/* Finds or adds the entry of @key, which is good until the next is added to @list. */
static struct sums *sums_get(struct summary *summary, struct sums_list *list, int64_t key)
{
	static struct sums discarded;
	struct sums *found = list_find(list, key), *all;
	size_t at;

	if (found)
		return found;
	at = list_place(list, key);
	all = reallocarray(list->all, list->count + 1, sizeof(*all));
	if (!all) {
		summary->out_of_memory = true;
		return &discarded;
	}
	list->all = all;
	memmove(&all[at + 1], &all[at], (list->count++ - at) * sizeof(*all));
	all[at] = (struct sums){ .key = key };
	return &all[at];
}

static struct sums *day_get(struct summary *summary, int64_t ms)
{
	struct sums *day = list_floor(&summary->days, ms);

	if (day && ms < day->end_ms)
		return day;
	day = sums_get(summary, &summary->days, gq_day_start(ms));
	day->end_ms = later(gq_day_end(ms), ms + 1);
	return day;
}

static void counts_add(struct sums *sums, const struct sums *row)
{
	sums->refusals += row->refusals;
	sums->would_refuse += row->would_refuse;
	sums->jobs += row->jobs;
	sums->timed_jobs += row->timed_jobs;
	sums->waited_jobs += row->waited_jobs;
	sums->wait_ms += row->wait_ms;
	sums->longest_wait_ms = max_u64(sums->longest_wait_ms, row->longest_wait_ms);
}

/* Adds the @share of @row's figures that go by time, and its peaks. */
static void share_add(struct sums *sums, const struct sums *row, double share)
{
	sums->byte_seconds += share * row->byte_seconds;
	sums->idle_byte_seconds += share * row->idle_byte_seconds;
	sums->booked_byte_seconds += share * row->booked_byte_seconds;
	sums->placed_byte_seconds += share * row->placed_byte_seconds;
	sums->gpu_seconds += share * row->gpu_seconds;
	sums->idle_gpu_seconds += share * row->idle_gpu_seconds;
	sums->held_seconds += share * row->held_seconds;
	sums->measured_seconds += share * row->measured_seconds;
	sums->busy_seconds += share * row->busy_seconds;
	sums->placed |= row->placed;
	sums->unplaced |= row->unplaced;
	sums->peak = max_u64(sums->peak, row->peak);
	sums->load_peak = max_u64(sums->load_peak, row->load_peak);
	if (row->users) {
		sums->users =
			sums->users > 1 || (sums->users && sums->sole_uid != row->sole_uid) ? 2 : 1;
		sums->sole_uid = row->sole_uid;
	}
}

void sums_add_user(struct sums *group, const struct sums *user)
{
	share_add(group, user, 1);
	counts_add(group, user);
}

static bool is_in_period(const struct summary *summary, struct interval time)
{
	return time.last_ms > summary->part.since_ms &&
	       (time.first_ms < summary->part.until_ms || time.last_ms <= summary->part.until_ms);
}

/* Adds to @sums what @row, which covers @time, has from @from_ms to @to_ms. */
static void piece_add(struct summary *summary, struct sums *sums, const struct sums *row,
		      struct interval time, int64_t from_ms, int64_t to_ms)
{
	int64_t whole = time.last_ms - time.first_ms;
	int64_t piece = earlier(time.last_ms, to_ms) - later(time.first_ms, from_ms);

	share_add(sums, row, whole ? (double)piece / (double)whole : 1);
	if (time.last_ms <= to_ms)
		counts_add(sums, row);
	if (piece < whole && whole > GQ_HOUR_MS + SPAN_SLACK_MS)
		summary->estimated_ms = later(summary->estimated_ms, time.last_ms);
}

static void period_add(struct summary *summary, struct sums *sums, const struct sums *row,
		       struct interval time)
{
	piece_add(summary, sums, row, time, summary->part.since_ms, summary->part.until_ms);
}

/* Adds @row to the total, and to the days that it lies in. */
static void total_add(struct summary *summary, const struct sums *row, struct interval time)
{
	int64_t at = later(earlier(time.first_ms, time.last_ms - 1), summary->part.since_ms);
	int64_t end = earlier(time.last_ms, summary->part.until_ms);

	period_add(summary, &summary->total, row, time);
	while (summary->by_day && at < end) {
		struct sums *day = day_get(summary, at);

		piece_add(summary, day, row, time, at, earlier(day->end_ms, end));
		at = day->end_ms;
	}
}

static int64_t column_time(sqlite3_stmt *statement, int column)
{
	return earlier(later(sqlite3_column_int64(statement, column), 0), TIME_MAX_MS);
}

/* JSON has no infinity, which a damaged file could hold. */
static double column_seconds(sqlite3_stmt *statement, int column)
{
	double value = sqlite3_column_double(statement, column);

	return value > 0 && value < 1e100 ? value : 0;
}

static uint64_t column_count(sqlite3_stmt *statement, int column)
{
	return later(sqlite3_column_int64(statement, column), 0);
}

/* The first four columns of each query of spans. */
#define SPAN_COLUMNS "span_ms, start_ms, u.first_ms, u.last_ms"

/* Without the slack, the first second of a day would lend that day's peak to the day before. */
static struct interval interval_of(sqlite3_stmt *statement)
{
	int64_t start_ms = column_time(statement, 1), first_ms = column_time(statement, 2);
	int64_t last_ms = column_time(statement, 3);

	if (sqlite3_column_int64(statement, 0) > SPAN_SLACK_MS && first_ms < start_ms &&
	    start_ms - first_ms <= SPAN_SLACK_MS)
		first_ms = start_ms;
	return (struct interval){ earlier(later(first_ms, last_ms - ROW_MAX_MS), last_ms),
				  last_ms };
}

/* In @sql, ?1 and ?2 are the start and the end of the period, ?3 is the uid, and ?4 the slack. */
static int query_begin(sqlite3 *db, const char *sql, const struct summary *summary,
		       sqlite3_stmt **statement)
{
	int ret = sqlite3_prepare_v2(db, sql, -1, statement, NULL);

	if (ret)
		return ret;
	sqlite3_bind_int64(*statement, 1, summary->part.since_ms);
	sqlite3_bind_int64(*statement, 2, history_part_end(&summary->part));
	sqlite3_bind_int64(*statement, 3, summary->part.uid);
	sqlite3_bind_int64(*statement, 4, SPAN_SLACK_MS);
	return SQLITE_OK;
}

static int query_each(sqlite3 *db, const char *sql, struct summary *summary,
		      void (*add)(struct summary *summary, sqlite3_stmt *statement))
{
	sqlite3_stmt *statement;
	int ret = query_begin(db, sql, summary, &statement);

	if (ret)
		return ret;
	while (sqlite3_step(statement) == SQLITE_ROW)
		add(summary, statement);
	return sqlite3_finalize(statement);
}

/* A row of "usage", while its parts on each GPU are read. */
struct usage {
	int64_t span_ms, start_ms;
	struct interval time;
	struct sums row, parts;
};

static void usage_begin(struct usage *usage, sqlite3_stmt *statement)
{
	*usage = (struct usage){ sqlite3_column_int64(statement, 0),
				 sqlite3_column_int64(statement, 1),
				 .time = interval_of(statement) };
	usage->row.users = 1;
	usage->row.sole_uid = sqlite3_column_int64(statement, 4);
	usage->row.byte_seconds = column_seconds(statement, 5);
	usage->row.idle_byte_seconds = column_seconds(statement, 6);
	usage->row.peak = column_count(statement, 7);
	usage->row.refusals = column_count(statement, 8);
	usage->row.would_refuse = column_count(statement, 9);
	usage->row.booked_byte_seconds = column_seconds(statement, 10);
}

/* A part goes by the times of its whole row, so that an edge cuts both alike. */
static void usage_add_part(struct summary *summary, struct usage *usage, sqlite3_stmt *statement)
{
	int64_t gpu = sqlite3_column_int64(statement, 11);
	struct sums part;

	if (!gpu || !is_in_period(summary, usage->time))
		return;
	part = (struct sums){ .byte_seconds = column_seconds(statement, 12),
			      .idle_byte_seconds = column_seconds(statement, 13),
			      .booked_byte_seconds = column_seconds(statement, 14),
			      .gpu_seconds = column_seconds(statement, 15),
			      .idle_gpu_seconds = column_seconds(statement, 16),
			      .peak = column_count(statement, 17),
			      .placed = true };
	part.placed_byte_seconds = part.byte_seconds;
	share_add(&usage->parts, &part, 1);
	period_add(summary, sums_get(summary, &summary->gpus, gpu), &part, usage->time);
}

/* Returns by how much @whole is more than the sum of its @parts, apart from rounding. */
static double rest_of(double whole, double parts)
{
	return whole - parts > whole * 1e-9 ? whole - parts : 0;
}

static void usage_end(struct summary *summary, struct usage *usage)
{
	struct sums *row = &usage->row, *parts = &usage->parts;
	struct sums rest = {
		.byte_seconds = rest_of(row->byte_seconds, parts->byte_seconds),
		.idle_byte_seconds = rest_of(row->idle_byte_seconds, parts->idle_byte_seconds),
		.booked_byte_seconds =
			rest_of(row->booked_byte_seconds, parts->booked_byte_seconds),
		.unplaced = true,
	};

	if (!row->users || !is_in_period(summary, usage->time))
		return;
	row->placed_byte_seconds = parts->byte_seconds;
	row->gpu_seconds = parts->gpu_seconds;
	row->idle_gpu_seconds = parts->idle_gpu_seconds;
	row->placed = parts->placed;
	row->unplaced = rest.byte_seconds > 0 || rest.booked_byte_seconds > 0;
	if (row->unplaced) {
		period_add(summary, sums_get(summary, &summary->gpus, GPU_UNKNOWN), &rest,
			   usage->time);
		summary->unplaced_ms = later(summary->unplaced_ms, usage->time.last_ms);
	}
	period_add(summary, sums_get(summary, &summary->users, row->sole_uid), row, usage->time);
	total_add(summary, row, usage->time);
}

/* SQLite keeps the order of a LEFT JOIN, so the parts of one row come one after the other. */
static int usage_read(sqlite3 *db, struct summary *summary)
{
	static const char sql[] =
		"SELECT " SPAN_COLUMNS ", uid, u.byte_seconds, u.idle_byte_seconds, u.peak,"
		" u.refusals, u.would_refuse, b.byte_seconds, gpu, g.byte_seconds,"
		" g.idle_byte_seconds, booked_byte_seconds, gpu_seconds, idle_gpu_seconds, g.peak"
		" FROM usage AS u LEFT JOIN booked AS b USING (span_ms, start_ms, uid)"
		" LEFT JOIN gpu_usage AS g USING (span_ms, start_ms, uid)"
		" WHERE u.last_ms > ?1 AND u.first_ms <= ?2 AND (?3 < 0 OR uid = ?3)";
	struct usage usage = { 0 };
	sqlite3_stmt *statement;
	int ret = query_begin(db, sql, summary, &statement);

	if (ret)
		return ret;
	while (sqlite3_step(statement) == SQLITE_ROW) {
		if (!usage.row.users || usage.span_ms != sqlite3_column_int64(statement, 0) ||
		    usage.start_ms != sqlite3_column_int64(statement, 1) ||
		    usage.row.sole_uid != sqlite3_column_int64(statement, 4)) {
			usage_end(summary, &usage);
			usage_begin(&usage, statement);
		}
		usage_add_part(summary, &usage, statement);
	}
	usage_end(summary, &usage);
	return sqlite3_finalize(statement);
}

/* The load is that of all users, so a report on one user has none. */
static const char load_sql[] =
	"SELECT " SPAN_COLUMNS ", gpu, seconds, measured_seconds, busy_seconds, peak"
	" FROM gpu_load AS u WHERE last_ms > ?1 AND first_ms <= ?2 AND ?3 < 0";

/* Days and the total get the peak of all GPUs together, and the seconds of each GPU. */
static void load_add(struct summary *summary, sqlite3_stmt *statement)
{
	struct interval time = interval_of(statement);
	int64_t gpu = sqlite3_column_int64(statement, 4);
	struct sums row = { .load_peak = column_count(statement, 8) };

	if (!is_in_period(summary, time))
		return;
	if (gpu) {
		row.held_seconds = column_seconds(statement, 5);
		row.measured_seconds = column_seconds(statement, 6);
		row.busy_seconds = column_seconds(statement, 7);
		period_add(summary, sums_get(summary, &summary->gpus, gpu), &row, time);
		row.load_peak = 0;
	}
	total_add(summary, &row, time);
}

/* A Slurm job has a row for each stretch of use, and counts once, at its last end. */
static const char jobs_sql[] =
	"SELECT uid, time_ms, wait_ms FROM jobs LEFT JOIN results USING (time_ms, uid, id)"
	" WHERE time_ms >= ?1 AND time_ms < ?2 AND (?3 < 0 OR uid = ?3)"
	" AND (id GLOB 'slurm-*') IS NOT 1"
	" UNION ALL SELECT uid, max(time_ms) AS ended, NULL FROM jobs NOT INDEXED"
	" WHERE id GLOB 'slurm-*' AND (?3 < 0 OR uid = ?3) GROUP BY uid, id"
	" HAVING ended >= ?1 AND ended < ?2";

/* Each wait is cut to whole seconds, so that the sum is that of the rows of --jobs. */
static void job_add(struct summary *summary, sqlite3_stmt *statement)
{
	uint64_t wait_ms = column_time(statement, 2) / 1000 * 1000;
	const struct sums row = { .jobs = 1,
				  .timed_jobs = sqlite3_column_type(statement, 2) != SQLITE_NULL,
				  .waited_jobs = wait_ms > 0,
				  .wait_ms = wait_ms,
				  .longest_wait_ms = wait_ms };

	counts_add(sums_get(summary, &summary->users, sqlite3_column_int64(statement, 0)), &row);
	counts_add(&summary->total, &row);
	if (summary->by_day)
		counts_add(day_get(summary, column_time(statement, 1)), &row);
}

/* This gives the first moment of the history, and whether jobs of the period have been dropped. */
static const char extent_sql[] =
	"SELECT min(at), EXISTS (SELECT 1 FROM"
	" (SELECT uid, min(rowid) AS oldest FROM jobs GROUP BY uid HAVING count(*) >= " JOBS_KEPT
	")"
	" AS many CROSS JOIN jobs ON jobs.rowid = oldest"
	" WHERE time_ms > ?1 AND (?3 < 0 OR many.uid = ?3))"
	" FROM (SELECT min(CASE WHEN span_ms > ?4 AND start_ms - first_ms BETWEEN 0 AND ?4"
	" THEN start_ms ELSE first_ms END) AS at FROM usage UNION ALL SELECT min(time_ms) FROM jobs)";

static void extent_set(struct summary *summary, sqlite3_stmt *statement)
{
	if (sqlite3_column_type(statement, 0) == SQLITE_NULL)
		return;
	summary->from_ms = later(column_time(statement, 0), summary->part.since_ms);
	summary->to_ms = later(earlier(gq_wall_ms(), summary->part.until_ms), summary->from_ms);
	summary->jobs_dropped = sqlite3_column_int(statement, 1);
}

/* A GPU that was in the latest list is still there, although an idle daemon writes nothing. */
static const char gpus_sql[] =
	"SELECT gpu, uuid, coalesce(number, -1), model, capacity, first_ms, last_ms,"
	" last_ms = (SELECT max(last_ms) FROM gpus) FROM gpus WHERE gpu > 0";

static void gpu_describe(struct summary *summary, sqlite3_stmt *statement)
{
	int64_t key = sqlite3_column_int64(statement, 0), first_ms = column_time(statement, 5);
	int64_t end_ms = sqlite3_column_int(statement, 7) ? INT64_MAX : column_time(statement, 6);
	struct sums *gpu = list_find(&summary->gpus, key);

	if (!gpu && later(first_ms, summary->from_ms) >= earlier(end_ms, summary->to_ms))
		return;
	gpu = sums_get(summary, &summary->gpus, key);
	gq_text_copy(gpu->gpu.uuid, column_text(statement, 1), sizeof(gpu->gpu.uuid));
	gpu->gpu.number = sqlite3_column_int64(statement, 2);
	gq_text_copy(gpu->name, column_text(statement, 3), sizeof(gpu->name));
	gpu->gpu.capacity = column_count(statement, 4);
	gpu->gpu.first_ms = first_ms;
	gpu->end_ms = end_ms;
}

static void user_name(struct summary *summary, sqlite3_stmt *statement)
{
	struct sums *user = list_find(&summary->users, sqlite3_column_int64(statement, 0));

	if (user)
		gq_text_copy(user->name, column_text(statement, 1), sizeof(user->name));
}

static int tables_read(sqlite3 *db, void *arg)
{
	static const char *const added[][2] = {
		{ "results", RESULTS_COLUMNS },
		{ "booked", "span_ms, start_ms, uid, byte_seconds" },
		{ "gpu_usage", "span_ms, start_ms, uid, gpu, byte_seconds, idle_byte_seconds,"
			       " booked_byte_seconds, gpu_seconds, idle_gpu_seconds, peak" },
		{ "gpu_load",
		  "span_ms, start_ms, gpu, first_ms, last_ms, seconds, measured_seconds,"
		  " busy_seconds, peak" },
		{ "gpus", "gpu, uuid, number, model, capacity, first_ms, last_ms" },
	};
	static const struct {
		const char *sql;
		void (*add)(struct summary *summary, sqlite3_stmt *statement);
	} queries[] = {
		{ load_sql, load_add },
		{ jobs_sql, job_add },
		{ extent_sql, extent_set },
		{ gpus_sql, gpu_describe },
		{ "SELECT uid, name FROM users", user_name },
	};
	struct summary *summary = arg;
	int ret = SQLITE_OK;

	/* This may be a second try. */
	summary_release(summary);
	for (size_t i = 0; !ret && i < ARRAY_SIZE(added); i++)
		ret = history_table_assume(db, added[i][0], added[i][1]);
	if (!ret)
		ret = usage_read(db, summary);
	for (size_t i = 0; !ret && i < ARRAY_SIZE(queries); i++)
		ret = query_each(db, queries[i].sql, summary, queries[i].add);
	return ret;
}

int summary_read(struct summary *summary, const struct gq_site *site, const char *state_dir,
		 struct gq_error *error)
{
	sqlite3 *db;
	int ret;

	tzset();
	ret = history_open(site, state_dir, tables_read, summary, &db, error);
	if (ret)
		return ret;
	sqlite3_close(db);

	/* A day without use is a row too. */
	for (int64_t at = later(summary->from_ms, summary->to_ms - EMPTY_DAYS_MS);
	     summary->by_day && at < summary->to_ms;)
		at = day_get(summary, at)->end_ms;
	return summary->out_of_memory ? gq_fail(error, -ENOMEM, "out of memory") : 0;
}

void summary_release(struct summary *summary)
{
	free(summary->users.all);
	free(summary->gpus.all);
	free(summary->days.all);
	*summary = (struct summary){ .part = summary->part, .by_day = summary->by_day };
}
