/* SPDX-License-Identifier: MIT */
#include "shim/util/ids.h"

#include <stdlib.h>
#include <unistd.h>

#include "core/util/text.h"

#define ID_SIZE sizeof("4294967295")

char *gq_ids_text(void)
{
	int count = getgroups(0, NULL);
	gid_t *gids = calloc(count + 1, sizeof(*gids));
	char *buf = gids ? calloc(count + 2, ID_SIZE) : NULL;
	struct gq_text text;

	if (!buf) {
		free(gids);
		return NULL;
	}
	text = gq_text_on(buf, (count + 2) * ID_SIZE);
	gq_text_add(&text, "%u,%u", getuid(), getgid());
	count = count ? getgroups(count, gids) : 0;
	for (int i = 0; i < count; i++)
		if (gids[i] != getgid())
			gq_text_add(&text, ",%u", gids[i]);
	free(gids);
	return buf;
}
