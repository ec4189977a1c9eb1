/* SPDX-License-Identifier: MIT */
/* Changing our entry in /etc/ld.so.preload. */
#pragma once

#include "core/site/preload_list.h"

/*
 * Copies the text @list to @result, with @entry as our only entry or, if that is NULL, with none.
 * All other text stays as it is. Returns 0 or -ENOMEM. The caller frees @result->data.
 */
int preload_list_rewrite(const struct gq_file *list, const char *entry, struct gq_file *result);

/* Applies preload_list_rewrite() to the system's file. Returns 1 if it changed, 0, or -errno. */
int preload_list_set(const char *entry, struct gq_error *error);
