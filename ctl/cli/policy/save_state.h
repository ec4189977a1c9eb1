/* SPDX-License-Identifier: MIT */
/* What save.c and rewrite.c learn while they save one change. Other files only read it. */
#pragma once

#include <jansson.h>

#include "core/policy/cover.h"
#include "core/policy/names.h"
#include "core/site/policy_file.h"
#include "core/site/site.h"
#include "ctl/cli/policy/change.h"

struct save {
	struct change *change;
	struct gq_site site;
	bool daemon_down;              /* the system daemon is not running */
	struct gq_inventory inventory; /* empty if the GPUs are not known */
	struct gq_cover cover;         /* of the last good policy */
	bool daemon_is_old;            /* the running daemon does not read the policy's folder */

	struct gq_principal who; /* the user or group whose section is edited, if @who_known */
	bool who_known;
	int lookup_result; /* of looking up @who */

	struct gq_policy *before; /* without the edit, if that text parses */
	struct gq_policy *policy; /* with the edit applied */
	bool differs;             /* the edit changes a file */
	struct gq_date old_end;   /* of the grant that is edited, if that was running */

	/* What only the files that the tool edits say; see rewrite.h. Either may be NULL. */
	struct gq_policy *own_before, *own_after;
	unsigned int target;         /* the number of the file that gets the new values */
	struct gq_error why_in_main; /* why a grant cannot go into grants.ini, or "" */

	json_t *warnings; /* for --json: each note and warning that has been printed */
};

/* Whether @name looks like a spelling of the user or group whose section is edited. */
static inline bool save_may_be_who(const struct save *save, const struct gq_name *name)
{
	const struct gq_header *header = &save->change->edit.header;

	return save->who_known && name->group == gq_kind_is_group(header->kind) &&
	       (name->id == save->who.id || gq_names_resemble(name->text, header->name) ||
		gq_names_resemble(name->text, save->who.name ?: ""));
}

/* Returns the spelling number @n under which @policy may have the edited section, or NULL. */
static inline const char *save_spelling(const struct save *save, const struct gq_policy *policy,
					size_t n)
{
	bool group = gq_kind_is_group(save->change->edit.header.kind);

	return save->who_known ? gq_spelling(policy, group, &save->who, n) : NULL;
}

static inline bool save_revokes(const struct save *save)
{
	return save->change->grant && !gq_edit_sets_any(&save->change->edit);
}
