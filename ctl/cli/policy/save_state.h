/* SPDX-License-Identifier: MIT */
/* What save.c learns while it saves one change. The other files of this folder only read it. */
#pragma once

#include "core/policy/cover.h"
#include "core/policy/names.h"
#include "core/site/site.h"
#include "ctl/cli/policy/change.h"

struct save {
	struct change *change;
	struct gq_site site;
	bool daemon_down;              /* the system daemon is not running */
	struct gq_inventory inventory; /* empty if the GPUs are not known */
	enum gq_cover cover;           /* of the last good policy */
	bool file_is_held;             /* the file has lost the limits of the last good policy */

	struct gq_principal who; /* the user or group whose section is edited, if @who_known */
	bool who_known;
	int lookup_result; /* of looking up @who */

	struct gq_policy *before; /* without the edit, if that text parses */
	struct gq_policy *policy; /* with the edit applied */
	bool differs;             /* the edit changes the file's text */
	struct gq_date old_end;   /* of the grant that is edited, if that was running */
};

/* Whether @name looks like a spelling of the user or group whose section is edited. */
static inline bool save_may_be_who(const struct save *save, const struct gq_name *name)
{
	const struct gq_header *header = &save->change->edit.header;

	return save->who_known && name->group == gq_kind_is_group(header->kind) &&
	       (name->id == save->who.id || gq_names_resemble(name->text, header->name) ||
		gq_names_resemble(name->text, save->who.name ?: ""));
}
