/* SPDX-License-Identifier: MIT */
#include "ctl/cli/run/exit_report.h"

#include <poll.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/socket.h"
#include "core/protocol/wire.h"
#include "ctl/cli/common/daemon.h"

#define GIVE_UP_MS (INT64_C(3600) * 1000)

static bool daemon_may_return(const struct exit_report *report)
{
	char roster[GQ_SOCKET_PATH_SIZE + 8];

	gq_format(roster, sizeof(roster), "%s.roster", report->site->socket);
	return !access(roster, F_OK) && gq_now_ms() - report->exited_at < GIVE_UP_MS;
}

static void request_send(struct exit_report *report)
{
	int fd =
		daemon_send(report->site,
			    json_pack("{ss ss si si sI}", "verb", "job_exit", "id", report->job.str,
				      "exit_code", report->exit_code, "signal", report->signal,
				      "ago_ms", (json_int_t)(gq_now_ms() - report->exited_at)));

	report->fd = fd < 0 ? -1 : fd;
}

/* An error is an answer too: that daemon does not know the job, and never will. */
static void reply_take(struct exit_report *report)
{
	json_auto_t *reply = daemon_receive(report->fd);

	report->fd = -1;
	report->pending = !reply;
}

void exit_report_send(struct exit_report *report, int exit_code, int signal)
{
	report->exit_code = exit_code;
	report->signal = signal;
	report->exited_at = gq_now_ms();
	report->pending = true;
	request_send(report);
	if (report->fd >= 0 &&
	    !gq_wait_readable(report->fd, report->exited_at + GQ_DAEMON_TIMEOUT_MS))
		reply_take(report);
}

void exit_report_step(struct exit_report *report)
{
	struct pollfd reply = { report->fd, POLLIN, 0 };

	if (!report->pending)
		return;
	if (poll(&reply, 1, 0) > 0)
		reply_take(report);
	else if (report->hurried || !daemon_may_return(report))
		report->pending = false;
	else if (report->fd < 0)
		request_send(report);
}
