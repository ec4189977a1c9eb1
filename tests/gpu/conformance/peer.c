/* SPDX-License-Identifier: MIT */
/* A second process for a probe, and the messages between the two. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/gpu/conformance/probe.h"

union rights {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

struct peer peer_start(void (*function)(int link))
{
	int ends[2];
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) || (pid = fork()) < 0)
		give_up("a peer", strerror(errno));
	if (!pid) {
		close(ends[0]);
		function(ends[1]);
		_exit(EXIT_SUCCESS);
	}
	close(ends[1]);
	return (struct peer){ pid, ends[0] };
}

void link_send(int link, const void *data, size_t size, int fd)
{
	union rights rights = { .bytes = { 0 } };
	struct iovec part = { (void *)data, size };
	struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };

	if (fd >= 0) {
		message.msg_control = &rights;
		message.msg_controllen = sizeof(rights);
		rights.header.cmsg_level = SOL_SOCKET;
		rights.header.cmsg_type = SCM_RIGHTS;
		rights.header.cmsg_len = CMSG_LEN(sizeof(fd));
		memcpy(rights.bytes + CMSG_LEN(0), &fd, sizeof(fd));
	}
	if (sendmsg(link, &message, MSG_NOSIGNAL) < 0)
		give_up("a message", strerror(errno));
}

int link_receive(int link, void *data, size_t size)
{
	union rights rights;
	struct iovec part = { data, size };
	struct msghdr message = {
		.msg_iov = &part,
		.msg_iovlen = 1,
		.msg_control = &rights,
		.msg_controllen = sizeof(rights),
	};
	int fd = -1;

	if (recvmsg(link, &message, 0) <= 0)
		_exit(EXIT_SUCCESS);
	if (message.msg_controllen)
		memcpy(&fd, rights.bytes + CMSG_LEN(0), sizeof(fd));
	return fd;
}

void link_nudge(int link)
{
	link_send(link, "", 1, -1);
}

void link_await(int link)
{
	char nudge;

	link_receive(link, &nudge, 1);
}
