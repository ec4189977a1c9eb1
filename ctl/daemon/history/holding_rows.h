/* SPDX-License-Identifier: MIT */
/* The SQL for the table "holdings", which core/site/holding_row.h describes. */
#pragma once

#include "core/site/holding_row.h"

/* clang-format off */
#define HOLDINGS_TABLE \
	"CREATE TABLE IF NOT EXISTS holdings (uid INTEGER, first_ms INTEGER, holder INTEGER," \
	" gpu INTEGER, last_ms INTEGER, run INTEGER, device INTEGER, choices INTEGER," \
	" flags INTEGER, peak INTEGER, steps TEXT, UNIQUE (uid, first_ms, holder, gpu));" \
	"CREATE INDEX IF NOT EXISTS holdings_by_time ON holdings (last_ms);"

/* A holding that goes on is written again and again, and keeps its row. */
#define HOLDINGS_INSERT \
	"INSERT INTO holdings VALUES (:uid, :first_ms, :holder, :gpu, :last_ms, :run, :device," \
	" :choices, :flags, :peak, :record) ON CONFLICT (uid, first_ms, holder, gpu) DO UPDATE SET" \
	" last_ms = excluded.last_ms, flags = excluded.flags, peak = excluded.peak," \
	" steps = excluded.steps"

#define HOLDINGS_MERGE "INSERT OR IGNORE INTO main.holdings SELECT * FROM old.holdings"

/* Drops the rows before the cut of each user who has a row that ended after ?1. */
#define HOLDINGS_TRIM \
	"DELETE FROM holdings WHERE rowid IN (SELECT h.rowid FROM" \
	" (SELECT uid, " GQ_HOLDINGS_CUT("recent.uid") " AS cut_ms" \
	"  FROM (SELECT DISTINCT +uid AS uid FROM holdings WHERE last_ms > ?1) AS recent" \
	"  LIMIT -1) AS cuts CROSS JOIN holdings AS h" \
	" WHERE h.uid = cuts.uid AND h.first_ms < cut_ms AND +h.last_ms <= cut_ms)"
/* clang-format on */
