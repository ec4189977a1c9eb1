/* SPDX-License-Identifier: MIT */
/* The daemon's side of core/wire.h. */
#include "ctl/daemon/serve.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/refusal.h"
#include "ctl/daemon/config.h"
#include "ctl/daemon/daemon.h"
#include "ctl/daemon/lastgood.h"
#include "ctl/daemon/probe.h"
#include "ctl/daemon/process.h"

static int reply_send(struct peer *peer, const struct gq_reply *reply, int passed_fd)
{
	return peer_send(peer, reply, offsetof(struct gq_reply, text) + strlen(reply->text),
			 passed_fd);
}

static int reply_ok(struct peer *peer, uint64_t bytes, int passed_fd)
{
	struct gq_reply reply = { .status = GQ_REPLY_OK, .bytes = bytes };

	return reply_send(peer, &reply, passed_fd);
}

static int reply_failure(struct peer *peer, const char *cause)
{
	struct gq_reply reply = { .status = GQ_REPLY_FAILED };

	gq_format(reply.text, sizeof(reply.text), "the daemon at %s cannot serve this process: %s",
		  gpuquotad.site.socket, cause);
	reply_send(peer, &reply, -1);
	return PEER_CLOSE;
}

/* Just after the start, cards' sizes and restored processes' groups are still being looked up. */
static bool is_settling(void)
{
	return gq_now_ms() - gpuquotad.started_at < PARK_MS &&
	       (probe_is_pending() || users_are_looking() || last_good_is_pending());
}

/* Returns a descriptor. Sealed, or the owner could shrink it and kill us with SIGBUS. */
static int page_create(struct gq_page **page)
{
	int fd = memfd_create("gpuquota", MFD_CLOEXEC | MFD_ALLOW_SEALING), ret;
	void *map = MAP_FAILED;

	if (fd < 0)
		return -errno;
	if (!ftruncate(fd, GQ_PAGE_SIZE) &&
	    !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		map = mmap(NULL, GQ_PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (map != MAP_FAILED) {
		*page = map;
		return fd;
	}
	ret = -errno;
	close(fd);
	return ret;
}

static struct user *user_of(const struct peer *peer)
{
	return user_get(task_real_uid(peer->cred.pid, peer->cred.uid));
}

static int serve_hello(struct peer *peer, const struct gq_request *request)
{
	struct user *user;
	int fd, ret;

	if (request->version > GQ_WIRE_VERSION)
		return reply_failure(peer, "it is older than the shim, and needs a restart");
	if (!peer_is_served(peer))
		return reply_failure(peer, "it is another user's");
	if (!peer->cred.pid)
		return reply_failure(peer, "it runs in a pid namespace that does not contain us");
	user = user_of(peer);
	if (!user)
		return reply_failure(peer, strerror(ENOMEM));

	/* If the name never comes the user gets [default], until it does. */
	if ((!user->known || is_settling()) && peer_waited_ms(peer) < PARK_MS)
		return PEER_PARK;

	fd = page_create(&peer->page);
	if (fd < 0)
		return reply_failure(peer, strerror(-fd));
	ret = reply_ok(peer, 0, fd);
	close(fd);
	return ret;
}

/* A process that joins again keeps its job, since its ancestors may be gone. */
static int process_of(const struct peer *peer, uint64_t cap, struct process **process)
{
	struct user *user = user_of(peer);
	pid_t pid = peer->cred.pid;
	struct task_stat stat;
	int ret;

	if (!user)
		return -ENOMEM;
	task_stat(pid, &stat);
	*process = process_find(pid, stat.start);
	ret = *process ? 0 : process_add(pid, stat.start, user, job_of_pid(pid), process);
	if (ret)
		return ret;
	(*process)->cap = cap;
	return process_set_user(*process, user);
}

static int serve_join(struct peer *peer, const struct gq_join *join, size_t len)
{
	struct gq_reply reply = { .status = GQ_REPLY_OK };
	unsigned int count = join->request.device;
	struct process *process;
	int ret;

	if (count > GQ_DEVICES_MAX || len < gq_join_size(count))
		return -EPROTO;
	ret = process_of(peer, ~join->request.bytes, &process);
	ret = ret ?: process_set_holdings(process, join->devices, count, peer->page);
	if (ret)
		return reply_failure(peer,
				     ret == -ENOSPC ? "it knows too many GPUs" : strerror(-ret));

	if (process->peer)
		peer_close(process->peer);
	process->peer = peer;
	peer->process = process;
	peer->page = NULL;
	gq_account_observe(&process->user->account);
	gq_format(reply.text, sizeof(reply.text), "%s", gpuquotad.site.policy);
	return reply_send(peer, &reply, -1);
}

static struct process *member_process(const struct gq_member *member)
{
	return container_of(member->client, struct process, client);
}

static const struct gq_gpu *verdict_gpu(const struct gq_verdict *verdict, const struct gq_gpu *gpu)
{
	return verdict->limit.per_gpu ? gpu : GQ_ALL_GPUS;
}

/* Whether the request would fit but for processes that are dying, or about to rejoin. */
static bool refusal_is_doubtful(const struct gq_verdict *verdict, const struct gq_gpu *gpu,
				uint64_t bytes)
{
	const struct gq_member *member;
	uint64_t doubtful = 0;

	list_for_each(member, &verdict->account->members, node)
		if (process_is_unconfirmed(member_process(member)))
			doubtful += gq_client_current(member->client, verdict_gpu(verdict, gpu));
	return doubtful && bytes <= sub_floor(verdict->limit.max + doubtful, verdict->used);
}

static const char *account_name(const struct gq_verdict *verdict)
{
	switch (verdict->limit.scope) {
	case GQ_SCOPE_JOB:
		return container_of(verdict->account, struct job, account)->name;
	case GQ_SCOPE_USER:
		return container_of(verdict->account, struct user, account)->name;
	case GQ_SCOPE_GROUP:
		return container_of(verdict->account, struct group, account)->name;
	default:
		return NULL;
	}
}

static void refusal_explain(struct gq_refusal *refusal, const struct process *process,
			    const struct gq_verdict *verdict)
{
	const struct gq_gpu *gpu =
		verdict_gpu(verdict, process->client.holdings[refusal->ordinal].gpu);
	const struct gq_member *member;

	refusal->limit = verdict->limit;
	refusal->name = verdict->account == &process->client.self ? NULL : account_name(verdict);
	refusal->used = verdict->used;
	refusal->own = gq_client_current(&process->client, gpu);

	list_for_each(member, &verdict->account->members, node) {
		const struct process *other = member_process(member);
		uint64_t bytes = other == process ? 0 : gq_client_current(member->client, gpu);
		struct gq_holder *holder = bytes ? gq_refusal_add_holder(refusal, bytes) : NULL;

		if (!holder)
			continue;
		holder->pid = other->life.pid;
		holder->user = other->user == process->user ? NULL : other->user->name;
	}
	for (size_t i = 0; i < min_u64(refusal->holder_count, GQ_REFUSAL_HOLDERS); i++) {
		struct task_stat stat;

		task_stat(refusal->holders[i].pid, &stat);
		memcpy(refusal->holders[i].command, stat.command, sizeof(stat.command));
	}
}

/* Without @verdict, the cause is that there is no policy. */
static int reply_refusal(struct peer *peer, const struct gq_request *request,
			 const struct gq_verdict *verdict)
{
	struct gq_client *client = &peer->process->client;
	struct gq_reply reply = { .status = GQ_REPLY_REFUSED };
	struct gq_text text = gq_text_on(reply.text, sizeof(reply.text));
	struct gq_refusal refusal = {
		.requested = request->bytes,
		.index = gpu_of(&client->holdings[request->device])->index,
		.ordinal = request->device,
		.policy = gpuquotad.site.policy,
		.contact = gq_policy_contact(config_policy()),
	};

	if (verdict) {
		refusal_explain(&refusal, peer->process, verdict);
		gq_refusal_print(&refusal, &text);
	} else {
		gq_refusal_print_no_policy(&refusal, config_error(), &text);
	}

	/* Frameworks probe by failing: log the first and count the rest. */
	if (!client->self.refusals)
		log_line("pid %d of %s: %.*s", peer->cred.pid, peer->process->user->name,
			 (int)strcspn(reply.text, "\n"), reply.text);
	for (size_t i = 0; i < client->member_count; i++)
		client->members[i].account->refusals++;
	return reply_send(peer, &reply, -1);
}

static int serve_charge(struct peer *peer, const struct gq_request *request)
{
	static const struct gq_reply impossible = { .status = GQ_REPLY_REFUSED };
	struct process *process = peer->process;
	const struct gq_gpu *gpu = process->client.holdings[request->device].gpu;
	struct gq_verdict verdict;
	int ret;

	process->asked |= UINT64_C(1) << request->device;
	if (config_is_unusable())
		return reply_refusal(peer, request, NULL);

	ret = gq_client_charge(&process->client, request->device, request->bytes, &verdict);
	if (!ret) {
		gq_account_observe(&process->user->account);
		return reply_ok(peer, 0, -1);
	}
	/* No rule objects, but no card is that large: the same plain error as the driver's. */
	if (ret != -EDQUOT)
		return reply_send(peer, &impossible, -1);
	if (peer_waited_ms(peer) < PARK_MS && refusal_is_doubtful(&verdict, gpu, request->bytes))
		return PEER_PARK;
	return reply_refusal(peer, request, &verdict);
}

static int serve_room(struct peer *peer, const struct gq_request *request)
{
	uint64_t room = gq_client_room(&peer->process->client, request->device).room;

	return reply_ok(peer, config_is_unusable() ? 0 : room, -1);
}

int serve(struct peer *peer, const union packet *packet, size_t len)
{
	const struct gq_request *request = &packet->request;
	bool on_device;

	if (len < sizeof(*request))
		return -EPROTO;
	on_device = peer->process && request->device < peer->process->client.device_count;

	switch (request->type) {
	case GQ_REQUEST_HELLO:
		return peer->page || peer->process ? -EPROTO : serve_hello(peer, request);
	case GQ_REQUEST_JOIN:
		return peer->page ? serve_join(peer, &packet->join, len) : -EPROTO;
	case GQ_REQUEST_CHARGE:
		return on_device && request->bytes ? serve_charge(peer, request) : -EPROTO;
	case GQ_REQUEST_ROOM:
		return on_device ? serve_room(peer, request) : -EPROTO;
	default:
		return -EPROTO;
	}
}
