/* SPDX-License-Identifier: MIT */
#include "core/os/title.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/os/task.h"
#include "core/util/text.h"

/* A script is named within this much of its command line. */
#define ARGUMENTS_SIZE 4096

/* Of a command line that is one string, only this much is looked at. */
#define LINE_SIZE 512

/* In a sentence, a notebook's title that is longer than this loses the beginning of its path. */
#define BRIEF_NOTEBOOK_MAX 56

/* A pool's worker may be the child of a fork server, which may be the child of another worker. */
#define POOL_DEPTH_MAX 8

#define UUID_LEN 36

/* The arguments that have not been looked at yet. */
struct words {
	const char *next, *end;
};

/* Returns the next argument that is not empty, or NULL. */
static const char *word_take(struct words *words)
{
	const char *word;

	while (words->next < words->end && !*words->next)
		words->next++;
	if (words->next >= words->end)
		return NULL;
	word = words->next;
	words->next += strlen(word);
	return word;
}

static bool starts_with(const char *word, const char *start)
{
	return !strncmp(word, start, strlen(start));
}

/* Returns the last part of @path, with any slash that ends it. */
static const char *last_part(const char *path)
{
	const char *last = path;

	for (const char *at = path; *at; at++)
		if (at[0] == '/' && at[1] && at[1] != '/')
			last = at + 1;
	return last;
}

static bool is_python(const char *program)
{
	const char *name = starts_with(program, "python") ? "python" : "pypy";

	return starts_with(program, name) &&
	       !program[strlen(name) + strspn(program + strlen(name), "0123456789.dmt")];
}

/* An option's value or an address is no script, however it ends. */
static bool is_script(const char *word)
{
	/* An array of pointers would be relocated in every program that loads the shim. */
	static const char endings[][8] = { ".py", ".jl", ".R",   ".lua",
					   ".js", ".sh", ".jar", ".ipynb" };
	const char *dot = strrchr(word, '.');

	for (size_t i = 0; dot && i < ARRAY_SIZE(endings); i++)
		if (!strcmp(dot, endings[i]))
			return *word != '-' && !strchr(last_part(word), '=') &&
			       !strstr(word, "://");
	return false;
}

/* Adds the first of @words that is a script, as in "torchrun --standalone train.py". */
static void script_add(struct gq_text *text, struct words *words)
{
	for (const char *word; (word = word_take(words));) {
		/* With a space, it may be a whole command, as after "sh -c". */
		if (is_script(word) && !strpbrk(word, " \t\n")) {
			gq_text_add(text, " %s", last_part(word));
			return;
		}
	}
}

/*
 * Passes over Python's own options, and returns what it runs, or NULL. Sets *@kind to 'c' for code,
 * to 'm' for a module, and otherwise to 0. Options can be joined, as in "-uXdev" and "-umpdb".
 */
static const char *python_target(struct words *words, char *kind)
{
	const char *word;

	*kind = 0;
	while ((word = word_take(words)) && *word == '-') {
		const char *option = word[1] == '-' ? NULL : strpbrk(word, "cmWX");

		if (!word[1])
			return NULL;
		if (!strcmp(word, "--check-hash-based-pycs"))
			word_take(words);
		if (!option)
			continue;
		word = option[1] ? option + 1 : word_take(words);
		if (*option == 'c' || *option == 'm') {
			*kind = *option;
			break;
		}
	}
	return word;
}

static bool is_pool_worker(const char *target)
{
	return starts_with(target, "from multiprocessing.") ||
	       starts_with(target, "joblib.externals.loky.") || starts_with(target, "loky.");
}

/* Jupyter and VS Code both start ipykernel_launcher, and older kernel files name ipykernel. */
static bool is_kernel(const char *name)
{
	return starts_with(name, "ipykernel_launcher") || !strcmp(name, "ipykernel") ||
	       !strcmp(name, "xpython_launcher");
}

/* Whatever its language, Jupyter Server gives a kernel the connection file kernel-UUID.json. */
static bool has_connection_file(struct words words)
{
	for (const char *word; (word = word_take(&words));) {
		const char *name = last_part(word);
		const char *id = starts_with(name, "kernel-") ? name + strlen("kernel-") : "";

		if (strspn(id, "0123456789abcdef-") == UUID_LEN && !strcmp(id + UUID_LEN, ".json"))
			return true;
	}
	return false;
}

/*
 * Jupyter Server sets JPY_SESSION_NAME to the notebook's whole path. Where it is relative, the
 * kernel has been started in the notebook's folder. A path that is too long loses its beginning.
 */
static void notebook_print(const struct gq_title_source *source, struct gq_text *text)
{
	const char *name = source->notebook ?: "", *folder = source->folder ?: "", *tail;
	size_t room = GQ_TITLE_SIZE - sizeof(GQ_TITLE_NOTEBOOK " ...");
	char path[GQ_TITLE_SIZE + NAME_MAX + 1];

	folder += sub_floor(strlen(folder), GQ_TITLE_SIZE);
	if (*name == '/')
		gq_format(path, sizeof(path), "%s", name + sub_floor(strlen(name), GQ_TITLE_SIZE));
	else
		gq_format(path, sizeof(path), "%s%s%s", folder,
			  *name && *folder && folder[1] ? "/" : "", last_part(name));
	tail = path + sub_floor(strlen(path), room);
	while (tail > path && (*tail & 0xc0) == 0x80)
		tail++;
	gq_text_add(text, GQ_TITLE_NOTEBOOK "%s%s%s", *path ? " " : "", tail > path ? "..." : "",
		    tail);
}

static void python_print(const char *program, struct words *words,
			 const struct gq_title_source *source, struct gq_text *text)
{
	char kind;
	const char *target = python_target(words, &kind);

	if (!target) {
		gq_text_add(text, "%s", program);
	} else if (is_pool_worker(target)) {
		return;
	} else if (kind == 'c') {
		gq_text_add(text, "%s -c", program);
	} else if (is_kernel(last_part(target))) {
		notebook_print(source, text);
	} else {
		gq_text_add(text, "%s %s%s", program, kind ? "-m " : "", last_part(target));
		if (kind || !is_script(target))
			script_add(text, words);
	}
}

static struct gq_title title_of_words(struct words words, const struct gq_title_source *source)
{
	const char *program = last_part(word_take(&words) ?: "");
	struct gq_text text = GQ_TEXT(2 * GQ_TITLE_SIZE);
	struct gq_title title = { "" };

	if (has_connection_file(words)) {
		notebook_print(source, &text);
	} else if (is_python(program)) {
		python_print(program, &words, source, &text);
	} else {
		gq_text_add(&text, "%s", program);
		if (!is_script(program))
			script_add(&text, &words);
	}
	gq_text_shorten(title.str, text.buf, sizeof(title.str));
	return title;
}

/* Copies @line to @buf as separate words. */
static struct words line_split(const char *line, char buf[LINE_SIZE])
{
	size_t len = 0;

	for (; line[len] && len < LINE_SIZE - 1; len++)
		buf[len] = (char)(line[len] == ' ' ? '\0' : line[len]);
	buf[len] = '\0';
	return (struct words){ buf, buf + len };
}

struct gq_title gq_title_of_line(const char *line)
{
	char buf[LINE_SIZE];

	return title_of_words(line_split(line, buf), &(struct gq_title_source){ 0 });
}

/*
 * A process that has named itself has its whole command line in one argument. Some only repeat
 * their arguments there, so we keep the words up to the first that looks like an option or a value.
 */
static struct gq_title title_of_own_words(const char *line, const struct gq_title_source *source)
{
	char buf[LINE_SIZE];
	struct words words = line_split(line, buf), all = words;
	const char *word = word_take(&words) ?: "";
	struct gq_text text = GQ_TEXT(2 * GQ_TITLE_SIZE);
	struct gq_title title = { "" };

	if (is_python(last_part(word)) || is_script(word))
		return title_of_words(all, source);
	gq_text_add(&text, "%s", *word == '/' ? last_part(word) : word);
	while ((word = word_take(&words)) && *word != '-' && !strpbrk(word, "=@"))
		gq_text_add(&text, " %s", word);
	gq_text_shorten(title.str, text.buf, sizeof(title.str));
	return title;
}

struct gq_title gq_title_make(const struct gq_title_source *source)
{
	struct words words = { source->arguments, source->arguments + source->len }, rest = words;
	const char *first = word_take(&rest);

	if (first && strchr(first, ' ') && !word_take(&rest))
		return title_of_own_words(first, source);
	return title_of_words(words, source);
}

/* Reads the title of the process whose folder in /proc is @name. */
static struct gq_title title_read(const char *name, const char *notebook)
{
	/* These are on the heap, because the shim may be in a thread with a small stack. */
	char *arguments = calloc(1, ARGUMENTS_SIZE + PATH_MAX);
	struct gq_title title = { "" };
	AUTO_CLOSE int fd = -1;
	char path[64], *folder;
	ssize_t len;

	if (!arguments)
		return title;
	gq_format(path, sizeof(path), "/proc/%s/cmdline", name);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	len = fd >= 0 ? read(fd, arguments, ARGUMENTS_SIZE - 1) : 0;
	folder = arguments + ARGUMENTS_SIZE;
	gq_format(path, sizeof(path), "/proc/%s/cwd", name);
	if (readlink(path, folder, PATH_MAX - 1) < 0)
		folder = NULL;
	if (len > 0)
		title = gq_title_make(
			&(struct gq_title_source){ arguments, len, folder, notebook });
	free(arguments);
	return title;
}

struct gq_title gq_title_of_self(void)
{
	return title_read("self", secure_getenv("JPY_SESSION_NAME"));
}

/* Returns the parent of @pid if both run as the same user, and otherwise 0. */
static pid_t parent_of_same_user(pid_t pid)
{
	struct gq_task stat;
	uid_t own, parents;

	if (gq_task_stat(pid, &stat) || stat.state == 'Z' || gq_task_real_uid(pid, &own) ||
	    gq_task_real_uid(stat.parent, &parents) || own != parents)
		return 0;
	return stat.parent;
}

struct gq_title gq_title_of_task(pid_t pid)
{
	struct gq_title title = { "" };

	for (int depth = 0; depth < POOL_DEPTH_MAX && pid; depth++) {
		char name[16];

		gq_format(name, sizeof(name), "%d", pid);
		title = title_read(name, NULL);
		pid = *title.str ? 0 : parent_of_same_user(pid);
	}
	return title;
}

bool gq_title_is_notebook(const char *title)
{
	return starts_with(title, GQ_TITLE_NOTEBOOK " ");
}

struct gq_brief_title gq_title_brief(const char *title)
{
	const char *tail = gq_title_is_notebook(title) ? strchr(title, '/') : NULL;
	struct gq_text text = GQ_TEXT(GQ_TITLE_SIZE);
	struct gq_brief_title brief;

	if (tail && strlen(title) > BRIEF_NOTEBOOK_MAX) {
		while (strlen(tail) + strlen(GQ_TITLE_NOTEBOOK " ...") > BRIEF_NOTEBOOK_MAX &&
		       tail + 1 < last_part(tail))
			tail = strchr(tail + 1, '/');
		gq_text_add(&text, GQ_TITLE_NOTEBOOK " ...%s", tail);
	}
	gq_text_shorten(brief.str, text.len ? text.buf : title, sizeof(brief.str));
	return brief;
}
