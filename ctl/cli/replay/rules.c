/* SPDX-License-Identifier: MIT */
#include "ctl/cli/replay/rules.h"

#include <errno.h>
#include <stdlib.h>

#include "core/policy/access.h"

/* Fills @gauges from @quota, whose limits are set by the keys @total and @per_gpu. */
static void quota_gauges_init(struct rules *rules, struct gauge *gauges,
			      const struct gq_quota *quota, enum gq_key total, enum gq_key per_gpu)
{
	gauges[0] = (struct gauge){ .key = total, .gpu = PAST_NO_GPU, .max = quota->total.max };
	for (int gpu = 0; gpu < rules->past->gpu_count; gpu++) {
		uint64_t capacity = rules->past->cards[gpu].capacity;
		bool unknown = quota->share_ppm && !capacity;

		gauges[GAUGE_ON(gpu)] =
			(struct gauge){ .key = per_gpu,
					.gpu = gpu,
					.max = unknown ? GQ_UNLIMITED :
							 gq_quota_on_gpu(quota, capacity).max };
		rules->share_unknown |= unknown;
	}
}

/* Finds or adds the pool of the group @gid. Returns NULL if memory is short. */
static struct pool *pool_get(struct rules *rules, uint32_t gid, const struct gq_quota *quota)
{
	size_t gauge_count = GAUGE_ON(rules->past->gpu_count);
	struct pool **grown, *pool;

	for (size_t i = 0; i < rules->pool_count; i++)
		if (rules->pools[i]->gid == gid)
			return rules->pools[i];
	grown = reallocarray(rules->pools, rules->pool_count + 1, sizeof(struct pool *));
	if (!grown)
		return NULL;
	rules->pools = grown;
	pool = malloc(sizeof(*pool) + gauge_count * sizeof(struct gauge));
	if (!pool)
		return NULL;
	*pool = (struct pool){ gid, (struct gauge *)(pool + 1) };
	quota_gauges_init(rules, pool->gauges, quota, GQ_KEY_GROUP_MEM, GQ_KEY_GROUP_MEM_PER_GPU);
	return rules->pools[rules->pool_count++] = pool;
}

static int user_pools_init(struct rules *rules, struct user_rules *user,
			   const struct gq_subject *subject)
{
	const struct gq_identity *identity = subject->identity;

	user->pools = calloc(identity->group_count + 1, sizeof(struct pool *));
	if (!user->pools)
		return -ENOMEM;
	for (size_t i = 0; i < identity->group_count; i++) {
		struct gq_quota quota = gq_quota_of_group(subject, &identity->groups[i]);

		if (gq_quota_is_unlimited(&quota))
			continue;
		user->pools[user->pool_count] = pool_get(rules, identity->groups[i].id, &quota);
		if (!user->pools[user->pool_count++])
			return -ENOMEM;
	}
	return 0;
}

static void user_access_init(const struct past *past, struct user_rules *user,
			     struct gq_access_query query)
{
	for (query.index = 0; query.index < past->gpu_count; query.index++) {
		struct gauge *gauge = &user->access[query.index];
		struct gq_access access;

		query.uuid = &past->cards[query.index].uuid;
		access = gq_access_of(&query);
		*gauge = (struct gauge){ .key = GQ_KEY_ALLOWED_GPUS,
					 .gpu = query.index,
					 .max = GQ_UNLIMITED };
		if (access.rule == GQ_ACCESS_OWNED)
			gauge->key = GQ_KEY_OWNER;
		if (access.rule == GQ_ACCESS_CLOSED)
			gauge->key = GQ_KEY_CLOSED;
		if (gq_access_is_barred(&access) || access.closed) {
			gauge->max = 0;
			user->barred |= gq_gpu_bit(query.index);
		} else if (!access.guest) {
			user->usable |= gq_gpu_bit(query.index) & past->present;
		}
	}
}

static int user_init(struct rules *rules, struct user_rules *user, const struct gq_subject *subject)
{
	size_t quota_count = GAUGE_ON(rules->past->gpu_count);
	struct gq_sources sources = gq_sources_of(subject, GQ_KEY_USER_MEM);
	struct gq_rights rights;

	user->gauge_count = 3 * quota_count;
	user->gauges = calloc(user->gauge_count, sizeof(*user->gauges));
	if (!user->gauges)
		return -ENOMEM;
	user->memory = user->gauges;
	user->process = user->memory + quota_count;
	user->count = user->process + quota_count;
	user->access = user->count + 1;

	gq_rights_of(subject, &rights);
	user->mode = rights.mode;
	user->has_own_limit = sources.count && sources.sections[0]->kind == GQ_SECTION_USER;
	if (rights.mode == GQ_MODE_WATCH)
		rights.mode = GQ_MODE_ENFORCE;
	rules->ends_idle |= gq_rights_end_idle(&rights);
	rules->has_grants |= rights.grant_until != 0;
	user->spreads = gq_rights_spread(&rights);
	user->is_pinned = gq_rights_are_pinned(&rights);
	quota_gauges_init(rules, user->memory, &rights.user, GQ_KEY_USER_MEM,
			  GQ_KEY_USER_MEM_PER_GPU);
	quota_gauges_init(rules, user->process, &rights.process, GQ_KEY_PROCESS_MEM,
			  GQ_KEY_PROCESS_MEM_PER_GPU);
	*user->count = (struct gauge){ .key = GQ_KEY_USER_GPU_COUNT,
				       .gpu = PAST_NO_GPU,
				       .max = rights.gpu_count };
	user_access_init(rules->past, user,
			 (struct gq_access_query){ .policy = subject->policy,
						   .identity = subject->identity,
						   .rights = &rights });
	return user_pools_init(rules, user, subject);
}

int rules_init(struct rules *rules, const struct past *past, const struct gq_policy *policy,
	       int64_t now)
{
	struct gq_subject subject = { policy, .now = now };

	*rules = (struct rules){ .past = past,
				 .users = calloc(past->users.count + 1, sizeof(*rules->users)) };
	if (!rules->users)
		return -ENOMEM;
	for (uint32_t i = 0; i < past->users.count; i++) {
		subject.identity = &past->users.at[i].identity;
		if (user_init(rules, &rules->users[i], &subject))
			return -ENOMEM;
	}
	return 0;
}

void rules_release(struct rules *rules)
{
	for (uint32_t i = 0; rules->users && i < rules->past->users.count; i++) {
		free(rules->users[i].gauges);
		free(rules->users[i].pools);
	}
	for (size_t i = 0; i < rules->pool_count; i++)
		free(rules->pools[i]);
	free(rules->pools);
	free(rules->users);
}
