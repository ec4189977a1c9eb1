/* SPDX-License-Identifier: MIT */
/*
 * Telling the daemon how a job's command has ended. The keeper does this, since "gpuquota run" may
 * have been killed. If the daemon is down, the keeper stays and tries again, for as long as a new
 * daemon would still know the job from the roster, and for an hour at most. SIGTERM ends the wait,
 * so that a keeper never holds up a shutdown.
 */
#pragma once

#include "core/site/site.h"
#include "core/types/jobid.h"

/* The caller of exit_report_step() waits at most this long between two calls. */
#define EXIT_REPORT_RETRY_MS 50

/* Set @site and @job, and @fd to -1. */
struct exit_report {
	const struct gq_site *site;
	struct gq_job_name job;
	int fd;       /* on which the daemon's reply will come, or -1 */
	bool pending; /* there is a report, and no daemon has answered it */
	bool hurried; /* the keeper has had SIGTERM */
	int exit_code, signal;
	int64_t exited_at; /* by gq_now_ms() */
};

/* Reports @exit_code, and the @signal behind it or 0. It waits a moment for a daemon that is up. */
void exit_report_send(struct exit_report *report, int exit_code, int signal);

/* Takes the reply to a pending report, sends the report again, or gives up. It never blocks. */
void exit_report_step(struct exit_report *report);
