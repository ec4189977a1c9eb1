/* SPDX-License-Identifier: MIT */
#include "ctl/cli/policy/rewrite.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "core/policy/ini.h"
#include "core/site/policy_file.h"
#include "core/users/lookup.h"
#include "ctl/cli/common/edit_file.h"
#include "ctl/cli/common/which_daemon.h"

#define TRIES 8 /* while an editor, which takes no lock, keeps changing a file */

#define GRANTS_HEADING "; 'gpuquota grant' and 'gpuquota revoke' write this file.\n"

/* The own files, in the order in which they are locked. */
enum {
	MAIN,
	GRANTS,
	OWN_FILES
};

struct own_file {
	const char *name; /* as in struct gq_named_text */
	struct gq_path path;
	bool used;     /* the change concerns the file */
	bool writable; /* we may write it, or make it */
	struct edit_file opened;
	struct gq_file text; /* the new text; its data is NULL if the file stays as it is */
};

/* One attempt at a change. */
struct rewrite {
	struct save *save;
	struct own_file files[OWN_FILES];
	struct own_file *target;   /* the file that gets the new values */
	struct gq_texts texts;     /* of the whole policy */
	struct gq_edit edit;       /* the change's edit, adapted to the target */
	struct gq_edit carried;    /* owns the values that @edit takes over from a running grant */
	struct gq_error old_error; /* why the policy did not parse before the edit, or "" */
};

static bool may_access(const char *path, int mode)
{
	return !faccessat(AT_FDCWD, path, mode, AT_EACCESS);
}

/* Returns 0 if a new grant can go into grants.ini, or else -errno with the reason. */
static int grants_file_check(const struct save *save, struct gq_error *why)
{
	struct gq_path folder = gq_policy_folder(save->site.policy), parent = folder;
	struct gq_path file = gq_fragment_path(save->site.policy, GQ_GRANTS_NAME);
	struct stat st;

	if (save->daemon_is_old)
		return gq_fail(why, -ENOTSUP,
			       "the running daemon is older than this tool, and does not read %s",
			       folder.str);
	if (gq_folder_is_foreign(save->site.policy, why))
		return -EPERM;
	if (lstat(folder.str, &st))
		return may_access(dirname(parent.str), W_OK | X_OK) ?
			       0 :
			       gq_fail_errno(why, "cannot make %s", folder.str);
	/* The last dot makes the call fail for anything but a folder. */
	if (!may_access(gq_fragment_path(save->site.policy, ".").str, W_OK | X_OK))
		return gq_fail_errno(why, "cannot write %s", folder.str);
	if (!may_access(file.str, W_OK) && errno != ENOENT)
		return gq_fail_errno(why, "cannot write %s", file.str);
	return 0;
}

static void files_choose(struct rewrite *rewrite)
{
	struct save *save = rewrite->save;
	struct own_file *files = rewrite->files;
	const char *path = save->site.policy;

	files[GRANTS].name = GQ_GRANTS_NAME;
	for (struct own_file *file = files; file < files + OWN_FILES; file++) {
		file->path = gq_fragment_path(path, file->name);
		file->writable = may_access(file->path.str, W_OK) || errno == ENOENT;
	}
	files[MAIN].used = true;
	save->why_in_main.text[0] = '\0';
	rewrite->target = &files[MAIN];
	if (!save->change->grant)
		return;
	files[GRANTS].used =
		may_access(files[GRANTS].path.str, F_OK) && !gq_folder_is_foreign(path, NULL);
	if (gq_edit_sets_any(&save->change->edit) && !grants_file_check(save, &save->why_in_main)) {
		rewrite->target = &files[GRANTS];
		files[GRANTS].used = true;
	}
}

/* Locks and reads the files. Whoever may write only one of the two gets no lock on the other. */
static int files_open(struct rewrite *rewrite, struct gq_error *error)
{
	struct own_file *files = rewrite->files;
	bool may_write_grants = files[GRANTS].used && files[GRANTS].writable;
	bool write = !rewrite->save->change->dry_run;
	int ret = edit_file_open(&files[MAIN].opened, rewrite->save->site.policy,
				 write && (files[MAIN].writable || !may_write_grants), error);

	if (ret)
		return ret;
	/* The last holder of the lock may have made grants.ini. */
	files_choose(rewrite);
	if (!files[GRANTS].used)
		return 0;
	ret = edit_file_open(&files[GRANTS].opened, files[GRANTS].path.str,
			     write && files[GRANTS].writable, error);
	files[GRANTS].opened.model = &files[MAIN].opened;
	return ret;
}

/* Fails if the missing policy once existed, since a new file would silently drop all its limits. */
static int missing_file_check(const struct gq_site *site, struct gq_error *error)
{
	char path[PATH_MAX];

	if (!site_state_file(site, GQ_STATE_POLICY, path))
		return 0;
	return gq_fail(error, -ENOENT, "%s is missing; put back its last good text from %s",
		       site->policy, path);
}

static int text_copy(const struct gq_file *text, struct gq_file *copy, struct gq_error *error)
{
	*copy = (struct gq_file){ malloc(text->len + 1), text->len, text->mode };
	if (!copy->data)
		return gq_fail(error, -ENOMEM, "out of memory");
	memcpy(copy->data, text->data, text->len + 1);
	return 0;
}

static int texts_read(struct rewrite *rewrite, struct gq_error *error)
{
	const struct edit_file *opened = &rewrite->files[MAIN].opened;
	const struct gq_site *site = &rewrite->save->site;
	struct gq_error cause;
	struct gq_file copy;
	int ret = opened->fd < 0 ? missing_file_check(site, error) : 0;

	if (!ret)
		ret = text_copy(&opened->file, &copy, error);
	if (ret)
		return ret;
	ret = gq_texts_read_beside(site->policy, copy, &rewrite->texts, &cause);
	return ret ? gq_fail(error, ret, "nothing was changed: %s", cause.text) : 0;
}

/* Replaces *@policy with what the own files say without the others, or with NULL. */
static void own_parse(const struct rewrite *rewrite, struct gq_policy **policy)
{
	const struct gq_file *grants = gq_texts_find(&rewrite->texts, GQ_GRANTS_NAME);
	struct gq_texts own = { 1, { rewrite->texts.list[0] } };

	if (grants && rewrite->files[GRANTS].used)
		own.list[own.count++] = (struct gq_named_text){ (char *)GQ_GRANTS_NAME, *grants };
	gq_policy_put(*policy);
	*policy = NULL;
	gq_policy_parse_all(NULL, &own, policy, NULL);
}

/* Parses the policy as it is. One that does not parse is no failure, since the edit may mend it. */
static int before_parse(struct rewrite *rewrite, struct gq_error *error)
{
	struct save *save = rewrite->save;
	enum gq_loss loss;

	gq_policy_put(save->before);
	save->before = NULL;
	own_parse(rewrite, &save->own_before);
	if (gq_policy_parse_all(save->site.policy, &rewrite->texts, &save->before,
				&rewrite->old_error))
		return 0;
	/* The edit would be taken as a confirmation, and all other limits would be gone. */
	loss = gq_cover_loss(save->cover, gq_policy_cover(save->before, time(NULL)));
	if (loss)
		return gq_fail(error, -EINVAL,
			       "nothing was changed: %s has lost all its limits. Restore it as "
			       "'gpuquota status' says, or confirm it with 'gpuquota reload'",
			       gq_loss_place(loss, save->site.policy).str);
	/* Other names are left alone, because one that hangs must not stand in our way. */
	gq_for_each_policy_name(name, save->before)
		if (save_may_be_who(save, name))
			gq_name_look_up(name);
	gq_names_index(save->before);
	return 0;
}

/* Whether the policy's file of this @number is @file. */
static bool is_file(const struct rewrite *rewrite, size_t number, const struct own_file *file)
{
	return !strcmp(rewrite->texts.list[number].name ?: "", file->name ?: "");
}

/* Returns the section of the edited kind that starts in @file under @name, or NULL. */
static const struct gq_section *section_named(const struct rewrite *rewrite,
					      const struct own_file *file, const char *name)
{
	const struct gq_policy *policy = rewrite->save->before;
	const struct gq_section *section =
		gq_policy_section(policy, rewrite->edit.header.kind, name);

	for (; section; section = section->earlier)
		if (is_file(rewrite, gq_line_file(section->line), file))
			return section;
	return NULL;
}

/* Returns the edited section of @file, under any spelling, or NULL. */
static const struct gq_section *section_in(const struct rewrite *rewrite,
					   const struct own_file *file)
{
	const struct save *save = rewrite->save;
	const struct gq_section *section =
		section_named(rewrite, file, save->change->edit.header.name);
	const char *text;

	for (size_t n = 0; !section && (text = save_spelling(save, save->before, n)); n++)
		section = section_named(rewrite, file, text);
	return section;
}

/* Returns the name for a new section: the directory's own spelling. An id stays an id. */
static const char *new_name(const struct save *save)
{
	const struct gq_header *header = &save->change->edit.header;

	if (save->before && save->who.name && !gq_name_is_id(header->name) &&
	    gq_name_parse(save->who.name, gq_kind_is_group(header->kind), NULL))
		return save->who.name;
	return header->name;
}

/* Whether @grant, which may be NULL, is running. If so, its end is noted as the old end. */
static bool grant_note(struct save *save, const struct gq_section *grant)
{
	if (!grant || !gq_section_is_in_force(grant, time(NULL)))
		return false;
	if (grant->settings[GQ_KEY_UNTIL].date->at > save->old_end.at)
		save->old_end = *grant->settings[GQ_KEY_UNTIL].date;
	return true;
}

/* Adds to the edit the keys of @grant, but those that the edit or the grant @except set. */
static int grant_carry(struct rewrite *rewrite, const struct gq_section *grant,
		       const struct gq_section *except, struct gq_error *error)
{
	for (int key = 0; key < GQ_KEYS; key++) {
		struct gq_text value = GQ_TEXT(2 * GQ_INI_LINE_MAX);
		int ret;

		if (!gq_section_setting(grant, key) || gq_section_setting(except, key) ||
		    rewrite->edit.values[key])
			continue;
		gq_setting_print(key, &grant->settings[key], &value);
		ret = gq_edit_set(&rewrite->carried, key, value.buf, error);
		if (ret)
			return ret;
		rewrite->edit.values[key] = rewrite->carried.values[key];
	}
	return 0;
}

/* Returns the normal form of @text for the caller to free, or NULL if it does not parse alone. */
static char *normal_form(const struct gq_file *text)
{
	struct gq_policy *policy;
	char *form = NULL;
	size_t len;
	FILE *out;

	if (gq_policy_parse(NULL, text->data, text->len, &policy, NULL))
		return NULL;
	out = open_memstream(&form, &len);
	if (out) {
		gq_policy_print(policy, out);
		fclose(out);
	}
	gq_policy_put(policy);
	return form;
}

static bool texts_mean_the_same(const struct gq_file *a, const struct gq_file *b)
{
	AUTO_FREE char *left = normal_form(a);
	AUTO_FREE char *right = normal_form(b);

	return left && right ? !strcmp(left, right) : !strcmp(a->data, b->data);
}

/* Makes the new text of @file. An edit that only removes is applied under every spelling. */
static int file_edit(struct rewrite *rewrite, struct own_file *file, struct gq_edit edit,
		     struct gq_error *error)
{
	const struct gq_file heading = { (char *)GRANTS_HEADING, strlen(GRANTS_HEADING), 0 };
	const struct gq_file *old =
		file->name && file->opened.fd < 0 ? &heading : &file->opened.file;
	const struct save *save = rewrite->save;
	struct gq_file text, copy;
	int ret = gq_edit_apply(&edit, file->path.str, old, &text, error);

	for (size_t n = 0; !ret && !gq_edit_sets_any(&edit); n++) {
		struct gq_file last_pass = text;

		edit.header.name = save_spelling(save, save->before, n);
		if (!edit.header.name)
			break;
		ret = gq_edit_apply(&edit, file->path.str, &last_pass, &text, error);
		free(last_pass.data);
	}
	if (ret)
		return ret;
	if (texts_mean_the_same(old, &text)) {
		free(text.data);
		return 0;
	}
	file->text = text;
	if (text.len > GQ_POLICY_SIZE_MAX)
		return gq_fail(error, -EFBIG, "%s would be larger than 4 MiB", file->path.str);
	ret = text_copy(&text, &copy, error);
	return ret ?: gq_texts_put(&rewrite->texts, save->site.policy, file->name, copy, error);
}

static struct own_file *other_file(struct rewrite *rewrite)
{
	return &rewrite->files[rewrite->target == &rewrite->files[MAIN] ? GRANTS : MAIN];
}

/*
 * A further grant adds to a running one, and sets the end of both. So a running grant in the other
 * file moves to the target. A new end must not bring the keys of a grant that has run out back to
 * life.
 */
static int grant_edit(struct rewrite *rewrite, struct gq_error *error)
{
	struct own_file *other = other_file(rewrite);
	const struct gq_section *here = section_in(rewrite, rewrite->target);
	const struct gq_section *there = section_in(rewrite, other);
	bool runs_here = grant_note(rewrite->save, here);
	int ret;

	rewrite->edit.clear = here && !runs_here;
	if (!grant_note(rewrite->save, there))
		return file_edit(rewrite, rewrite->target, rewrite->edit, error);

	ret = grant_carry(rewrite, there, runs_here && here->line > there->line ? here : NULL,
			  error);
	if (!ret)
		ret = file_edit(rewrite, rewrite->target, rewrite->edit, error);
	if (ret || !other->writable)
		return ret;
	return file_edit(rewrite, other,
			 (struct gq_edit){ { there->kind, there->name }, .clear = true }, error);
}

static int texts_edit(struct rewrite *rewrite, struct gq_error *error)
{
	const struct gq_section *section = section_in(rewrite, rewrite->target);
	int ret;

	rewrite->edit.header.name = section ? section->name : new_name(rewrite->save);
	if (rewrite->save->change->grant && gq_edit_sets_any(&rewrite->edit))
		return grant_edit(rewrite, error);
	ret = file_edit(rewrite, rewrite->target, rewrite->edit, error);
	if (!ret && rewrite->files[GRANTS].used)
		ret = file_edit(rewrite, &rewrite->files[GRANTS], rewrite->edit, error);
	return ret;
}

/*
 * Parses the edited texts. A fault names no file and line, since those would be of a text that is
 * never saved. If the policy did not parse before the edit either, that error is reported.
 */
static int result_parse(struct rewrite *rewrite, struct gq_error *error)
{
	struct save *save = rewrite->save;
	struct gq_error cause;
	int ret;

	gq_policy_put(save->policy);
	save->policy = NULL;
	own_parse(rewrite, &save->own_after);
	ret = gq_policy_parse_all(NULL, &rewrite->texts, &save->policy, &cause);
	if (ret)
		return gq_fail(error, ret, "nothing was changed: %s",
			       *rewrite->old_error.text ? rewrite->old_error.text : cause.text);
	return 0;
}

/* Makes what grants.ini needs in order to count: a main file, and a folder that all can read. */
static int grants_file_prepare(struct rewrite *rewrite, struct gq_error *error)
{
	struct edit_file *main_file = &rewrite->files[MAIN].opened;
	struct gq_path folder = gq_policy_folder(rewrite->save->site.policy);
	mode_t old_mask = umask(022);
	int ret = mkdir(folder.str, 0755) ? -errno : 0;

	umask(old_mask);
	if (ret && ret != -EEXIST)
		return gq_fail(error, ret, "cannot make %s: %s", folder.str, strerror(-ret));
	/* Under sudo, a personal policy's folder must still be its owner's. Only root can do this.
	 */
	if (!ret && main_file->fd >= 0)
		(void)!lchown(folder.str, main_file->st.st_uid, main_file->st.st_gid);
	if (gq_folder_is_foreign(rewrite->save->site.policy, error))
		return -EAGAIN;
	return main_file->fd < 0 ? edit_file_replace(main_file, &main_file->file, error) : 0;
}

/* The target comes first, so a grant that moves is never in neither file. */
static int files_replace(struct rewrite *rewrite, struct gq_error *error)
{
	struct own_file *order[] = { rewrite->target, other_file(rewrite) };
	int ret = 0;

	for (size_t i = 0; i < ARRAY_SIZE(order); i++)
		if (order[i]->text.data && !order[i]->writable)
			return gq_fail(
				error, -EACCES,
				"nothing was changed: the grant is in %s, which you may not write",
				order[i]->path.str);
	if (rewrite->target == &rewrite->files[GRANTS])
		ret = grants_file_prepare(rewrite, error);
	for (size_t i = 0; !ret && i < ARRAY_SIZE(order); i++)
		if (order[i]->text.data)
			ret = edit_file_replace(&order[i]->opened, &order[i]->text, error);
	return ret;
}

static int rewrite_try(struct rewrite *rewrite, rewrite_check check, struct gq_error *error)
{
	struct save *save = rewrite->save;
	int ret = texts_read(rewrite, error);

	if (!ret)
		ret = before_parse(rewrite, error);
	if (!ret)
		ret = texts_edit(rewrite, error);
	if (!ret)
		ret = result_parse(rewrite, error);
	if (ret)
		return ret;
	save->differs = rewrite->files[MAIN].text.data || rewrite->files[GRANTS].text.data;
	for (size_t i = 0; i < rewrite->texts.count; i++)
		if (is_file(rewrite, i, rewrite->target))
			save->target = i;
	ret = check(save, &rewrite->edit, error);
	if (ret || !save->differs || save->change->dry_run)
		return ret;
	return files_replace(rewrite, error);
}

static void rewrite_release(struct rewrite *rewrite)
{
	for (struct own_file *file = rewrite->files; file < rewrite->files + OWN_FILES; file++) {
		edit_file_close(&file->opened);
		free(file->text.data);
	}
	gq_texts_release(&rewrite->texts);
	gq_edit_release(&rewrite->carried);
}

int rewrite_policy(struct save *save, rewrite_check check, struct gq_error *error)
{
	int ret = -EAGAIN;
	bool opened = true;

	for (int i = 0; i < TRIES && ret == -EAGAIN && opened; i++) {
		struct rewrite rewrite = { .save = save, .edit = save->change->edit };

		rewrite.files[MAIN].opened.fd = rewrite.files[GRANTS].opened.fd = -1;
		files_choose(&rewrite);
		ret = files_open(&rewrite, error);
		opened = !ret;
		if (opened)
			ret = rewrite_try(&rewrite, check, error);
		rewrite_release(&rewrite);
	}
	return ret;
}
