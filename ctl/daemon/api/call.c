/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/api/call.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/policy/may_write.h"

bool caller_is_admin(const struct call *call)
{
	return (!settings.serves_all || call->user->identity.user.id == call->peer->cred.uid) &&
	       may_write_policy(call->peer->fd, &call->peer->cred);
}

/* The text goes in a file, so that a reply of any size takes one packet and never blocks. */
void call_reply(struct peer *peer, json_t *reply)
{
	char *text = json_dumps(reply, JSON_COMPACT);
	int fd = text ? memfd_create("gpuquota-reply", MFD_CLOEXEC) : -1;

	if (fd >= 0) {
		if (pwrite(fd, text, strlen(text), 0) == (ssize_t)strlen(text))
			peer_send(peer, "{", 1, fd);
		close(fd);
	}
	free(text);
	json_decref(reply);
}
