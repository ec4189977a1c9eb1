/* SPDX-License-Identifier: MIT */
#include "ctl/cli/effect/sizes.h"

#include <stdlib.h>

/* Sets of keys, with a bit for each. */
#define KEY(name) (1U << GQ_KEY_##name)
#define PROCESS_KEYS (KEY(PROCESS_MEM) | KEY(PROCESS_MEM_PER_GPU))
#define USER_KEYS (KEY(USER_MEM) | KEY(USER_MEM_PER_GPU))
#define POOL_KEYS (KEY(GROUP_MEM) | KEY(GROUP_MEM_PER_GPU))
#define SUM_KEYS (KEY(PROCESS_MEM) | KEY(USER_MEM) | KEY(GROUP_MEM))

/* A limit in bytes, and the setting that it comes from. Without a limit, @section is NULL. */
struct bound {
	uint64_t bytes;
	const struct gq_section *section;
	enum gq_key key;
};

static const struct bound no_bound = { .bytes = GQ_UNLIMITED };

/* Returns the limit in @section on a GPU of @capacity. A percentage of the unknown is none. */
static struct bound bound_in(const struct member *member, const struct gq_section *section,
			     enum gq_key key, uint64_t capacity)
{
	uint64_t whole = gq_key_is_sum(key) ? member->subject.policy->memory : capacity;

	if (!section || (section->settings[key].size.ppm && !whole))
		return no_bound;
	return (struct bound){ gq_size_bytes(section->settings[key].size, whole), section, key };
}

static struct bound bound_lower(struct bound a, struct bound b)
{
	return b.bytes < a.bytes ? b : a;
}

/* Returns the limit that @key puts on @member. Every pool applies, but only one personal value. */
static struct bound bound_of(const struct member *member, enum gq_key key, uint64_t capacity)
{
	const struct gq_identity *identity = member->subject.identity;
	struct bound bound = no_bound;
	struct gq_sources sources;

	if (key >= GQ_PERSONAL_KEYS) {
		for (size_t i = 0; i < identity->group_count; i++) {
			const struct gq_section *pool =
				gq_source_of_group(&member->subject, &identity->groups[i], key);

			bound = bound_lower(bound, bound_in(member, pool, key, capacity));
		}
		return bound;
	}
	sources = gq_sources_of(&member->subject, key);
	for (size_t i = 0; i < sources.count; i++) {
		struct bound other = bound_in(member, sources.sections[i], key, capacity);

		if (!i || other.bytes > bound.bytes)
			bound = other;
	}
	return bound;
}

static struct bound bound_lowest(const struct member *member, unsigned int keys, uint64_t capacity)
{
	struct bound lowest = no_bound;

	for (int key = 0; key <= GQ_KEY_GROUP_MEM_PER_GPU; key++)
		if (keys & 1U << key)
			lowest = bound_lower(lowest, bound_of(member, key, capacity));
	return lowest;
}

/* Returns the size of the largest GPU that @member may use, or 0 if that is not known. */
static uint64_t largest_capacity(const struct member *member)
{
	uint64_t largest = 0;

	gq_for_each_gpu(i, member_gpus(member))
		largest = max_u64(largest, member->query->inventory->capacities[i]);
	return largest;
}

/* Returns as much of @asked as the hardware has. No rule is to blame for the rest. */
static uint64_t wanted_of(const struct member *member, struct bound asked)
{
	const struct gq_inventory *inventory = member->query->inventory;
	uint64_t most = gq_key_is_sum(asked.key) ? 0 : largest_capacity(member);

	for (unsigned int i = 0; gq_key_is_sum(asked.key) && i < inventory->count; i++)
		most += inventory->capacities[i];
	return min_u64(asked.bytes, most ?: GQ_UNLIMITED);
}

static bool is_set_by_edit(const struct member *member, struct bound bound)
{
	return section_is_edited(member->query, bound.section) &&
	       member->query->edit->values[bound.key];
}

/* Whether the edit lifts the limit @asked in order to put @other in its place. */
static bool is_replaced(const struct member *member, struct bound asked, struct bound other)
{
	return (asked.bytes == GQ_UNLIMITED ||
		asked.section->settings[asked.key].size.ppm == GQ_WHOLE_PPM) &&
	       is_set_by_edit(member, asked) && is_set_by_edit(member, other);
}

/* Notes it if the lowest limit among @keys is below @asked. @where ends the size's phrase. */
static void limits_check(const struct member *member, struct bound asked, unsigned int keys,
			 const char *where)
{
	struct bound lowest =
		bound_lowest(member, gq_key_is_sum(asked.key) ? keys & SUM_KEYS : keys,
			     largest_capacity(member));
	uint64_t wanted = wanted_of(member, asked);

	if (lowest.bytes < wanted && !is_replaced(member, asked, lowest))
		member_note(member, "%s gives only %s%s, because of %s",
			    setting_text(asked.section, asked.key).str,
			    gq_size_beside(lowest.bytes, wanted).str, where,
			    rule_text(member->query, lowest.section, lowest.key).str);
}

static int bound_compare_falling(const void *left, const void *right)
{
	const struct bound *a = left, *b = right;

	return (a->bytes < b->bytes) - (a->bytes > b->bytes);
}

/* Returns the most that @keys let @member have on GPU @index, were it open to them. */
static struct bound bound_on_gpu(const struct member *member, unsigned int keys, int index)
{
	/* A GPU of unknown size may be large enough. */
	struct bound card = { .bytes = member->query->inventory->capacities[index] ?: INT64_MAX };

	return bound_lower(card, bound_lowest(member, keys & ~SUM_KEYS, card.bytes));
}

/* Returns the GPUs on which @keys would let @member have more than @bytes. */
static gq_gpu_mask gpus_above(const struct member *member, unsigned int keys, uint64_t bytes)
{
	gq_gpu_mask mask = 0;

	for (int i = 0; i < (int)member->query->inventory->count; i++)
		if (bound_on_gpu(member, keys, i).bytes > bytes)
			mask |= gq_gpu_bit(i);
	return mask;
}

/* Notes it if all that @member may have of each GPU, under @keys, adds up to less than @asked. */
static void gpus_check(const struct member *member, struct bound asked, unsigned int keys)
{
	uint64_t sum = 0, least = 0, wanted = wanted_of(member, asked);
	struct gq_text causes = GQ_TEXT(1536);
	struct bound each[GQ_GPUS_MAX];
	size_t count = 0;

	gq_for_each_gpu(i, member_gpus(member))
		each[count++] = bound_on_gpu(member, keys, i);
	qsort(each, count, sizeof(*each), bound_compare_falling);
	for (size_t i = 0; i < min_u64(count, member->rights.gpu_count); i++) {
		sum = add_ceil(sum, each[i].bytes);
		if (each[i].section)
			cause_add(member, each[i].section, each[i].key, &causes);
	}
	if (count > member->rights.gpu_count)
		cause_add(member,
			  gq_sources_of(&member->subject, GQ_KEY_USER_GPU_COUNT).sections[0],
			  GQ_KEY_USER_GPU_COUNT, &causes);
	/* Once the count is used up, only a better GPU than one of those would help. */
	if (count >= member->rights.gpu_count)
		least = member->rights.gpu_count ? each[member->rights.gpu_count - 1].bytes :
						   GQ_UNLIMITED;
	member_print_bars(member, gpus_above(member, keys, least), &causes);
	if (sum < wanted && causes.len)
		member_note(member, "%s gives only %s, because of %s",
			    setting_text(asked.section, asked.key).str,
			    gq_size_beside(sum, wanted).str, causes.buf);
}

static unsigned int keys_edited(const struct gq_edit *edit)
{
	unsigned int keys = 0;

	for (int key = 0; key <= GQ_KEY_GROUP_MEM_PER_GPU; key++)
		keys |= edit->values[key] ? 1U << key : 0;
	return keys;
}

static void size_check(const struct member *member, enum gq_key key)
{
	const struct gq_edit *edit = member->query->edit;
	struct bound asked = bound_of(member, key, largest_capacity(member));
	bool of_user = 1U << key & USER_KEYS;
	unsigned int others = (POOL_KEYS | USER_KEYS | (of_user ? 0 : PROCESS_KEYS)) & ~(1U << key);
	const char *where = gq_key_is_sum(key) ? "" : " on a GPU";

	if (!asked.section)
		return;
	if (!is_set_by_edit(member, asked)) {
		if (of_user && asked.bytes != GQ_UNLIMITED)
			limits_check(member, asked, keys_edited(edit) & POOL_KEYS, where);
		return;
	}
	limits_check(member, asked, others, where);
	/* A lower limit on each process is usual, but a grant is mostly meant for one large run. */
	if (of_user && gq_kind_is_grant(edit->header.kind))
		limits_check(member, asked, PROCESS_KEYS & ~keys_edited(edit), " to a process");
	if (gq_key_is_sum(key) && asked.bytes != GQ_UNLIMITED)
		gpus_check(member, asked, others);
}

void sizes_check(const struct member *member)
{
	for (int key = 0; key < GQ_PERSONAL_KEYS; key++)
		if (gq_key_is_size(key))
			size_check(member, key);
}
