/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/policy/losses.h"

#include <ctype.h>
#include <errno.h>
#include <time.h>

#include "core/policy/names.h"
#include "core/protocol/messages.h"
#include "core/site/policy_file.h"
#include "ctl/daemon/base/files.h"
#include "ctl/daemon/base/settings.h"

/* The status warns of this many lost grants. The log has an event for each, however many. */
#define LOST_GRANTS_MAX 20

static struct lost_grant {
	enum gq_section_kind kind;
	char name[GQ_NAME_SIZE];
	uint32_t id;
	int64_t until; /* in seconds since 1970; an entry whose time has passed is free */
	char warning[1024];
} lost[LOST_GRANTS_MAX];

#define for_each_lost(grant) \
	for (struct lost_grant * (grant) = lost; (grant) < lost + LOST_GRANTS_MAX; (grant)++)

/* Adds @word to @text, in a form that can be pasted into a shell. */
static void word_add(struct gq_text *text, const char *word)
{
	for (const unsigned char *c = (const unsigned char *)word; *c; c++)
		gq_text_add(text, "%s%c",
			    isalnum(*c) || *c >= 0x80 || strchr("/._-,%", *c) ? "" : "\\", *c);
}

static void copy_command_add(struct gq_text *text, const char *cp, const char *from, const char *to)
{
	gq_text_add(text, "%s%s ", text->len ? "; " : "", cp);
	word_add(text, from);
	gq_text_add(text, " ");
	word_add(text, to);
}

/* Adds to @text the commands that make @texts equal to @good, which is the copy at @copy. */
static void restore_commands_add(struct gq_text *text, const struct gq_texts *texts,
				 const struct gq_texts *good, const char *copy)
{
	const char *path = settings.site.policy;

	if (!gq_texts_have(texts, &good->list[0]))
		copy_command_add(text, "cp", copy, path);
	for (size_t i = 1; i < good->count; i++) {
		if (!gq_texts_have(texts, &good->list[i])) {
			copy_command_add(text, "cp -rT", gq_policy_folder(copy).str,
					 gq_policy_folder(path).str);
			break;
		}
	}
	/* Somebody has written a new file, so it is put out of use and not removed. */
	for (size_t i = 1; i < texts->count; i++) {
		struct gq_path added = gq_fragment_path(path, texts->list[i].name);

		if (!gq_texts_find(good, texts->list[i].name)) {
			copy_command_add(text, "mv", added.str, added.str);
			gq_text_add(text, ".off");
		}
	}
}

int losses_fail(enum gq_loss loss, const struct gq_texts *texts, struct gq_error *error)
{
	struct gq_text commands = GQ_TEXT(sizeof(error->text));
	struct gq_texts good = { 0 };
	char copy[PATH_MAX];

	if (state_file_find(GQ_STATE_POLICY, copy) && !gq_texts_read(copy, &good, NULL))
		restore_commands_add(&commands, texts, &good, copy);
	gq_texts_release(&good);
	return gq_fail(
		error, -EINVAL,
		GQ_MESSAGE_NO_LIMITS
		"%s, as if it was %s. To restore it, %s%s%s. To lift its limits instead, somebody "
		"who may write it must run 'gpuquota reload'",
		gq_loss_place(loss, settings.site.policy).str,
		loss == GQ_LOSS_FRAGMENT ? "emptied or removed by mistake" : "emptied or cut short",
		commands.len ? "run '" : "use a backup", commands.buf, commands.len ? "'" : "");
}

static void warning_write(struct lost_grant *entry, const struct gq_policy *policy,
			  const struct gq_section *grant)
{
	struct gq_text text = gq_text_on(entry->warning, sizeof(entry->warning));
	struct gq_text who = GQ_TEXT(2 * GQ_NAME_SIZE);

	gq_text_add(&who, "%s", gq_kind_is_group(grant->kind) ? "@" : "");
	word_add(&who, grant->name);
	gq_text_add(&text,
		    "%s was removed from %s, but was to run until %s. If that was meant, run "
		    "'gpuquota revoke %s'. To restore it: gpuquota grant %s",
		    gq_header_text(grant->kind, grant->name).str,
		    gq_policy_file(policy, settings.site.policy, grant->line).str,
		    gq_date_at(entry->until).text, who.buf, who.buf);
	for (int key = 0; key < GQ_KEYS; key++) {
		struct gq_text value = GQ_TEXT(GQ_SET_TEXT_SIZE);

		if (!gq_section_setting(grant, key) || key == GQ_KEY_UNTIL || key == GQ_KEY_REASON)
			continue;
		gq_setting_print(key, &grant->settings[key], &value);
		gq_text_add(&text, " %s=", gq_key_name(key));
		word_add(&text, value.buf);
	}
	gq_text_add(&text, " --until %s", gq_date_utc(entry->until).text);
	gq_text_clean(entry->warning);
}

static void grant_note(const struct gq_policy *policy, const struct gq_section *grant, uint32_t id,
		       int64_t now)
{
	for_each_lost(entry) {
		if (entry->until > now)
			continue;
		*entry = (struct lost_grant){ grant->kind, .id = id,
					      .until = grant->settings[GQ_KEY_UNTIL].date->at };
		gq_format(entry->name, sizeof(entry->name), "%s", grant->name);
		warning_write(entry, policy, grant);
		return;
	}
}

void losses_see_policy(const struct gq_policy *old, const struct gq_policy *new)
{
	int64_t now = time(NULL);

	for_each_lost(entry)
		if (entry->until > now &&
		    gq_policy_grants(new, entry->kind, entry->name, entry->id, now))
			entry->until = 0;
	for (size_t i = 0; old && i < old->count; i++) {
		const struct gq_section *grant = old->sections[i];

		if (gq_grant_is_lost(old, grant, new, now))
			grant_note(
				old, grant,
				gq_names_find(old, gq_kind_is_group(grant->kind), grant->name)->id,
				now);
	}
}

void losses_forget(bool group, const char *name, uint32_t id)
{
	for_each_lost(entry)
		if (gq_kind_is_group(entry->kind) == group &&
		    (!strcmp(entry->name, name) || (id != GQ_NO_ID && entry->id == id)))
			entry->until = 0;
}

void losses_warnings(json_t *list)
{
	int64_t now = time(NULL);

	for_each_lost(entry)
		if (entry->until > now)
			json_array_append_new(list, json_string(entry->warning));
}
