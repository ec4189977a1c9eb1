/* SPDX-License-Identifier: MIT */
/* How the fields of a status read in a table, for every verb alike. */
#pragma once

#include "ctl/cli/table.h"

void show_memory(struct gq_text *cell, const json_t *row, const char *key);
void show_any(struct gq_text *cell, const json_t *row, const char *key);
void show_busy(struct gq_text *cell, const json_t *row, const char *key);
void show_model(struct gq_text *cell, const json_t *row, const char *key);
void show_limit(struct gq_text *cell, const json_t *row, const char *key);
void show_use(struct gq_text *cell, const json_t *row, const char *key);
void show_gpus(struct gq_text *cell, const json_t *row, const char *key);
void show_refusals(struct gq_text *cell, const json_t *row, const char *key);
void show_state(struct gq_text *cell, const json_t *row, const char *key);
void show_title(struct gq_text *cell, const json_t *row, const char *key);
void show_time(struct gq_text *cell, const json_t *row, const char *key);
void show_pid(struct gq_text *cell, const json_t *row, const char *key);
void show_job(struct gq_text *cell, const json_t *row, const char *key);
void show_container(struct gq_text *cell, const json_t *row, const char *key);
void show_wish(struct gq_text *cell, const json_t *row, const char *key);

/* One of a row's "limits": a size, or a share of a card. */
void limit_text_add(struct gq_text *text, const json_t *limit);
