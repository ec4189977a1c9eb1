/* SPDX-License-Identifier: MIT */
/*
 * Pins for the members of a group whom we have never seen, and whom a large directory will not
 * list. Their processes carry their gids, so we publish a table of pins by gids, and a gate by
 * which the kernel tells a process whether the table concerns it. core/site/site.h has the layout.
 */
#pragma once

#include "core/os/file.h"
#include "core/policy/identity.h"

/* The groups on which a pin can depend, each once. */
struct pin_groups {
	struct gq_principal *list;
	size_t count;
};

/* Lists those of the policy in force. Returns 0 or -ENOMEM, and the caller frees @groups->list. */
int pin_groups_list(struct pin_groups *groups);

/* Whether @identity is in any of @groups. */
bool pin_groups_have(const struct pin_groups *groups, const struct gq_identity *identity);

/*
 * Makes the text of the table, for which @pin_of returns the line of somebody who is in the groups
 * of @identity. Returns 0 or -ENOMEM, and the caller frees @table->data in both cases.
 */
int pin_groups_print(const struct pin_groups *groups,
		     const char *(*pin_of)(void *arg, const struct gq_identity *identity),
		     void *arg, struct gq_file *table);

/* Closes the gate to the members of @groups, and opens it to the rest. Returns 0 or -errno. */
int pin_groups_close_gate(const struct pin_groups *groups);
