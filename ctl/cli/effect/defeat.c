/* SPDX-License-Identifier: MIT */
#include "ctl/cli/effect/defeat.h"

#include <stdlib.h>
#include <time.h>

#include "core/policy/gpu_rules.h"
#include "core/users/members.h"
#include "ctl/cli/effect/precedence.h"
#include "ctl/cli/effect/sizes.h"

#define SENTENCES_MAX 10
#define NAMES_MAX 3
#define TEXT_SIZE 1536

/* Returns the value of mode or enforce that the edit sets, or NULL. */
static const char *edit_mode(const struct gq_edit *edit)
{
	return edit->values[GQ_KEY_MODE] ?: edit->values[GQ_KEY_ENFORCE];
}

/* Whether the edit asks for something that only an enforced user would notice. */
static bool edit_needs_enforcing(const struct gq_edit *edit)
{
	const char *word = edit_mode(edit);
	bool limits = edit->values[GQ_KEY_ALLOWED_GPUS] || edit->values[GQ_KEY_USER_GPU_COUNT] ||
		      edit->values[GQ_KEY_IDLE_KILL];

	if (word)
		return !strcasecmp(word, "enforce") || !strcasecmp(word, "yes");
	for (int key = 0; key < GQ_KEYS; key++)
		limits |= gq_key_is_size(key) && edit->values[key];
	return limits && !gq_kind_is_grant(edit->header.kind);
}

static void mode_check(const struct member *member)
{
	const struct gq_section *source = gq_sources_of(&member->subject, GQ_KEY_MODE).sections[0];
	const struct defeat_query *query = member->query;
	enum gq_key key = GQ_KEY_MODE;

	if (member->rights.mode == GQ_MODE_ENFORCE || !edit_needs_enforcing(query->edit))
		return;
	if (!source || source->settings[key].word == GQ_MODE_ENFORCE) {
		source = gq_policy_section(member->subject.policy, GQ_SECTION_GLOBAL, "");
		key = GQ_KEY_ENFORCE;
	} else if (query->edit->values[key]) {
		return; /* It is a matter of precedence, and is told as that. */
	}
	if (edit_mode(query->edit) || member->rights.mode == GQ_MODE_OFF) {
		member_note(member, "no limit is enforced, because of %s",
			    rule_text(query, source, key).str);
		return;
	}
	/* To watch a limit first is the usual course, so a group gets one note for all members. */
	if (!gq_kind_is_group(query->edit->header.kind) ||
	    member->subject.identity->user.id == GQ_NO_ID)
		json_array_append_new(query->notes,
				      json_sprintf("only watched for now: %s",
						   rule_text(query, source, key).str));
}

/* Notes which of the GPUs in @mask a pin or an owner keeps from @member. */
static void bars_check(const struct member *member, gq_gpu_mask mask)
{
	struct gq_text causes = GQ_TEXT(TEXT_SIZE), list = GQ_TEXT(GQ_MASK_TEXT_SIZE);

	member_print_bars(member, mask, &causes);
	gq_gpu_mask_print(mask & ~member_gpus(member), true, &list);
	if (causes.len)
		member_note(member, "GPU %s cannot be used, because of %s", list.buf, causes.buf);
}

static void gpus_check(const struct member *member)
{
	const struct gq_section *pin = member_edited_source(member, GQ_KEY_ALLOWED_GPUS);
	const struct gq_section *count = member_edited_source(member, GQ_KEY_USER_GPU_COUNT);
	const struct gq_gpu_set *set = pin ? pin->settings[GQ_KEY_ALLOWED_GPUS].gpus : NULL;
	unsigned int usable = gq_gpu_mask_count(member_gpus(member));
	struct gq_text causes = GQ_TEXT(TEXT_SIZE);

	if (set && !set->all && member->query->inventory->count)
		bars_check(member, gq_gpu_set_resolve(set, member->query->inventory));
	if (!count || member->rights.gpu_count == GQ_UNLIMITED ||
	    member->rights.gpu_count <= usable)
		return;
	member_print_bars(member, ~(gq_gpu_mask)0, &causes);
	if (causes.len)
		member_note(member, "%s gives only %u, because of %s",
			    setting_text(count, GQ_KEY_USER_GPU_COUNT).str, usable, causes.buf);
}

/* Returns the machine's GPUs that are in @list. */
static gq_gpu_mask list_resolve(const struct defeat_query *query, const char *list)
{
	const struct gq_inventory *inventory = query->inventory;
	struct gq_gpu_set set;

	gq_gpu_set_parse(list, &set, NULL);
	return inventory->count ? gq_gpu_set_resolve(&set, inventory) : 0;
}

static void member_check(const struct defeat_query *query, const char *name,
			 const struct gq_identity *identity, json_t *found)
{
	const struct gq_header *header = &query->edit->header;
	struct member member = {
		query, name, { query->policy, identity, time(NULL) }, .found = found
	};

	gq_rights_of(&member.subject, &member.rights);
	if (header->kind == GQ_SECTION_GPU) {
		bars_check(&member, list_resolve(query, header->name));
		return;
	}
	mode_check(&member);
	if (gq_kind_is_group(header->kind))
		precedence_check(&member);
	if (member.rights.mode == GQ_MODE_OFF)
		return;
	sizes_check(&member);
	gpus_check(&member);
}

static void identity_check(const struct defeat_query *query, const struct gq_identity *identity,
			   json_t *found)
{
	char name[GQ_NAME_SIZE];

	gq_user_name(&identity->user, name, sizeof(name));
	member_check(query, name, identity, found);
}

static void user_check(const struct defeat_query *query, uint32_t uid, json_t *found)
{
	struct gq_identity identity;

	if (gq_identity_lookup(query->policy, uid, &identity))
		return;
	identity_check(query, &identity, found);
	gq_identity_release(&identity);
}

/* Checks somebody who is in no other group, and then each member for what else is true of them. */
static void group_check(const struct defeat_query *query, const char *name, uint32_t gid,
			json_t *found)
{
	struct gq_principal group = { .id = gid };
	const struct gq_identity anyone = { { .id = GQ_NO_ID }, &group, 1 };
	json_auto_t *of_all = json_object(), *of_some = json_object();
	char label[GQ_NAME_SIZE + 16];
	struct gq_members members;

	gq_format(label, sizeof(label), "members of @%s", name);
	member_check(query, label, &anyone, of_all);
	gq_members_of_group(query->policy, name, &members);
	for (size_t i = 0; i < members.count; i++)
		if (members.logins[i].uid == members.logins[i].identity.user.id)
			identity_check(query, &members.logins[i].identity, of_some);
	gq_members_release(&members);
	json_object_update_missing(of_all, of_some);
	json_object_update_recursive(found, of_all);
}

/* Checks that the owners whom the edit names are not pinned to other GPUs. */
static void owners_check(const struct defeat_query *query, json_t *found)
{
	const struct gq_setting *owners = gq_section_setting(
		gq_policy_section(query->policy, GQ_SECTION_GPU, query->edit->header.name),
		GQ_KEY_OWNER);

	gq_for_each_name(text, owners && query->edit->values[GQ_KEY_OWNER] ? owners->names : "") {
		const struct gq_name *name =
			gq_names_find(query->policy, *text == '@', text + (*text == '@'));

		if (name->id != GQ_NO_ID && name->group)
			group_check(query, name->text, name->id, found);
		else if (name->id != GQ_NO_ID)
			user_check(query, name->id, found);
	}
}

/* Checks that no other [gpu] section decides an edited key for one of the edit's GPUs. */
static void gpu_sections_check(const struct defeat_query *query, json_t *found)
{
	gq_for_each_gpu(i, list_resolve(query, query->edit->header.name)) {
		char name[16];
		const struct member gpu = { query, name, .found = found };

		gq_format(name, sizeof(name), "GPU %d", i);
		for (int key = 0; key < GQ_KEYS; key++) {
			const struct gq_section *source =
				query->edit->values[key] ?
					gq_source_of_gpu(query->policy, i,
							 &query->inventory->uuids[i], key) :
					NULL;

			if (source && !section_is_edited(query, source))
				member_note(&gpu, "%s applies instead",
					    rule_text(query, source, key).str);
		}
	}
}

/* An open range may start past the last GPU, as in a file that several machines share. */
static void range_check(const struct defeat_query *query, json_t *warnings)
{
	const struct gq_edit *edit = query->edit;
	const char *list = edit->header.kind == GQ_SECTION_GPU ? edit->header.name :
								 edit->values[GQ_KEY_ALLOWED_GPUS];
	struct gq_gpu_set set;

	if (list && gq_edit_sets_any(edit) && query->inventory->count &&
	    !gq_gpu_set_parse(list, &set, NULL) && set.open && !list_resolve(query, list))
		json_array_append_new(warnings,
				      json_sprintf("'%s' has no GPU here, where the last one is %u",
						   list, query->inventory->count - 1));
}

static json_t *warning_make(const char *sentence, json_t *names)
{
	struct gq_text text = GQ_TEXT(NAMES_MAX * (GQ_NAME_SIZE + 32));
	size_t count = json_object_size(names), listed = 0;

	for (void *at = json_object_iter(names); at && listed < NAMES_MAX;
	     at = json_object_iter_next(names, at)) {
		const char *separator = ++listed == count ? " and " : ", ";

		gq_text_add(&text, "%s%s", text.len ? separator : "", json_object_iter_key(at));
	}
	if (count > listed)
		gq_text_add(&text, " and %zu more", count - listed);
	return json_sprintf("for %s, %s", text.buf, sentence);
}

void defeats_find(const struct defeat_query *query, json_t *warnings)
{
	const struct gq_header *header = &query->edit->header;
	const struct gq_identity anyone = { .user.id = GQ_NO_ID };
	json_auto_t *found = json_object();
	const char *sentence;
	size_t count = 0;
	json_t *names;

	range_check(query, warnings);
	if (header->kind == GQ_SECTION_GPU) {
		gpu_sections_check(query, found);
		owners_check(query, found);
	} else if (header->kind == GQ_SECTION_CONTAINERS) {
		user_check(query, GQ_CONTAINERS_ID, found);
	} else if (!gq_kind_is_named(header->kind)) {
		member_check(query, "users under [default]", &anyone, found);
	} else if (query->who && gq_kind_is_group(header->kind)) {
		group_check(query, header->name, query->who->id, found);
	} else if (query->who) {
		user_check(query, query->who->id, found);
	}

	json_object_foreach(found, sentence, names)
		if (++count <= SENTENCES_MAX)
			json_array_append_new(warnings, warning_make(sentence, names));
	if (count > SENTENCES_MAX)
		json_array_append_new(warnings,
				      json_sprintf("and %zu more; see 'gpuquota show --all'",
						   count - SENTENCES_MAX));
}
