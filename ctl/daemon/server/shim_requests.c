/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/server/shim_requests.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/ledger/peaks.h"
#include "core/os/clock.h"
#include "core/os/shortage.h"
#include "core/types/driver_code.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/enforce/doubt.h"
#include "ctl/daemon/enforce/gpu_access.h"
#include "ctl/daemon/enforce/limits.h"
#include "ctl/daemon/enforce/unused_booking.h"
#include "ctl/daemon/history/holdings.h"
#include "ctl/daemon/loop/loop.h"
#include "ctl/daemon/measure/first_context.h"
#include "ctl/daemon/measure/overhead.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/owner/owner.h"
#include "ctl/daemon/owner/slurm.h"
#include "ctl/daemon/owner/titles.h"
#include "ctl/daemon/place/shown.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/policy/last_good.h"
#include "ctl/daemon/policy/names.h"
#include "ctl/daemon/publish/limits_file.h"
#include "ctl/daemon/server/overbooked.h"
#include "ctl/daemon/server/place_request.h"
#include "ctl/daemon/server/refuse_memory.h"
#include "ctl/daemon/state/gpu_health.h"
#include "ctl/daemon/why/snapshot.h"

/*
 * Whether the daemon has only just started, and still waits for the GPUs' sizes, for the groups of
 * restored processes, or for its copies of the policy and the limits to be written.
 */
static bool daemon_is_starting(void)
{
	if (gq_now_ms() - settings.started_at >= PARK_MS)
		return false;
	limits_file_flush();
	return sampler_is_coming(SAMPLE_FIRST) || user_lookups_are_running(false, PARK_MS) ||
	       names_are_pending(PARK_MS) || last_good_is_pending() || limits_file_is_pending();
}

/*
 * Creates and maps a shared page. Returns its descriptor, or -errno. We seal the size, because the
 * process could otherwise shrink the page and kill us with SIGBUS.
 */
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

/* Whether we serve @peer. In a container of our own user, a process can have any uid. */
static bool is_served(const struct peer *peer, const struct user *user)
{
	return settings.serves_all || peer->cred.uid == geteuid() ||
	       user->identity.user.id == geteuid();
}

/* Whether to park the first request of @peer until we know enough to answer a process of @user. */
static bool first_request_waits(struct peer *peer, const struct user *user)
{
	/* We wait briefly for the user's name. If it is late, see enforce/doubt.h. */
	if ((user_awaits_name(user) || daemon_is_starting()) && peer_waited_ms(peer) < PARK_MS)
		return true;
	/* We sample nothing while there is no process, so we may have missed untracked ones. */
	return list_empty(&processes) && sampler_age_ms() > sampler_period_ms() &&
	       peer_awaits_sample(peer, 0, PARK_MS);
}

/*
 * Returns the user of a new @peer, once we know enough to answer that user's process. Otherwise it
 * returns NULL, and sets @result to what the handler should return.
 */
static struct user *peer_identify(struct peer *peer, int *result)
{
	struct user *user = NULL;
	int ret;

	if (!peer->cred.pid) {
		*result = peer_reject_for_good(
			peer, "it runs in a pid namespace that does not contain us");
		return NULL;
	}
	ret = peer->parked ? 0 : owner_read_origin(peer->cred.pid, &peer->origin);
	if (!ret)
		ret = owner_find_user(peer->cred.pid, peer->cred.uid, &peer->origin, &user);
	if (ret)
		*result = peer_reject(peer, strerror(-ret));
	else if (!is_served(peer, user))
		*result = peer_reject_for_good(peer, "it is another user's");
	else if (first_request_waits(peer, user))
		*result = PEER_PARK;
	else
		return user;
	return NULL;
}

static int handle_hello(struct peer *peer, const struct gq_request *request)
{
	int fd, ret = 0;

	if (request->version > GQ_WIRE_VERSION)
		return peer_reject_for_good(peer, "it is older than the shim, and needs a restart");
	if (!peer_identify(peer, &ret))
		return ret;
	fd = page_create(&peer->page);
	if (fd < 0)
		return peer_reject(peer, strerror(-fd));
	ret = peer_send(peer, &(struct gq_reply){ .status = GQ_REPLY_OK },
			offsetof(struct gq_reply, text), fd);
	close(fd);
	return ret;
}

/*
 * Finds or adds the process of @peer, and makes it a tracked process with the job's @cap. A process
 * that joins again keeps its job, because the ancestors that led us to that job may be gone.
 */
static int process_join(const struct peer *peer, uint64_t cap, struct process **process)
{
	pid_t pid = peer->cred.pid;
	struct gq_task stat;
	struct user *user;
	struct job *job;
	int ret = owner_find_user(peer->cred.pid, peer->cred.uid, &peer->origin, &user);

	if (ret)
		return ret;
	/* A process that /proc hides has a start of 0. */
	ret = gq_task_stat(pid, &stat);
	if (gq_is_shortage(ret))
		return ret;
	*process = process_find(pid, stat.start);
	if (!*process) {
		ret = owner_find_job(pid, &peer->origin, &job);
		if (!ret)
			ret = process_add(pid, stat.start, user, job, peer->origin.container,
					  process);
		if (ret)
			return ret;
	}
	process_track(*process);
	(*process)->cap = cap;
	return process_set_user(*process, user);
}

static int handle_join(struct peer *peer, const struct gq_join *join, size_t len)
{
	/* A JOIN uses these two fields in its own way; see struct gq_request. */
	unsigned int count = join->request.device;
	uint64_t cap = ~join->request.bytes;
	struct process *process;
	int ret;

	if (count > GQ_DEVICES_MAX || len < gq_join_size(count))
		return -EPROTO;
	ret = process_join(peer, cap, &process);
	if (!ret)
		ret = process_set_usages(process, join->devices, count, peer->page);
	if (ret == -ENOSPC)
		return peer_reject_for_good(peer, "it knows too many GPUs");
	if (ret)
		return peer_reject(peer, strerror(-ret));
	overhead_reset(process, join->devices, count);
	gpus_sum_memory();
	limits_enforce_process(process);

	if (process->peer)
		peer_close(process->peer);
	process->peer = peer;
	peer->process = process;
	peer->page = NULL;
	process->user->first_work_at = process->user->first_work_at ?: gq_now_ms();
	launch_join(process);
	title_take_from_page(process);
	slurm_resize();
	sampler_request(sampler_period_ms() / 4);
	gq_account_observe_after_charge(&process->user->account, &process->ledger);
	return peer_reply(peer, GQ_REPLY_OK, 0, settings.site.policy);
}

/* Refuses by a rule. With GQ_CHARGE_TRY that is no failure yet, and gets no message. */
static int reply_refusal(struct peer *peer, const struct gq_request *request,
			 const struct failure *failure)
{
	if (request->mode != GQ_CHARGE_NORMAL)
		return peer_reply(peer, GQ_REPLY_REFUSED, 0, "");
	if (peer_awaits_round(peer))
		return PEER_PARK;
	refuse_note(peer->process, failure);
	return peer_reply(peer, GQ_REPLY_REFUSED, 0, failure_message(failure));
}

/* Reports a @failure that no rule has caused. A user who is only watched gets no message from us.
 */
static int reply_failure(struct peer *peer, const struct failure *failure)
{
	bool watched = peer->process->user->rights.mode == GQ_MODE_WATCH;

	refuse_note(peer->process, failure);
	return peer_reply(peer, GQ_REPLY_REFUSED, 0, watched ? "" : failure_message(failure));
}

/* Refuses because the GPU is full. */
static int reply_full(struct peer *peer, const struct gq_request *request)
{
	struct failure failure;

	if (request->mode != GQ_CHARGE_NORMAL)
		return peer_reply(peer, GQ_REPLY_REFUSED, 0, "");
	refuse_by_full_gpu(peer->process, request, &failure);
	return reply_failure(peer, &failure);
}

/* Whether @request can be put off until the directory has said what the user's limits are. */
static bool can_wait_for_directory(const struct peer *peer, const struct gq_request *request)
{
	return doubt_waits(peer->process->user) && peer_can_wait(peer, ask_of(request));
}

static int wait_for_directory(struct peer *peer)
{
	return peer_put_off(peer,
			    "waiting for the user directory (such as LDAP) to say which groups "
			    "you are in\n  if it takes over 30 s, you have the strictest "
			    "group's limits until it answers");
}

/* Charges an allocation, or a context in advance. Returns what gq_process_charge() does. */
static int growth_charge(struct process *process, const struct gq_request *request, uint64_t bytes,
			 struct gq_room *room)
{
	if (request->type == GQ_REQUEST_CONTEXT_BEGIN)
		return overhead_context_begin(process, request->device, bytes, room);
	process->asked |= UINT64_C(1) << request->device;
	return gq_process_charge(&process->ledger, request->device, bytes, room);
}

/*
 * Whether @bytes would not fit the GPU even without other jobs' bookings. We then report a full
 * GPU, and no refusal. The shim must still not ask the driver: any room that the driver found would
 * be somebody's booking.
 */
static bool is_beyond_gpu(const struct gq_room *room, uint64_t bytes)
{
	return room->limit.scope == GQ_SCOPE_GPU &&
	       bytes > sub_floor(room->limit.max + room->booked, room->used);
}

/* Whether deciding on @bytes more may take a visit to the other processes of an account. */
static bool growth_visits_others(const struct process *process, unsigned int device, uint64_t bytes)
{
	return process->user->rights.gpu_count != GQ_UNLIMITED ||
	       bytes > gq_process_room_without_drain(&process->ledger, device);
}

/* Whether @device is one of the GPUs of the job of @process, if "run" has put that on any. */
static bool job_has_device(const struct process *process, unsigned int device)
{
	const struct gpu *gpu = gpu_of(&process->ledger.usages[device]);
	const struct job *job = shown_job(process->job);

	return !job || gpu_is_instance(gpu) || job_gpus(job) & gq_gpu_bit(gpu->index);
}

/*
 * Handles a request for @bytes more, for an allocation or a new context. The request needs a policy
 * in force, then access to the GPU, and then room under all limits. An unenforced process passes
 * the last two checks, and if its user is watched we note what would have been refused. Only a
 * closed GPU stops everybody.
 */
static int handle_growth(struct peer *peer, const struct gq_request *request, uint64_t bytes)
{
	struct process *process = peer->process;
	struct failure failure = { 0 };
	struct gq_text waiting = GQ_TEXT(GQ_NOTICE_SIZE);
	enum gpu_access access;
	struct gq_room room;
	int ret;

	if (booking_holds_growth(process, &waiting) && peer_can_wait(peer, ask_of(request)))
		return peer_put_off(peer, waiting.buf);
	if (processes_are_many() && growth_visits_others(process, request->device, bytes) &&
	    peer_awaits_round(peer))
		return PEER_PARK;
	access = gpu_access_check(process, request->device);
	if (access == GPU_ACCESS_CLOSED) {
		refuse_by_access(process, request, access, &failure);
		return reply_refusal(peer, request, &failure);
	}
	if (bytes && policy_is_unusable()) {
		refuse_by_no_policy(process, request, &failure);
		return reply_refusal(peer, request, &failure);
	}
	if (can_wait_for_directory(peer, request) &&
	    doubt_holds_growth(process, request->device, bytes))
		return wait_for_directory(peer);
	if (!job_has_device(process, request->device)) {
		refuse_by_job(process, request, &failure);
		return reply_refusal(peer, request, &failure);
	}
	if (access != GPU_ACCESS_OPEN) {
		refuse_by_access(process, request, access, &failure);
		if (!process->ledger.unenforced)
			return reply_refusal(peer, request, &failure);
	}

	holdings_look_before_growth();
	ret = growth_charge(process, request, bytes, &room);
	/* No limit forbids the charge, but no GPU is that large. */
	if (ret == -EOVERFLOW)
		return reply_full(peer, request);
	if (ret == -EDQUOT) {
		if (request->mode == GQ_CHARGE_NORMAL &&
		    refuse_must_wait(peer, request->device, bytes, &room))
			return PEER_PARK;
		if (is_beyond_gpu(&room, bytes))
			return reply_full(peer, request);
		refuse_by_limit(process, request, bytes, &room, &failure);
		return reply_refusal(peer, request, &failure);
	}

	/* The bytes are issued. We leave no stock on a forbidden GPU, so that we see each request.
	 */
	if (access != GPU_ACCESS_OPEN)
		gq_process_drain(&process->ledger, request->device);
	else if (ret == GQ_WAIVED && !is_beyond_gpu(&room, bytes))
		refuse_by_limit(process, request, bytes, &room, &failure);
	if (doubt_waits(process->user))
		gq_process_drain(&process->ledger, request->device);
	if (failure.cause && process->user->rights.mode == GQ_MODE_WATCH)
		refuse_waive(process, &failure);
	gq_account_observe_after_charge(&process->user->account, &process->ledger);
	return peer_reply(peer, GQ_REPLY_OK, request->type == GQ_REQUEST_CONTEXT_BEGIN ? bytes : 0,
			  "");
}

static int handle_charge(struct peer *peer, const struct gq_request *request)
{
	struct process *process = peer->process;

	if (request->mode != GQ_CHARGE_FORCE)
		return handle_growth(peer, request, request->bytes);
	/* The process holds this memory already, so no rule can refuse it. */
	if (gq_process_force(&process->ledger, request->device, request->bytes))
		return peer_reply(peer, GQ_REPLY_REFUSED, 0, "");
	gq_process_enforce(&process->ledger);
	gq_account_observe_after_charge(&process->user->account, &process->ledger);
	return peer_reply(peer, GQ_REPLY_OK, 0, "");
}

static int handle_managed(struct peer *peer, const struct gq_request *request)
{
	struct process *process = peer->process;
	struct failure failure;

	if (process_unified(process) == GQ_UNIFIED_DENY) {
		refuse_by_unified(process, request, &failure);
		if (!process->ledger.unenforced)
			return reply_refusal(peer, request, &failure);
		refuse_waive(process, &failure);
	}
	return peer_reply(peer, GQ_REPLY_OK, 0, "");
}

/* The usual wait for a first context is about a second, which needs no words. */
static int context_put_off(struct peer *peer)
{
	return peer_put_off(peer, sampler_warning() ?
					  "waiting for NVML, which is slow, to measure "
					  "a CUDA context; this takes a minute at most" :
					  "");
}

static int handle_context_begin(struct peer *peer, const struct gq_request *request)
{
	bool held_up = first_context_holds_up(peer->process, request->device);
	bool by_itself = first_context_is_of(peer->process);

	/* A parked request would keep the process's other thread from reporting its context. */
	if (held_up && by_itself && ask_of(request)->flags & GQ_CAN_WAIT)
		return peer_reply(peer, GQ_REPLY_WAIT, 0, "");
	if (held_up && !by_itself && peer_can_wait(peer, ask_of(request)))
		return context_put_off(peer);
	return handle_growth(peer, request, first_context_advance(peer->process, request->device));
}

/*
 * Handles CONTEXT_MADE and CONTEXT_GONE. The reply waits for a sample, so that the program sees the
 * right figure when it next asks how much memory is free. Only the first context waits for long.
 */
static int handle_context_change(struct peer *peer, const struct gq_request *request)
{
	struct gq_text warning = GQ_TEXT(GQ_NOTICE_SIZE);
	bool waits = peer->parked;

	/* A parked request has been counted already. */
	if (!peer->parked && request->type == GQ_REQUEST_CONTEXT_MADE) {
		waits = overhead_context_made(peer->process, request->device);
		gpu_health_context_made(gpu_of(&peer->process->ledger.usages[request->device]));
	} else if (!peer->parked) {
		waits = overhead_context_gone(peer->process, request->device);
	}
	if (request->type == GQ_REQUEST_CONTEXT_MADE &&
	    first_context_is(peer->process, request->device) &&
	    peer_can_wait(peer, ask_of(request))) {
		int ret;

		/* The sample that measures the context also ends the usual wait below. */
		peer->sample_number = peer->sample_number ?: sampler_request(0);
		ret = context_put_off(peer);
		peer->process->overhead.on[request->device].asks_again = ret == PEER_SERVED;
		return ret;
	}
	if (waits && peer_awaits_sample(peer, 0, SAMPLE_WAIT_MS))
		return PEER_PARK;
	overhead_context_answered(peer->process, request->device);
	if (request->type == GQ_REQUEST_CONTEXT_MADE)
		overbooked_check(peer->process, request->device, &warning);
	return peer_reply(peer, GQ_REPLY_OK, 0, warning.buf);
}

static int handle_context_failed(struct peer *peer, const struct gq_request *request)
{
	int code = (int)ask_of(request)->code;
	struct failure failure;

	if (!peer->parked)
		overhead_context_failed(peer->process, request->device, request->bytes);
	/* The cause may be a compute mode or a loss that the last sample does not show yet. */
	if (code && refuse_awaits_new_sample(peer))
		return PEER_PARK;
	if (code && refuse_by_driver(peer->process, request, code, &failure))
		return reply_failure(peer, &failure);
	return peer_reply(peer, GQ_REPLY_OK, 0, "");
}

static int handle_full(struct peer *peer, const struct gq_request *request)
{
	struct failure failure;

	if (peer_awaits_round(peer) || refuse_full_must_wait(peer, request))
		return PEER_PARK;
	/*
	 * The driver gives the same error for a context on a GPU that is broken. A request without
	 * that code just says that the GPU is full, which only NVML can deny.
	 */
	if (!request->bytes &&
	    (ask_of(request)->code ||
	     gpu_of(&peer->process->ledger.usages[request->device])->listed) &&
	    refuse_by_driver(peer->process, request, GQ_CUDA_OUT_OF_MEMORY, &failure))
		return reply_failure(peer, &failure);
	return reply_full(peer, request);
}

static int handle_room(struct peer *peer, const struct gq_request *request)
{
	struct process *process = peer->process;
	bool enforced = process->user->rights.mode == GQ_MODE_ENFORCE;
	struct failure failure = { 0 };
	uint64_t room;

	if (ask_of(request)->flags & GQ_NEVER_ASKED && peer_awaits_round(peer))
		return PEER_PARK;
	if (ask_of(request)->flags & GQ_GAVE_UP)
		refuse_confirm(process, request, &failure);
	else if (can_wait_for_directory(peer, request))
		return wait_for_directory(peer);
	room = policy_is_unusable() ? 0 : gq_process_room(&process->ledger, request->device).left;
	return peer_reply(peer, GQ_REPLY_OK, room, enforced ? failure.text : "");
}

static int handle_share(struct peer *peer, const struct gq_share_request *request)
{
	/* For a GPU that we have not heard of, the asker's word on its size will do. */
	const struct gpu unknown = {
		.ledger = { .id = GQ_GPUS_MAX - 1,
			    .capacity = min_u64(request->request.bytes, GQ_PROCESS_BYTES_MAX) },
		.index = -1,
	};
	struct gq_share_reply reply = { 0 };
	struct job *job;
	int ret = 0;
	struct user *user = peer_identify(peer, &ret);

	if (!user)
		return ret;
	if (owner_find_job(peer->cred.pid, &peer->origin, &job) ||
	    limits_preview(user, job, gpu_find(&request->uuid) ?: &unknown, &reply.max,
			   &reply.room))
		return PEER_CLOSE;
	reply.status = doubt_waits(user_person(user)) ? GQ_REPLY_WAIT : GQ_REPLY_OK;
	peer_send(peer, &reply, sizeof(reply), -1);
	return PEER_CLOSE;
}

static int handle_place(struct peer *peer, const struct gq_place_request *request)
{
	int ret = 0;
	struct user *user = peer_identify(peer, &ret);

	return user ? place_request_handle(peer, request, user) : ret;
}

/* The handlers for a process that has joined. Each of these requests is about one device. */
static int (*const handlers[])(struct peer *peer, const struct gq_request *request) = {
	[GQ_REQUEST_CHARGE] = handle_charge,
	[GQ_REQUEST_ROOM] = handle_room,
	[GQ_REQUEST_MANAGED] = handle_managed,
	[GQ_REQUEST_CONTEXT_BEGIN] = handle_context_begin,
	[GQ_REQUEST_CONTEXT_MADE] = handle_context_change,
	[GQ_REQUEST_CONTEXT_FAILED] = handle_context_failed,
	[GQ_REQUEST_CONTEXT_GONE] = handle_context_change,
	[GQ_REQUEST_FULL] = handle_full,
};

int shim_requests_handle(struct peer *peer, const union packet *packet, size_t len)
{
	struct gq_ask ask = { 0 };
	const struct gq_request *request = &ask.request;
	int ret;

	memcpy(&ask, packet, min_u64(len, sizeof(ask)));
	if (len < sizeof(*request))
		return -EPROTO;
	if (request->type == GQ_REQUEST_HELLO || request->type == GQ_REQUEST_JOIN)
		processes_delay_rejoin();
	if (request->type == GQ_REQUEST_HELLO)
		return peer->page || peer->process ? -EPROTO : handle_hello(peer, request);
	if (request->type == GQ_REQUEST_SHARE)
		return len >= sizeof(packet->share) ? handle_share(peer, &packet->share) : -EPROTO;
	if (request->type == GQ_REQUEST_PLACE)
		return len >= sizeof(packet->place) ? handle_place(peer, &packet->place) : -EPROTO;
	if (request->type == GQ_REQUEST_JOIN)
		return peer->page ? handle_join(peer, &packet->join, len) : -EPROTO;

	if (request->type >= ARRAY_SIZE(handlers) || !handlers[request->type] || !peer->process ||
	    request->device >= peer->process->ledger.device_count ||
	    request->mode > GQ_CHARGE_FORCE ||
	    (request->type == GQ_REQUEST_CHARGE && !request->bytes))
		return -EPROTO;
	peer->process->ledger.round = peer_round(peer);
	ret = handlers[request->type](peer, request);
	peer->process->ledger.round = 0;
	return ret;
}
