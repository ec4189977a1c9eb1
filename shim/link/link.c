/* SPDX-License-Identifier: MIT */
/*
 *            end of file, or our            2 s without a daemon
 *            descriptor is gone
 *   JOINED ----------------------> LOST ----------------------> DOWN
 *      |                                                          ^
 *      +-------------------- 2 s of silence ----------------------+
 *
 * A join leads back to JOINED from both other states. While the link is LOST, a request waits and
 * keeps trying to join. While it is DOWN, only our own thread tries to join, and the offline limits
 * answer a request or tell it to wait. That thread also brings an idle process back into the ledger
 * of a restarted daemon.
 *
 * A join reports absolute figures and gets a new page. So if the daemon issued bytes and the reply
 * was lost with the connection, nothing needs to be undone.
 *
 * Lock order: the link, then the books. Nothing that may take the loader's lock (dlopen(), a new
 * thread) runs under any lock of ours, because a library's constructor holds the loader's lock
 * and can call a hook.
 */
#include "shim/link/link.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/socket.h"
#include "core/protocol/notice.h"
#include "shim/books/books.h"
#include "shim/driver/devices.h"
#include "shim/link/connection.h"
#include "shim/link/limits_file.h"
#include "shim/link/outage.h"
#include "shim/link/which_daemon.h"
#include "shim/util/interrupt.h"
#include "shim/util/log.h"

#define RETRY_LOST_MS 20

/* This is well within the time for which a new daemon waits for processes to join again. */
#define RETRY_DOWN_MS 200

/* A thread that waits for the daemon looks this often for a signal, or for the daemon. */
#define WAIT_STEP_MS 50

/* Between two tries of a request that the daemon has put off, other threads get this much time. */
#define TURN_MS 20

/* After a signal, an allocator has this long to try again before a wait is a wait again. */
#define INTERRUPT_HOLD_MS 1000

/* Our thread wakes this often, because neither a notice nor a closed descriptor would wake it. */
#define WATCH_MS 1000

#define REQUEST_TRIES 3
#define THREAD_STACK (256 * GQ_KIB)

enum link_state {
	LINK_LOST,
	LINK_JOINED,
	LINK_DOWN,
};

/* What the user has been told about the present outage. */
enum told {
	TOLD_NOTHING,
	TOLD_ALONE, /* the process goes on without the daemon */
	TOLD_WAITING,
};

/* The lock covers every field. It is held across a request, so only one is in flight at a time. */
static struct {
	pthread_mutex_t lock;
	enum link_state state;
	struct gq_connection connection; /* while JOINED */
	struct gq_page *page;            /* while JOINED; the books own it */
	uint64_t notices;                /* how many notices of the page we have printed */
	int64_t lost_at;
	bool greeting;           /* our thread waits for the reply to a hello */
	struct gq_outage outage; /* while DOWN */
	enum told told;
	uint64_t told_reason;  /* a hash of the daemon's last reason for putting a request off */
	unsigned int sleepers; /* threads that wait, and have released the lock meanwhile */
	atomic_bool watched;   /* our thread is running; needs no lock */
	struct gq_join join;
} self;

struct gq_offline_limits gq_link_limits;
unsigned int gq_link_contexts[GQ_DEVICES_MAX];

static void link_lose(void)
{
	if (self.state != LINK_JOINED)
		return;
	gq_offline_read_page(&gq_link_limits, self.page);
	gq_connection_close(&self.connection);
	self.state = LINK_LOST;
	self.lost_at = gq_now_ms();
}

static enum gq_stock_use stock_use(const struct gq_offline_limits *limits)
{
	if (limits->flags & GQ_PAGE_NO_POLICY)
		return GQ_STOCK_NONE;
	if (limits->flags & GQ_PAGE_WAIT && !limits->for_good)
		return limits->flags & GQ_PAGE_OVER ? GQ_STOCK_KEEP_OPEN : GQ_STOCK_KEEP;
	return limits->flags & GQ_PAGE_DENY ? GQ_STOCK_REUSE : GQ_STOCK_NONE;
}

/*
 * Handles the error @ret of a join or a request. The link goes down if the daemon is silent or
 * rejects us, if the caller says that this try was @final, or if the link has been lost for too
 * long.
 */
static void link_fail(int ret, const struct gq_reply *reply, bool final)
{
	link_lose();
	if (self.state == LINK_LOST && !final && ret != -EREMOTE && ret != -ETIMEDOUT &&
	    gq_now_ms() - self.lost_at < GQ_DAEMON_TIMEOUT_MS)
		return;
	if (self.state != LINK_DOWN || !gq_link_limits.known)
		gq_limits_file_read(&gq_link_limits, &gq_devices);
	gq_outage_note(&self.outage, &gq_link_limits, ret, reply);
	gq_books_unshare(stock_use(&gq_link_limits));
	self.state = LINK_DOWN;
}

/* Releases the lock. The program gets its signal handlers back once none of its threads waits. */
static void link_release(void)
{
	if (!self.sleepers)
		gq_interrupt_unwatch();
	pthread_mutex_unlock(&self.lock);
}

/* Releases the lock for a step of a wait. A signal that comes meanwhile is noticed. */
static void sleep_begin(void)
{
	gq_interrupt_watch();
	self.sleepers++;
	pthread_mutex_unlock(&self.lock);
}

static void sleep_end(void)
{
	pthread_mutex_lock(&self.lock);
	self.sleepers--;
}

/* Takes over @connection and @page. On failure the books stay on a page that has no stock. */
static void link_join(struct gq_connection *connection, struct gq_page *page,
		      struct gq_reply *reply)
{
	uint64_t charged[GQ_DEVICES_MAX];
	int ret;

	gq_books_share(page, charged);
	self.join.request = (struct gq_request){ .type = GQ_REQUEST_JOIN,
						 .version = GQ_WIRE_VERSION,
						 .device = gq_devices.count,
						 .bytes = ~gq_job_cap() };
	for (unsigned int i = 0; i < gq_devices.count; i++) {
		self.join.devices[i] = gq_devices.list[i];
		self.join.devices[i].charged = charged[i];
		self.join.devices[i].contexts = gq_link_contexts[i];
		self.join.devices[i].overhead = gq_link_limits.overhead[i];
	}

	ret = gq_connection_call(connection, &self.join, gq_join_size(gq_devices.count), reply);
	if (ret) {
		gq_connection_close(connection);
		link_fail(ret, reply, false);
		return;
	}
	self.connection = *connection;
	self.page = page;
	self.notices = 0;
	self.state = LINK_JOINED;
	self.outage = (struct gq_outage){ 0 };
	if (self.told == TOLD_ALONE)
		self.told = TOLD_NOTHING;
}

/* Waits a moment for the hello of our thread, since a second one would double the daemon's work. */
static void greeting_await(int64_t deadline, const struct gq_reply *reply)
{
	sleep_begin();
	poll(NULL, 0, RETRY_LOST_MS);
	sleep_end();
	if (self.state == LINK_LOST && self.greeting && gq_now_ms() >= deadline)
		link_fail(-ETIMEDOUT, reply, true);
}

static void join_try(struct gq_reply *reply)
{
	struct gq_connection connection;
	struct gq_page *page;
	int ret = gq_connection_open(&connection, gq_site.socket, false, &page, reply);

	if (ret)
		link_fail(ret, reply, false);
	else
		link_join(&connection, page, reply);
	if (self.state != LINK_LOST)
		return;
	gq_interrupt_watch();
	poll(NULL, 0, RETRY_LOST_MS);
}

/* Tries to join for as long as the link is LOST. Returns true if it is JOINED, false if DOWN. */
static bool link_ensure_joined(struct gq_reply *reply)
{
	int64_t deadline = self.state == LINK_LOST ? gq_now_ms() + GQ_DAEMON_TIMEOUT_MS : 0;

	while (self.state == LINK_LOST) {
		if (self.greeting)
			greeting_await(deadline, reply);
		else
			join_try(reply);
	}
	return self.state == LINK_JOINED;
}

void gq_link_refresh(struct gq_reply *reply)
{
	if (link_ensure_joined(reply))
		gq_offline_read_page(&gq_link_limits, self.page);
}

/*
 * The daemon has put a request off. Tells the user why, and lets other threads make their requests,
 * which may be what the daemon waits for. Returns false if a signal has ended the wait, and makes
 * @reply a refusal.
 */
static bool request_pause(const struct gq_ask *ask, struct gq_reply *reply)
{
	uint64_t reason = gq_hash_add(GQ_HASH_START, reply->text);
	bool is_news = *reply->text && reason != self.told_reason;

	if (is_news)
		self.told_reason = reason;
	sleep_begin();
	if (is_news)
		gq_log(reply->text);
	poll(NULL, 0, TURN_MS);
	sleep_end();
	if (!gq_interrupted(INTERRUPT_HOLD_MS))
		return true;
	*reply = (struct gq_reply){ .status = GQ_REPLY_REFUSED };
	if (ask->request.type != GQ_REQUEST_ROOM)
		strcpy(reply->text, "refused: a signal came while this program was waiting\n");
	return false;
}

bool gq_link_request(const struct gq_ask *ask, struct gq_reply *reply)
{
	struct gq_ask sent = *ask;
	int tries = 0;

	sent.flags |= GQ_CAN_WAIT;
	while (link_ensure_joined(reply)) {
		int ret = gq_connection_call(&self.connection, &sent, sizeof(sent), reply);

		if (ret)
			link_fail(ret, reply, ++tries == REQUEST_TRIES);
		else if (reply->status != GQ_REPLY_WAIT || !request_pause(ask, reply))
			return true;
	}
	return false;
}

/* Says on the page of the connection @ino that its notice is printed. A kill may wait for that. */
static void notice_confirm(ino_t ino)
{
	pthread_mutex_lock(&self.lock);
	if (self.state == LINK_JOINED && self.connection.ino == ino)
		atomic_store(&self.page->notice_printed, self.notices);
	link_release();
}

/*
 * Prints the daemon's notice, and waits a while for the connection to end. The caller holds the
 * lock, which is released meanwhile.
 */
static void watch_connection(void)
{
	struct pollfd watched = { .fd = self.connection.fd, .events = POLLRDHUP };
	ino_t ino = self.connection.ino;
	char notice[GQ_NOTICE_SIZE];
	bool ended = !gq_connection_is_ours(&self.connection);

	gq_notice_take(self.page, &self.notices, notice);
	link_release();
	gq_log(notice);
	if (*notice)
		notice_confirm(ino);
	ended = ended || poll(&watched, 1, WATCH_MS) > 0;
	pthread_mutex_lock(&self.lock);
	if (ended && self.connection.ino == ino)
		link_lose();
}

/*
 * Tries once to join. The hello is sent without the lock, so that a stalled daemon delays no
 * request.
 */
static void watch_for_daemon(void)
{
	struct gq_connection connection;
	struct gq_reply reply;
	struct gq_page *page;
	enum link_state state;
	int ret = gq_site_check(NULL);

	if (!ret)
		ret = gq_connection_open(&connection, gq_site.socket, true, &page, &reply);

	pthread_mutex_lock(&self.lock);
	self.greeting = false;
	if (!ret && self.state != LINK_JOINED) {
		link_join(&connection, page, &reply);
	} else if (!ret) {
		gq_connection_close(&connection);
		munmap(page, GQ_PAGE_SIZE);
	} else if (self.state != LINK_JOINED) {
		link_fail(ret, &reply, false);
	}
	state = self.state;
	link_release();

	if (state != LINK_JOINED)
		poll(NULL, 0, state == LINK_LOST ? RETRY_LOST_MS : RETRY_DOWN_MS);
}

/* The body of our thread. */
static void *watch(void *arg)
{
	prctl(PR_SET_NAME, "gpuquota");
	for (;;) {
		pthread_mutex_lock(&self.lock);
		while (self.state == LINK_JOINED)
			watch_connection();
		self.greeting = true;
		pthread_mutex_unlock(&self.lock);
		watch_for_daemon();
	}
	return NULL;
}

void gq_link_watch(void)
{
	if (!atomic_exchange(&self.watched, true))
		self.watched = gq_thread_start(watch, NULL, THREAD_STACK);
}

/* Starts a personal daemon, unless another process has. If we cannot, it is gone for good. */
static void daemon_restart(void)
{
	struct gq_error error;
	int ret;

	sleep_begin();
	ret = gq_site_autostart(&error);
	sleep_end();
	if (ret && ret != -ETIMEDOUT && self.state == LINK_DOWN) {
		self.outage.cause = error;
		self.outage.start_failed = gq_link_limits.for_good = true;
	}
}

bool gq_link_wait(int hold_ms)
{
	struct gq_text notice = GQ_TEXT(sizeof(self.outage) + sizeof(gq_link_limits.contact) + 256);
	bool restarts = gq_link_limits.flags & GQ_PAGE_PERSONAL;

	if (gq_interrupted(hold_ms > INTERRUPT_HOLD_MS ? hold_ms : INTERRUPT_HOLD_MS))
		return false;
	if (restarts)
		daemon_restart();
	if (self.state != LINK_DOWN || gq_link_limits.for_good)
		return true;
	/* A daemon that we have just started is worth a message only if it does not answer. */
	if (self.told != TOLD_WAITING && (!restarts || self.outage.seen_at)) {
		gq_outage_print_wait(&self.outage, &gq_link_limits, &notice);
		self.told = TOLD_WAITING;
	}
	sleep_begin();
	gq_log(notice.buf);
	if (self.watched)
		poll(NULL, 0, restarts ? RETRY_DOWN_MS : WAIT_STEP_MS);
	else
		watch_for_daemon();
	sleep_end();
	return true;
}

struct gq_thread_state gq_link_lock(void)
{
	struct gq_thread_state saved = gq_thread_state_save();

	pthread_mutex_lock(&self.lock);
	return saved;
}

bool gq_link_is_unlocked(void)
{
	return !pthread_mutex_trylock(&self.lock) && !pthread_mutex_unlock(&self.lock);
}

/* The message is printed after the unlock, because stderr may be a pipe that nobody reads. */
void gq_link_unlock(struct gq_thread_state saved, bool announce)
{
	char notice[sizeof(self.outage.cause) + 192] = "";

	if (self.state == LINK_JOINED && self.told == TOLD_WAITING) {
		strcpy(notice, "the daemon answers again, so the wait is over\n");
		self.told = TOLD_NOTHING;
	} else if (announce && self.state == LINK_DOWN && self.told != TOLD_ALONE) {
		const char *outlook = gq_offline_describe(&gq_link_limits);

		if (outlook) {
			gq_format(notice, sizeof(notice), "%s\n  until it is back, %s\n",
				  self.outage.cause.text, outlook);
			self.told = TOLD_ALONE;
		}
	}
	link_release();
	gq_log(notice);
	gq_thread_state_restore(saved);
}

/* GPUQUOTA_SOCKET can lead to a daemon that was started for another policy, or for none. */
static void policy_mismatch_log(const char *served)
{
	char text[1024];

	if (gq_site_policy_is(&gq_site, served))
		return;
	gq_format(text, sizeof(text), "%s is not in force: the daemon at %s serves %s",
		  gq_site.policy, gq_site.socket, *served ? served : "no policy");
	gq_log(text);
}

/* Goes down without the usual tries, because our caller could not start a daemon. */
static void link_start_down(const struct gq_error *reason, const struct gq_reply *reply)
{
	int ret = gq_site_check(NULL);

	if (!ret)
		ret = gq_socket_connect(gq_site.socket);
	if (ret >= 0) {
		close(ret);
		return;
	}
	self.outage = (struct gq_outage){ .cause = *reason, .start_failed = true };
	link_fail(ret, reply, true);
}

void gq_link_start(const struct gq_error *down_reason)
{
	struct gq_reply reply = { 0 };
	bool joined;

	memset(&self, 0, sizeof(self));
	gq_offline_init(&gq_link_limits, &gq_devices, 0);
	memset(gq_link_contexts, 0, sizeof(gq_link_contexts));
	pthread_mutex_init(&self.lock, NULL);
	self.lost_at = gq_now_ms();
	if (down_reason)
		link_start_down(down_reason, &reply);
	joined = link_ensure_joined(&reply);
	gq_interrupt_unwatch();
	gq_log_debug("%s %s", joined ? "joined" : "could not join", gq_site.socket);
	if (joined) {
		gq_offline_read_page(&gq_link_limits, self.page);
		policy_mismatch_log(reply.text);
	}
}

void gq_link_forget(void)
{
	gq_connection_forget(&self.connection);
	gq_interrupt_reset();
}
