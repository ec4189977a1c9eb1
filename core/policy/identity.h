/* SPDX-License-Identifier: MIT */
/* A user and their groups, as the policy needs to know them. core/users/ looks them up. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GQ_NO_ID UINT32_MAX

/*
 * The pseudo user who is charged for containers that have no known owner. NSS is never asked about
 * this id or name.
 */
#define GQ_CONTAINERS_ID (UINT32_MAX - 1)
#define GQ_CONTAINERS_NAME "containers"

/* A user or a group. */
struct gq_principal {
	uint32_t id;
	char *name; /* NULL if it has none */
};

struct gq_identity {
	struct gq_principal user;
	struct gq_principal *groups; /* primary and supplementary; a look-up gives only the ids */
	size_t group_count;
};

static inline bool gq_identity_has_group(const struct gq_identity *identity, uint32_t gid)
{
	for (size_t i = 0; i < identity->group_count; i++)
		if (identity->groups[i].id == gid)
			return true;
	return false;
}
