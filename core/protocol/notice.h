/* SPDX-License-Identifier: MIT */
/*
 * A *notice* is a message from the daemon to the user of a process that has made no request. The
 * daemon writes it to the process's page, and the shim prints it.
 */
#pragma once

#include <string.h>

#include "core/protocol/page.h"

/* The shim's thread looks once a second, so after this long it has printed a notice. */
#define GQ_NOTICE_MS 1500

/* Posts @text. The daemon keeps its own @count, since the process can overwrite the page. */
static inline void gq_notice_post(struct gq_page *page, uint64_t *count, const char *text)
{
	size_t len = strlen(text);

	atomic_store(&page->notice_count, ++*count);
	for (size_t i = 0; i < GQ_NOTICE_SIZE; i++)
		atomic_store(&page->notice[i], (char)(i < len ? text[i] : '\0'));
	atomic_store(&page->notice_count, ++*count);
}

/* Whether the shim has printed the latest notice. That of release 0.1.0 never says so. */
static inline bool gq_notice_is_printed(struct gq_page *page)
{
	return atomic_load(&page->notice_printed) == atomic_load(&page->notice_count);
}

/*
 * Copies a new notice to @text. @text is "" if there is none, or if the daemon is still writing it.
 * @count is the shim's own record of the last notice that it took.
 */
static inline void gq_notice_take(struct gq_page *page, uint64_t *count, char text[GQ_NOTICE_SIZE])
{
	uint64_t posted = atomic_load(&page->notice_count);

	text[0] = '\0';
	if (posted == *count || posted % 2)
		return;
	for (size_t i = 0; i < GQ_NOTICE_SIZE - 1; i++)
		text[i] = atomic_load(&page->notice[i]);
	text[GQ_NOTICE_SIZE - 1] = '\0';
	if (atomic_load(&page->notice_count) == posted)
		*count = posted;
	else
		text[0] = '\0';
}
