/* SPDX-License-Identifier: MIT */
/*
 * We add a new entry at the end. glibc overlooks comments that lie far into the file, so text put
 * before them could turn a disabled entry on.
 */
#include "ctl/cli/setup/preload_list.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/site/site.h"
#include "ctl/cli/common/edit_file.h"

/* A file that does not exist yet cannot be locked, so somebody else may create it first. */
#define ATTEMPTS 3

static void append(struct gq_file *result, const char *data, size_t len)
{
	memcpy(result->data + result->len, data, len);
	result->len += len;
	result->data[result->len] = '\0';
}

/*
 * Drops one separator along with a removed entry, or the line break if the entry was alone on its
 * line. @result is the result so far, and @next is the character after the entry. Returns 1 if the
 * caller is to skip @next, and otherwise 0.
 */
static size_t separator_drop(struct gq_file *result, char next)
{
	bool starts_line = !result->len || result->data[result->len - 1] == '\n';

	if (next && strchr(starts_line ? GQ_PRELOAD_SEPARATORS : " \t:", next))
		return 1;
	if (!starts_line && next != '#')
		result->len--;
	return 0;
}

int preload_list_rewrite(const struct gq_file *list, const char *entry, struct gq_file *result)
{
	struct gq_preload_span span;
	size_t done = 0;

	*result = (struct gq_file){ .data = malloc(list->len + strlen(entry ?: "") +
						   sizeof("\n\n")) };
	if (!result->data)
		return -ENOMEM;
	while (gq_preload_list_next(list, done, &span)) {
		append(result, list->data + done, span.start - done);
		done = span.end;
		if (entry)
			append(result, entry, strlen(entry));
		else
			done += separator_drop(result, list->data[done]);
		entry = NULL;
	}
	append(result, list->data + done, list->len - done);
	if (!entry)
		return 0;
	if (result->len && result->data[result->len - 1] != '\n')
		append(result, "\n", 1);
	append(result, entry, strlen(entry));
	append(result, "\n", 1);
	return 0;
}

/* Removes the file if the list is blank, unless the file is a symbolic link or a mount point. */
static int list_save(struct edit_file *edit_file, const struct gq_file *result,
		     struct gq_error *error)
{
	struct stat st;

	if (strspn(result->data, GQ_PRELOAD_SEPARATORS) == result->len &&
	    !lstat(GQ_PRELOAD_FILE, &st) && S_ISREG(st.st_mode) && !unlink(GQ_PRELOAD_FILE))
		return 0;
	return edit_file_replace(edit_file, result, error);
}

static int list_edit(const char *entry, struct gq_error *error)
{
	struct gq_file result;
	struct edit_file edit_file;
	int ret = edit_file_open(&edit_file, GQ_PRELOAD_FILE, true, error);

	if (ret)
		return ret;
	if (preload_list_rewrite(&edit_file.file, entry, &result))
		ret = gq_fail_errno(error, GQ_PRELOAD_FILE);
	else if (result.len != edit_file.file.len ||
		 memcmp(result.data, edit_file.file.data, result.len) != 0)
		ret = list_save(&edit_file, &result, error) ?: 1;
	free(result.data);
	edit_file_close(&edit_file);
	return ret;
}

int preload_list_set(const char *entry, struct gq_error *error)
{
	int ret = -EAGAIN;

	for (int i = 0; i < ATTEMPTS && ret == -EAGAIN; i++)
		ret = list_edit(entry, error);
	return ret;
}
