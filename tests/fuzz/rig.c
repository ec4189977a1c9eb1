/* SPDX-License-Identifier: MIT */
#include "tests/fuzz/rig.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/os/socket.h"
#include "core/users/lookup.h"
#include "ctl/daemon/base/events.h"
#include "ctl/daemon/base/files.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/idle/clock.h"
#include "ctl/daemon/loop/loop.h"
#include "ctl/daemon/loop/pidwatch.h"
#include "ctl/daemon/loop/throttle.h"
#include "ctl/daemon/loop/worker.h"
#include "ctl/daemon/measure/sampler.h"
#include "ctl/daemon/owner/relatives.h"
#include "ctl/daemon/owner/restore_from_roster.h"
#include "ctl/daemon/policy/current.h"
#include "ctl/daemon/policy/reload.h"
#include "ctl/daemon/queue/queue.h"
#include "ctl/daemon/server/peer.h"
#include "ctl/daemon/state/context_cost.h"
#include "ctl/daemon/state/process.h"
#include "tests/fuzz/fuzz.h"

#define ROUNDS_MAX 10000
#define ASSIGNMENT GQ_SLURM_ASSIGNMENTS "/7"

/* Our ends of the connections: those of all shims, and then those of all tools. */
static struct pollfd ends[2 * WORLD_TASKS], *const shims = ends, *const tools = ends + WORLD_TASKS;
static struct {
	struct gq_page *page;
	struct gq_request last;
	unsigned int unanswered;
	bool tool_expects_reply;
} clients[WORLD_TASKS];
static char folder[PATH_MAX];
static int descriptors_at_rest;

static void end_close(struct pollfd *end)
{
	if (end->fd >= 0)
		close(end->fd);
	end->fd = -1;
}

static void end_send(struct pollfd *end, unsigned int task, const void *packet, size_t len)
{
	int pair[2];

	if (end->fd < 0) {
		must(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair));
		end->fd = pair[0];
		world.caller = task;
		peer_add(pair[1]);
	}
	gq_socket_send(end->fd, packet, len, -1);
}

static void page_replace(unsigned int task, int fd)
{
	void *page =
		fd < 0 ? NULL : mmap(NULL, GQ_PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	must(page != MAP_FAILED);
	if (clients[task].page)
		munmap(clients[task].page, GQ_PAGE_SIZE);
	clients[task].page = page;
}

/* Whatever a page says, the daemon never issues memory beyond a limit that is enforced. */
static void charge_check(unsigned int task)
{
	const struct process *process = process_find(WORLD_PID + (pid_t)task, task + 1);

	must(process);
	for (size_t i = 0; !process->ledger.unenforced && i < process->ledger.member_count; i++) {
		const struct gq_account *account = process->ledger.members[i].account;

		must(account->issued <= account->quota.total.max);
	}
}

static void document_check(int fd)
{
	struct gq_error error;
	struct gq_file file;
	json_t *reply;

	must(!gq_file_read_fd(fd, "reply", GQ_GIB, &file, &error));
	reply = json_loadb(file.data, file.len, 0, NULL);
	free(file.data);
	must(json_is_object(reply));
	json_check(reply);
	json_decref(reply);
}

static void reply_take(struct pollfd *end)
{
	unsigned int task = (end - ends) % WORLD_TASKS;
	const struct gq_request *last = &clients[task].last;
	struct gq_reply reply = { 0 };
	int fd = -1;
	ssize_t len = gq_socket_receive(end->fd, &reply, sizeof(reply), &fd);

	if (end >= tools) {
		must(len > 0 || !clients[task].tool_expects_reply || world.dead[task]);
		clients[task].tool_expects_reply = false;
	}
	if (len <= 0) {
		end_close(end);
	} else if (*(char *)&reply == '{') {
		document_check(fd);
	} else {
		must(len >= 16 && reply.status <= GQ_REPLY_FAILED);
		if (fd >= 0)
			page_replace(task, fd);
		if (end < tools && !--clients[task].unanswered && reply.status == GQ_REPLY_OK &&
		    last->type == GQ_REQUEST_CHARGE && last->mode != GQ_CHARGE_FORCE)
			charge_check(task);
	}
	if (fd >= 0)
		close(fd);
}

static bool replies_take(void)
{
	int ready = poll(ends, ARRAY_SIZE(ends), 0);

	for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
		if (ends[i].revents)
			reply_take(&ends[i]);
	return ready > 0;
}

static void account_check(const struct gq_account *account)
{
	const struct gq_member *member;
	uint64_t sum = 0;

	list_for_each(member, &account->members, node)
		for (unsigned int i = 0; i < member->process->device_count; i++)
			sum += member->process->usages[i].issued +
			       member->process->usages[i].overhead;
	must(account->issued == sum && gq_account_current(account, GQ_ALL_GPUS) <= sum);
}

static void ledger_check(void)
{
	const struct process *process;
	const struct group *group;
	const struct user *user;
	const struct job *job;

	account_check(&machine);
	list_for_each(user, &users, node)
		account_check(&user->account);
	list_for_each(group, &groups, node)
		account_check(&group->account);
	list_for_each(job, &jobs, node) {
		account_check(&job->account);
		must(job_by_id(gq_job_id_parse(job_name(job).str)) == job);
	}
	list_for_each(process, &processes, node) {
		account_check(&process->ledger.self);
		must(process->ledger.self.issued <= GQ_PROCESS_BYTES_MAX);
		for (unsigned int i = 0; i < process->ledger.device_count; i++)
			must(process->ledger.usages[i].issued <= process->ledger.self.issued);
	}
}

/* Runs the daemon until it has nothing left to do, and then checks the ledger. */
static void settle(void)
{
	for (int round = 0; replies_take() || sd_event_run(loop, 0) > 0 || world_step(); round++)
		must(round < ROUNDS_MAX);
	ledger_check();
}

void rig_tick(int64_t ms)
{
	world.now_ms += ms;
	for (unsigned int task = 0; task < WORLD_TASKS; task++)
		if (world.dead[task])
			rig_hang_up(task);
	on_tick();
	settle();
}

void rig_send(unsigned int task, const void *packet, size_t len)
{
	if (world.dead[task])
		return;
	clients[task].unanswered = shims[task].fd < 0 ? 1 : clients[task].unanswered + 1;
	memset(&clients[task].last, 0, sizeof(clients[task].last));
	memcpy(&clients[task].last, packet, min_u64(len, sizeof(clients[task].last)));
	end_send(&shims[task], task, packet, len);
	settle();
}

void rig_call(unsigned int task, const void *json, size_t len)
{
	json_t *request;

	if (world.dead[task])
		return;
	/* A "job_watch" gets no reply if the job ends: the daemon just closes the connection. */
	request = json_loadb(json, len, 0, NULL);
	clients[task].tool_expects_reply =
		strcmp(json_string_value(json_object_get(request, "verb")) ?: "", "job_watch") != 0;
	json_decref(request);
	end_close(&tools[task]);
	end_send(&tools[task], task, json, len);
	settle();
}

bool rig_is_waiting(unsigned int task)
{
	return shims[task].fd >= 0 && clients[task].unanswered;
}

void rig_hang_up(unsigned int task)
{
	end_close(&shims[task]);
	end_close(&tools[task]);
}

struct gq_page *rig_page(unsigned int task)
{
	return clients[task].page;
}

static void file_put(const char *suffix, const void *data, size_t len)
{
	struct gq_error error;
	int fd;

	unlink(socket_file_path(suffix).str);
	if (!data)
		return;
	fd = socket_file_open(suffix, O_WRONLY | O_CREAT | O_EXCL, &error);
	must(fd >= 0 && write(fd, data, len) == (ssize_t)len && !close(fd));
}

void rig_slurm_assignment(const void *json, size_t len)
{
	file_put(ASSIGNMENT, len ? json : NULL, len);
}

static struct gq_file roster_read(void)
{
	struct gq_error error;
	struct gq_file file;
	int fd = socket_file_open("roster", O_RDONLY, &error);

	must(fd >= 0 && !gq_file_read_fd(fd, "roster", GQ_GIB, &file, &error) && !close(fd));
	return file;
}

static int descriptors_count(void)
{
	struct pollfd all[256];
	int count = 0;

	for (int fd = 0; fd < (int)ARRAY_SIZE(all); fd++)
		all[fd] = (struct pollfd){ .fd = fd };
	must(poll(all, ARRAY_SIZE(all), 0) >= 0);
	for (size_t i = 0; i < ARRAY_SIZE(all); i++)
		count += !(all[i].revents & POLLNVAL);
	return count;
}

static void folder_remove(void)
{
	file_put("roster", NULL, 0);
	file_put(GQ_LIMITS_SUFFIX, NULL, 0);
	file_put("troubles", NULL, 0);
	file_put(ASSIGNMENT, NULL, 0);
	rmdir(socket_file_path(GQ_SLURM_ASSIGNMENTS).str);
	rmdir(folder);
}

/* The folder is named through its descriptor, because the path of a socket must be short. */
static void folder_make(void)
{
	int fd;

	gq_format(folder, sizeof(folder), "%s/gpuquota-fuzz-XXXXXX", gq_getenv("TMPDIR") ?: "/tmp");
	must(mkdtemp(folder) && (fd = open(folder, O_PATH | O_CLOEXEC)) >= 0);
	gq_format(settings.site.socket, GQ_SOCKET_PATH_SIZE, "/proc/self/fd/%d/socket", fd);
	must(!mkdir(socket_file_path(GQ_SLURM_ASSIGNMENTS).str, 0700) && !atexit(folder_remove));
}

static void daemon_init(void)
{
	folder_make();
	for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
		ends[i] = (struct pollfd){ .fd = -1, .events = POLLIN };
	gq_format(settings.site.policy, PATH_MAX, WORLD_POLICY);
	settings.serves_all = true;
	gq_account_init(&machine, GQ_SCOPE_GPU);
	must(sd_event_new(&loop) >= 0);
	must(!throttle_init() && !pidwatch_init() && !peers_init());
	must(!workers_init() && !sampler_init() && !queue_init());
}

static void restore(const union roster_record *records, size_t count)
{
	restore_from_roster(records, count);
	idle_clocks_restore(records, count);
}

void rig_start(const void *roster, size_t size)
{
	bool policy_changed = world.policy || !policy_current();

	if (!loop)
		daemon_init();
	world = (struct world){ .now_ms = world.now_ms };
	if (policy_changed) {
		reload_policy(true);
		users_look_up();
	}
	sampler_restart();
	descriptors_at_rest = descriptors_count();
	file_put("roster", roster, size);
	must(!roster_open(restore, &(struct gq_error){ 0 }));
	rig_tick(TICK_MS);
}

/* Frees the users that an input has made up. The daemon would keep them, and grow without end. */
static void unknown_users_free(void)
{
	struct user *user, *next;

	list_for_each_safe(user, next, &users, node) {
		if (world_has_user(user->identity.user.id))
			continue;
		list_del(&user->node);
		gq_identity_release(&user->identity);
		free(user);
	}
}

/* Lets all tasks die, checks that the ledger and the roster are empty, and closes the roster. */
static void ledger_empty(void)
{
	struct gpu *gpus[GQ_GPUS_MAX];
	struct gq_file roster;

	memset(world.dead, true, sizeof(world.dead));
	rig_tick(2 * GQ_KILL_AFTER_MS);
	/* The dead wait for a sample, and it takes a tick to find that none will come. */
	rig_tick(TICK_MS);
	must(list_empty(&processes) && list_empty(&jobs));
	must(!machine.issued && list_empty(&machine.members) && list_empty(&machine.booking_links));
	for (unsigned int i = gpus_list(gpus); i--;)
		must(!gpus[i]->refs && !machine.issued_on[gpus[i]->ledger.id]);

	context_costs_forget();
	roster = roster_read();
	for (size_t i = 1; i < roster.len / sizeof(union roster_record); i++)
		must(((union roster_record *)roster.data)[i].type == ROSTER_FREE);
	free(roster.data);
	relatives_forget();
	roster_close();
}

void rig_stop(void)
{
	ledger_empty();
	unknown_users_free();
	rig_slurm_assignment(NULL, 0);
	for (unsigned int task = 0; task < WORLD_TASKS; task++)
		page_replace(task, -1);
	throttle_tick();
	must(descriptors_count() == descriptors_at_rest);
}

static uint64_t issued_to_tracked(void)
{
	const struct process *process;
	uint64_t sum = 0;

	list_for_each(process, &processes, node)
		if (process->tracked && !world.dead[process->task.pid - WORLD_PID])
			sum += process->ledger.self.issued;
	return sum;
}

void rig_restart(void)
{
	uint64_t issued = issued_to_tracked();
	struct gq_file roster = roster_read();
	struct world before = world;

	ledger_empty();
	before.now_ms = settings.started_at = world.now_ms;
	world = before;
	file_put("roster", roster.data, roster.len);
	free(roster.data);
	must(!roster_open(restore, &(struct gq_error){ 0 }));
	must(!roster_warning() && issued_to_tracked() == issued);
	settle();
}
