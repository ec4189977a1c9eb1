/* SPDX-License-Identifier: MIT */
/*
 * Ending targets. The signals are sent with the caller's own rights. Where those do not reach, the
 * daemon sends them, if the caller may write the policy.
 */
#pragma once

#include "core/site/site.h"
#include "core/util/list.h"

/* The longest reason for a kill, in bytes. */
#define KILL_REASON_MAX 200

/**
 * terminate_targets() - send SIGTERM and SIGCONT, and SIGKILL to what is left after 5 s
 * @targets: a list of struct target
 * @reason: for the targets' owners, or NULL
 *
 * The daemon of @site is told first, so that it can tell the owners and record who did it.
 *
 * Waits for the targets to end, sets the outcome of each, and prints an error for those that
 * remain. Returns an exit status.
 */
int terminate_targets(const struct gq_site *site, struct list *targets, const char *reason);
