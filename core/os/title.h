/* SPDX-License-Identifier: MIT */
/*
 * A *title* is the name by which a user tells their processes apart, where the kernel calls them
 * all "python3":
 *
 *   python3 -u a/b/finetune.py --lr 3      python3 finetune.py
 *   python3 -m pkg.mod --lr 3              python3 -m pkg.mod
 *   python3 -c CODE                        python3 -c
 *   python3 -m ipykernel_launcher -f FILE  notebook /home/alice/thesis/plots.ipynb
 *
 * It has the program and its script, and no other argument, because those may be passwords. It is
 * clean text, and is for the eyes of its user and root alone.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define GQ_TITLE_SIZE 160

/* The title of a notebook's kernel starts with this. */
#define GQ_TITLE_NOTEBOOK "notebook"

struct gq_title {
	char str[GQ_TITLE_SIZE]; /* "" if it is not known */
};

/* What a title is made from. */
struct gq_title_source {
	const char *arguments; /* each ends in NUL, as in /proc/PID/cmdline */
	size_t len;
	const char *folder;   /* the working folder, or NULL */
	const char *notebook; /* the value of JPY_SESSION_NAME, or NULL */
};

/* Returns "" for a worker of a Python pool, whose command line says nothing of what it works on. */
struct gq_title gq_title_make(const struct gq_title_source *source);

/* Returns the title of a command whose arguments have been joined by spaces. */
struct gq_title gq_title_of_line(const char *line);

/* Returns the title of the calling process, or "" for a pool's worker. */
struct gq_title gq_title_of_self(void);

/*
 * Returns the title of @pid, which for a pool's worker is that of the process that started the
 * pool. This can block for good; see task.c.
 */
struct gq_title gq_title_of_task(pid_t pid);

bool gq_title_is_notebook(const char *title);

struct gq_brief_title {
	char str[80];
};

/* Returns @title, cut to stand inside a sentence. A notebook keeps the end of its path. */
struct gq_brief_title gq_title_brief(const char *title);
