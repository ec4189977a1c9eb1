/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/peer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ctl/daemon/control.h"
#include "ctl/daemon/daemon.h"
#include "ctl/daemon/process.h"
#include "ctl/daemon/sampler.h"
#include "ctl/daemon/serve.h"

static struct list parked = LIST_INIT(parked);
static sd_event_source *waker, *alarm_clock;
static size_t peer_count;
static bool peer_left;

static void peer_unpark(struct peer *peer)
{
	peer->ticket = 0;
	if (!peer->parked)
		return;
	list_del(&peer->parked_node);
	free(peer->parked);
	peer->parked = NULL;
	sd_event_source_set_io_events(peer->source, EPOLLIN);
}

static int peer_park(struct peer *peer, const union packet *packet, size_t len)
{
	if (peer->parked)
		return 0;
	peer->parked = malloc(sizeof(*packet));
	if (!peer->parked)
		return -ENOMEM;
	memcpy(peer->parked, packet, sizeof(*packet));
	peer->parked_len = len;
	peer->parked_at = gq_now_ms();
	list_add(&parked, &peer->parked_node);
	/* A hang-up is reported whatever we ask for. */
	return sd_event_source_set_io_events(peer->source, 0);
}

void peer_close(struct peer *peer)
{
	peer_unpark(peer);
	if (peer->process)
		process_disconnect(peer->process);
	if (peer->job)
		peer->job->listener = NULL;
	if (peer->page)
		munmap(peer->page, GQ_PAGE_SIZE);
	sd_event_source_unref(peer->source);
	free(peer);
	peer_count--;
	peer_left = true;
}

static void peer_handle(struct peer *peer, const union packet *packet, size_t len)
{
	int ret = packet->json[0] == '{' ? control(peer, packet->json, len) :
					   serve(peer, packet, len);

	if (ret == PEER_SERVED)
		peer_unpark(peer);
	else if (ret != PEER_PARK || peer_park(peer, packet, len) < 0)
		peer_close(peer);
}

static int peer_readable(sd_event_source *source, int fd, uint32_t events, void *arg)
{
	static union packet packet;
	ssize_t len = -ECONNRESET;

	/* What a peer sent before it gave up on us is out of date, and must not be acted on. */
	if (!(events & (EPOLLHUP | EPOLLERR)))
		len = gq_receive(fd, &packet, sizeof(packet), NULL);
	if (len > 0)
		peer_handle(arg, &packet, len);
	else if (len != -EAGAIN)
		peer_close(arg);
	return 0;
}

void peer_add(int fd)
{
	struct peer *peer = calloc(1, sizeof(*peer));
	socklen_t len = sizeof(peer->cred);

	if (!peer || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer->cred, &len)) {
		close(fd);
		free(peer);
	} else if (source_add(&peer->source, fd, peer_readable, peer)) {
		free(peer);
	} else {
		peer_count++;
	}
}

int peer_send(struct peer *peer, const void *buf, size_t len, int passed_fd)
{
	return gq_send(sd_event_source_get_io_fd(peer->source), buf, len, passed_fd);
}

int64_t peer_waited_ms(const struct peer *peer)
{
	return peer->parked ? gq_now_ms() - peer->parked_at : -1;
}

bool peer_awaits_sample(struct peer *peer, int64_t gap_ms, int64_t patience_ms)
{
	int64_t left = patience_ms - (peer->parked ? peer_waited_ms(peer) : 0);

	peer->ticket = peer->ticket ?: sampler_want(gap_ms);
	if (left <= 0 || !sampler_is_coming(peer->ticket))
		return false;
	timer_advance(alarm_clock, gq_now_ms() + left);
	return true;
}

bool peer_is_served(const struct peer *peer)
{
	return gpuquotad.serves_all || peer->cred.uid == geteuid();
}

static int parked_retry(sd_event_source *source, void *arg)
{
	struct list due = LIST_INIT(due);

	/* Not a walk: handling one peer can close another. */
	list_add(&parked, &due);
	list_del(&parked);
	while (!list_empty(&due)) {
		struct peer *peer = container_of(due.next, struct peer, parked_node);

		list_del(&peer->parked_node);
		list_add(&parked, &peer->parked_node);
		peer_handle(peer, peer->parked, peer->parked_len);
	}
	return 0;
}

static int alarm_rang(sd_event_source *source, uint64_t usec, void *arg)
{
	return parked_retry(source, arg);
}

int peers_init(void)
{
	int ret = sd_event_add_defer(gpuquotad.event, &waker, parked_retry, NULL);

	return ret < 0 ? ret : timer_add(&alarm_clock, alarm_rang);
}

bool peers_were_seen(void)
{
	bool seen = peer_count || peer_left;

	peer_left = false;
	return seen;
}

void peers_wake(void)
{
	if (!list_empty(&parked))
		sd_event_source_set_enabled(waker, SD_EVENT_ONESHOT);
}
