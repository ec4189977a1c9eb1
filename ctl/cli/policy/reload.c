/* SPDX-License-Identifier: MIT */
/* gpuquota reload has the daemon read the policy again, and look up users and GPUs again. */

#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/verb.h"

static int reload_main(int argc, char **argv)
{
	static const struct option options[] = { OPTIONS_END };
	struct gq_site site;
	json_auto_t *reply = NULL;

	option_next(&verb_reload, argc, argv, ":h", options);
	if (optind < argc)
		return print_usage_error(&verb_reload, "unexpected argument '%s'", argv[optind]);
	reply = daemon_query(&site, "reload");
	if (!reply)
		return EXIT_FAILURE;

	daemon_print_warnings(reply);
	field_for_each(line, reply, "failing")
		print_error(0, "warning: %s", json_string_value(line) ?: "");
	if (!field_text(reply, "policy"))
		return print_error(EXIT_FAILURE,
				   "there is no policy to reload; set " GQ_ENV_POLICY);
	return EXIT_SUCCESS;
}

const struct verb verb_reload = {
	.name = "reload",
	.summary = "re-read the policy and group memberships",
	.help = "Usage: gpuquota reload\n"
		"\n"
		"Has the daemon re-read the policy, the users' groups and the list of GPUs, and\n"
		"returns once the new limits hold for running jobs. A job above a lowered limit\n"
		"keeps what it has, and is named.\n"
		"A broken file changes nothing, and the exit status is 1.\n"
		"A file that has lost all its limits applies only when somebody who may write it\n"
		"runs this. The earlier text is then kept, and its path is printed.\n"
		"Such a person's reload also ends the warning that the GPU numbers have moved.\n"
		"\n"
		"Example:\n"
		"  sudo usermod -aG phd alice && gpuquota reload\n",
	.main = reload_main,
};
