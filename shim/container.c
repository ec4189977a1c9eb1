/* SPDX-License-Identifier: MIT */
#include "shim/container.h"

#include <dirent.h>

#include "core/os/task_origin.h"
#include "core/site/site.h"
#include "shim/environment.h"

/* Appends the one entry of the folder @path to that path. Returns 1, 0 if it has none, or -1. */
static int path_descend(struct gq_text *path)
{
	DIR *folder = opendir(path->buf);
	const struct dirent *entry;

	if (!folder)
		return -1;
	while ((entry = readdir(folder)) && *entry->d_name == '.')
		continue;
	if (entry)
		gq_text_add(path, "/%s", entry->d_name);
	closedir(folder);
	return entry != NULL;
}

/* Returns the value of the variable @name, which then lies in @path; or NULL if it has none. */
static const char *value_read(const char *token, const char *name, struct gq_text *path)
{
	char *value;
	int ret;

	gq_text_add(path, GQ_TOKEN_MOUNT "%.16s/%s", token, name);
	value = path->buf + path->len;
	do
		ret = path_descend(path);
	while (ret > 0 && path->len < path->size - 1);
	if (ret)
		return NULL;
	for (char *slash = value; (slash = strchr(slash, '/'));)
		*slash = ',';
	return value + (*value == ',');
}

/*
 * A CUDA_VISIBLE_DEVICES that is there stays. It is the choice of "exec -e", or of a launcher that
 * has not loaded the shim.
 */
static __attribute__((noinline)) void variables_set(const char *token, char **original)
{
	const char *visible = gq_environment_find(GQ_ENV_VISIBLE "=");
	struct gq_text cap = GQ_TEXT(256), gpus = GQ_TEXT(PATH_MAX), shown = GQ_TEXT(PATH_MAX);
	const struct gq_variable variables[] = {
		{ GQ_ENV_JOB_MEM "=", value_read(token, GQ_ENV_JOB_MEM, &cap) },
		{ GQ_ENV_JOB_GPUS "=", value_read(token, GQ_ENV_JOB_GPUS, &gpus) },
		{ GQ_ENV_VISIBLE "=", visible ?: value_read(token, GQ_ENV_VISIBLE, &shown) },
		{ GQ_ENV_TOKEN "=", NULL },
	};

	/* Every job has this one. The token in a committed image leads to nothing. */
	if (variables[0].value)
		gq_environment_set(variables, ARRAY_SIZE(variables), original);
}

void gq_container_set_variables(char **original)
{
	const char *token = gq_environment_find(GQ_ENV_TOKEN "=");

	if (token)
		variables_set(token, original);
}
