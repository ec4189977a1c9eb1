/* SPDX-License-Identifier: MIT */
/*
 * Finding a host's answer in what ssh has brought back, or else the reason why there is none.
 *
 * Nothing from a host is trusted. All strings in an answer are made clean and of bounded length
 * here. Its shape is not checked beyond the top, so whoever reads it must expect any type in any
 * field, as the functions of common/json.h do.
 */
#pragma once

#include <jansson.h>

#include "ctl/cli/hosts/ssh.h"

/**
 * answer_read() - make sense of the finished @call
 * @list: the key of a list that every answer to this question has
 * @timeout_ms: how long the call was given, for the message
 * @trouble: gets what went wrong, or ""
 *
 * Returns the answer, or NULL. There can be both an answer and trouble, as when a host lists its
 * running jobs and then fails to read its history.
 */
json_t *answer_read(const struct ssh_call *call, const char *list, int64_t timeout_ms,
		    struct gq_error *trouble);
