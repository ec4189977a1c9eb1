/* SPDX-License-Identifier: MIT */
#include "ctl/cli/policy/notify.h"

#include <errno.h>
#include <unistd.h>

#include "core/os/program.h"
#include "core/protocol/messages.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/verb.h"

int notify_verify(const struct gq_site *site, const char *program, struct gq_error *error)
{
	struct gq_error cause, fault;
	json_auto_t *reply =
		daemon_ask(site, json_pack("{ss ss}", "verb", "notify_check", "program", program),
			   false, &cause);
	int ret;

	if (field_text(reply, "fault"))
		return gq_fail(error, -EINVAL, "notify: %s", field_text(reply, "fault"));
	if (reply)
		return 0;

	/* The system daemon's user may be allowed what we are not. */
	ret = gq_program_check(program, &fault);
	if (ret && !(ret == -EACCES && site->system && geteuid()))
		return gq_fail(error, ret, "notify: %s", fault.text);
	if (site->system)
		print_error(0,
			    GQ_MESSAGE_WARNING "it is unchecked whether the daemon can run %s: %s",
			    program, cause.text);
	return 0;
}
