/* SPDX-License-Identifier: MIT */
#include "core/site/policy_file.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/os/file.h"

/* What gq_texts_read_beside() hands to its visitor. */
struct reading {
	const char *path;
	struct gq_texts *texts;
	struct gq_error *error;
};

struct gq_path gq_policy_folder(const char *path)
{
	struct gq_path folder;
	struct gq_text text = gq_text_on(folder.str, sizeof(folder.str));

	gq_folder_print(path, &text);
	return folder;
}

struct gq_path gq_fragment_path(const char *path, const char *name)
{
	struct gq_path fragment;

	if (name)
		gq_format(fragment.str, sizeof(fragment.str), "%s/%s", gq_policy_folder(path).str,
			  name);
	else
		gq_format(fragment.str, sizeof(fragment.str), "%s", path);
	return fragment;
}

bool gq_is_fragment_name(const char *name)
{
	return *name != '.' && !strcmp(strrchr(name, '.') ?: "", ".ini");
}

/*
 * Whoever can make the folder can also replace the main file beside it, unless the sticky bit
 * forbids that. So only a sticky parent calls for a look at the owner.
 */
bool gq_folder_is_foreign(const char *path, struct gq_error *warning)
{
	struct gq_path folder = gq_policy_folder(path), above = folder;
	struct stat st, parent, policy;

	if (lstat(folder.str, &st) || stat(dirname(above.str), &parent) ||
	    !(parent.st_mode & S_ISVTX) || !st.st_uid || st.st_uid == parent.st_uid)
		return false;
	if (st.st_uid == (lstat(path, &policy) ? geteuid() : policy.st_uid))
		return false;
	gq_fail(warning, 0, "%s is ignored, because it belongs to uid %u and the policy does not",
		folder.str, st.st_uid);
	return true;
}

static int entry_is_fragment(const struct dirent *entry)
{
	return gq_is_fragment_name(entry->d_name);
}

/* Unlike alphasort(), this gives the same order in every locale. */
static int entry_compare(const struct dirent **a, const struct dirent **b)
{
	return strcmp((*a)->d_name, (*b)->d_name);
}

/* Whether @path is a link that leads nowhere. Its target may be on a disk that is not mounted. */
static bool is_dangling(const char *path)
{
	struct stat st;

	return stat(path, &st) && !lstat(path, &st);
}

static int dangling_fail(const char *path, struct gq_error *error)
{
	return gq_fail(error, -ENOENT, "%s: the link leads nowhere", path);
}

int gq_fragments_visit(const char *path, int (*visit)(void *arg, const char *fragment), void *arg,
		       struct gq_error *error)
{
	struct gq_path folder = gq_policy_folder(path);
	struct dirent **entries;
	int count = scandir(folder.str, &entries, entry_is_fragment, entry_compare);
	int ret = count < 0 ? -errno : 0;
	bool foreign;

	if (ret == -ENOTDIR || (ret == -ENOENT && !is_dangling(folder.str)))
		return 0;
	/* This comes after the listing, or the folder could be planted between the two. */
	foreign = gq_folder_is_foreign(path, NULL);
	if (ret && foreign)
		return 0;
	if (ret == -ENOENT)
		return dangling_fail(folder.str, error);
	if (ret)
		return gq_fail(error, ret, "%s: %s", folder.str, strerror(-ret));

	for (int i = 0; i < count; i++) {
		if (!ret && !foreign)
			ret = visit(arg, gq_fragment_path(path, entries[i]->d_name).str);
		free(entries[i]);
	}
	free(entries);
	return ret;
}

/* Returns the place in @texts of the fragment @name, or the place where it belongs. */
static size_t place_of(const struct gq_texts *texts, const char *name)
{
	size_t at = name ? 1 : 0;

	while (name && at < texts->count && strcmp(texts->list[at].name, name) < 0)
		at++;
	return at;
}

const struct gq_file *gq_texts_find(const struct gq_texts *texts, const char *name)
{
	size_t at = place_of(texts, name);

	if (at >= texts->count || (name && strcmp(texts->list[at].name, name) != 0))
		return NULL;
	return &texts->list[at].file;
}

static int text_insert(struct gq_texts *texts, const char *path, const char *name,
		       struct gq_error *error)
{
	struct gq_named_text *at = &texts->list[place_of(texts, name)];
	char *copy;

	if (texts->count == GQ_POLICY_FILES_MAX)
		return gq_fail(error, -EFBIG, "%s: there are more than %d .ini files",
			       gq_policy_folder(path).str, GQ_POLICY_FILES_MAX - 1);
	copy = name ? strdup(name) : NULL;
	if (name && !copy)
		return gq_fail_errno(error, "%s", path);
	memmove(at + 1, at, (texts->list + texts->count++ - at) * sizeof(*at));
	*at = (struct gq_named_text){ .name = copy };
	return 0;
}

int gq_texts_put(struct gq_texts *texts, const char *path, const char *name, struct gq_file file,
		 struct gq_error *error)
{
	int ret = gq_texts_find(texts, name) ? 0 : text_insert(texts, path, name, error);
	struct gq_file *slot;

	if (ret) {
		free(file.data);
		return ret;
	}
	slot = &texts->list[place_of(texts, name)].file;
	free(slot->data);
	*slot = file;
	if (gq_texts_len(texts) > GQ_POLICY_SIZE_MAX)
		return gq_fail(error, -EFBIG, "%s: with this file, the policy is larger than 4 MiB",
			       gq_fragment_path(path, name).str);
	return 0;
}

bool gq_texts_have(const struct gq_texts *texts, const struct gq_named_text *text)
{
	const struct gq_file *file = gq_texts_find(texts, text->name);

	return file && file->len == text->file.len &&
	       !memcmp(file->data, text->file.data, file->len);
}

void gq_texts_release(struct gq_texts *texts)
{
	for (size_t i = 0; i < texts->count; i++) {
		free(texts->list[i].name);
		free(texts->list[i].file.data);
	}
	texts->count = 0;
}

static int fragment_read(void *arg, const char *fragment)
{
	const struct reading *reading = arg;
	struct gq_file file;
	struct stat st;
	int ret;

	if (!stat(fragment, &st) && !S_ISREG(st.st_mode))
		return 0;
	ret = gq_file_read(fragment, GQ_POLICY_SIZE_MAX, &file, reading->error);
	/* Unless it is a link, a missing file has been removed since the folder was listed. */
	if (ret == -ENOENT)
		return is_dangling(fragment) ? dangling_fail(fragment, reading->error) : 0;
	if (ret)
		return ret;
	return gq_texts_put(reading->texts, reading->path, strrchr(fragment, '/') + 1, file,
			    reading->error);
}

int gq_texts_read_beside(const char *path, struct gq_file main_file, struct gq_texts *texts,
			 struct gq_error *error)
{
	texts->list[0] = (struct gq_named_text){ .file = main_file };
	texts->count = 1;
	return gq_fragments_visit(path, fragment_read, &(struct reading){ path, texts, error },
				  error);
}

int gq_texts_read(const char *path, struct gq_texts *texts, struct gq_error *error)
{
	struct gq_file main_file;
	int ret = gq_file_read(path, GQ_POLICY_SIZE_MAX, &main_file, error);

	texts->count = 0;
	return ret ?: gq_texts_read_beside(path, main_file, texts, error);
}

int gq_policy_load(const char *path, struct gq_policy **policy, struct gq_error *error)
{
	struct gq_texts texts;
	int ret = gq_texts_read(path, &texts, error);

	if (!ret)
		ret = gq_policy_parse_all(path, &texts, policy, error);
	gq_texts_release(&texts);
	return ret;
}
