/* SPDX-License-Identifier: MIT */
#include "shim/link/share.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/socket.h"
#include "shim/link/limits_file.h"
#include "shim/link/outage.h"
#include "shim/link/which_daemon.h"

#define ASK_AGAIN_MS 100

/*
 * A daemon that has kept us waiting in vain is left alone for this long. Otherwise a program that
 * asks about eight GPUs would wait eight times.
 */
#define SILENT_MS 10000

static _Atomic int64_t silent_until;

/* Returns 0 and the daemon's @reply, or -errno. */
static int share_request(const struct gq_wire_device *gpu, struct gq_share_reply *reply)
{
	struct gq_share_request request = {
		{ .type = GQ_REQUEST_SHARE, .version = GQ_WIRE_VERSION, .bytes = gpu->capacity },
		gpu->uuid,
	};
	int fd, ret;

	if (gq_now_ms() < silent_until)
		return -ETIMEDOUT;
	fd = gq_socket_connect(gq_site.socket);
	if (fd < 0)
		return fd;
	ret = gq_socket_send(fd, &request, sizeof(request), -1);
	if (!ret)
		ret = gq_wait_readable(fd, gq_now_ms() + GQ_DAEMON_TIMEOUT_MS);
	if (!ret && gq_socket_receive(fd, reply, sizeof(*reply), NULL) != sizeof(*reply))
		ret = -ECONNRESET;
	close(fd);
	if (ret == -ETIMEDOUT)
		silent_until = gq_now_ms() + SILENT_MS;
	return ret;
}

/* Does what a link that is down would do. @cause is the error from starting or asking a daemon. */
static struct gq_caps caps_offline(const struct gq_wire_device *gpu, int cause, bool start_failed)
{
	/* This is not on the stack, because the program's threads may have small ones. */
	struct {
		struct gq_devices devices;
		struct gq_offline_limits limits;
		struct gq_outage outage;
		struct gq_reply reply;
	} *down = calloc(1, sizeof(*down));
	struct gq_caps caps;

	if (!down)
		return GQ_UNCAPPED;
	down->devices.list[down->devices.count++] = *gpu;
	down->outage.start_failed = start_failed;
	gq_limits_file_read(&down->limits, &down->devices);
	gq_outage_note(&down->outage, &down->limits, cause, &down->reply);
	caps = gq_offline_caps_when_empty(&down->limits, 0);
	free(down);
	return caps;
}

struct gq_caps gq_share_find(const struct gq_wire_device *gpu)
{
	struct gq_share_reply reply = { 0 };
	struct gq_error error;
	struct gq_caps caps;
	int started, ret;

	if (!gq_site_is_governed())
		return (struct gq_caps){ gq_job_cap(), gq_job_cap() };
	started = gq_site_autostart(&error);
	/* A signal ends the wait for the user directory, and we take the figures so far. */
	do
		ret = gq_site_check(NULL) ?: share_request(gpu, &reply);
	while (!ret && reply.status == GQ_REPLY_WAIT && !poll(NULL, 0, ASK_AGAIN_MS));

	if (!ret && (reply.status == GQ_REPLY_OK || reply.status == GQ_REPLY_WAIT))
		caps = (struct gq_caps){ .avail = reply.room, .total = reply.max };
	else
		caps = caps_offline(gpu, ret ?: -EREMOTE, started && started != -ETIMEDOUT);
	/* The daemon may have lost the job. */
	caps.total = min_u64(caps.total, gq_job_cap());
	caps.avail = min_u64(caps.avail, caps.total);
	return caps;
}
