/* SPDX-License-Identifier: MIT */
#include "core/policy/names.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

uint32_t gq_name_as_id(const char *text, bool group)
{
	uint64_t id = gq_name_is_id(text) ? strtoull(text, NULL, 10) : GQ_NO_ID;

	return id < (group ? GQ_NO_ID : GQ_CONTAINERS_ID) ? (uint32_t)id : GQ_NO_ID;
}

/* Groups come first, because an unanswered group leaves every user in doubt. */
static int text_compare(const void *left, const void *right)
{
	const struct gq_name *a = left, *b = right;

	return b->group - a->group ?: strcmp(a->text, b->text);
}

static int id_compare(const struct gq_name *name, bool group, uint32_t id)
{
	return group - name->group ?: (name->id > id) - (name->id < id);
}

/* Among the spellings of one id, the canonical name takes precedence, and the id itself is last. */
static int spelling_rank(const struct gq_name *name)
{
	if (!strcmp(name->text, name->canonical))
		return 0;
	return gq_name_is_id(name->text) ? 2 : 1;
}

static int spelling_compare(const void *left, const void *right)
{
	const struct gq_name *a = *(void *const *)left, *b = *(void *const *)right;
	int order = id_compare(a, b->group, b->id);

	if (!order && a->id != GQ_NO_ID)
		order = spelling_rank(a) - spelling_rank(b);
	return order ?: (a > b) - (a < b);
}

void gq_names_index(struct gq_policy *policy)
{
	policy->unanswered = 0;
	for (size_t i = 0; i < policy->name_count; i++) {
		policy->names_by_id[i] = &policy->names[i];
		policy->unanswered += policy->names[i].state == GQ_NAME_UNANSWERED;
	}
	qsort(policy->names_by_id, policy->name_count, sizeof(void *), spelling_compare);
}

/* Counts a name, and enters it in @names unless that is NULL. */
static void name_add(struct gq_name *names, size_t *count, bool group, const char *text)
{
	if (names)
		names[*count] = (struct gq_name){ text, group, .id = gq_name_as_id(text, group) };
	++*count;
}

static size_t names_gather(const struct gq_policy *policy, struct gq_name *names)
{
	size_t count = 0;

	for (size_t i = 0; i < policy->count; i++) {
		const struct gq_section *section = policy->sections[i];
		const struct gq_setting *list = gq_section_setting(section, GQ_KEY_ALIASES) ?:
							gq_section_setting(section, GQ_KEY_OWNER);

		/* Its aliases are patterns, and no names. */
		if (section->kind == GQ_SECTION_DEFAULT)
			continue;
		if (gq_kind_is_named(section->kind))
			name_add(names, &count, gq_kind_is_group(section->kind), section->name);
		gq_for_each_name(text, list ? list->names : "")
			name_add(names, &count, *text == '@', text + (*text == '@'));
	}
	return count;
}

/* Both arrays are in one block, which has a spare entry so that it is never empty. */
static int names_allocate(struct gq_policy *policy, size_t count)
{
	policy->names = calloc(count + 1, sizeof(struct gq_name) + sizeof(void *));
	if (!policy->names)
		return -ENOMEM;
	policy->names_by_id = (void *)(policy->names + count);
	return 0;
}

int gq_names_list(struct gq_policy *policy)
{
	size_t count = names_gather(policy, NULL), kept = 0;

	if (names_allocate(policy, count))
		return -ENOMEM;
	names_gather(policy, policy->names);
	qsort(policy->names, count, sizeof(*policy->names), text_compare);
	for (size_t i = 0; i < count; i++)
		if (!kept || text_compare(&policy->names[kept - 1], &policy->names[i]))
			policy->names[kept++] = policy->names[i];
	policy->name_count = kept;
	gq_names_index(policy);
	return 0;
}

struct gq_policy *gq_names_copy_policy(struct gq_policy *policy)
{
	struct gq_policy *copy = malloc(sizeof(*copy));

	if (!copy)
		return NULL;
	*copy = *policy;
	if (names_allocate(copy, policy->name_count)) {
		free(copy);
		return NULL;
	}
	memcpy(copy->names, policy->names, policy->name_count * sizeof(*copy->names));
	copy->refs = 1;
	copy->original = gq_policy_get(policy->original ?: policy);
	gq_names_index(copy);
	return copy;
}

struct gq_name *gq_names_find(const struct gq_policy *policy, bool group, const char *text)
{
	const struct gq_name wanted = { .text = text, .group = group };

	if (!policy)
		return NULL;
	return bsearch(&wanted, policy->names, policy->name_count, sizeof(wanted), text_compare);
}

void gq_names_inherit(struct gq_policy *policy, const struct gq_policy *old)
{
	gq_for_each_policy_name(name, policy) {
		const char *text = name->text;
		const struct gq_name *known = gq_names_find(old, name->group, text);

		if (known)
			*name = *known;
		name->text = text;
	}
	gq_names_index(policy);
}

/* Returns the name number @n of those that stand for @id, or NULL. */
static const struct gq_name *name_of_id(const struct gq_policy *policy, bool group, uint32_t id,
					size_t n)
{
	size_t low = 0, high = policy && id != GQ_NO_ID ? policy->name_count : 0, count = high;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (id_compare(policy->names_by_id[middle], group, id) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	if (low + n >= count || id_compare(policy->names_by_id[low + n], group, id))
		return NULL;
	return policy->names_by_id[low + n];
}

const char *gq_names_canonical(const struct gq_policy *policy, bool group, uint32_t id)
{
	const struct gq_name *name = name_of_id(policy, group, id, 0);

	return name && *name->canonical ? name->canonical : NULL;
}

bool gq_names_have_group_of(const struct gq_policy *policy, const struct gq_identity *identity)
{
	for (size_t i = 0; i < identity->group_count; i++)
		if (name_of_id(policy, true, identity->groups[i].id, 0))
			return true;
	return false;
}

const char *gq_spelling(const struct gq_policy *policy, bool group, const struct gq_principal *who,
			size_t n)
{
	const struct gq_name *name;

	/*
	 * A user's own name needs no answer, and also serves a second uid that has the same
	 * name.
	 */
	if (who->name && !n--)
		return who->name;
	name = name_of_id(policy, group, who->id, n);
	return name ? name->text : NULL;
}

const struct gq_section *gq_alias_owner_of(const struct gq_policy *policy,
					   const struct gq_principal *who)
{
	const char *text;

	gq_for_each_spelling(text, policy, false, who) {
		const struct gq_section *owner = gq_policy_alias_owner(policy, text);

		if (owner)
			return owner;
	}
	return NULL;
}

static const char *domain_skip(const char *name)
{
	const char *backslash = strchr(name, '\\');

	return backslash ? backslash + 1 : name;
}

bool gq_names_resemble(const char *a, const char *b)
{
	size_t len;

	a = domain_skip(a);
	b = domain_skip(b);
	len = strcspn(a, "@");
	return !strncasecmp(a, b, len) && (!b[len] || b[len] == '@');
}
