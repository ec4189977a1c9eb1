/* SPDX-License-Identifier: MIT */
#include "shim/environment.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/site/site.h"

#define VISIBLE GQ_ENV_VISIBLE "="
#define PINNED GQ_ENV_PINNED "="
#define ORDER GQ_ENV_ORDER "="

/* An environment of our making. Its own strings follow the array. */
struct copy {
	struct copy *earlier; /* so that leak checkers can reach them all */
	char *entries[];
};

bool gq_started_with_visible;

const char *gq_environment_find(const char *prefix)
{
	for (char **entry = environ; entry && *entry; entry++)
		if (**entry == *prefix && gq_skip_prefix(*entry, prefix))
			return gq_skip_prefix(*entry, prefix);
	return NULL;
}

static size_t entries_count(char **entries)
{
	size_t count = 0;

	while (entries && entries[count])
		count++;
	return count;
}

/* Counts the words of the auxiliary vector, which some programs look for behind their envp. */
static size_t auxv_words(char **auxv)
{
	size_t words = 0;

	while (auxv && auxv[words])
		words += 2;
	return words;
}

/* Writes one variable at *@text, moves that on, and returns the variable. */
static char *entry_write(char **text, const char *prefix, const char *value)
{
	char *entry = *text;

	*text = stpcpy(stpcpy(entry, prefix), value) + 1;
	return entry;
}

static bool entry_is_among(const char *entry, const struct gq_variable *variables, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (gq_skip_prefix(entry, variables[i].prefix))
			return true;
	return false;
}

bool gq_environment_set(const struct gq_variable *variables, size_t count, char **original)
{
	static struct copy *volatile latest;
	char **old = environ, **auxv = original ? original + entries_count(original) + 1 : NULL;
	size_t old_count = entries_count(old), words = auxv_words(auxv), used = 0, text_size = 0;
	/* Leave room for the new entries, a NULL, the vector and the pair that ends it. */
	size_t places = old_count + count + 1 + words + 2;
	struct copy *copy;
	char *text;

	for (size_t i = 0; i < count; i++)
		text_size += strlen(variables[i].prefix) + strlen(variables[i].value ?: "") + 1;
	copy = calloc(1, sizeof(*copy) + places * sizeof(char *) + text_size);
	if (!copy)
		return false;
	text = (char *)(copy->entries + places);
	for (size_t i = 0; i < old_count && old[i]; i++)
		if (!entry_is_among(old[i], variables, count))
			copy->entries[used++] = old[i];
	for (size_t i = 0; i < count; i++)
		if (variables[i].value)
			copy->entries[used++] =
				entry_write(&text, variables[i].prefix, variables[i].value);
	for (size_t i = 0; i < words; i++)
		copy->entries[used + 1 + i] = auxv[i];
	copy->earlier = latest;
	latest = copy;
	__atomic_store_n(&environ, &copy->entries[0], __ATOMIC_RELEASE);
	return true;
}

void gq_environment_show(const char *visible, const char *pinned, char **original)
{
	const struct gq_variable variables[] = { { VISIBLE, visible },
						 { PINNED, pinned },
						 { ORDER, GQ_ORDER } };

	/* Without a list, the order is left as it is. */
	if (gq_environment_set(variables, visible ? 3 : 2, original) && original)
		gq_started_with_visible = visible;
}

bool gq_names_a_gpu(const char *visible)
{
	while (*visible == ' ' || *visible == '+')
		visible++;
	return (*visible >= '0' && *visible <= '9') || gq_skip_prefix(visible, "GPU-");
}

/* A Slurm job inherits the environment of whatever submitted it, which may be a job elsewhere. */
const char *gq_job_gpus(void)
{
	const char *gpus = gq_environment_find(GQ_ENV_JOB_GPUS "=");

	if (!gpus || !gq_names_a_gpu(gpus) || gq_environment_find(GQ_ENV_SLURM_JOB "="))
		return NULL;
	return gpus;
}
