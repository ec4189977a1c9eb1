/* SPDX-License-Identifier: MIT */
#include "shim/place.h"

#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/socket.h"
#include "core/protocol/place.h"
#include "core/types/driver_code.h"
#include "shim/books/books.h"
#include "shim/environment.h"
#include "shim/framework/detect.h"
#include "shim/framework/launch.h"
#include "shim/framework/python.h"
#include "shim/hooks/nvml.h"
#include "shim/link/which_daemon.h"
#include "shim/util/log.h"
#include "shim/util/thread.h"

/* A program waits this long for a daemon that is waiting for NVML to list the GPUs. */
#define NVML_WAIT_MS 15000

#define RETRY_MS 20
#define MINORS_MAX 16

#define OVERRIDDEN ", and runs there as cuda:0 whatever " GQ_ENV_VISIBLE " says\n"
#define NVML_COUNT "nvmlDeviceGetCount_v2"

/* What CUDA_VISIBLE_DEVICES says. */
struct choice {
	const char *visible, *pinned, *job; /* the variables, or NULL */
	enum gq_chooser chooser;

	/*
	 * A launcher may hand each worker a *part* of a provisional list. The worker then gets the
	 * GPUs that are at the same @positions of the final list.
	 */
	unsigned int part_count;
	uint8_t positions[GQ_DEVICES_MAX];
};

/* The lock covers the plain fields. It is never held while the loader's lock is taken. */
static struct {
	pthread_mutex_t lock;
	atomic_bool begun;
	atomic_uint count;      /* the count that a process without the variable is told, or 0 */
	char *visible, *pinned; /* for after cuInit(); @visible is NULL if nothing is to be done */
	struct gq_launch launch;
	bool changed; /* the variables are no longer those that the program knows */
	bool told;    /* that CUDA finds no GPU */
} self = { .lock = PTHREAD_MUTEX_INITIALIZER };

static const char *entry_next(const char *entry)
{
	entry = strchr(entry, ',');
	return entry ? entry + 1 : NULL;
}

static unsigned int entries_count(const char *list)
{
	unsigned int count = 0;

	for (; list; list = entry_next(list))
		count++;
	return count;
}

/* Returns the position of @entry in @list if it is a provisional number, and otherwise -1. */
static int entry_position(const char *entry, const char *list)
{
	size_t len = strcspn(entry, ",");

	if ((*entry != '0' && *entry != '+') || len < 2)
		return -1;
	for (int position = 0; list && position < GQ_DEVICES_MAX;
	     list = entry_next(list), position++)
		if (strcspn(list, ",") == len && !strncmp(list, entry, len))
			return position;
	return -1;
}

static bool part_find(struct choice *choice)
{
	unsigned int count = 0;

	for (const char *entry = choice->visible; entry; entry = entry_next(entry)) {
		int position = entry_position(entry, choice->pinned);

		if (position < 0 || count == GQ_DEVICES_MAX)
			return false;
		choice->positions[count++] = position;
	}
	choice->part_count = count;
	return true;
}

static void choice_read(struct choice *choice)
{
	*choice = (struct choice){ .visible = gq_environment_find(GQ_ENV_VISIBLE "="),
				   .pinned = gq_environment_find(GQ_ENV_PINNED "="),
				   .job = gq_environment_find(GQ_ENV_JOB_GPUS "=") };
	if (!choice->visible)
		choice->chooser = GQ_CHOSEN_BY_NOBODY;
	else if (choice->job && !strcmp(choice->visible, choice->job))
		choice->chooser = GQ_CHOSEN_BY_JOB;
	else if (choice->pinned && !gq_getenv(GQ_ENV_SLURM_JOB) &&
		 (!strcmp(choice->visible, choice->pinned) || part_find(choice)))
		choice->chooser = GQ_CHOSEN_BY_US;
	else
		choice->chooser = GQ_CHOSEN_BY_USER;
}

/*
 * A rank that went on alone could see other GPUs than its fellows, so it sits out a restart of the
 * daemon. Returns a socket, or -errno.
 */
static int daemon_connect(const struct gq_launch *launch)
{
	bool has_fellows = launch->flags & GQ_LAUNCH_WORKER || launch->keys[GQ_LAUNCH_PORT] ||
			   launch->keys[GQ_LAUNCH_LAUNCHER];
	int64_t deadline = gq_now_ms() + (has_fellows ? GQ_DAEMON_TIMEOUT_MS : 0);
	int fd;

	while ((fd = gq_socket_connect(gq_site.socket)) < 0 && gq_now_ms() < deadline)
		poll(NULL, 0, RETRY_MS);
	return fd;
}

/* Returns whether the daemon has answered. It ends a wait for the directory by itself. */
static bool daemon_ask(const struct gq_place_request *request, struct gq_place_reply *reply)
{
	int64_t deadline = gq_now_ms() + NVML_WAIT_MS;
	int fd = gq_site_check(NULL) ?: daemon_connect(&request->launch);
	bool answered, told = false;

	if (fd < 0)
		return false;
	do {
		answered = !gq_socket_send(fd, request, sizeof(*request), -1) &&
			   !gq_wait_readable(fd, gq_now_ms() + GQ_DAEMON_TIMEOUT_MS) &&
			   gq_socket_receive(fd, reply, sizeof(*reply), NULL) == sizeof(*reply);
		if (!answered || !(reply->flags & GQ_PLACE_DOUBT))
			continue;
		if (!told)
			gq_log("waiting for the user directory (such as LDAP) to say which GPUs you "
			       "may use; this takes 30 s at most\n");
		told = true;
		deadline = gq_now_ms() + NVML_WAIT_MS;
	} while (answered && reply->status == GQ_REPLY_WAIT && gq_now_ms() < deadline);
	close(fd);
	reply->numbers[sizeof(reply->numbers) - 1] = '\0';
	return answered && reply->status == GQ_REPLY_OK && reply->count <= GQ_DEVICES_MAX;
}

static void job_tell(const struct gq_place_reply *reply)
{
	char text[200];

	if (reply->flags & GQ_PLACE_LOST)
		gq_format(
			text, sizeof(text),
			"GPU %u of this job is lost, so CUDA may not find it; start the job again\n",
			reply->index);
	else if (reply->flags & GQ_PLACE_TELL)
		gq_format(text, sizeof(text), "this job has GPU %u" OVERRIDDEN, reply->index);
	else
		return;
	gq_log(text);
}

/* The runtime turns such a rank away by itself, with no more than "invalid device ordinal". */
static void rank_tell(const struct gq_place_reply *reply)
{
	long rank = gq_launch_rank_beyond(reply->count);
	const char *cause = "you can use", *plural = reply->count == 1 ? "" : "s";
	char text[256];

	if (rank < 0 || !(reply->flags & GQ_PLACE_HIDES))
		return;
	if (reply->flags & GQ_PLACE_JOB)
		cause = "this job has";
	else if (reply->flags & GQ_PLACE_COUNTED)
		cause = "user_gpu_count shows you";
	gq_format(text, sizeof(text),
		  "rank %ld has no cuda:%ld, because %s only %u GPU%s\n"
		  "  unless the ranks share GPUs, start at most %u on this machine\n",
		  rank, rank, cause, reply->count, plural, reply->count);
	gq_log(text);
}

/* Gives the variables the values that they keep from now on. */
static void variables_set(const char *visible, const char *pinned)
{
	gq_environment_show(visible, pinned, NULL);
	self.changed = true;
}

/* Prints the UUIDs of the GPUs in @reply that @choice stands for. */
static void uuids_print(const struct choice *choice, const struct gq_place_reply *reply,
			struct gq_text *text)
{
	char uuid[GQ_UUID_TEXT_SIZE];

	for (unsigned int i = 0; i < (choice->part_count ?: reply->count); i++) {
		unsigned int position = choice->part_count ? choice->positions[i] : i;

		if (position < reply->count)
			gq_text_add(text, "%s%s", text->len ? "," : "",
				    gq_uuid_format(&reply->uuids[position], uuid));
	}
}

static void reply_apply(const struct choice *choice, const struct gq_place_reply *reply)
{
	struct gq_text uuids = GQ_TEXT(GQ_DEVICES_MAX * GQ_UUID_TEXT_SIZE + 1);
	const char *visible = reply->numbers, *pinned = reply->numbers;

	uuids_print(choice, reply, &uuids);
	if (!uuids.len)
		return;
	if (choice->part_count) {
		visible = choice->visible;
		pinned = choice->pinned;
	} else if (reply->flags & GQ_PLACE_JOB) {
		visible = choice->job ?: visible;
		pinned = NULL;
	}
	job_tell(reply);
	if (!choice->part_count && choice->chooser != GQ_CHOSEN_BY_USER)
		rank_tell(reply);
	self.visible = visible && *visible ? strdup(visible) : NULL;
	self.pinned = self.visible && pinned ? strdup(pinned) : NULL;
	/* Another thread may start a child meanwhile, which must not take the list for a choice. */
	gq_environment_show(uuids.buf, pinned ? uuids.buf : NULL, NULL);
}

/* Whether @choice is a script's in a job with one GPU, and so does not stand. */
static bool choice_is_overridden(const struct choice *choice)
{
	const char *job = gq_job_gpus();

	return job && !strchr(job, ',') && choice->chooser == GQ_CHOSEN_BY_USER;
}

/*
 * Does without the daemon, which is down or has named no GPUs. A job stays on its GPUs. Our own
 * list is set again, because its numbers need the CUDA_DEVICE_ORDER that came with them.
 */
static void fallback_apply(const struct choice *choice)
{
	const char *job = gq_job_gpus();

	if (choice_is_overridden(choice))
		gq_log("this job has one GPU" OVERRIDDEN);
	else if (choice->chooser == GQ_CHOSEN_BY_USER)
		return;
	if (job)
		variables_set(job, NULL);
	else if (choice->chooser == GQ_CHOSEN_BY_US)
		variables_set(choice->visible, choice->pinned);
}

/*
 * Whether a cgroup keeps the process from some GPU, as systemd's DevicePolicy= can. Our lists are
 * for the whole machine, and one that begins with such a GPU would leave the program none.
 */
static bool any_gpu_is_denied(void)
{
	char path[24];

	for (int minor = 0; minor < MINORS_MAX; minor++) {
		gq_format(path, sizeof(path), "/dev/nvidia%d", minor);
		if (access(path, R_OK | W_OK) && errno == EPERM)
			return true;
	}
	return false;
}

static void place(bool is_pytorch)
{
	struct gq_place_request request = {
		.request = { .type = GQ_REQUEST_PLACE, .version = GQ_WIRE_VERSION },
		.launch = gq_launch_find(),
	};
	struct gq_place_reply reply = { 0 };
	struct choice choice;

	choice_read(&choice);
	request.request.device = choice.visible ? 0 : self.count;
	self.count = 0;
	self.launch = (struct gq_launch){ 0 };
	if (choice.visible && !gq_names_a_gpu(choice.visible))
		return;
	/* The daemon must not spread a job that it has forgotten, or whose booking has ended. */
	request.request.mode = gq_job_gpus() && choice.chooser < GQ_CHOSEN_BY_JOB ?
				       GQ_CHOSEN_BY_JOB :
				       choice.chooser;
	if (request.request.mode < GQ_CHOSEN_BY_JOB && !choice.part_count && any_gpu_is_denied()) {
		variables_set(NULL, NULL);
		return;
	}
	gq_format(request.chosen, sizeof(request.chosen), "%s", choice.visible ?: "");
	/* The list may be out of date. But PyTorch has counted it, and a part needs its positions.
	 */
	if (choice.chooser == GQ_CHOSEN_BY_US && (is_pytorch || choice.part_count))
		request.request.device = entries_count(choice.pinned);
	if (choice.part_count) {
		request.launch.keys[GQ_LAUNCH_LIST] = gq_hash_add(GQ_HASH_START, choice.pinned);
		/* Ray's workers each take their part from the list that they were started with. */
		if (!request.launch.keys[GQ_LAUNCH_LAUNCHER])
			request.launch.keys[GQ_LAUNCH_LAUNCHER] = getppid();
	} else if (request.request.mode < GQ_CHOSEN_BY_JOB) {
		self.launch = request.launch;
		self.launch.flags |= GQ_LAUNCH_PLACED;
	}

	if (!daemon_ask(&request, &reply) || !reply.count) {
		fallback_apply(&choice);
		return;
	}
	reply_apply(&choice, &reply);
	self.count = choice.visible ? 0 : reply.count;
}

void gq_place_begin(void)
{
	struct gq_thread_state saved = gq_thread_state_save();
	bool is_pytorch = gq_detect_has(GQ_PYTORCH);

	pthread_mutex_lock(&self.lock);
	if (!self.begun)
		place(is_pytorch);
	self.begun = true;
	pthread_mutex_unlock(&self.lock);
	gq_thread_state_restore(saved);
}

/* Most frameworks go on with the CPU without a word if CUDA finds no GPU. */
static void no_gpu_tell(void)
{
	struct choice choice;
	char text[256];

	choice_read(&choice);
	if (self.told || choice.chooser != GQ_CHOSEN_BY_USER || !gq_names_a_gpu(choice.visible))
		return;
	self.told = true;
	gq_format(text, sizeof(text),
		  "CUDA finds no GPU under " GQ_ENV_VISIBLE
		  "=%.64s, so the program may use the CPU\n"
		  "  leave that variable alone, or take numbers from 'nvidia-smi -L'%s\n",
		  choice.visible, gq_in_container() ? " inside this container" : "");
	gq_log(text);
}

/* Once os.environ has the list, PyTorch counts by that, and needs the true count from NVML. */
static void count_forget(void)
{
	self.count = 0;
}

void gq_place_end(int code)
{
	struct gq_thread_state saved = gq_thread_state_save();
	bool changed;

	pthread_mutex_lock(&self.lock);
	if (self.visible)
		variables_set(self.visible, self.pinned);
	free(self.visible);
	free(self.pinned);
	self.visible = self.pinned = NULL;
	self.begun = !code;
	if (code == GQ_CUDA_NO_DEVICE || code == GQ_CUDA_INVALID_DEVICE)
		no_gpu_tell();
	changed = self.changed;
	self.changed = false;
	pthread_mutex_unlock(&self.lock);
	if (changed)
		gq_python_update_environ(count_forget);
	gq_thread_state_restore(saved);
}

void gq_place_publish(void)
{
	gq_page_launch_set(gq_books_lock(), self.launch);
	gq_books_unlock();
}

void gq_place_reset(void)
{
	pthread_mutex_init(&self.lock, NULL);
}

/* Returns how many GPUs the process will be shown, of the @all that NVML has. */
static unsigned int count_ask(unsigned int all)
{
	struct gq_place_request request = {
		.request = { .type = GQ_REQUEST_PLACE, .version = GQ_WIRE_VERSION },
		.only_looks = true,
	};
	struct gq_place_reply reply = { 0 };
	struct gq_error error;

	/* DeepSpeed removes the variable in order to count all GPUs, and looks for its own there.
	 */
	if (gq_started_with_visible || gq_getenv(GQ_ENV_REAL_NVML) || any_gpu_is_denied())
		return all;
	gq_site_autostart(&error);
	return daemon_ask(&request, &reply) && reply.count ? reply.count : all;
}

/*
 * Returns the count to give PyTorch, of the @all GPUs that NVML has. Until PyTorch has started
 * CUDA, it takes the entries of the variable up to the first that is not below NVML's count, or
 * without the variable that count itself. It fails later if CUDA turns out to have fewer.
 */
static unsigned int count_for_pytorch(unsigned int all)
{
	struct choice choice;

	if (self.begun)
		return self.count ?: all;
	choice_read(&choice);
	/* A process can start without the variable, and cuInit() then keeps to what it was told. */
	if (!choice.visible) {
		if (!self.count)
			self.count = count_ask(all);
		return self.count;
	}
	if (choice_is_overridden(&choice) && strchr(choice.visible, ',') &&
	    gq_names_a_gpu(choice.visible) && *choice.visible != 'G')
		return strtoul(choice.visible, NULL, 10) + 1;
	return all;
}

static nvmlReturn_t nvml_count(unsigned int *count)
{
	typeof(nvml_count) *real = gq_nvml_real(NVML_COUNT);
	nvmlReturn_t ret = real ? real(count) : NVML_ERROR_LIBRARY_NOT_FOUND;
	struct gq_thread_state saved = gq_thread_state_save();

	if (!ret && gq_detect_has(GQ_PYTORCH) && gq_site_is_governed())
		*count = min_u64(*count, count_for_pytorch(*count));
	gq_thread_state_restore(saved);
	return ret;
}

void *gq_place_nvml_hook(const char *name)
{
	return strcmp(name, NVML_COUNT) ? NULL : nvml_count;
}
