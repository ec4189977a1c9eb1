/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/nvml/child.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/os/clock.h"
#include "core/os/socket.h"
#include "ctl/daemon/base/settings.h"
#include "ctl/daemon/loop/loop.h"
#include "ctl/daemon/nvml/reader.h"
#include "ctl/daemon/state/gpu.h"

/*
 * A child that is stuck in the driver survives SIGKILL. Once this many are stuck, we start no more.
 */
#define CHILDREN_MAX 4
#define EXIT_WAIT_MS 1000

struct child {
	sd_event_source *source; /* on the child's socket; NULL after end of file */
	pid_t pid;
	int64_t kill_at; /* set when the child is released */
};

static struct {
	struct child children[CHILDREN_MAX], *current;
	void (*done)(const struct sample *sample); /* NULL unless a sample is owed */
	size_t received;
	struct sample sample;
} nvml;

static void answer_deliver(void)
{
	void (*done)(const struct sample *sample) = nvml.done;

	nvml.done = NULL;
	if (done)
		done(&nvml.sample);
}

static void child_ended(struct child *child)
{
	child->source = sd_event_source_unref(child->source);
	if (child != nvml.current)
		return;
	nvml.current = NULL;
	gq_error_set(&nvml.sample.error, "it crashed");
	answer_deliver();
}

static int child_readable(sd_event_source *source, int fd, uint32_t events, void *arg)
{
	char unwanted[4096];
	bool wanted = arg == nvml.current && nvml.done;
	ssize_t len = wanted ? read(fd, (char *)&nvml.sample + nvml.received,
				    sizeof(nvml.sample) - nvml.received) :
			       read(fd, unwanted, sizeof(unwanted));

	if (len <= 0) {
		child_ended(arg);
	} else if (wanted) {
		/*
		 * The size depends on use_count, which is the last sample's until the new value
		 * arrives. That is harmless, because even an empty sample includes use_count.
		 */
		nvml.received += len;
		if (nvml.received >= sample_size(&nvml.sample))
			answer_deliver();
	}
	return 0;
}

/* Reaps @child if it has exited. Until then its slot is taken, and its pid cannot be reused. */
static bool child_is_gone(struct child *child)
{
	if (child->pid && !child->source && waitpid(child->pid, NULL, WNOHANG))
		child->pid = 0;
	return !child->pid;
}

static int child_start(void)
{
	struct gq_command command = {
		/* An upgrade may have put a binary with another struct sample at our path. */
		.path = "/proc/self/exe",
		.argv = (const char *[]){ program_invocation_name, NVML_READER_OPTION, NULL },
		.streams = { GQ_STREAM_NULL, STDOUT_FILENO, settings_child_stderr() },
		.detached = true,
	};
	struct child *child = nvml.children;
	int ends[2], ret;

	while (!child_is_gone(child))
		if (++child == nvml.children + CHILDREN_MAX)
			return -EBUSY;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return -errno;
	command.streams[STDIN_FILENO] = ends[1];
	ret = loop_add_fd(&child->source, ends[0], child_readable, child);
	if (!ret)
		ret = gq_command_start(&command);
	close(ends[1]);
	if (ret < 0) {
		child->source = sd_event_source_unref(child->source);
		return ret;
	}
	child->pid = ret;
	nvml.current = child;
	return 0;
}

int nvml_child_ask(void (*done)(const struct sample *sample))
{
	int ret = nvml.current ? 0 : child_start();
	struct gpu *gpus[GQ_GPUS_MAX];
	gq_gpu_mask by_process = ~(gq_gpu_mask)0;

	/* A GPU that we do not know yet is asked too, since it may have processes from the roster.
	 */
	for (unsigned int i = gpus_list(gpus); i--;)
		if (gpus[i]->work.unwanted)
			by_process &= ~gq_gpu_bit(gpus[i]->index);
	if (nvml.current)
		ret = gq_socket_send(sd_event_source_get_io_fd(nvml.current->source), &by_process,
				     sizeof(by_process), -1);
	if (ret)
		return ret;
	nvml.received = 0;
	nvml.done = done;
	return 0;
}

bool nvml_child_is_running(void)
{
	return nvml.current;
}

void nvml_child_release(void)
{
	if (!nvml.current)
		return;
	shutdown(sd_event_source_get_io_fd(nvml.current->source), SHUT_WR);
	nvml.current->kill_at = gq_now_ms() + EXIT_WAIT_MS;
	nvml.current = NULL;
	nvml.done = NULL;
}

void nvml_child_tick(void)
{
	for (struct child *child = nvml.children; child < nvml.children + CHILDREN_MAX; child++)
		if (!child_is_gone(child) && child != nvml.current && gq_now_ms() >= child->kill_at)
			kill(child->pid, SIGKILL);
}
