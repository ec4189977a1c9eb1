/* SPDX-License-Identifier: MIT */
#include "core/types/line.h"

#include <string.h>

void gq_folder_print(const char *path, struct gq_text *text)
{
	const char *suffix = strrchr(basename(path), '.');

	if (!suffix || suffix == basename(path) || strcmp(suffix, ".ini") != 0)
		suffix = path + strlen(path);
	gq_text_add(text, "%.*s.d", (int)(suffix - path), path);
}

/* Returns the name of fragment number @file, which ends at a slash, or NULL. */
static const char *fragment_find(const char *fragments, unsigned int file)
{
	const char *name = fragments ?: "";

	for (const char *end; (end = strchr(name, '/')); name = end + 1)
		if (!--file)
			return name;
	return NULL;
}

void gq_line_print_file(const char *path, const char *fragments, uint32_t line,
			struct gq_text *text)
{
	const char *name;

	if (!gq_line_file(line)) {
		gq_text_add(text, "%s", path);
		return;
	}
	gq_folder_print(path, text);
	name = fragment_find(fragments, gq_line_file(line));
	if (name)
		gq_text_add(text, "/%.*s", (int)strcspn(name, "/"), name);
}

struct gq_place gq_line_place(const char *path, const char *fragments, uint32_t line)
{
	struct gq_place place;
	struct gq_text text = gq_text_on(place.str, sizeof(place.str));

	gq_line_print_file(path, fragments, line, &text);
	if (gq_line_number(line) &&
	    (!gq_line_file(line) || fragment_find(fragments, gq_line_file(line))))
		gq_text_add(&text, ":%u", gq_line_number(line));
	gq_text_clean(place.str);
	return place;
}
