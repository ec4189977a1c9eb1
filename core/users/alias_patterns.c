/* SPDX-License-Identifier: MIT */
#include "core/users/alias_patterns.h"

#include <ctype.h>
#include <string.h>

/* Returns the patterns of @policy, as a list of names. */
static const char *patterns_of(const struct gq_policy *policy)
{
	const struct gq_setting *aliases = gq_section_setting(
		gq_policy_section(policy, GQ_SECTION_DEFAULT, ""), GQ_KEY_ALIASES);

	return aliases ? aliases->names : "";
}

/* Returns how many bytes of @login the star of @pattern stands for, or 0 if it does not fit. */
static size_t star_len(const char *pattern, const char *login)
{
	size_t before = strcspn(pattern, "*"), len = strlen(login), fixed = strlen(pattern) - 1;

	if (len <= fixed || strncmp(login, pattern, before) != 0 ||
	    strcmp(login + len - (fixed - before), pattern + before + 1) != 0)
		return 0;
	return len - fixed;
}

bool gq_patterns_claim(const struct gq_policy *policy, const struct gq_principal *login)
{
	if (!login->name || gq_names_find(policy, false, login->name) ||
	    gq_spelling(policy, false, &(struct gq_principal){ login->id, NULL }, 0))
		return false;
	gq_for_each_name(pattern, patterns_of(policy))
		if (star_len(pattern, login->name))
			return true;
	return false;
}

static bool pattern_joins(const char *pattern, const char *login, const char *person)
{
	const size_t len = star_len(pattern, login);

	return len && len == strlen(person) && !strncmp(login + strcspn(pattern, "*"), person, len);
}

/* JupyterHub turns the name that somebody signs in with into lower case. */
bool gq_patterns_join(const struct gq_policy *policy, const char *login, const char *person)
{
	char lower[GQ_NAME_SIZE];

	gq_format(lower, sizeof(lower), "%s", person);
	for (char *at = lower; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	gq_for_each_name(pattern, patterns_of(policy))
		if (pattern_joins(pattern, login, person) || pattern_joins(pattern, login, lower))
			return true;
	return false;
}

bool gq_patterns_accept(const struct gq_policy *policy, const struct gq_principal *who)
{
	return who->id >= GQ_PERSON_UID_MIN && who->id < GQ_CONTAINERS_ID &&
	       !gq_patterns_claim(policy, who);
}

void gq_patterns_guess(const struct gq_policy *policy, const char *login,
		       void (*visit)(void *arg, const char *person), void *arg)
{
	gq_for_each_name(pattern, patterns_of(policy)) {
		const size_t before = strcspn(pattern, "*"), len = star_len(pattern, login);
		char guess[GQ_NAME_SIZE];

		if (len && gq_format(guess, sizeof(guess), "%.*s", (int)len, login + before))
			visit(arg, guess);
	}
}
