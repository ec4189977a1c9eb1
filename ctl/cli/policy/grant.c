/* SPDX-License-Identifier: MIT */
/* gpuquota grant and revoke edit a *grant*: a section that overrides limits until some date. */
#include <stdlib.h>
#include <time.h>

#include "core/site/site.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/policy/change.h"
#include "ctl/cli/policy/save.h"
#include "ctl/cli/policy/show.h"

struct grant_options {
	const char *length; /* of --for */
	const char *until, *reason;
};

/* Works out when the grant ends, from --for or --until. Returns an exit status. */
static int end_parse(const struct grant_options *options, struct gq_date *end)
{
	struct gq_error error;
	struct timespec now;
	int64_t ms = 0;

	/* A date is in the server's time zone, whatever the zone of the admin's own shell. */
	if (gq_system_is_installed())
		unsetenv("TZ");
	clock_gettime(CLOCK_REALTIME, &now);

	if (!options->length == !options->until)
		return print_usage_error(&verb_grant,
					 "a grant needs either --for TIME or --until DATE");
	if (options->until && args_parse_deadline(options->until, end, &error))
		return print_usage_error(&verb_grant, "--until: %s", error.text);
	if (options->length && gq_time_parse(options->length, &ms, &error))
		return print_usage_error(&verb_grant, "--for: %s", error.text);
	if (options->length && !ms)
		return print_usage_error(&verb_grant, "--for: a grant must last longer than that");
	/* The policy has whole seconds. We round up, so a grant is never shorter than asked. */
	if (options->length)
		*end = gq_date_at(now.tv_sec + (now.tv_nsec / 1000000 + ms + 999) / 1000);
	if (end->at <= now.tv_sec)
		return print_error(EXIT_FAILURE, "%s has passed; it is now %s", end->text,
				   gq_date_at(now.tv_sec).text);
	return 0;
}

static int limits_print(const struct change *change, const struct gq_policy *policy,
			const char *path)
{
	const struct gq_header *header = &change->edit.header;

	return show_one(policy, path, header->name, gq_kind_is_group(header->kind));
}

static int grant_main(int argc, char **argv)
{
	static const struct option known[] = {
		{ "for", required_argument, NULL, 'f' },
		{ "until", required_argument, NULL, 'u' },
		{ "reason", required_argument, NULL, 'r' },
		CHANGE_OPTIONS,
	};
	struct change change = { .verb = &verb_grant, .grant = true, .done = limits_print };
	struct grant_options options = { 0 };
	struct gq_date end;
	int option, status;

	while ((option = change_option_next(&change, argc, argv, known)) > 0) {
		if (option == 'f')
			options.length = optarg;
		else if (option == 'u')
			options.until = optarg;
		else
			options.reason = optarg;
	}
	status = change_begin(&change, argc, argv, 1, argc);
	if (!status)
		status = end_parse(&options, &end);
	if (!status)
		status = change_set_all(&change, argv + optind);
	if (!status)
		status = change_set(&change, GQ_KEY_UNTIL, end.text);
	if (!status && options.reason)
		status = change_set(&change, GQ_KEY_REASON, options.reason);
	return save_change(&change, status);
}

const struct verb verb_grant = {
	.name = "grant",
	.summary = "change somebody's limits for a while",
	.help = "Usage: gpuquota grant WHO KEY=VALUE... --for TIME | --until DATE\n"
		"\n"
		"Overrides limits of a user or a @group until the grant runs out, and prints all\n"
		"that then bind them. After its end, running jobs may go on up to their booking\n"
		"or their peak so far. A further grant adds to one that is running, and sets the\n"
		"end of both. The keys are those of 'gpuquota set'. The grant is kept in\n"
		"policy.d/grants.ini, so a new copy of policy.ini leaves it alone.\n"
		"\n"
		"  --for TIME     such as 90min or 2d\n"
		"  --until DATE   friday, 2027-01-15 (the end of that day) or '15 Jan 18:00'\n"
		"  --reason TEXT  a note for the policy and for 'gpuquota show'\n" CHANGE_HELP "\n"
		"Example:\n"
		"  gpuquota grant bob user_mem=64G --for 3d --reason 'paper deadline'\n",
	.main = grant_main,
};

static int revoke_main(int argc, char **argv)
{
	struct change change = { .verb = &verb_revoke, .grant = true, .edit.clear = true };

	change_option_next(&change, argc, argv, NULL);
	return save_change(&change, change_begin(&change, argc, argv, 0, 0));
}

const struct verb verb_revoke = {
	.name = "revoke",
	.summary = "end a grant now",
	.help = "Usage: gpuquota revoke WHO\n"
		"\n"
		"Removes the grant of a user or a @group. A job above the usual limit keeps what\n"
		"it has, fails when it needs more, and is named. After a grant has run out, this\n"
		"also holds the jobs that were going on from it to the usual limits.\n"
		"The grant is removed from both policy.ini and policy.d/grants.ini.\n"
		"\n" CHANGE_HELP "\n"
		"Example:\n"
		"  gpuquota revoke bob\n",
	.main = revoke_main,
};
