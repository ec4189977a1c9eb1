/* SPDX-License-Identifier: MIT */
/*
 * To add a column to "gpuquota status", add a line below: its title, the key of its field in the
 * daemon's reply, a function from common/cells.h that shows the field, and flags from
 * common/table.h. A new field is added to the reply in ctl/daemon/api/status.c.
 */
#include "ctl/cli/status/columns.h"

#include "ctl/cli/common/cells.h"

const struct status_table status_tables[STATUS_TABLES] = {
	/* clang-format off */
	[STATUS_GPUS] = { "gpus", {
		HOST_COLUMN,
		{ "GPU", "index", cell_number, RIGHT },
		{ "NAME", "name", cell_model, SHRINK },
		{ "MEMORY", "taken", cell_memory_bar, DROP_LAST },
		{ "CURRENT", "taken", cell_size, RIGHT },
		{ "BOOKED", "booked", cell_size_or_blank, RIGHT },
		{ "CAPACITY", "capacity", cell_size, RIGHT | DROP_LAST },
		{ "FREE", "free", cell_size, RIGHT },
		{ "FOR YOU", "free_for_you", cell_size, RIGHT },
		{ "BUSY", "utilization", cell_percent, RIGHT },
	} },
	[STATUS_USERS] = { "users", {
		HOST_COLUMN,
		{ "USER", "name", cell_text, SHRINK },
		{ "CURRENT", "current", cell_size, RIGHT },
		{ "BOOKED", "booked", cell_size_or_blank, RIGHT },
		{ "LIMIT", "max", cell_limit, RIGHT },
		{ "USE", "current", cell_use_percent, RIGHT | DROPPABLE },
		{ "PEAK", "peak", cell_size, RIGHT | DROPPABLE },
		{ "GPUS", "gpus", cell_gpus, SHRINK },
		{ "REFUSED", "refusals", cell_refusals, RIGHT },
		{ "STATE", "flags", cell_state, 0 },
	} },
	[STATUS_GROUPS] = { "groups", {
		HOST_COLUMN,
		{ "GROUP", "name", cell_text, SHRINK },
		{ "CURRENT", "current", cell_size, RIGHT },
		{ "LIMIT", "max", cell_limit, RIGHT },
		{ "USE", "current", cell_use_percent, RIGHT },
		{ "REFUSED", "refusals", cell_refusals, RIGHT },
	} },
	[STATUS_SHARES] = { "shares", {
		HOST_COLUMN,
		{ "GPU", "gpu", cell_number, RIGHT },
		{ "USER", "user", cell_text, SHRINK },
		{ "HOLDS", "held", cell_size, RIGHT },
		{ "ENTITLED TO", "entitlement", cell_size, RIGHT },
		{ "BORROWED", "borrowed", cell_size, RIGHT },
	} },
	[STATUS_JOBS] = { "jobs", {
		HOST_COLUMN,
		{ "JOB", "id", cell_job, RIGHT },
		{ "CONTAINER", "container", cell_container, 0 },
		{ "USER", "user", cell_text, SHRINK },
		{ "NAME", "name", cell_name_or_title, SHRINK | TITLE },
		{ "GPUS", "gpus", cell_gpus, 0 },
		{ "CURRENT", "current", cell_size, RIGHT },
		{ "LIMIT", "max", cell_size, RIGHT },
		{ "PEAK", "peak", cell_size, RIGHT | DROPPABLE },
		{ "REFUSED", "refusals", cell_refusals, RIGHT | DROPPABLE },
		{ "TIME", "run_ms", cell_elapsed, RIGHT | DROP_LAST },
		{ "IDLE", "idle_ms", cell_idle, RIGHT | DROP_LAST },
		{ "BOOKING", "flags", cell_state, 0 },
	} },
	[STATUS_PROCESSES] = { "processes", {
		HOST_COLUMN,
		{ "PID", "pid", cell_number, RIGHT },
		{ "USER", "user", cell_text, SHRINK },
		{ "RUNS AS", "login", cell_login, SHRINK | DROP_LAST },
		{ "GPU", "gpu", cell_number, RIGHT },
		{ "JOB", "job", cell_job, RIGHT },
		{ "CONTAINER", "container", cell_container, 0 },
		{ "CURRENT", "current", cell_size, RIGHT },
		{ "PEAK", "peak", cell_size, RIGHT | DROPPABLE },
		{ "TIME", "run_ms", cell_elapsed, RIGHT | DROP_LAST },
		{ "IDLE", "idle_ms", cell_idle, RIGHT | DROP_LAST },
		{ "COMMAND", "command", cell_title, SHRINK | TITLE },
		{ "STATE", "flags", cell_state, 0 },
	} },
	/* clang-format on */
};
