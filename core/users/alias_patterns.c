/* SPDX-License-Identifier: MIT */
#include "core/users/alias_patterns.h"

#include <ctype.h>
#include <string.h>

#include "core/users/sha256.h"

#define KEPT_CHARACTERS 26
#define HASH_DIGITS 5

/* Two more of these after "jupyter-" and 18 characters make the longest login of Active Directory.
 */
#define LOGIN_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789._-"

/* Returns the patterns of @policy, as a list of names. */
static const char *patterns_of(const struct gq_policy *policy)
{
	const struct gq_setting *aliases = gq_section_setting(
		gq_policy_section(policy, GQ_SECTION_DEFAULT, ""), GQ_KEY_ALIASES);

	return aliases ? aliases->names : "";
}

/* Returns the bytes of the characters that a cut keeps, or 0 if @name is too short to be cut. */
static size_t kept_len(const char *name)
{
	size_t len = 0;

	for (int count = 0; count < KEPT_CHARACTERS; count++) {
		if (!name[len])
			return 0;
		for (len++; (name[len] & 0xc0) == 0x80;)
			len++;
	}
	return len;
}

bool gq_name_is_cut(const char *login)
{
	const char *rest = login + kept_len(login);

	return rest != login && *rest == '-' && strlen(rest + 1) == HASH_DIGITS &&
	       strspn(rest + 1, "0123456789abcdef") == HASH_DIGITS;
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

/* Returns how many bytes of its person's name a cut has left in @login, or 0. */
static size_t stem_len(const char *pattern, const char *login)
{
	size_t before = strcspn(pattern, "*");

	if (!gq_name_is_cut(login) || strncmp(login, pattern, before) != 0)
		return 0;
	return sub_floor(kept_len(login), before);
}

bool gq_patterns_claim(const struct gq_policy *policy, const struct gq_principal *login)
{
	if (!login->name || gq_names_find(policy, false, login->name) ||
	    gq_spelling(policy, false, &(struct gq_principal){ login->id, NULL }, 0))
		return false;
	gq_for_each_name(pattern, patterns_of(policy))
		if (star_len(pattern, login->name) || stem_len(pattern, login->name))
			return true;
	return false;
}

static bool pattern_joins(const char *pattern, const char *login, const char *person)
{
	const size_t before = strcspn(pattern, "*"), kept = kept_len(login);
	char whole[2 * GQ_NAME_SIZE], hash[16];

	gq_format(whole, sizeof(whole), "%.*s%s%s", (int)before, pattern, person,
		  pattern + before + 1);
	if (!strcmp(whole, login))
		return true;
	if (!gq_name_is_cut(login) || strncmp(whole, login, kept) != 0)
		return false;
	gq_format(hash, sizeof(hash), "%08x", gq_sha256_start(whole));
	return !strncmp(hash, login + kept + 1, HASH_DIGITS);
}

/* JupyterHub turns the name that somebody signs in with into lower case. */
bool gq_patterns_join(const struct gq_policy *policy, const char *login, const char *person)
{
	char lower[GQ_NAME_SIZE];

	gq_format(lower, sizeof(lower), "%s", person);
	for (char *at = lower; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	gq_for_each_name(pattern, patterns_of(policy))
		if (pattern_joins(pattern, login, person) ||
		    (strcmp(lower, person) != 0 && pattern_joins(pattern, login, lower)))
			return true;
	return false;
}

bool gq_patterns_accept(const struct gq_policy *policy, const struct gq_principal *who)
{
	return who->id >= GQ_PERSON_UID_MIN && who->id < GQ_CONTAINERS_ID &&
	       !gq_patterns_claim(policy, who);
}

/* Completes the @len bytes at @stem: by up to two characters, or by a domain that @policy has. */
static void stem_complete(const struct gq_policy *policy, const char *stem, size_t len,
			  void (*visit)(void *arg, const char *person), void *arg)
{
	static const char ends[] = LOGIN_CHARACTERS;
	const size_t local = min_u64(strcspn(stem, "@"), len);
	char guess[GQ_NAME_SIZE];

	/* The string's own end is among the characters, and makes the shorter guesses. */
	for (size_t first = 0; first < sizeof(ends); first++) {
		for (size_t second = ends[first] ? 0 : sizeof(ends) - 1; second < sizeof(ends);
		     second++) {
			gq_format(guess, sizeof(guess), "%.*s%.1s%.1s", (int)len, stem,
				  ends + first, ends + second);
			visit(arg, guess);
		}
	}
	gq_for_each_policy_name(name, policy) {
		const char *domain = strchr(name->canonical, '@') ?: strchr(name->text, '@');

		if (domain && gq_format(guess, sizeof(guess), "%.*s%s", (int)local, stem, domain))
			visit(arg, guess);
	}
}

void gq_patterns_guess(const struct gq_policy *policy, const char *login,
		       void (*visit)(void *arg, const char *person), void *arg)
{
	gq_for_each_name(pattern, patterns_of(policy)) {
		const size_t before = strcspn(pattern, "*"), len = star_len(pattern, login);
		char guess[GQ_NAME_SIZE];

		if (len && gq_format(guess, sizeof(guess), "%.*s", (int)len, login + before))
			visit(arg, guess);
		if (stem_len(pattern, login))
			stem_complete(policy, login + before, stem_len(pattern, login), visit, arg);
	}
}
