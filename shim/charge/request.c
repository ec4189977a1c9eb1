/* SPDX-License-Identifier: MIT */
#include "shim/charge/request.h"

#include <errno.h>
#include <sys/resource.h>

#include "core/types/driver_code.h"
#include "shim/books/books.h"
#include "shim/framework/retry.h"
#include "shim/link/link.h"
#include "shim/util/log.h"

static struct gq_offline_limits *const limits = &gq_link_limits;

/* Sends a request that says nothing about its caller. Returns whether the daemon answered. */
static bool request_send(enum gq_request_type type, unsigned int device, uint64_t bytes,
			 struct gq_reply *reply)
{
	struct gq_ask plain = { .request = { type, GQ_WIRE_VERSION, GQ_CHARGE_NORMAL, device,
					     bytes } };

	return gq_link_request(&plain, reply);
}

/* Updates the limits. A framework sizes its pool by them, so we wait until the daemon is sure. */
static void limits_refresh(unsigned int device, struct gq_reply *reply)
{
	gq_link_refresh(reply);
	if (limits->flags & GQ_PAGE_IN_DOUBT && request_send(GQ_REQUEST_ROOM, device, 0, reply))
		gq_link_refresh(reply);
}

/* Releases the link's lock and, if @ret is a refusal, reports it. Returns @ret. */
static int unlock_and_report(struct gq_thread_state saved, int ret,
			     const struct gq_attempt *attempt, const struct gq_reply *reply)
{
	gq_link_unlock(saved, true);
	if (ret && attempt->ask.request.mode == GQ_CHARGE_NORMAL)
		gq_retry_refused(attempt, reply->text);
	return ret;
}

/* Issued bytes enter the books under the link's lock, so that no join can leave them out. */
static int charge_try(struct gq_allocation *charge, const struct gq_ask *ask,
		      struct gq_reply *reply)
{
	uint64_t bytes = ask->request.bytes;
	struct gq_text text;
	bool answered;

	/* Another thread may have fetched enough stock for both, or have freed some memory. */
	if (gq_books_extend(charge, bytes))
		return 0;
	answered = gq_link_request(ask, reply);
	if (answered ? reply->status == GQ_REPLY_OK : ask->request.mode == GQ_CHARGE_FORCE) {
		gq_books_issue(charge, bytes);
		return 0;
	}
	if (answered)
		return -EDQUOT;
	text = gq_text_on(reply->text, sizeof(reply->text));
	return gq_offline_charge(limits, charge, bytes, &text);
}

COLD int gq_request_charge(struct gq_allocation *charge, uint64_t bytes, enum gq_charge_mode mode)
{
	struct gq_attempt attempt = gq_retry_attempt(GQ_REQUEST_CHARGE, mode, charge, bytes);
	struct gq_thread_state saved = gq_link_lock();
	struct gq_reply reply;
	int ret = charge_try(charge, &attempt.ask, &reply);

	if (ret != -EAGAIN)
		return unlock_and_report(saved, ret, &attempt, &reply);
	gq_link_unlock(saved, false);
	return ret;
}

/* What we get goes into the stock, where the caller's next attempt finds it. */
COLD int gq_request_await(const struct gq_growth *growth)
{
	struct gq_allocation charge = { .kind = GQ_CHARGED, .device = growth->device };
	struct gq_attempt attempt =
		gq_retry_attempt(GQ_REQUEST_CHARGE, GQ_CHARGE_NORMAL, &charge, growth->bytes);
	struct gq_thread_state saved = gq_link_lock();
	struct gq_ask ask = attempt.ask;
	struct gq_reply reply;
	int ret;

	/* A refusal is not final, because other threads may have left a pool something to trim. */
	ask.request.mode = GQ_CHARGE_TRY;
	do
		ret = charge_try(&charge, &ask, &reply);
	while (ret == -EAGAIN && gq_link_wait(gq_retry_pause_ms(&attempt)));
	gq_books_shrink(&charge, 0);
	return unlock_and_report(saved, ret == -EAGAIN ? -EDQUOT : 0, &attempt, &reply);
}

COLD int gq_request_managed(unsigned int device, uint64_t bytes)
{
	struct gq_attempt attempt = {
		.ask.request = { GQ_REQUEST_MANAGED, GQ_WIRE_VERSION, GQ_CHARGE_NORMAL, device,
				 bytes },
	};
	struct gq_thread_state saved = gq_link_lock();
	struct gq_reply reply;
	struct gq_text text;
	bool denied;
	int kind;

	limits_refresh(device, &reply);
	denied = limits->flags & GQ_PAGE_UNIFIED_DENY;
	kind = limits->flags & GQ_PAGE_UNIFIED_IGNORE && !denied ? GQ_IN_HIGH :
								   GQ_IN_HIGH | GQ_CHARGED;

	/* We know the rule ourselves, but the daemon words the refusal and counts it. */
	if (denied && gq_link_request(&attempt.ask, &reply)) {
		denied = reply.status != GQ_REPLY_OK;
	} else if (denied) {
		denied = !(limits->flags & GQ_PAGE_UNENFORCED);
		text = gq_text_on(reply.text, sizeof(reply.text));
		gq_offline_explain_managed(limits, device, bytes, &text);
	}
	if (denied)
		return unlock_and_report(saved, -EDQUOT, &attempt, &reply);
	gq_link_unlock(saved, false);
	return kind;
}

static int context_try(const struct gq_ask *ask, uint64_t *advance, struct gq_reply *reply)
{
	unsigned int device = ask->request.device;
	struct gq_text text;

	if (gq_link_request(ask, reply)) {
		*advance = reply->bytes;
		return reply->status == GQ_REPLY_OK ? 0 : -EDQUOT;
	}
	*advance = 0;
	text = gq_text_on(reply->text, sizeof(reply->text));
	return gq_offline_admit_context(limits, device, gq_link_contexts[device], &text);
}

int gq_request_context_begin(unsigned int device, uint64_t *advance, enum gq_charge_mode mode)
{
	struct gq_attempt attempt = {
		.ask.request = { GQ_REQUEST_CONTEXT_BEGIN, GQ_WIRE_VERSION, mode, device, 0 },
	};
	struct gq_thread_state saved = gq_link_lock();
	struct gq_reply reply;
	int ret;

	do
		ret = context_try(&attempt.ask, advance, &reply);
	while (ret == -EAGAIN && mode == GQ_CHARGE_NORMAL && gq_link_wait(0));
	if (ret)
		return unlock_and_report(saved, -EDQUOT, &attempt, &reply);
	gq_link_unlock(saved, false);
	return 0;
}

/*
 * The count of contexts changes only after the request. Otherwise a join during the request would
 * report the change, and the daemon would count it twice.
 */
void gq_request_context_made(unsigned int device, uint64_t advance)
{
	struct gq_thread_state saved = gq_link_lock();
	struct gq_reply reply;
	bool answered = request_send(GQ_REQUEST_CONTEXT_MADE, device, advance, &reply);

	gq_link_contexts[device]++;
	gq_link_unlock(saved, false);
	if (answered && reply.status == GQ_REPLY_OK)
		gq_log(reply.text);
}

void gq_request_context_failed(unsigned int device, uint64_t advance, int code)
{
	bool seems_full = code == GQ_CUDA_OUT_OF_MEMORY;
	struct gq_attempt attempt = {
		.ask.request = { GQ_REQUEST_CONTEXT_FAILED, GQ_WIRE_VERSION, GQ_CHARGE_NORMAL,
				 device, advance },
		.ask.code = seems_full ? 0 : code,
	};
	struct gq_thread_state saved = gq_link_lock();
	struct gq_reply reply;
	struct gq_text text;

	if (!gq_link_request(&attempt.ask, &reply)) {
		text = gq_text_on(reply.text, sizeof(reply.text));
		gq_offline_explain_driver(limits, device, 0, code, &text);
		reply.status = text.len ? GQ_REPLY_REFUSED : GQ_REPLY_OK;
	}
	gq_link_unlock(saved, false);
	if (seems_full)
		gq_request_report_full(&(struct gq_allocation){ .device = device });
	else if (reply.status == GQ_REPLY_REFUSED)
		gq_retry_refused(&attempt, reply.text);
}

void gq_request_context_gone(unsigned int device)
{
	struct gq_thread_state saved = gq_link_lock();
	unsigned int *count = &gq_link_contexts[device];
	struct gq_reply reply;

	if (!request_send(GQ_REQUEST_CONTEXT_GONE, device, 0, &reply) && *count <= 1)
		limits->overhead[device] = 0;
	*count -= !!*count;
	gq_link_unlock(saved, false);
}

void gq_request_report_full(const struct gq_allocation *charge)
{
	struct gq_attempt attempt =
		gq_retry_attempt(GQ_REQUEST_FULL, GQ_CHARGE_NORMAL, charge, charge->bytes);
	struct gq_thread_state saved = gq_link_lock();
	struct gq_reply reply;
	struct gq_text text;
	struct rlimit addresses;

	attempt.ask.code = GQ_CUDA_OUT_OF_MEMORY;
	if (!charge->bytes && !getrlimit(RLIMIT_AS, &addresses) &&
	    addresses.rlim_cur != RLIM_INFINITY)
		attempt.ask.flags |= GQ_ADDRESSES_LIMITED;
	if (!gq_link_request(&attempt.ask, &reply)) {
		text = gq_text_on(reply.text, sizeof(reply.text));
		gq_offline_explain_driver(limits, charge->device, charge->bytes,
					  GQ_CUDA_OUT_OF_MEMORY, &text);
	}
	gq_link_unlock(saved, false);
	gq_retry_refused(&attempt, reply.text);
}

static uint64_t room_request(unsigned int device, struct gq_reply *reply)
{
	if ((limits->barred[device] && !limits->unsure) ||
	    (gq_offline_shows_closed(limits, device) && !gq_link_contexts[device]))
		return 0;
	if (!(limits->flags & GQ_PAGE_NO_POLICY) && !limits->contested[device] &&
	    gq_offline_max(limits, device) == GQ_UNLIMITED)
		return GQ_UNLIMITED;
	if (request_send(GQ_REQUEST_ROOM, device, 0, reply))
		return reply->bytes;
	return gq_offline_room(limits, device);
}

uint64_t gq_request_limit(unsigned int device, uint64_t *room)
{
	struct gq_thread_state saved = gq_link_lock();
	struct gq_reply reply;
	uint64_t max;

	limits_refresh(device, &reply);
	if (room)
		*room = room_request(device, &reply);
	max = gq_offline_max(limits, device);
	gq_link_unlock(saved, room != NULL);
	return max;
}
