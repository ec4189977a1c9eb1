/* SPDX-License-Identifier: MIT */
#include "core/site/preload_list.h"

#include <errno.h>

#include "core/os/file.h"
#include "core/site/site.h"

#define LIST_SIZE_MAX (1 << 20)

static bool names_shim(const char *entry, size_t len)
{
	const char *slash = memrchr(entry, '/', len), *name = slash ? slash + 1 : entry;

	return entry + len - name == strlen(GQ_SHIM_NAME) &&
	       !memcmp(name, GQ_SHIM_NAME, strlen(GQ_SHIM_NAME));
}

bool gq_preload_list_next(const struct gq_file *list, size_t from, struct gq_preload_span *span)
{
	while (from < list->len) {
		const char *at = list->data + from;
		size_t len = strcspn(at, *at == '#' ? "\n" : GQ_PRELOAD_SEPARATORS "#");

		*span = (struct gq_preload_span){ from, from + len };
		if (*at != '#' && names_shim(at, len))
			return true;
		from += len ?: 1;
	}
	return false;
}

void gq_preload_list_find(const struct gq_file *list, char entry[PATH_MAX])
{
	struct gq_preload_span span;

	*entry = '\0';
	if (gq_preload_list_next(list, 0, &span))
		gq_format(entry, PATH_MAX, "%.*s", (int)(span.end - span.start),
			  list->data + span.start);
}

int gq_preload_list_read(char entry[PATH_MAX], struct gq_error *error)
{
	struct gq_file list;
	int ret = gq_file_read(GQ_PRELOAD_FILE, LIST_SIZE_MAX, &list, error);

	*entry = '\0';
	if (ret)
		return ret == -ENOENT ? 0 : ret;
	gq_preload_list_find(&list, entry);
	free(list.data);
	return 0;
}
