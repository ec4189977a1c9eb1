/* SPDX-License-Identifier: MIT */
#include "ctl/cli/policy/change.h"
#include "core/users/lookup.h"

#include <string.h>

#include "core/os/clock.h"
#include "core/policy/identity.h"
#include "core/policy/ini.h"
#include "ctl/cli/common/args.h"

int change_option_next(struct change *change, int argc, char **argv, const struct option *options)
{
	static const struct option common[] = { CHANGE_OPTIONS };

	for (;;) {
		int option = option_next(change->verb, argc, argv, ":hnJ", options ?: common);

		if (option != 'n' && option != 'J' && option != 's')
			return option;
		if (option == 's')
			change->since = optarg;
		change->dry_run |= option == 'n';
		change->json |= option == 'J';
	}
}

/*
 * Parses a WHO that is not a user or a group. It is turned into the text of a section header in
 * place, so that "gpu:6,7" is parsed as "gpu 6,7".
 */
static int header_parse(struct change *change, char *who)
{
	struct gq_error error;

	if (change->grant)
		return print_usage_error(change->verb, "a grant is for a user or a @group");
	if (strchr(who, ':'))
		*strchr(who, ':') = ' ';
	if (gq_header_parse(who, &change->edit.header, &error))
		return print_error(EXIT_FAILURE, "%s", error.text);
	return 0;
}

static int who_parse(struct change *change, char *who)
{
	struct gq_header *header = &change->edit.header;
	bool group = *who == '@';
	struct gq_error error;

	if (text_after(who, "gpu:") || !strcmp(who, "default") || !strcmp(who, "global") ||
	    !strcmp(who, GQ_CONTAINERS_NAME))
		return header_parse(change, who);
	if (strchr(who, '='))
		return print_usage_error(change->verb,
					 "say first whom '%s' is for: a user, a @group%s", who,
					 change->grant ? "" : ", default or global");

	if (change->grant)
		header->kind = group ? GQ_SECTION_GROUP_GRANT : GQ_SECTION_USER_GRANT;
	else
		header->kind = group ? GQ_SECTION_GROUP : GQ_SECTION_USER;
	header->name = gq_name_parse(who + group, group, &error);
	return header->name ? 0 : print_error(EXIT_FAILURE, "%s", error.text);
}

static int since_parse(struct change *change)
{
	struct gq_error error;

	if (!change->dry_run)
		return print_usage_error(change->verb, "--since goes with --dry-run");
	if (args_parse_moment(change->since, true, &change->since_ms, &error))
		return print_usage_error(change->verb, "--since: %s", error.text);
	if (change->since_ms > gq_wall_ms())
		return print_usage_error(change->verb, "--since: '%s' is still to come",
					 change->since);
	change->since_ms = change->since_ms > 0 ? change->since_ms : 1;
	return 0;
}

int change_begin(struct change *change, int argc, char **argv, int least, int most)
{
	struct gq_text description = gq_text_on(change->description, sizeof(change->description));
	int count = argc - optind - 1;

	if (count < least)
		return print_usage_error(change->verb, "too few arguments; %.*s",
					 (int)strcspn(change->verb->help, "\n"),
					 change->verb->help);
	if (count > most)
		return print_usage_error(change->verb, "unexpected argument '%s'",
					 argv[optind + 1 + most]);
	if (change->since && since_parse(change))
		return EXIT_USAGE;

	gq_text_add(&description, "%s %s", change->verb->name, argv[optind]);
	return who_parse(change, argv[optind++]);
}

static void description_add(struct change *change, enum gq_key key, const char *value)
{
	struct gq_text description = { change->description, sizeof(change->description),
				       strlen(change->description) };

	gq_text_add(&description, " %s%s%s", gq_key_name(key), value ? "=" : "", value ?: "");
}

int change_set(struct change *change, enum gq_key key, const char *value)
{
	struct gq_error error;

	/* A verb such as pin chooses @key itself, perhaps for a section that cannot have it. */
	if (gq_key_parse(gq_key_name(key), change->edit.header.kind, &error) < 0 ||
	    gq_edit_set(&change->edit, key, value, &error))
		return print_error(EXIT_FAILURE, "%s", error.text);
	description_add(change, key, value);
	return 0;
}

/* Returns the key that @word names. If the section cannot have it, says so and returns -1. */
static int key_parse(const struct change *change, const char *word)
{
	const struct gq_header *header = &change->edit.header;
	struct gq_error error;
	int key = gq_key_parse(word, header->kind, &error);

	if (key >= 0)
		return key;
	if (header->kind == GQ_SECTION_USER && gq_key_parse(word, GQ_SECTION_GPU, NULL) >= 0)
		return print_error(-1, "%s; for a GPU, write gpu:%s", error.text,
				   strpbrk(header->name, "0123456789") ?: "N");
	return print_error(-1, "%s", error.text);
}

int change_remove(struct change *change, const char *word)
{
	int key = key_parse(change, word);

	if (key < 0)
		return EXIT_FAILURE;
	change->edit.removed[key] = true;
	description_add(change, key, NULL);
	return 0;
}

/* Whether the name of the section, a space and @word are together a user's or a group's name. */
static bool name_goes_on(const struct change *change, const char *word)
{
	struct gq_principal who;
	char name[GQ_NAME_SIZE];

	gq_format(name, sizeof(name), "%s %s", change->edit.header.name, word);
	if (gq_principal_lookup(name, gq_kind_is_group(change->edit.header.kind), &who))
		return false;
	free(who.name);
	return true;
}

/* The first of @words is not KEY=VALUE. If it is a key, the value has probably been typed apart. */
static int print_not_a_setting(const struct change *change, char **words)
{
	const char *key = "user_mem", *value = "12G", *who = change->edit.header.name;

	if (who && !strcmp(who, "gpu"))
		return print_usage_error(change->verb, "for a GPU, write gpu:%s", *words);
	if (gq_key_parse(*words, change->edit.header.kind, NULL) >= 0) {
		char **next = words + 1 + (words[1] && !strcmp(words[1], "="));

		key = *words;
		value = *next ? *next + (**next == '=') : "VALUE";
		value = strchr(value, '=') ? "VALUE" : value;
	} else if (who && name_goes_on(change, *words)) {
		return print_usage_error(
			change->verb, "a name with a space needs quotes, as in '%s%s %s'",
			gq_kind_is_group(change->edit.header.kind) ? "@" : "", who, *words);
	}
	return print_usage_error(change->verb, "'%s' is not KEY=VALUE; write %s=%s, with no spaces",
				 *words, key, value);
}

int change_set_all(struct change *change, char **words)
{
	int status = 0, key = -1;

	for (; *words && !status; words++) {
		size_t len = strcspn(*words, "=");
		char word[80];

		if (!(*words)[len] &&
		    (key == GQ_KEY_CLOSED || key == GQ_KEY_CONTACT || key == GQ_KEY_REASON))
			return print_usage_error(
				change->verb,
				"'%s' is not KEY=VALUE; a text with spaces needs quotes, as in %s='two words'",
				*words, gq_key_name(key));
		if (!len || !(*words)[len])
			return print_not_a_setting(change, words);
		gq_format(word, sizeof(word), "%.*s", (int)len, *words);
		key = key_parse(change, gq_ini_trim(word));
		status = key < 0 ? EXIT_FAILURE : change_set(change, key, *words + len + 1);
	}
	return status;
}
