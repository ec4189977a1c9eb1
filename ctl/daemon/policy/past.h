/* SPDX-License-Identifier: MIT */
/*
 * The latest policies that were in force before the present one, from which a refusal can tell that
 * its limit has been lowered. The oldest make way, and only the latest outlasts a restart.
 */
#pragma once

#include "core/policy/rights.h"

/* Keeps @policy, which may be NULL. Another text replaced it at @until_ms, counted from 1970. */
void past_add(struct gq_policy *policy, int64_t until_ms);

/* Adds the policy that came before @last_good, which has the answers about names. */
void past_load(const struct gq_policy *last_good);

/* One limit of a user, and a request that it has refused. */
struct limit_query {
	struct gq_subject subject;        /* the user, under the policy in force */
	const struct gq_principal *group; /* whose limit it is, or NULL */
	struct gq_limit limit;            /* as it is now */
	uint64_t capacity;                /* of the GPU */
	uint64_t wanted;                  /* the least limit that would have allowed the request */
	int64_t began_ms;      /* when the work that was refused began, counted from 1970 */
	int64_t first_work_ms; /* when the user was first seen to use a GPU, counted from 1970 */
};

/* A higher value that a limit has had. */
struct lowered_limit {
	uint64_t from; /* 0 if there was none */
	int64_t at_ms; /* when that value ended, counted from 1970 */
	bool by_grant; /* it was a grant's, which ran out; otherwise the policy was edited */
	bool fits;     /* it would have allowed the request */
};

/*
 * Returns the latest value that would have allowed the request, or else the latest higher one. It
 * looks back a day, or to when the work began. Any request fits where there was no limit, so that
 * counts as @fits only for work that began then. For a user who had not yet used a GPU it does not
 * count at all, or else every refusal in a new lab would tell of it.
 */
struct lowered_limit past_lowered_limit(const struct limit_query *query);
