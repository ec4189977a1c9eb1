/* SPDX-License-Identifier: MIT */
/*
 * The SQL for the tables of use over time, and for the list of GPUs. Only schema.c includes this.
 *
 * A row of use belongs to a *span* of time. It is written for a span of one second, and merged into
 * longer spans as it ages. It also has the first and last moment that it covers, from which a
 * report works out how much of the row lies in its period. The tables are:
 *
 * - "usage", for a user on all GPUs together;
 * - "booked", for memory that a user had booked and did not use. It has the form of "usage", and
 *   only byte_seconds is filled in;
 * - "gpu_usage", for a user on one GPU. Its rows are the parts of the rows of those two tables that
 *   have the same span and user;
 * - "gpu_load", for a GPU while anybody used it. The GPU 0 stands for all of them together.
 *
 * The column "gpu" is a hash of the UUID, which is the same in every file and far shorter. The
 * table "gpus" says what it stands for.
 */
#pragma once

/* clang-format off */

/*
 * Each kind of table has the @KEY that follows the span in its primary key, its figures, and the
 * condition that a row has the key of the row "o". A figure is either a SUM or the MOST.
 */
#define USER_KEY "uid"
#define USER_SAME "uid = o.uid"
#define USER_FIGURES(SUM, MOST) \
	SUM(byte_seconds) SUM(idle_byte_seconds) MOST(peak) SUM(refusals) SUM(would_refuse)

#define USER_GPU_KEY "uid, gpu"
#define USER_GPU_SAME "uid = o.uid AND gpu = o.gpu"
#define USER_GPU_FIGURES(SUM, MOST) \
	SUM(byte_seconds) SUM(idle_byte_seconds) SUM(booked_byte_seconds) SUM(gpu_seconds) \
	SUM(idle_gpu_seconds) MOST(peak)

#define GPU_KEY "gpu"
#define GPU_SAME "gpu = o.gpu"
#define GPU_FIGURES(SUM, MOST) SUM(seconds) SUM(measured_seconds) SUM(busy_seconds) MOST(peak)

#define SPAN_TABLES(X) X("usage", USER) X("booked", USER) X("gpu_usage", USER_GPU) X("gpu_load", GPU)

#define USER_COLUMNS \
	"(span_ms INTEGER, start_ms INTEGER, uid INTEGER, first_ms INTEGER, last_ms INTEGER," \
	" byte_seconds REAL, idle_byte_seconds REAL, peak INTEGER, refusals INTEGER," \
	" would_refuse INTEGER"
#define USER_GPU_COLUMNS \
	"(span_ms INTEGER, start_ms INTEGER, uid INTEGER, gpu INTEGER, first_ms INTEGER," \
	" last_ms INTEGER, byte_seconds REAL, idle_byte_seconds REAL, booked_byte_seconds REAL," \
	" gpu_seconds REAL, idle_gpu_seconds REAL, peak INTEGER"
#define GPU_COLUMNS \
	"(span_ms INTEGER, start_ms INTEGER, gpu INTEGER, first_ms INTEGER, last_ms INTEGER," \
	" seconds REAL, measured_seconds REAL, busy_seconds REAL, peak INTEGER"

#define SPAN_TABLE(table, kind) \
	"CREATE TABLE IF NOT EXISTS " table " " kind##_COLUMNS \
	", PRIMARY KEY (span_ms, start_ms, " kind##_KEY ")) WITHOUT ROWID;"

#define FIGURE_NAME(figure) ", " #figure
#define FIGURE_VALUE(figure) ", :" #figure
#define FIGURE_SUM(figure) ", " #figure " = " #figure " + excluded." #figure
#define FIGURE_MOST(figure) ", " #figure " = max(" #figure ", excluded." #figure ")"

/* Adds a new row to the one that has the same span and key. */
#define SPAN_UPSERT(kind) \
	" ON CONFLICT (span_ms, start_ms, " kind##_KEY ") DO UPDATE SET" \
	" first_ms = min(first_ms, excluded.first_ms), last_ms = max(last_ms, excluded.last_ms)" \
	kind##_FIGURES(FIGURE_SUM, FIGURE_MOST)

#define SPAN_INSERT(table, kind, key) \
	"INSERT INTO " table " VALUES (1000, :last_ms - :last_ms % 1000, " key ", :first_ms," \
	" :last_ms" kind##_FIGURES(FIGURE_VALUE, FIGURE_VALUE) ")" SPAN_UPSERT(kind)

/* The rows of the span ?1 that start from ?2 and before ?3. */
#define SPAN_RANGE " WHERE span_ms = ?1 AND start_ms >= ?2 AND start_ms < ?3"

/* Copies the rows of SPAN_RANGE to the next tier. schema.c defines the two functions. */
#define SPAN_WIDEN(table, kind) \
	"INSERT INTO " table " SELECT next_span(?1), span_start(next_span(?1), start_ms), " \
	kind##_KEY ", first_ms, last_ms" kind##_FIGURES(FIGURE_NAME, FIGURE_NAME) \
	" FROM " table SPAN_RANGE SPAN_UPSERT(kind)

/* Copies the rows of the file "old", but for those that are by now part of a row of ours. */
#define SPAN_MERGE(table, kind) \
	"INSERT INTO main." table " SELECT * FROM old." table " AS o WHERE NOT EXISTS (SELECT 1" \
	" FROM (SELECT 1000 AS span UNION ALL VALUES (60000), (3600000), (86400000))" \
	" CROSS JOIN main." table " WHERE span_ms = span AND " kind##_SAME \
	" AND start_ms BETWEEN o.start_ms - o.start_ms % span AND o.start_ms" \
	" AND first_ms <= o.first_ms AND last_ms >= o.last_ms)" SPAN_UPSERT(kind)

/*
 * All GPUs of the machine are listed with each batch that has any use, so the rows with the latest
 * last_ms are the GPUs that it has now.
 */
#define GPUS_TABLE \
	"CREATE TABLE IF NOT EXISTS gpus (gpu INTEGER PRIMARY KEY, uuid TEXT, number INTEGER," \
	" model TEXT, capacity INTEGER, first_ms INTEGER, last_ms INTEGER);"

#define GPUS_INSERT \
	"INSERT INTO gpus VALUES (:gpu, :id, nullif(:number, -1), :name, :capacity, :first_ms," \
	" :last_ms) ON CONFLICT (gpu) DO UPDATE SET number = excluded.number," \
	" model = excluded.model, capacity = excluded.capacity," \
	" first_ms = min(first_ms, excluded.first_ms), last_ms = excluded.last_ms"

#define GPUS_MERGE \
	"INSERT INTO main.gpus SELECT * FROM old.gpus WHERE true" \
	" ON CONFLICT (gpu) DO UPDATE SET first_ms = min(first_ms, excluded.first_ms)"

/* clang-format on */
