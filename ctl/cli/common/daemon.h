/* SPDX-License-Identifier: MIT */
/*
 * Asking the daemon. Each request is a JSON object with a "verb", on a connection of its own, and
 * gets one JSON object in reply. The handlers are in ctl/daemon/api/.
 */
#pragma once

#include <jansson.h>

#include "core/site/site.h"
#include "core/types/gpuset.h"

/* The advice says "restart", because "start" does nothing for a daemon whose socket is deleted. */
#define START_DAEMON "as root, run 'systemctl enable gpuquotad && systemctl restart gpuquotad'"

/* Whether nothing listens on the socket of @site. */
bool daemon_is_absent(const struct gq_site *site);

/* What an outage means while daemon_is_awaited(). */
#define PROGRAMS_WAIT "programs that need more GPU memory are waiting for it"

/* Whether programs wait for the daemon of @site, given that it is dead or hung. */
bool daemon_is_awaited(const struct gq_site *site);

/* Prints how to bring the daemon back and, if it is @awaited, how to let programs go on. */
void daemon_print_fix(const struct gq_site *site, bool awaited, struct gq_text *text);

/**
 * daemon_ask() - send @request, drop the caller's reference to it, and wait for the reply
 * @start: start a personal daemon if none listens
 *
 * Returns the reply, or NULL with the cause in @error, whether we or the daemon found it.
 */
json_t *daemon_ask(const struct gq_site *site, json_t *request, bool start, struct gq_error *error);

/*
 * As daemon_ask(), but puts the reply or NULL in @answer, and returns 0 or -errno. -EHOSTDOWN means
 * that the daemon is absent or too slow, so that a later try may succeed.
 */
int daemon_try(const struct gq_site *site, json_t *request, bool start, json_t **answer,
	       struct gq_error *error);

/* As daemon_ask() with @start set, for a request that has only a @verb. */
json_t *daemon_ask_verb(const struct gq_site *site, const char *verb, struct gq_error *error);

/*
 * Sends @request without waiting, and drops the caller's reference to it. Returns a descriptor to
 * poll and then pass to daemon_receive(), or -errno.
 */
int daemon_send(const struct gq_site *site, json_t *request);

/* Reads the reply from @fd, which must be readable, and closes @fd. Returns NULL on failure. */
json_t *daemon_receive(int fd);

/*
 * Sends @request to a daemon that is running already, and waits at most @timeout_ms for it to be
 * handled. Drops the caller's reference to @request.
 */
void daemon_tell(const struct gq_site *site, json_t *request, int64_t timeout_ms);

/* Has a running daemon write to the history what it has not yet written. */
void daemon_sync_history(const struct gq_site *site);

/* Fills @site and asks its daemon for @verb. Returns the reply, or prints an error and NULL. */
json_t *daemon_query(struct gq_site *site, const char *verb);

/* Fills @inventory from the @reply to "gpus", which may be NULL. */
void daemon_read_gpus(const json_t *reply, struct gq_inventory *inventory);

/* Asks for the list of GPUs, as daemon_ask() does, and fills @inventory. */
json_t *daemon_ask_gpus(const struct gq_site *site, struct gq_inventory *inventory,
			struct gq_error *error);

/*
 * Sets "title" in those of @rows whose "pid" and "start_ticks" name a process that the daemon
 * remembers, and that the caller may see, unless it only repeats their "command". It starts no
 * daemon, and does nothing without one.
 */
void daemon_add_titles(const struct gq_site *site, const json_t *rows);

/* Prints the "warnings" of @reply on stderr, each after its "host" if it has one. */
void daemon_print_warnings(const json_t *reply);

/* Returns the name of the user who asked for @status, or "" if it does not list them. */
const char *daemon_caller_name(const json_t *status);

/*
 * Two uids can have one name. This gives those rows of @status that have @name, and are not of
 * @uid, their uid for a name, so that a search by @name finds one user.
 */
void daemon_rename_namesakes(const json_t *status, const char *name, json_int_t uid);
