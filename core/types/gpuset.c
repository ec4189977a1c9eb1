/* SPDX-License-Identifier: MIT */
#include "core/types/gpuset.h"

#include <errno.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t"
#define FORMS "write 0,2 or 1-7 or 2-, UUIDs, all or none"

static bool set_has_uuid(const struct gq_gpu_set *set, const struct gq_uuid *uuid)
{
	for (unsigned int i = 0; i < set->uuid_count; i++)
		if (gq_uuid_equal(&set->uuids[i], uuid))
			return true;
	return false;
}

static bool set_add_uuid(struct gq_gpu_set *set, const struct gq_uuid *uuid)
{
	if (set_has_uuid(set, uuid))
		return true;
	if (set->uuid_count == GQ_SET_UUIDS_MAX)
		return false;
	set->uuids[set->uuid_count++] = *uuid;
	return true;
}

/* Returns the number at *@str, or -1 if there is none, and steps past it and any blanks. */
static int index_take(const char **str)
{
	size_t digits = strspn(*str, "0123456789");
	int index = 0;

	for (size_t i = 0; i < digits; i++)
		index = (int)min_u64(index * 10 + (*str)[i] - '0', GQ_GPUS_MAX);
	*str += digits + strspn(*str + digits, BLANKS);
	return digits ? index : -1;
}

/* Adds the index or range at *@str to @set, and steps past it. Returns NULL, or what is wrong. */
static const char *range_take(const char **str, struct gq_gpu_set *set)
{
	int first = index_take(str), last = first;

	if (**str == '-') {
		*str += 1 + strspn(*str + 1, BLANKS);
		last = index_take(str);
		if (last < 0 && (!**str || **str == ',' || strchr(BLANKS, (*str)[-1]))) {
			last = (int)max_u64(first, GQ_GPUS_MAX - 1);
			set->open = true;
		}
	}
	if (first < 0 || last < 0)
		return "is not a list of GPUs; " FORMS;
	if (first > last)
		return "has a range that runs backwards";
	if (last >= GQ_GPUS_MAX)
		return "has an index that is too high";
	while (first <= last)
		set->indices |= gq_gpu_bit(first++);
	return NULL;
}

/* Adds the UUID at *@str to @set, and steps past it. Returns NULL, or what is wrong. */
static const char *uuid_take(const char **str, struct gq_gpu_set *set)
{
	size_t len = strcspn(*str, "," BLANKS);
	char word[GQ_UUID_TEXT_SIZE + 1];
	struct gq_uuid uuid;

	gq_format(word, sizeof(word), "GPU-%.*s", (int)len - 4, *str + 4);
	for (char *at = word + 4; *at; at++)
		if (*at >= 'A' && *at <= 'F')
			*at += 'a' - 'A';
	if (gq_uuid_parse(word, &uuid))
		return "has a UUID that is not whole; 'nvidia-smi -L' lists them";
	*str += len + strspn(*str + len, BLANKS);
	return set_add_uuid(set, &uuid) ? NULL : "has too many UUIDs";
}

int gq_gpu_set_parse(const char *str, struct gq_gpu_set *set, struct gq_error *error)
{
	const char *at = str, *fault = NULL;

	*set = (struct gq_gpu_set){ .all = !strcasecmp(str, "all") };
	if (set->all || !strcasecmp(str, "none"))
		return 0;
	if (!*str)
		return gq_fail(error, -EINVAL, "the list is empty; " FORMS);

	while (*at && !fault) {
		if (!strncasecmp(at, "MIG-", 4))
			fault = "names a MIG instance; only whole GPUs can be listed";
		else if (!strncasecmp(at, "GPU-", 4))
			fault = uuid_take(&at, set);
		else
			fault = range_take(&at, set);
		if (!fault && *at && *at != ',' && !strchr(BLANKS, at[-1]))
			fault = "is not a list of GPUs; " FORMS;
		if (*at == ',')
			at += 1 + strspn(at + 1, BLANKS);
	}
	return fault ? gq_fail(error, -EINVAL, "'%.128s' %s", str, fault) : 0;
}

bool gq_gpu_sets_overlap(const struct gq_gpu_set *a, const struct gq_gpu_set *b,
			 const struct gq_inventory *inventory)
{
	for (unsigned int i = 0; i < a->uuid_count; i++)
		if (gq_gpu_set_has(b, -1, &a->uuids[i]))
			return true;
	return a->all || b->all || a->indices & b->indices ||
	       gq_gpu_set_resolve(a, inventory) & gq_gpu_set_resolve(b, inventory);
}

void gq_gpu_mask_print(gq_gpu_mask mask, bool ranges, struct gq_text *text)
{
	const char *comma = "";

	for (int first = 0; first < GQ_GPUS_MAX; first++) {
		int last = first;

		if (!(mask & gq_gpu_bit(first)))
			continue;
		while (ranges && mask & gq_gpu_bit(last + 1))
			last++;
		gq_text_add(text, "%s%d", comma, first);
		comma = ",";
		if (last > first + 1) {
			gq_text_add(text, "-%d", last);
			first = last;
		}
	}
}

bool gq_gpu_set_names_any(const struct gq_gpu_set *set)
{
	return !set->all && (set->indices || set->uuid_count);
}

/* Returns the index at which the open range of @set starts, or GQ_GPUS_MAX if it has none. */
static int open_range_start(const struct gq_gpu_set *set)
{
	int start = GQ_GPUS_MAX;

	while (set->open && set->indices & gq_gpu_bit(start - 1))
		start--;
	return start;
}

void gq_gpu_set_print(const struct gq_gpu_set *set, struct gq_text *text)
{
	int start = open_range_start(set);
	gq_gpu_mask closed = set->indices & (gq_gpu_bit(start) - 1);
	char uuid[GQ_UUID_TEXT_SIZE];

	if (!gq_gpu_set_names_any(set)) {
		gq_text_add(text, "%s", set->all ? "all" : "none");
		return;
	}
	gq_gpu_mask_print(closed, true, text);
	if (set->open)
		gq_text_add(text, "%s%d-", closed ? "," : "", start);
	for (unsigned int i = 0; i < set->uuid_count; i++)
		gq_text_add(text, "%s%s", i || set->indices ? "," : "",
			    gq_uuid_format(&set->uuids[i], uuid));
}

void gq_gpu_set_unite(struct gq_gpu_set *set, const struct gq_gpu_set *other)
{
	set->all |= other->all;
	set->open |= other->open;
	set->indices |= other->indices;
	for (unsigned int i = 0; i < other->uuid_count; i++)
		set_add_uuid(set, &other->uuids[i]);
}

bool gq_gpu_set_has(const struct gq_gpu_set *set, int index, const struct gq_uuid *uuid)
{
	return set->all || set->indices & gq_gpu_bit(index) || set_has_uuid(set, uuid);
}

static bool inventory_has(const struct gq_inventory *inventory, const struct gq_uuid *uuid)
{
	for (unsigned int i = 0; i < inventory->count; i++)
		if (gq_uuid_equal(&inventory->uuids[i], uuid))
			return true;
	return false;
}

int gq_gpu_set_check(const struct gq_gpu_set *set, const struct gq_inventory *inventory,
		     struct gq_error *error)
{
	int end = open_range_start(set);
	char uuid[GQ_UUID_TEXT_SIZE];

	if (!inventory->count)
		return 0;
	for (int i = (int)inventory->count; i < end; i++)
		if (set->indices & gq_gpu_bit(i))
			return gq_fail(error, -ENODEV, "unknown GPU %d (the last one is %u)", i,
				       inventory->count - 1);
	for (unsigned int i = 0; i < set->uuid_count; i++)
		if (!inventory_has(inventory, &set->uuids[i]))
			return gq_fail(error, -ENODEV, "unknown GPU %s",
				       gq_uuid_format(&set->uuids[i], uuid));
	return 0;
}

gq_gpu_mask gq_gpu_set_resolve(const struct gq_gpu_set *set, const struct gq_inventory *inventory)
{
	gq_gpu_mask mask = 0;

	for (int i = 0; i < (int)inventory->count; i++)
		if (gq_gpu_set_has(set, i, &inventory->uuids[i]))
			mask |= gq_gpu_bit(i);
	return inventory->count ? mask : set->indices;
}
