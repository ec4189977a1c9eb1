/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/owner/titles.h"

#include <stdlib.h>
#include <string.h>

#include "core/os/clock.h"
#include "core/os/task.h"

#define READS_MAX 256
#define ENDED_MAX 256

/* Each user has a ring of their own, so that one user's many programs push out nobody else's. */
struct ended_titles {
	struct titled_task {
		struct gq_task_id id;
		struct gq_title title;
	} tasks[ENDED_MAX];
	size_t next;
};

/* These belong to the reader's thread while it runs. */
static struct titled_task reads[READS_MAX];
static size_t read_count;

static struct gq_task_id id_of(const struct process *process)
{
	return (struct gq_task_id){ process->task.pid, process->task.start };
}

/* The pseudo user of containers stands for many people. */
bool titles_are_open(const struct user *viewer, const struct user *owner)
{
	return !viewer->identity.user.id ||
	       (viewer == owner && owner->identity.user.id != GQ_CONTAINERS_ID);
}

/* A name that a process has given itself with prctl() says more than its bare program. */
static const char *title_of(const struct process *process)
{
	const char *title = process->title.text.str, *command = process->command;

	if (*title && !strchr(title, ' ') && strncmp(title, command, strlen(command)) != 0)
		return command;
	return title;
}

const char *title_for(const struct user *viewer, const struct process *process)
{
	return *title_of(process) && titles_are_open(viewer, process->user) ? title_of(process) :
									      NULL;
}

const char *title_find(const struct user *viewer, struct gq_task_id id)
{
	const struct process *process = process_find_dead_or_alive(id.pid, id.start);
	struct user *user;

	if (process)
		return title_for(viewer, process);
	list_for_each(user, &users, node) {
		if (!user->ended_titles || !titles_are_open(viewer, user_person(user)))
			continue;
		for (size_t i = 0; id.pid && i < ENDED_MAX; i++)
			if (gq_task_id_equal(user->ended_titles->tasks[i].id, id))
				return user->ended_titles->tasks[i].title.str;
	}
	return NULL;
}

void title_take_from_page(struct process *process)
{
	char text[GQ_TITLE_SIZE];

	for (size_t i = 0; i < sizeof(text); i++)
		text[i] = gq_peek(process->ledger.page->title[i]);
	if (!*text) {
		process->title.command[0] = '\0';
		titles_read();
		return;
	}
	gq_text_copy(process->title.text.str, text, sizeof(text));
	memcpy(process->title.command, process->command, sizeof(process->command));
}

void title_remember(const struct process *process)
{
	struct user *login = process->login;
	struct ended_titles *ended;

	if (!login || !*process->title.text.str)
		return;
	ended = login->ended_titles = login->ended_titles ?: calloc(1, sizeof(*ended));
	if (!ended)
		return;
	ended->tasks[ended->next].id = id_of(process);
	gq_text_copy(ended->tasks[ended->next].title.str, title_of(process), GQ_TITLE_SIZE);
	ended->next = (ended->next + 1) % ENDED_MAX;
}

static bool reader_prepare(struct worker *worker)
{
	struct process *process;

	read_count = 0;
	list_for_each(process, &processes, node) {
		if (process->dead || !strcmp(process->title.command, process->command))
			continue;
		if (read_count == READS_MAX)
			break;
		memcpy(process->title.command, process->command, sizeof(process->command));
		reads[read_count++].id = id_of(process);
	}
	return read_count;
}

static void reader_run(struct worker *worker)
{
	for (struct titled_task *task = reads; task < reads + read_count; task++) {
		struct gq_task stat;

		task->title = gq_title_of_task(task->id.pid);
		/* The pid may have gone to another user's process before we read it. */
		if (gq_task_stat(task->id.pid, &stat) || stat.start != task->id.start)
			task->title.str[0] = '\0';
	}
}

static void reader_done(struct worker *worker, bool ran)
{
	for (const struct titled_task *task = reads; task < reads + read_count; task++) {
		struct process *process = process_find(task->id.pid, task->id.start);

		if (process && !ran)
			process->title.command[0] = '\0';
		if (!process || !ran || !*task->title.str)
			continue;
		/* The shim knows the name of a notebook, where we find only its folder. */
		if (!gq_title_is_notebook(process->title.text.str) ||
		    !gq_title_is_notebook(task->title.str))
			process->title.text = task->title;
	}
	if (ran && read_count == READS_MAX)
		worker_request(worker);
}

static struct worker reader = { .prepare = reader_prepare, .run = reader_run, .done = reader_done };

void titles_read(void)
{
	worker_request(&reader);
}

bool titles_are_pending(int64_t timeout_ms)
{
	return reader.running && gq_now_ms() - reader.started_at < timeout_ms;
}
