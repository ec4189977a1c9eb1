/* SPDX-License-Identifier: MIT */
#include "ctl/cli/common/daemon.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/socket.h"
#include "core/protocol/messages.h"
#include "core/protocol/wire.h"
#include "core/site/autostart.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/common/which_daemon.h"

#define SYNC_MS 1500

/* The daemon may itself wait up to 2 s for a look-up of users, so we allow it twice that. */
#define REPLY_MS (2 * GQ_DAEMON_TIMEOUT_MS)
#define RETRY_MS 20

/* Removal keeps the policy, so a user's own copy of the tool still expects the system's daemon. */
#define ROOT_MUST                                                  \
	"; root must start gpuquotad, or rename " GQ_SYSTEM_POLICY \
	" if gpuquota has been uninstalled"

/* Returns the descriptor on which the reply will come, or -errno. */
static int request_send(const char *socket, const char *request)
{
	int fd = gq_socket_connect(socket), ret;

	if (fd < 0)
		return fd;
	ret = gq_socket_send(fd, request, strlen(request), -1);
	if (!ret)
		return fd;
	close(fd);
	return ret;
}

/*
 * Reads the reply from @fd, and closes @fd. The daemon passes a descriptor of a file with the JSON.
 * If it turns the connection away it sends only a packet, which we turn into an "error".
 */
static int reply_receive(int fd, json_t **reply)
{
	struct gq_reply refusal = { 0 };
	int reply_fd = -1, ret;
	FILE *in;

	ret = (int)gq_socket_receive(fd, &refusal, sizeof(refusal) - 1, &reply_fd);
	close(fd);
	if (ret < 0)
		return ret;
	if (reply_fd < 0 && refusal.status == GQ_REPLY_FAILED) {
		*reply = json_pack("{ss}", "error", gq_text_clean(refusal.text));
		return *reply ? 0 : -ENOMEM;
	}

	/* We read through stdio, because json_loadfd() makes a system call for every byte. */
	in = fdopen(reply_fd, "r");
	*reply = in ? json_loadf(in, 0, NULL) : NULL;
	if (in)
		fclose(in);
	return json_is_object(*reply) ? 0 : -EPROTO;
}

static int exchange(const char *socket, const char *request, json_t **reply)
{
	int fd = request_send(socket, request), ret;

	if (fd < 0)
		return fd;
	ret = gq_wait_readable(fd, gq_now_ms() + REPLY_MS);
	if (!ret)
		return reply_receive(fd, reply);
	close(fd);
	return ret;
}

int daemon_send(const struct gq_site *site, json_t *request)
{
	char *text = json_dumps(request, JSON_COMPACT);
	int ret = text ? gq_site_prepare(site, NULL) : -ENOMEM;

	if (!ret)
		ret = request_send(site->socket, text);
	json_decref(request);
	free(text);
	return ret;
}

json_t *daemon_receive(int fd)
{
	json_t *reply = NULL;

	reply_receive(fd, &reply);
	return reply;
}

void daemon_tell(const struct gq_site *site, json_t *request, int64_t timeout_ms)
{
	int fd = daemon_send(site, request);

	if (fd >= 0 && !gq_wait_readable(fd, gq_now_ms() + timeout_ms))
		json_decref(daemon_receive(fd));
	else if (fd >= 0)
		close(fd);
}

void daemon_sync_history(const struct gq_site *site)
{
	daemon_tell(site, json_pack("{ss}", "verb", "sync"), SYNC_MS);
}

static bool is_absent(int ret)
{
	return ret == -ENOENT || ret == -ECONNREFUSED;
}

bool daemon_is_absent(const struct gq_site *site)
{
	int fd = gq_socket_connect(site->socket);

	if (fd >= 0)
		close(fd);
	return is_absent(fd);
}

bool daemon_is_awaited(const struct gq_site *site)
{
	struct gq_policy *policy = site_last_good(site);
	bool waits = !policy || gq_policy_on_daemon_down(policy) == GQ_DOWN_WAIT;

	gq_policy_put(policy);
	return waits && !access(site->socket, F_OK);
}

void daemon_print_fix(const struct gq_site *site, bool awaited, struct gq_text *text)
{
	if (!site->system)
		gq_text_add(text,
			    "end a gpuquotad that hangs, and run it by hand to see why it fails");
	else if (daemon_is_absent(site))
		gq_text_add(text, START_DAEMON);
	else
		gq_text_add(text, "as root, see 'journalctl -u gpuquotad' and run "
				  "'systemctl restart gpuquotad.service'");
	if (awaited)
		gq_text_add(
			text,
			". If that fails, removing the socket%s lets the programs go on, each held "
			"to its limits by itself",
			site->system ?
				" (with systemd: 'systemctl stop gpuquotad.socket gpuquotad')" :
				"");
}

/*
 * Tries again for a while, because a daemon may be restarting, or a personal one may be exiting for
 * lack of work just as we connect.
 */
static int exchange_with_retries(const struct gq_site *site, const char *request, bool start,
				 json_t **reply, struct gq_error *error)
{
	int64_t deadline = gq_now_ms() + GQ_DAEMON_TIMEOUT_MS;

	for (;;) {
		int ret = exchange(site->socket, request, reply);
		bool transient =
			is_absent(ret) || ret == -ECONNRESET || ret == -EPIPE || ret == -EAGAIN;

		if (!ret)
			return 0;
		if (ret == -ETIMEDOUT)
			return gq_fail(error, -EHOSTDOWN, "the daemon at %s is not answering",
				       site->socket);
		if (!transient || gq_now_ms() >= deadline)
			return gq_fail(error, transient ? -EHOSTDOWN : ret,
				       "the daemon at %s is down: %s%s", site->socket,
				       strerror(-ret), site->system ? ROOT_MUST : "");

		if (!start || site->system || !is_absent(ret)) {
			poll(NULL, 0, RETRY_MS);
			continue;
		}
		ret = gq_daemon_start(site, "/proc/self/exe", error);
		if (ret)
			return ret == -ETIMEDOUT ? -EHOSTDOWN : ret;
	}
}

int daemon_try(const struct gq_site *site, json_t *request, bool start, json_t **answer,
	       struct gq_error *error)
{
	char *text = json_dumps(request, JSON_COMPACT);
	json_auto_t *reply = NULL;
	int ret = text ? gq_site_prepare(site, error) : gq_fail(error, -ENOMEM, "out of memory");

	json_decref(request);
	if (text && !ret)
		ret = exchange_with_retries(site, text, start, &reply, error);
	free(text);

	if (!ret && field_text(reply, "error"))
		ret = gq_fail(error, -EREMOTE, "%s", field_text(reply, "error"));
	*answer = ret ? NULL : json_incref(reply);
	return ret;
}

json_t *daemon_ask(const struct gq_site *site, json_t *request, bool start, struct gq_error *error)
{
	json_t *reply;

	daemon_try(site, request, start, &reply, error);
	return reply;
}

json_t *daemon_ask_verb(const struct gq_site *site, const char *verb, struct gq_error *error)
{
	return daemon_ask(site, json_pack("{ss}", "verb", verb), true, error);
}

json_t *daemon_query(struct gq_site *site, const char *verb)
{
	struct gq_text fix = GQ_TEXT(512);
	struct gq_error error;
	json_t *reply = NULL;
	int ret = site_find(site, &error);

	if (!ret)
		ret = daemon_try(site, json_pack("{ss}", "verb", verb), true, &reply, &error);
	if (!ret) {
		site_warn_of_mismatch(site, reply);
		return reply;
	}
	print_error(0, "%s", error.text);
	if (ret == -EHOSTDOWN && daemon_is_awaited(site)) {
		daemon_print_fix(site, true, &fix);
		print_error(0, PROGRAMS_WAIT);
		print_error(0, "fix: %s", fix.buf);
	}
	return NULL;
}

void daemon_read_gpus(const json_t *reply, struct gq_inventory *inventory)
{
	const json_t *uuids = json_object_get(reply, "uuids");
	const json_t *capacities = json_object_get(reply, "capacities");

	*inventory = (struct gq_inventory){ .count = min_u64(json_array_size(uuids), GQ_GPUS_MAX) };
	for (unsigned int i = 0; i < inventory->count; i++) {
		gq_uuid_parse(json_string_value(json_array_get(uuids, i)) ?: "",
			      &inventory->uuids[i]);
		inventory->capacities[i] = json_integer_value(json_array_get(capacities, i));
	}
}

json_t *daemon_ask_gpus(const struct gq_site *site, struct gq_inventory *inventory,
			struct gq_error *error)
{
	json_t *reply = daemon_ask_verb(site, "gpus", error);

	daemon_read_gpus(reply, inventory);
	return reply;
}

void daemon_add_titles(const struct gq_site *site, const json_t *rows)
{
	/* So many tasks fit in one request. */
	const size_t batch = 200;

	for (size_t first = 0; first < json_array_size(rows); first += batch) {
		json_auto_t *reply = NULL;
		json_t *tasks = json_array(), *row, *title;
		size_t i;

		for (i = 0; i < batch && (row = json_array_get(rows, first + i)); i++)
			json_array_append_new(tasks, json_pack("[II]", field_number(row, "pid"),
							       field_number(row, "start_ticks")));
		reply = daemon_ask(site, json_pack("{ss so}", "verb", "titles", "tasks", tasks),
				   false, NULL);
		if (!reply)
			return;
		json_array_foreach(json_object_get(reply, "titles"), i, title) {
			row = json_array_get(rows, first + i);
			if (!json_equal(title, json_object_get(row, "command")))
				json_object_set(row, "title", title);
		}
	}
}

void daemon_print_warnings(const json_t *reply)
{
	field_for_each(warning, reply, "warnings")
		print_error(0, GQ_MESSAGE_WARNING "%s%s", host_phrase("", reply, ": ").str,
			    json_string_value(warning) ?: "");
}

const char *daemon_caller_name(const json_t *status)
{
	json_t *user =
		rows_find(json_object_get(status, "users"), "uid", field_number(status, "caller"));

	return field_text(user, "name") ?: "";
}

void daemon_rename_namesakes(const json_t *status, const char *name, json_int_t uid)
{
	static const char *const lists[] = { "users", "jobs", "shares", "processes", "failures" };

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		const char *key = i ? "user" : "name";

		field_for_each(row, status, lists[i])
			if (field_is(row, key, name) && json_object_get(row, "uid") &&
			    field_number(row, "uid") != uid)
				json_object_set_new(row, key,
						    json_sprintf("%" JSON_INTEGER_FORMAT,
								 field_number(row, "uid")));
	}
}
