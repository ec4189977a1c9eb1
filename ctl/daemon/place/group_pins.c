/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/place/group_pins.h"

#include <endian.h>
#include <errno.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "core/site/site.h"
#include "core/users/members.h"
#include "ctl/daemon/policy/current.h"

/*
 * The table has all combinations of up to nine groups, all triples of fourteen, and all pairs of
 * thirty-one. Somebody who is in more at once gets their GPUs only when their program starts CUDA.
 */
#define LINES_MAX 512
#define COMBINED_MAX 9

struct printer {
	const struct pin_groups *groups;
	const char *(*pin_of)(void *arg, const struct gq_identity *identity);
	void *arg;
	struct gq_identity member; /* has the groups that have been chosen so far */
	FILE *out;
};

int pin_groups_list(struct pin_groups *groups)
{
	const struct gq_policy *policy = policy_current();

	*groups = (struct pin_groups){ calloc(policy->name_count + 1, sizeof(*groups->list)), 0 };
	if (!groups->list)
		return -ENOMEM;
	if (!gq_policy_has_pins(policy))
		return 0;
	for (size_t i = 0; i < policy->name_count; i++) {
		const struct gq_name *name = policy->names_by_id[i];

		if (name->group && name->id != GQ_NO_ID &&
		    !(groups->count && groups->list[groups->count - 1].id == name->id) &&
		    gq_group_affects_pins(policy, name->text))
			groups->list[groups->count++].id = name->id;
	}
	return 0;
}

bool pin_groups_have(const struct pin_groups *groups, const struct gq_identity *identity)
{
	for (size_t i = 0; i < groups->count; i++)
		if (gq_identity_has_group(identity, groups->list[i].id))
			return true;
	return false;
}

static void line_print(const struct printer *printer)
{
	const struct gq_identity *member = &printer->member;

	for (size_t i = 0; i < member->group_count; i++)
		fprintf(printer->out, "%s%u", i ? "," : "", member->groups[i].id);
	fprintf(printer->out, ":%s", printer->pin_of(printer->arg, member));
}

/* Prints a line for each way to choose @size of the groups. */
static void combinations_print(struct printer *printer, size_t size)
{
	const struct pin_groups *groups = printer->groups;
	size_t chosen[COMBINED_MAX], moving = size;

	printer->member.group_count = size;
	for (size_t i = 0; i < size; i++)
		chosen[i] = i;
	while (moving) {
		for (size_t i = 0; i < size; i++)
			printer->member.groups[i] = groups->list[chosen[i]];
		line_print(printer);
		/* The last choice that can move on does so, and those behind it follow closely. */
		for (moving = size;
		     moving && chosen[moving - 1] == groups->count - size + moving - 1;)
			moving--;
		for (size_t i = moving; moving && i <= size; i++)
			chosen[i - 1] = (i == moving ? chosen[i - 1] : chosen[i - 2]) + 1;
	}
}

int pin_groups_print(const struct pin_groups *groups,
		     const char *(*pin_of)(void *arg, const struct gq_identity *identity),
		     void *arg, struct gq_file *table)
{
	struct gq_principal chosen[COMBINED_MAX];
	struct printer printer = { groups, pin_of, arg, { { GQ_NO_ID, NULL }, chosen, 0 }, NULL };
	size_t lines = 0, combinations = 1;

	*table = (struct gq_file){ .mode = 0644 };
	printer.out = open_memstream(&table->data, &table->len);
	if (!printer.out)
		return -ENOMEM;
	for (size_t size = 1; size <= min_u64(groups->count, COMBINED_MAX); size++) {
		combinations = combinations * (groups->count - size + 1) / size;
		lines += combinations;
		if (size > 1 && lines > LINES_MAX)
			break;
		combinations_print(&printer, size);
	}
	return ferror(printer.out) | fclose(printer.out) || !table->data ? -ENOMEM : 0;
}

static struct posix_acl_xattr_entry acl_entry(uint16_t tag, uint16_t rights, uint32_t id)
{
	return (struct posix_acl_xattr_entry){ htole16(tag), htole16(rights), htole32(id) };
}

int pin_groups_close_gate(const struct pin_groups *groups)
{
	struct acl {
		struct posix_acl_xattr_header header;
		struct posix_acl_xattr_entry entries[];
	};
	size_t size =
		sizeof(struct acl) + (groups->count + 4) * sizeof(struct posix_acl_xattr_entry);
	struct posix_acl_xattr_entry *entry;
	struct acl *acl;
	int ret;

	if (mkdir(GQ_PIN_GATE, 0700) && errno != EEXIST)
		return -errno;
	acl = malloc(size);
	if (!acl)
		return -ENOMEM;
	acl->header.a_version = htole32(POSIX_ACL_XATTR_VERSION);
	entry = acl->entries;
	*entry++ = acl_entry(ACL_USER_OBJ, ACL_READ | ACL_WRITE | ACL_EXECUTE, ACL_UNDEFINED_ID);
	*entry++ = acl_entry(ACL_GROUP_OBJ, 0, ACL_UNDEFINED_ID);
	for (size_t i = 0; i < groups->count; i++)
		*entry++ = acl_entry(ACL_GROUP, 0, groups->list[i].id);
	/* The kernel does not look at a list whose mask is empty. */
	*entry++ = acl_entry(ACL_MASK, ACL_EXECUTE, ACL_UNDEFINED_ID);
	*entry = acl_entry(ACL_OTHER, ACL_EXECUTE, ACL_UNDEFINED_ID);
	ret = setxattr(GQ_PIN_GATE, "system.posix_acl_access", acl, size, 0);
	free(acl);
	/* A gate that is closed to all sends everybody to the table, which is only slower. */
	return ret && chmod(GQ_PIN_GATE, 0700) ? -errno : 0;
}
