/* SPDX-License-Identifier: MIT */
#include "ctl/cli/run/job.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/socket.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/detach/detach.h"

#define RETRY_MS 100
#define GIVE_UP_MS 1000
#define WAIT_STEP_MS 60000

/* Thousands of runs may be asking a daemon that is too slow already. */
#define SUBMIT_RETRY_MS 500

#define COMMAND_SIZE 200

/*
 * The daemon takes the last part of a command's first word for its program, which everybody sees.
 * So a path is sent without its folders if it would not be one word, or might be cut.
 */
static const char *program_word(const char *path)
{
	return strchr(path, ' ') || strlen(path) > COMMAND_SIZE / 2 ? basename(path) : path;
}

static json_t *request_json(const struct job *job)
{
	const struct run_options *options = job->options;
	json_t *gpus = json_array(), *size = NULL;
	struct gq_text command = GQ_TEXT(COMMAND_SIZE);
	char name[64];

	if (options->size != GQ_UNLIMITED)
		size = json_integer((json_int_t)options->size);
	gq_for_each_gpu(gpu, job->candidates)
		json_array_append_new(gpus, json_integer(gpu));
	gq_text_copy(name, options->name ?: "", sizeof(name));
	gq_text_add(&command, "%s", program_word(options->argv[0]));
	for (char **argument = options->argv + 1; *argument; argument++)
		gq_text_add(&command, " %s", *argument);
	return json_pack("{ss so? si si so sb sb ss ss ss* si sb}", "verb", "job_start", "mem",
			 size, "ppm", (int)options->ppm, "count", job->gpu_count, "gpus", gpus,
			 "borrow", options->borrow || options->has_on, "wait",
			 options->wait_ms >= 0, "name", name, "command", gq_text_clean(command.buf),
			 "container", job->container_token, "keeper", job->keeper, "trial",
			 job->trial);
}

/* Takes over @reply, unless it is NULL. Returns whether there was one. */
static bool job_update(struct job *job, json_t *reply)
{
	if (!reply)
		return false;
	json_decref(job->reply);
	job->reply = reply;
	job->id = field_text(reply, "id");
	job->news = field_text(reply, "news");
	job->gpus = field_mask(reply, "gpus");
	return true;
}

static bool job_is(const struct job *job, const char *state)
{
	return field_is(job->reply, "state", state);
}

/* Asks the daemon to reply on @job->fd once the job has news that we have not seen. */
static void job_subscribe(struct job *job)
{
	job->fd =
		daemon_send(&job->site, json_pack("{ss ss? sI}", "verb", "job_watch", "id", job->id,
						  "seen", field_number(job->reply, "news_count")));
}

/* Reads the reply to job_subscribe(). Returns whether the daemon knew the job. */
static bool job_receive(struct job *job)
{
	json_auto_t *reply = daemon_receive(job->fd);

	job->fd = -1;
	return field_text(reply, "state") && job_update(job, json_incref(reply));
}

/*
 * Sends the request to start. It can be repeated, to a daemon that has restarted or to get the
 * latest state. Returns what daemon_try() does.
 */
static int job_request(struct job *job, struct gq_error *error)
{
	json_t *reply;
	int ret = daemon_try(&job->site, request_json(job), true, &reply, error);

	job_update(job, reply);
	return ret;
}

void job_give_up(const struct job *job, const char *why)
{
	char name[64];

	gq_text_copy(name, job->options->name ?: basename(job->options->argv[0]), sizeof(name));
	if (!job->trial)
		daemon_tell(&job->site,
			    json_pack("{ss ss? ss ss}", "verb", "not_started", "id", job->id,
				      "name", name, "why", why),
			    GIVE_UP_MS);
}

bool job_asks_again(struct job *job, int *ret, struct gq_error *error)
{
	struct gq_error cause;

	if (*ret != -EINPROGRESS && (*ret != -EHOSTDOWN || !job->options->has_wait))
		return false;
	cause = *error;
	if (gq_now_ms() >= job->deadline) {
		*ret = gq_fail(error, -ETIMEDOUT, "run gives up waiting: %s", cause.text);
		return false;
	}
	if (strncmp(cause.text, job->reason, sizeof(job->reason) - 1) != 0)
		print_error(0, "run waits: %s", cause.text);
	gq_format(job->reason, sizeof(job->reason), "%s", cause.text);
	poll(NULL, 0, SUBMIT_RETRY_MS);
	return true;
}

/* Tells the user that the job waits for @reason, unless that is the last reason again. */
static void reason_print(struct job *job, const char *reason)
{
	char notice[64];

	/* The one piece of news that is no reason is that somebody is cancelling the job. */
	gq_format(notice, sizeof(notice), "job %s is being ended", job->id);
	if (text_after(reason, notice))
		print_error(0, "%s", reason);
	else if (*reason && strcmp(reason, job->reason) != 0)
		print_error(0, "job %s waits for %s%s", job->id, reason, job->options->narrowed_by);
	gq_format_clean(job->reason, sizeof(job->reason), "%s", reason);
}

/* With --detach, lets the caller go on. Returns 0, or -EIO and a message. */
static int job_detach(const struct job *job, struct gq_error *error)
{
	const char *command = field_text(job->reply, "command");

	return detach_finish(&job->site, job->id ?: "?", command, error) ? -EIO : 0;
}

static int job_time_out(const struct job *job, struct gq_error *error)
{
	const char *reason = *job->reason ? job->reason : "the daemon";
	struct gq_error why;

	gq_error_set(&why, "its time ran out while it waited for %s", reason);
	job_give_up(job, why.text);
	return gq_fail(error, -ETIMEDOUT, "job %s gives up waiting for %s", job->id, reason);
}

/*
 * Waits while the job is queued. If the daemon goes down we wait for it too, because the next
 * daemon keeps the job's place in the queue. Returns 0, or -errno and a message.
 */
static int job_wait(struct job *job, struct gq_error *error)
{
	bool daemon_up = true, told = false;

	while (job_is(job, "waiting")) {
		const char *news = job->news ?: "";

		/* Whoever is killing us waits until we ask for news again. */
		if (!told && json_is_true(json_object_get(job->reply, "killed"))) {
			print_error(0, "%s", news);
			gq_format_clean(job->reason, sizeof(job->reason), "%s", news);
			told = true;
		}
		/* A new daemon has no news until it has judged the job, and may yet refuse it. */
		if (*news && job_detach(job, error))
			return -EIO;
		if (job->options->wait_ms >= 0)
			reason_print(job, daemon_up ? news : "the daemon, which is down");
		if (gq_now_ms() >= job->deadline)
			return job_time_out(job, error);
		if (job->fd < 0)
			job_subscribe(job);
		if (job->fd >= 0 &&
		    gq_wait_readable(job->fd,
				     (int64_t)min_u64(job->deadline, gq_now_ms() + WAIT_STEP_MS)))
			continue;
		daemon_up = job->fd >= 0 && job_receive(job);
		if (daemon_up)
			continue;
		poll(NULL, 0, RETRY_MS);
		daemon_up = !job_request(job, NULL);
	}
	return 0;
}

static void news_print(const struct job *job)
{
	const char *news = job->news ?: "";

	while (*news) {
		size_t len = strcspn(news, "\n");

		print_error(0, "%.*s", (int)len, news);
		news += len + !!news[len];
	}
}

int job_request_start(struct job *job, struct gq_error *error)
{
	int ret;

	do
		ret = job_request(job, error);
	while (job_asks_again(job, &ret, error));
	if (ret)
		return ret == -ETIMEDOUT ? ret : -EIO;
	site_warn_of_mismatch(&job->site, job->reply);
	daemon_print_warnings(job->reply);

	while (job_is(job, "waiting")) {
		ret = job_wait(job, error);
		if (ret)
			return ret;
		/*
		 * If we were stopped while we waited, the job may have been ended since. A refusal
		 * is final, and a new daemon would take the request for a new job.
		 */
		if (job_is(job, "running"))
			job_request(job, NULL);
	}
	if (!job_is(job, "running") || json_is_true(json_object_get(job->reply, "ended")))
		return gq_fail(error, -ENOSPC, "%s%s", job->news ?: "the job was refused",
			       job->options->narrowed_by);
	if (job_detach(job, error))
		return -EIO;
	if (*job->reason)
		print_error(0, "job %s starts", job->id);
	news_print(job);
	return 0;
}

uint64_t job_cap(const struct job *job)
{
	return json_is_integer(json_object_get(job->reply, "max")) ?
		       (uint64_t)field_number(job->reply, "max") :
		       GQ_UNLIMITED;
}

int job_listen(struct job *job, bool readable)
{
	if (readable && !job_receive(job))
		return -1;
	if (readable)
		news_print(job);
	if (job->fd < 0)
		job_subscribe(job);
	return job->fd < 0 ? -1 : job->fd;
}

void job_release(struct job *job)
{
	if (job->fd >= 0)
		close(job->fd);
	json_decref(job->reply);
}
