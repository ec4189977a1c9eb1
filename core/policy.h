/* SPDX-License-Identifier: MIT */
/*
 * The policy: what an INI file says, checked and with no name looked up. It does not change once
 * parsed, so threads may share it.
 */
#pragma once

#include <stdio.h>

#include "core/size.h"

#define GQ_POLICY_SIZE_MAX (4 * GQ_MIB)

enum gq_section_kind {
	GQ_SECTION_GLOBAL,
	GQ_SECTION_DEFAULT,
	GQ_SECTION_GROUP,
	GQ_SECTION_USER,
	GQ_SECTION_KINDS,
};

enum gq_key {
	GQ_KEY_PROCESS_MEM,
	GQ_KEY_PROCESS_MEM_PER_GPU,
	GQ_KEY_USER_MEM,
	GQ_KEY_USER_MEM_PER_GPU,
	GQ_KEY_GROUP_MEM,
	GQ_KEY_GROUP_MEM_PER_GPU,
	GQ_KEY_UNIFIED_MEMORY,
	GQ_KEY_CONTACT,
	GQ_KEY_ON_DAEMON_DOWN,
	GQ_KEY_POLL,
	GQ_KEYS,
};

/* The values of on_daemon_down. They are part of the wire format. */
enum gq_down {
	GQ_DOWN_LOCAL = 0,
	GQ_DOWN_DENY = 1,
};

/* The values of unified_memory, from the strictest up. */
enum gq_unified {
	GQ_UNIFIED_DENY,
	GQ_UNIFIED_CHARGE,
	GQ_UNIFIED_IGNORE,
};

struct gq_setting {
	unsigned int line; /* 0 if the key is not set */
	union {
		struct gq_size size;
		unsigned int word;
		int64_t ms;
		char *text;
	};
};

struct gq_section {
	enum gq_section_kind kind;
	unsigned int line; /* of its first header */
	char *name;        /* a name, or an id without leading zeros; "" if the kind has none */
	struct gq_setting settings[GQ_KEYS];
};

struct gq_policy {
	struct gq_section **sections; /* by kind, then by name */
	size_t count;
	void *index; /* a tsearch() tree of the same */
};

/**
 * gq_policy_parse() - read a policy from memory
 * @name: what to call the file in a message
 *
 * All or nothing. Returns 0 and a policy for gq_policy_free(), or -errno with the first fault in
 * @error as "NAME:LINE: cause".
 */
int gq_policy_parse(const char *name, const char *data, size_t len, struct gq_policy **policy,
		    struct gq_error *error);

/* The same for the file at @path. */
int gq_policy_load(const char *path, struct gq_policy **policy, struct gq_error *error);
void gq_policy_free(struct gq_policy *policy);

/* Prints the normal form, which parses to the same policy. */
void gq_policy_print(const struct gq_policy *policy, FILE *out);

/* A NULL policy is an empty one. These return NULL for what the policy does not have. */
const struct gq_section *gq_policy_section(const struct gq_policy *policy,
					   enum gq_section_kind kind, const char *name);
const struct gq_setting *gq_section_setting(const struct gq_section *section, enum gq_key key);

const char *gq_policy_contact(const struct gq_policy *policy);
enum gq_down gq_policy_on_daemon_down(const struct gq_policy *policy);
int64_t gq_policy_poll_ms(const struct gq_policy *policy);

/* Whether the section names a uid or a gid rather than a user or a group. */
bool gq_section_is_numeric(const struct gq_section *section);
const char *gq_section_word(enum gq_section_kind kind);
const char *gq_key_name(enum gq_key key);
