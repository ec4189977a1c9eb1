/* SPDX-License-Identifier: MIT */
/*
 * The titles of processes, and who may see them; core/os/title.h says what a title is. They are
 * kept in memory alone. A title must never get into an event, a record or a file.
 *
 * A shim reports its own title, because only the process can read its environment. For the other
 * processes a worker reads /proc, which can hang on a process that the driver holds.
 */
#pragma once

#include "ctl/daemon/state/process.h"

/* Whether @viewer may see the titles and the arguments of @owner. Both are persons. */
bool titles_are_open(const struct user *viewer, const struct user *owner);

/* Returns the title of @process, or NULL if it is not known or @viewer may not see it. */
const char *title_for(const struct user *viewer, const struct process *process);

/* As title_for(), for a process that may have ended. Each user's latest ones are remembered. */
const char *title_find(const struct user *viewer, struct gq_task_id id);

/* Takes the title that the shim of @process has written to its page. */
void title_take_from_page(struct process *process);

/* Keeps the title of @process, which is ending, for title_find(). */
void title_remember(const struct process *process);

/* Starts reading the titles that are missing, and those of processes that have a new name. */
void titles_read(void);

/* Whether such a read is running, and began less than @timeout_ms ago. */
bool titles_are_pending(int64_t timeout_ms);
