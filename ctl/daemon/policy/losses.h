/* SPDX-License-Identifier: MIT */
/*
 * Telling the admin what a new text of the policy has lost, and how to get it back. A text without
 * limits is not applied. One that only lacks a running grant is, since deleting the section is one
 * way to end a grant. But it may as well be a copy from another machine, so the status warns.
 */
#pragma once

#include <jansson.h>

#include "core/policy/cover.h"
#include "core/policy/parse.h"

/* Returns -EINVAL, with a message that @texts have had @loss, and how to undo that. */
int losses_fail(enum gq_loss loss, const struct gq_texts *texts, struct gq_error *error);

/* Notes the running grants of @old, which may be NULL, that @new lacks. */
void losses_see_policy(const struct gq_policy *old, const struct gq_policy *new);

/* Ends the warning about the grant to the user or @group of that @name or @id, which is revoked. */
void losses_forget(bool group, const char *name, uint32_t id);

/* Appends to @list a warning for each grant that is lost, and would still be running. */
void losses_warnings(json_t *list);
