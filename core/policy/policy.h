/* SPDX-License-Identifier: MIT */
/*
 * A parsed policy: its sections, and the settings in each. keys.h defines these words, and parse.h
 * builds a policy from text.
 *
 * The sections hold names as they were written, and names.h says whom each stands for. A policy
 * does not change once it is shared, so threads may read it. A NULL policy reads as an empty one.
 */
#pragma once

#include <stdio.h>

#include "core/policy/values.h"
#include "core/types/line.h"

#define GQ_POLICY_SIZE_MAX (4 * GQ_MIB)

/*
 * A header that is repeated, also in another file, continues the same section. A grant is the
 * exception: each file's is a section of its own, with its own end. If two were merged, the end of
 * one would revive the keys of the other, or cut them short.
 */
struct gq_section {
	enum gq_section_kind kind;
	unsigned int line; /* of its first header; see core/types/line.h */
	char *name;        /* a name or an id as it was written, a list in normal form, or "" */
	const struct gq_section *next_gpu_section;
	const struct gq_section
		*earlier; /* the grant with this header in an earlier file, or NULL */
	struct gq_setting settings[GQ_KEYS];
};

struct gq_policy {
	struct gq_section **sections; /* in the order of the file, until gq_policy_print() */
	size_t count, capacity;
	const struct gq_section *gpu_sections; /* a list of the [gpu] sections, last first */
	char *fragments;                       /* their names, as core/types/line.h has them */
	bool main_is_overridden;               /* a fragment replaces a limit of the main file */
	bool has_aliases;
	bool has_patterns; /* some of the aliases are in [default] */
	unsigned int refs; /* not atomic, so only one thread may get and put */

	/*
	 * What a percentage in a summed limit is taken of: the bytes of all the machine's GPUs, or
	 * 0 if they are not known. The policy's owner sets it, and other threads do not read it.
	 */
	uint64_t memory;

	struct gq_name *names; /* each once, sorted by text */
	struct gq_name **names_by_id;
	size_t name_count, unanswered;
	struct gq_policy *original; /* which owns the sections, if this policy is a copy */

	struct gq_policy_entry **buckets; /* a hash table of the names of sections and aliases */
	size_t bucket_count;
};

/* Returns an empty policy with one reference, sized for a text of @len bytes, or NULL. */
struct gq_policy *gq_policy_new(size_t len);

/* Returns the section with this header, which is added if it is new, or NULL if memory is short. */
struct gq_section *gq_policy_add_section(struct gq_policy *policy, enum gq_section_kind kind,
					 const char *name, unsigned int line);

/* Makes @name, which must live as long as @policy, an alias of @owner. Returns 0 or -ENOMEM. */
int gq_policy_add_alias(struct gq_policy *policy, const char *name, struct gq_section *owner);

/* Takes a reference to @policy, which may be NULL, and returns @policy. */
struct gq_policy *gq_policy_get(struct gq_policy *policy);

/* Drops a reference to @policy, which may be NULL, and frees the policy with the last one. */
void gq_policy_put(struct gq_policy *policy);

/*
 * Prints the normal form, which parses to the same policy. It sorts the sections. One file cannot
 * have two grants with one header, so all but the last to end are printed as comments.
 */
void gq_policy_print(struct gq_policy *policy, FILE *out);

/*
 * Returns the section with this header, or NULL. @name is "" for a kind that has no name. Of
 * several grants, this is the one in the last file.
 */
const struct gq_section *gq_policy_section(const struct gq_policy *policy,
					   enum gq_section_kind kind, const char *name);

/* Returns the setting of @key, or NULL if @section lacks it or is NULL itself. */
const struct gq_setting *gq_section_setting(const struct gq_section *section, enum gq_key key);

/* Returns the [user] section that has @name among its aliases, or NULL. */
const struct gq_section *gq_policy_alias_owner(const struct gq_policy *policy, const char *name);

/* Whether @section is in force at @now, in seconds since 1970. Only a grant can run out. */
bool gq_section_is_in_force(const struct gq_section *section, int64_t now);

/*
 * Returns @section, or else the last of the grants before it, if that sets @key and is in force at
 * @now. Returns NULL if none does, or if @section is NULL.
 */
const struct gq_section *gq_section_deciding(const struct gq_section *section, enum gq_key key,
					     int64_t now);

/* Returns the file and number of @line, as gq_line_place() does. @path is the main file's. */
struct gq_place gq_policy_place(const struct gq_policy *policy, const char *path, uint32_t line);

/* Returns only the file of @line, as clean text. */
struct gq_path gq_policy_file(const struct gq_policy *policy, const char *path, uint32_t line);

/*
 * Returns "line 7", for a message about the line @from. It adds the file if that is another. @path
 * may be NULL.
 */
struct gq_place gq_policy_line_seen_from(const struct gq_policy *policy, const char *path,
					 uint32_t line, uint32_t from);

/* There is one function for each [global] key. It returns the default if the key is not set. */
const char *gq_policy_contact(const struct gq_policy *policy);
bool gq_policy_enforces(const struct gq_policy *policy);
enum gq_down gq_policy_on_daemon_down(const struct gq_policy *policy);
int64_t gq_policy_poll_ms(const struct gq_policy *policy);
int64_t gq_policy_grace_ms(const struct gq_policy *policy);
int64_t gq_policy_idle_ms(const struct gq_policy *policy);
int64_t gq_policy_history_ms(const struct gq_policy *policy);
enum gq_untracked gq_policy_untracked(const struct gq_policy *policy);

/* Returns the absolute path that @key, which is notify or metrics_file, is set to; or NULL. */
const char *gq_policy_path(const struct gq_policy *policy, enum gq_key key);

/* Fills @set with the GPUs in the header of a [gpu] section. */
void gq_section_gpus(const struct gq_section *section, struct gq_gpu_set *set);
