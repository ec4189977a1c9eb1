/* SPDX-License-Identifier: MIT */
#include "tests/fuzz/world.h"

#include <errno.h>
#include <signal.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/command.h"
#include "core/os/file.h"
#include "core/os/task.h"
#include "core/os/task_origin.h"
#include "core/users/lookup.h"
#include "ctl/daemon/base/log.h"
#include "ctl/daemon/history/row.h"
#include "ctl/daemon/loop/loop.h"
#include "ctl/daemon/loop/throttle.h"
#include "ctl/daemon/nvml/child.h"
#include "tests/fuzz/fuzz.h"

/* Replaces @name in all calls from other files. fuzz.mk finds each SEAM, and tells the linker. */
#define SEAM(type, name, parameters) \
	typeof(name) __wrap_##name;  \
	type __wrap_##name parameters

#define ALICE 70001
#define BOB 70002
#define CONTAINER "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

struct world world = { .now_ms = 1000000 };

static const struct {
	int parent; /* a task, or -1 for init */
	uid_t uid;
	const char *cgroup, *mount;
} tasks[WORLD_TASKS] = {
	{ -1, ALICE, "/", "/" },
	{ 0, ALICE, "/", "/" },
	{ 1, ALICE, "/", "/" },
	{ 2, ALICE, "/", "/" },
	{ -1, BOB, "/", "/" },
	{ 4, BOB, "/", "/" },
	{ 4, BOB, "/", "/" },
	{ -1, 0, "/", "/" },
	{ -1, BOB, "/slurmstepd.scope/job_7/step_0", "/" },
	{ -1, 0, "/docker-" CONTAINER ".scope", GQ_TOKEN_MOUNT "00000000000000ff" },
};

static const char *const policies[] = {
	"[default]\nuser_mem = 20G\nprocess_mem_per_gpu = 50%\n[group lab]\ngroup_mem = 30G\n",
	"[default]\nuser_mem = 1G\nunified_memory = deny\nuser_gpu_count = 1\n"
	"[user bob]\nallowed_gpus = 1\n",
	"[default]\nuser_mem = 1G\nmode = watch\nunified_memory = deny\nallowed_gpus = 0\n",
	"[global]\nuntracked = terminate\ngrace = 1s\nidle_after = 1s\n[default]\nuser_mem = 30G\n"
	"[gpu 0]\nowner = bob\nlend = yes\nreclaim = terminate\n[gpu 1]\nfair_share = yes\n",
	"[user alice]\naliases = bob\nuser_mem_per_gpu = 8G\n",
	"",
	"[broken",
};

static struct timer {
	sd_event_time_handler_t handler;
	int64_t when_ms;
} timers[16];
static size_t timer_count;
static struct thread {
	void *(*run)(void *arg);
	void *arg;
} threads[1024];
static size_t thread_count;
static void (*sample_done)(const struct sample *sample);

void json_check(json_t *value) /* NOLINT(misc-no-recursion) */
{
	const char *key;
	json_t *member;
	size_t i;

	must(value && json_integer_value(value) >= 0);
	if (json_is_string(value)) {
		char *text = copy_of(json_string_value(value), json_string_length(value));

		for (char *rest = text; rest;)
			must(is_harmless(strsep(&rest, "\n")));
		free(text);
	}
	json_array_foreach(value, i, member)
		json_check(member);
	json_object_foreach(value, key, member)
		json_check(member);
}

/* Returns -1 for a pid that is not in use. */
static int task_of(long pid)
{
	return pid >= WORLD_PID && pid < WORLD_PID + WORLD_TASKS && !world.dead[pid - WORLD_PID] ?
		       (int)(pid - WORLD_PID) :
		       -1;
}

static pid_t parent_of(int task)
{
	int parent = tasks[task].parent;

	while (parent >= 0 && world.dead[parent])
		parent = tasks[parent].parent;
	return parent < 0 ? 0 : WORLD_PID + parent;
}

static void proc_print(const char *path, struct gq_text *text)
{
	char *name;
	int task = task_of(strtol(path, &name, 10));

	if (!strcmp(path, "sys/kernel/random/boot_id"))
		gq_text_add(text, "fuzz");
	else if (task >= 0 && !strcmp(name, "/stat"))
		gq_text_add(text, "%d (t\x1b) S %d 1 1 0 0 0 0 0 0 0 0 0 0 0 0 0 1 0 %d",
			    WORLD_PID + task, parent_of(task), task + 1);
	else if (task >= 0 && !strcmp(name, "/status"))
		gq_text_add(text, "\nUid:\t%u\n", tasks[task].uid);
	else if (task >= 0 && !strcmp(name, "/cgroup"))
		gq_text_add(text, "0::%s\n", tasks[task].cgroup);
	else if (task >= 0 && !strcmp(name, "/mountinfo"))
		gq_text_add(text, "1 1 0:1 / %s rw\n", tasks[task].mount);
}

SEAM(int, gq_file_read,
     (const char *path, size_t max, struct gq_file *file, struct gq_error *error))
{
	char buf[512];
	struct gq_text text = gq_text_on(buf, sizeof(buf));

	if (!strcmp(path, WORLD_POLICY))
		gq_text_add(&text, "%s\n", policies[world.policy % ARRAY_SIZE(policies)]);
	else if (!strncmp(path, "/proc/", strlen("/proc/")))
		proc_print(path + strlen("/proc/"), &text);
	if (!text.len)
		return gq_fail(error, -ENOENT, "%s is not there", path);
	*file = (struct gq_file){ copy_of(buf, text.len), text.len, 0644 };
	return 0;
}

SEAM(int, gq_task_each, (void (*visit)(void *, pid_t), void *arg))
{
	for (int task = 0; task < WORLD_TASKS; task++)
		if (!world.dead[task])
			visit(arg, WORLD_PID + task);
	return 0;
}

SEAM(int, gq_task_each_descendant, (pid_t root, void (*visit)(void *, pid_t, uint64_t), void *arg))
{
	for (int task = 0; task < WORLD_TASKS; task++)
		for (int at = task_of(WORLD_PID + task); at >= 0; at = task_of(parent_of(at)))
			if (parent_of(at) == root && root)
				visit(arg, WORLD_PID + task, task + 1);
	return 0;
}

SEAM(int, gq_task_signal, (pid_t pid, uint64_t start, int sig))
{
	int task = task_of(pid);

	if (task < 0 || start != (uint64_t)task + 1)
		return -ESRCH;
	world.dead[task] = sig == SIGKILL;
	return 0;
}

SEAM(int, kill, (pid_t pid, int sig))
{
	must(!sig);
	errno = ESRCH;
	return task_of(pid) < 0 ? -1 : 0;
}

/* pidfd_open() fails, so the daemon polls for deaths. */
SEAM(long, syscall, (long number, ...))
{
	errno = ENOSYS;
	return -1;
}

/* No policy here names a program, and NVML needs no child. */
SEAM(pid_t, gq_command_start, (const struct gq_command *command))
{
	abort();
}

SEAM(int, getsockopt, (int fd, int level, int option, void *value, socklen_t *len))
{
	must(option == SO_PEERCRED);
	*(struct ucred *)value =
		(struct ucred){ WORLD_PID + (pid_t)world.caller, tasks[world.caller].uid, 100 };
	return 0;
}

bool world_has_user(uid_t uid)
{
	return !uid || uid == ALICE || uid == BOB || uid == GQ_CONTAINERS_ID;
}

SEAM(int, gq_identity_keep_groups, (struct gq_identity * who, const struct gq_identity *old))
{
	return 0;
}

SEAM(int, gq_identity_lookup,
     (const struct gq_policy *policy, uint32_t uid, struct gq_identity *who))
{
	if (uid == BOB && gq_policy_alias_owner(policy, "bob"))
		uid = ALICE;
	*who = (struct gq_identity){ .user.id = uid };
	if (uid != ALICE && uid != BOB)
		return 0;
	who->user.name = strdup(uid == ALICE ? "alice" : "bob");
	who->groups = copy_of(&(struct gq_principal){ 100, NULL }, sizeof(*who->groups));
	who->group_count = 1;
	return 0;
}

SEAM(void, gq_name_look_up, (struct gq_name * name))
{
	name->state = GQ_NAME_FOUND;
	if (!strcmp(name->text, name->group ? "lab" : "alice"))
		name->id = name->group ? 100 : ALICE;
	else if (!name->group && !strcmp(name->text, "bob"))
		name->id = BOB;
	else
		name->state = GQ_NAME_MISSING;
}

/* The policy file does not exist either. */
SEAM(int, inotify_add_watch, (int fd, const char *path, uint32_t mask))
{
	errno = ENOENT;
	return -1;
}

SEAM(void, rows_add, (struct list * to, const struct row *row))
{
#define X(column) row->column,
	const char *texts[] = { ROW_TEXTS(X) };
#undef X

	must(row->peak >= 0 && row->booked >= 0 && row->mem_per_gpu >= -1);
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		json_auto_t *text = json_string(texts[i] ?: "");

		json_check(text);
	}
}

/* Jansson fails on text that is not UTF-8, and the field would then silently be missing. */
SEAM(json_t *, json_string, (const char *text))
{
	json_t *string = json_stringn(text, strlen(text));

	must(string);
	return string;
}

SEAM(json_t *, json_pack, (const char *fmt, ...))
{
	json_t *packed;
	va_list args;

	va_start(args, fmt);
	packed = json_vpack_ex(NULL, 0, fmt, args);
	va_end(args);
	must(packed);
	return packed;
}

static PRINTF(1, 0) void log_format(const char *fmt, va_list args)
{
	char line[1024];
	struct gq_text text = gq_text_on(line, sizeof(line));

	gq_text_vadd(&text, fmt, args);
	if (getenv("GQ_FUZZ_LOG"))
		fprintf(stderr, "%s\n", gq_text_clean(line));
}

SEAM(PRINTF(1, 2) void, log_line, (const char *fmt, ...))
{
	va_list args;

	va_start(args, fmt);
	log_format(fmt, args);
	va_end(args);
}

SEAM(PRINTF(2, 3) void, log_event, (const struct log_fields *fields, const char *fmt, ...))
{
	va_list args;

	va_start(args, fmt);
	log_format(fmt, args);
	va_end(args);
}

SEAM(int64_t, gq_now_ms, (void))
{
	return world.now_ms;
}

SEAM(int64_t, throttle_clock, (void))
{
	return 0;
}

SEAM(int, loop_add_timer, (sd_event_source * *timer, sd_event_time_handler_t handler))
{
	must(timer_count < ARRAY_SIZE(timers));
	timers[timer_count] = (struct timer){ handler, INT64_MAX };
	*timer = (void *)&timers[timer_count++];
	return 0;
}

SEAM(void, loop_set_timer_by, (sd_event_source * source, int64_t when_ms))
{
	struct timer *timer = (void *)source;

	if (when_ms < timer->when_ms)
		timer->when_ms = when_ms;
}

SEAM(int, loop_start_thread, (void *(*run)(void *), void *arg))
{
	if (thread_count == ARRAY_SIZE(threads))
		return -EAGAIN;
	threads[thread_count++] = (struct thread){ run, arg };
	return 0;
}

SEAM(int, nvml_child_ask, (void (*done)(const struct sample *)))
{
	sample_done = done;
	return 0;
}

SEAM(void, nvml_child_release, (void))
{
	sample_done = NULL;
}

static void sample_deliver(void)
{
	void (*done)(const struct sample *sample) = sample_done;
	static struct sample sample;

	gq_error_set(&sample.error, "%s", world.nvml_fails ? "it is away" : "");
	sample.gpu_count = WORLD_GPUS;
	sample.use_count = 0;
	for (int gpu = 0; gpu < WORLD_GPUS; gpu++)
		sample.gpus[gpu] = (struct sample_gpu){
			{ { { gpu + 1 } }, 24 * GQ_GIB, .index = gpu, .name = "Card" },
			.described = true,
		};
	for (int task = 0; task < WORLD_TASKS; task++) {
		for (int gpu = 0; gpu < WORLD_GPUS && !world.dead[task]; gpu++) {
			uint64_t bytes = world.uses[task][gpu];

			sample.gpus[gpu].used += bytes;
			if (bytes)
				sample.uses[sample.use_count++] =
					(struct sample_use){ WORLD_PID + task, gpu, bytes,
							     SAMPLE_COMPUTE, 0 };
		}
	}
	sample_done = NULL;
	done(&sample);
}

bool world_step(void)
{
	if (thread_count) {
		struct thread thread = threads[--thread_count];

		thread.run(thread.arg);
		return true;
	}
	if (sample_done) {
		sample_deliver();
		return true;
	}
	for (struct timer *timer = timers; timer < timers + timer_count; timer++) {
		if (timer->when_ms > world.now_ms)
			continue;
		timer->when_ms = INT64_MAX;
		timer->handler((void *)timer, 0, NULL);
		return true;
	}
	return false;
}
