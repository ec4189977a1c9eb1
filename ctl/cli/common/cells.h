/* SPDX-License-Identifier: MIT */
/*
 * How the fields of the daemon's replies are shown in tables, so that they read alike in every
 * verb. Each cell_*() function that takes a @key can be the "show" of a struct column: it adds to
 * @cell the text for the field @key of @row. Some read other fields of @row too.
 */
#pragma once

#include <jansson.h>

#include "ctl/cli/common/table.h"

void cell_text(struct gq_text *cell, const json_t *row, const char *key);

/* The first column of a table that --hosts can fill. It is empty, and left out, without that. */
/* clang-format off */
#define HOST_COLUMN { "HOST", "host", cell_text, 0 }
/* clang-format on */

/* Shows a number, and null as 0. */
void cell_number(struct gq_text *cell, const json_t *row, const char *key);

/* Shows a number, or nothing for 0. */
void cell_number_or_blank(struct gq_text *cell, const json_t *row, const char *key);

/* Shows bytes as "10.4 GiB", and null as "max". A row that is just over its "max" is finer. */
void cell_size(struct gq_text *cell, const json_t *row, const char *key);

/* Shows a size, or nothing for 0, so that a column of zeros is left out. */
void cell_size_or_blank(struct gq_text *cell, const json_t *row, const char *key);

/* Shows a GPU's used and booked memory as a bar, out of its capacity. */
void cell_memory_bar(struct gq_text *cell, const json_t *row, const char *key);

/* Shows a percentage, or nothing if it is unknown. */
void cell_percent(struct gq_text *cell, const json_t *row, const char *key);

/* Says of a @gpu that is closed or exclusive what that means. The warnings cover its faults. */
void cell_add_gpu_state(struct gq_text *text, const json_t *gpu);

/* Shows a GPU's model without the "NVIDIA " in front. */
void cell_model(struct gq_text *cell, const json_t *row, const char *key);

/* Shows the limit on the total, or else the first other limit, as "4.0 GiB/proc" or "50%/GPU". */
void cell_limit(struct gq_text *cell, const json_t *row, const char *key);

/* Shows used and booked memory as a percentage of the limit, or nothing without a limit. */
void cell_use_percent(struct gq_text *cell, const json_t *row, const char *key);

/* Shows a list of indices as "0-2,5". */
void cell_gpus(struct gq_text *cell, const json_t *row, const char *key);

/* Shows the refusals, and in brackets those that only "mode = watch" prevented. */
void cell_refusals(struct gq_text *cell, const json_t *row, const char *key);

/* Shows the flags, after "untracked", an unusual mode and "grant" where those apply. */
void cell_state(struct gq_text *cell, const json_t *row, const char *key);

/* Shows a job's name, or its command if it has no name. */
void cell_name_or_command(struct gq_text *cell, const json_t *row, const char *key);

/* Shows the "title" of a process or a job, or the field @key to a user who may not see that. */
void cell_title(struct gq_text *cell, const json_t *row, const char *key);

/* Shows a job's name, or else as cell_title() does. */
void cell_name_or_title(struct gq_text *cell, const json_t *row, const char *key);

/* Shows the name of the uid that a process runs as, if that is an alias of its "user". */
void cell_login(struct gq_text *cell, const json_t *row, const char *key);

/* Shows milliseconds as "45 s", "12 min" or "3 h", and null as nothing. */
void cell_duration(struct gq_text *cell, const json_t *row, const char *key);

/* Shows how long something has run, or how long a job has waited if it has not started. */
void cell_elapsed(struct gq_text *cell, const json_t *row, const char *key);

/* Shows how long something has been idle, unless that is only a short pause. */
void cell_idle(struct gq_text *cell, const json_t *row, const char *key);

/* Shows a time as "01-15 18:00", in the local zone, and null as nothing. */
void cell_time(struct gq_text *cell, const json_t *row, const char *key);

/* Shows a job's id as "5", "slurm-123" or "5 in slurm-123". */
void cell_job(struct gq_text *cell, const json_t *row, const char *key);

/* Shows a container's id, cut to the length at which Docker and podman show it. */
void cell_container(struct gq_text *cell, const json_t *row, const char *key);

/* Shows the memory that a job asked for, as "8.0 GiB", "2 x 8.0 GiB", "16.0 GiB + 2.0 GiB" or "-".
 */
void cell_requested_memory(struct gq_text *cell, const json_t *row, const char *key);

/* Adds a bar in which @used and then @booked are drawn as parts of @whole. */
void cell_add_bar(struct gq_text *cell, uint64_t used, uint64_t booked, uint64_t whole);

/* Adds one entry of a row's "limits", which is a size or a percentage of a GPU. */
void cell_add_limit(struct gq_text *text, const json_t *limit);
