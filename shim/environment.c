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

void gq_environment_show(const char *visible, const char *pinned, char **original)
{
	static struct copy *volatile latest;
	char **old = environ, **auxv = original ? original + entries_count(original) + 1 : NULL;
	size_t old_count = entries_count(old), words = auxv_words(auxv), count = 0;
	/* Leave room for three new entries, a NULL, the vector and the pair that ends it. */
	size_t places = old_count + 4 + words + 2;
	size_t text_size = sizeof(VISIBLE PINNED ORDER GQ_ORDER) + strlen(visible ?: "") +
			   strlen(pinned ?: "") + 2;
	struct copy *copy = calloc(1, sizeof(*copy) + places * sizeof(char *) + text_size);
	char *text;

	if (!copy)
		return;
	text = (char *)(copy->entries + places);
	for (size_t i = 0; i < old_count && old[i]; i++)
		if (!gq_skip_prefix(old[i], VISIBLE) && !gq_skip_prefix(old[i], PINNED) &&
		    !(visible && gq_skip_prefix(old[i], ORDER)))
			copy->entries[count++] = old[i];
	if (visible)
		copy->entries[count++] = entry_write(&text, VISIBLE, visible);
	if (pinned)
		copy->entries[count++] = entry_write(&text, PINNED, pinned);
	if (visible)
		copy->entries[count++] = entry_write(&text, ORDER, GQ_ORDER);
	for (size_t i = 0; i < words; i++)
		copy->entries[count + 1 + i] = auxv[i];
	if (original)
		gq_started_with_visible = visible;
	copy->earlier = latest;
	latest = copy;
	__atomic_store_n(&environ, &copy->entries[0], __ATOMIC_RELEASE);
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
