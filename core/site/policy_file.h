/* SPDX-License-Identifier: MIT */
/*
 * Reading a policy from its main file and its folder; core/types/line.h defines these words. The
 * shim never does, and is built without this.
 */
#pragma once

#include "core/policy/parse.h"

/* The fragment in which "gpuquota grant" writes. */
#define GQ_GRANTS_NAME "grants.ini"

/* Returns the folder of the policy at @path. */
struct gq_path gq_policy_folder(const char *path);

/* Returns the path of the fragment @name of the policy at @path, or @path if @name is NULL. */
struct gq_path gq_fragment_path(const char *path, const char *name);

/* Whether a file in the folder that has this @name is a fragment. */
bool gq_is_fragment_name(const char *name);

/*
 * Whether the folder of the policy at @path is ignored, because somebody could have made it who
 * cannot change the policy. That is so for another user's folder in a place such as /tmp. If it is
 * ignored, @warning says so.
 */
bool gq_folder_is_foreign(const char *path, struct gq_error *warning);

/* Calls @visit with the path of each fragment in turn, until that fails. Returns 0 or -errno. */
int gq_fragments_visit(const char *path, int (*visit)(void *arg, const char *fragment), void *arg,
		       struct gq_error *error);

/**
 * gq_texts_read() - read the main file at @path and its fragments
 *
 * Returns 0, or -errno with "PATH: cause" in @error. Either way, the caller releases @texts.
 */
int gq_texts_read(const char *path, struct gq_texts *texts, struct gq_error *error);

/* As gq_texts_read(), for a caller that has the text of the main file. @main_file is taken over. */
int gq_texts_read_beside(const char *path, struct gq_file main_file, struct gq_texts *texts,
			 struct gq_error *error);

/* Returns the text of the fragment @name, or of the main file if that is NULL; or else NULL. */
const struct gq_file *gq_texts_find(const struct gq_texts *texts, const char *name);

/*
 * Adds or replaces the fragment @name, or the main file if that is NULL. @file is taken over, also
 * on failure. Returns 0, or -errno with a message that names the policy at @path.
 */
int gq_texts_put(struct gq_texts *texts, const char *path, const char *name, struct gq_file file,
		 struct gq_error *error);

/* Whether @texts has a file called as @text is, with the same bytes. */
bool gq_texts_have(const struct gq_texts *texts, const struct gq_named_text *text);

void gq_texts_release(struct gq_texts *texts);

/* Reads the policy at @path and parses it, as gq_policy_parse_all() does. */
int gq_policy_load(const char *path, struct gq_policy **policy, struct gq_error *error);
