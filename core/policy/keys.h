/* SPDX-License-Identifier: MIT */
/*
 * The policy's vocabulary: which sections and keys there are, and where each key may stand.
 *
 * A policy is an INI file; see gpuquota.ini(5). A *section* starts with a *header*, which gives its
 * *kind* and, for most kinds, a name, as in "[user alice]". A *setting* is one *key* with its
 * value. A *grant* is a section for a user or a group that has an end date. A *personal* key is one
 * that each user has a value for, which may come from several sections; see rights.h.
 *
 * A new key needs a name in enum gq_key and a row in the table in keys.c. docs/architecture.md has
 * all the steps.
 */
#pragma once

#include <string.h>

#include "core/util/text.h"

#define GQ_NEVER INT64_MAX /* the length of time that is written "never" */
#define GQ_NAME_SIZE 256
#define GQ_HEADER_SIZE 768 /* sixteen UUIDs fit */

enum gq_section_kind {
	GQ_SECTION_GLOBAL,
	GQ_SECTION_DEFAULT,
	GQ_SECTION_CONTAINERS,
	GQ_SECTION_GROUP,
	GQ_SECTION_USER,
	GQ_SECTION_GROUP_GRANT,
	GQ_SECTION_USER_GRANT,
	GQ_SECTION_GPU,
	GQ_SECTION_KINDS,
};

enum gq_key {
	GQ_KEY_PROCESS_MEM,
	GQ_KEY_PROCESS_MEM_PER_GPU,
	GQ_KEY_USER_MEM,
	GQ_KEY_USER_MEM_PER_GPU,
	GQ_KEY_ALLOWED_GPUS,
	GQ_KEY_USER_GPU_COUNT,
	GQ_KEY_PLACEMENT,
	GQ_KEY_UNIFIED_MEMORY,
	GQ_KEY_WEIGHT,
	GQ_KEY_MODE,
	GQ_KEY_IDLE_AFTER,
	GQ_KEY_IDLE_KILL,
	GQ_KEY_IDLE_KILL_WHEN,
	GQ_PERSONAL_KEYS, /* the keys above this line are personal */

	GQ_KEY_GROUP_MEM = GQ_PERSONAL_KEYS,
	GQ_KEY_GROUP_MEM_PER_GPU,
	GQ_KEY_ALIASES,
	GQ_KEY_UNTIL,
	GQ_KEY_REASON,
	GQ_KEY_CONTACT,
	GQ_KEY_ENFORCE,
	GQ_KEY_ON_DAEMON_DOWN,
	GQ_KEY_POLL,
	GQ_KEY_GRACE,
	GQ_KEY_UNTRACKED,
	GQ_KEY_NOTIFY,
	GQ_KEY_METRICS_FILE,
	GQ_KEY_HISTORY,
	GQ_KEY_OWNER,
	GQ_KEY_LEND,
	GQ_KEY_FAIR_SHARE,
	GQ_KEY_RECLAIM,
	GQ_KEY_CLOSED,
	GQ_KEYS,
};

/* The values of mode, from the strictest up. */
enum gq_mode {
	GQ_MODE_ENFORCE,
	GQ_MODE_WATCH,
	GQ_MODE_OFF,
};

/* The values of placement. "off" shows a program more GPUs, and so is the more generous. */
enum gq_placement {
	GQ_PLACEMENT_SPREAD,
	GQ_PLACEMENT_OFF,
	GQ_PLACEMENT_UNSET, /* no word: user_gpu_count then decides */
};

/* The values of idle_kill_when, from the strictest up. */
enum gq_idle_when {
	GQ_IDLE_ALWAYS,
	GQ_IDLE_NEEDED,
};

/* The values of untracked. */
enum gq_untracked {
	GQ_UNTRACKED_COUNT,
	GQ_UNTRACKED_WARN,
	GQ_UNTRACKED_TERMINATE,
};

/* The values of on_daemon_down. They are part of the wire format. */
enum gq_down {
	GQ_DOWN_LOCAL = 0,
	GQ_DOWN_DENY = 1,
	GQ_DOWN_WAIT = 2,
};

/* The values of unified_memory, from the strictest up. */
enum gq_unified {
	GQ_UNIFIED_DENY,
	GQ_UNIFIED_CHARGE,
	GQ_UNIFIED_IGNORE,
};

/*
 * The types of value, which values.c parses and prints. The order matters: the two sizes come
 * first, and from VALUE_TEXT on a setting points to allocated memory.
 */
enum value_type {
	VALUE_SUM,               /* 8G, max, or a percentage of all GPUs together */
	VALUE_PER_GPU,           /* 8G, max, or a percentage of the GPU */
	VALUE_WORD,              /* one of the key's words */
	VALUE_COUNT,             /* a whole number, or max */
	VALUE_WEIGHT,            /* a number from 1 to 10000 */
	VALUE_INTERVAL,          /* a time of at least 100ms */
	VALUE_INTERVAL_OR_NEVER, /* such a time, or never */
	VALUE_TIME,              /* any length of time */
	VALUE_TEXT,              /* free text */
	VALUE_PATH,              /* an absolute path */
	VALUE_NAMES,             /* a list of users */
	VALUE_NAMES_OR_GROUPS,   /* a list of users and @groups */
	VALUE_GPUS,              /* see core/types/gpuset.h */
	VALUE_DATE,              /* see core/util/date.h */
};

struct gq_key_info {
	char name[24]; /* not a pointer, which every load of the shim would have to relocate */
	enum value_type type;
	unsigned int sections;    /* a bit for each kind of section in which the key may stand */
	const char *const *words; /* for VALUE_WORD: the choices, followed by NULL */
};

extern const struct gq_key_info gq_key_table[GQ_KEYS];

/* What stands between a section's brackets. @name points into the text that was parsed. */
struct gq_header {
	enum gq_section_kind kind;
	const char *name;
};

/*
 * Parses @text, which is a header without its brackets, and changes it in doing so. Returns 0, or
 * -EINVAL with a message. For an unknown kind of section, the message suggests the nearest match.
 */
int gq_header_parse(char *text, struct gq_header *header, struct gq_error *error);

/*
 * Returns the key called @word, or -EINVAL with a message if there is none or it cannot stand in a
 * section of this @kind. For an unknown key, the message suggests the nearest match.
 */
int gq_key_parse(const char *word, enum gq_section_kind kind, struct gq_error *error);

/* Checks the name or id of a user or @group. Returns @name, or NULL with a message. */
const char *gq_name_parse(const char *name, bool group, struct gq_error *error);

/* A header as it is written: "[user alice]", "[grant @phd]" or "[default]". */
struct gq_header_text {
	char str[GQ_HEADER_SIZE + 16];
};

struct gq_header_text gq_header_text(enum gq_section_kind kind, const char *name);

bool gq_key_is_size(enum gq_key key);

/* Whether @key is a size that is summed over all GPUs. */
bool gq_key_is_sum(enum gq_key key);

/* Whether the value of @key is free text, in which ';' and '#' start no comment. */
bool gq_key_is_text(enum gq_key key);

/* Whether a section of this @kind has the name of a user or a group. */
static inline bool gq_kind_is_named(enum gq_section_kind kind)
{
	return kind >= GQ_SECTION_GROUP && kind <= GQ_SECTION_USER_GRANT;
}

static inline bool gq_kind_is_group(enum gq_section_kind kind)
{
	return kind == GQ_SECTION_GROUP || kind == GQ_SECTION_GROUP_GRANT;
}

static inline bool gq_kind_is_grant(enum gq_section_kind kind)
{
	return kind == GQ_SECTION_USER_GRANT || kind == GQ_SECTION_GROUP_GRANT;
}

static inline bool gq_name_is_id(const char *name)
{
	return *name && !name[strspn(name, "0123456789")];
}

const char *gq_key_name(enum gq_key key);
const char *gq_mode_name(enum gq_mode mode);
