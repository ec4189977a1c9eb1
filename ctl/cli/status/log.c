/* SPDX-License-Identifier: MIT */
/* gpuquota log lists the events in the history: what gpuquota did or saw, and to whom. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio_ext.h>
#include <unistd.h>

#include "core/protocol/messages.h"
#include "core/site/policy_file.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/status/log_read.h"

#define LOG_VERSION 1
#define LINES_DEFAULT 1000
#define LINES_ALL (INT64_MAX - 1)
#define FOLLOW_MS 250

struct options {
	const char *user;
	int64_t lines;
	bool all_users, follow, json;
};

/* Finds the person to whom @name belongs, or the caller's if it is NULL. Returns an exit status. */
static int person_find(const struct log_filter *filter, const char *name, struct gq_identity *who)
{
	struct gq_policy *policy = site_last_good(filter->site);
	struct gq_principal user = { getuid(), NULL };
	int ret = name ? gq_user_lookup(name, &user) : 0;
	struct gq_error error;

	free(user.name);
	/* A user's events outlast their account. */
	if (ret && (user.id = log_former_uid(filter, name)) == GQ_NO_ID) {
		gq_policy_put(policy);
		args_lookup_fail(name, false, ret, &error);
		return print_error(EXIT_FAILURE, "%s", error.text);
	}
	if (!policy && *filter->site->policy && gq_policy_load(filter->site->policy, &policy, NULL))
		policy = NULL;
	if (policy && policy->has_aliases)
		gq_names_look_up(policy);
	if (gq_identity_lookup(policy, user.id, who))
		*who = (struct gq_identity){ .user.id = user.id };
	gq_policy_put(policy);
	return 0;
}

/* A time in @text keeps its zone only if that is not the reader's, which the line's time is in. */
static void text_print(const char *text, int64_t at)
{
	struct gq_date local = gq_date_at(at);
	const char *zone = strrchr(local.text, ' '), *found;

	while ((found = strstr(text, zone))) {
		bool of_time = found - text >= 3 && found[-3] == ':';

		printf("%.*s%s", (int)(found - text), text, of_time ? "" : zone);
		text = found + strlen(zone);
	}
	puts(text);
}

static void events_print(const struct log_filter *filter, const json_t *events)
{
	int width = 0;

	rows_for_each(event, events)
		width = (int)max_u64(width, strlen(field_text(event, "user") ?: "-"));
	rows_for_each(event, events) {
		struct gq_date time = date_for_people(field_text(event, "time"));

		printf("%s  ", time.text);
		if (!filter->who)
			printf("%-*s  ", (int)min_u64(width, 16), field_text(event, "user") ?: "-");
		text_print(field_text(event, "text") ?: "", time.at);
	}
}

/* With --follow each document is one line, so that a reader knows where it ends. */
static void document_print(const struct options *options, json_t *events, json_t *warnings)
{
	json_t *document = json_pack("{si sO sO}", "version", LOG_VERSION, "events", events,
				     "warnings", warnings);

	if (options->follow)
		json_print_line_new(document);
	else
		json_print_new(document);
}

static int past_print(const struct options *options, struct log_filter *filter)
{
	struct gq_error error;
	bool more;
	json_auto_t *events = log_read(filter, options->lines, &more, &error), *warnings = NULL;
	char name[GQ_NAME_SIZE] = "";

	if (events)
		warnings =
			history_losses(filter->site, filter->state_dir, filter->since_ms, &error);
	if (!warnings)
		return print_error(EXIT_FAILURE, "%s", error.text);
	if (more && options->lines)
		json_array_append_new(
			warnings,
			json_sprintf(
				"only the last %zu events are shown; '--lines all' shows the rest",
				json_array_size(events)));

	if (filter->who)
		gq_user_name(&filter->who->user, name, sizeof(name));
	if (options->json)
		document_print(options, events, warnings);
	else if (json_array_size(events) || more)
		events_print(filter, events);
	else
		printf("nothing is recorded%s%s%s\n", *name ? " for " : "", name,
		       filter->since_ms || filter->until_ms < INT64_MAX ? " in that period" : "");
	/* The warnings come last, where a long list does not push them off the screen. */
	if (!fflush(stdout))
		rows_for_each(warning, warnings)
			print_error(0, GQ_MESSAGE_WARNING "%s", json_string_value(warning));
	return EXIT_SUCCESS;
}

/* Prints new events until nobody reads them. A file that cannot be read may soon be replaced. */
static void follow(const struct options *options, struct log_filter *filter)
{
	struct pollfd output = { .fd = STDOUT_FILENO };
	json_auto_t *none = json_array();
	bool failed = false;

	while (!fflush(stdout) && !ferror(stdout) && poll(&output, 1, FOLLOW_MS) <= 0) {
		struct gq_error error;
		json_auto_t *events = log_read_new(filter, &error);

		if (!events && !failed)
			print_error(0, GQ_MESSAGE_WARNING "%s", error.text);
		failed = !events;
		if (options->json && json_array_size(events))
			document_print(options, events, none);
		else
			events_print(filter, events);
	}
}

static int lines_parse(const char *text, int64_t *lines)
{
	if (strcmp(text, "all") != 0 && !gq_name_is_id(text))
		return -EINVAL;
	*lines = *text == 'a' ? LINES_ALL : (int64_t)min_u64(strtoull(text, NULL, 10), LINES_ALL);
	return 0;
}

static int options_parse(int argc, char **argv, struct options *options, struct log_filter *filter)
{
	static const struct option known[] = { { "user", required_argument, NULL, 'u' },
					       { "all-users", no_argument, NULL, 'a' },
					       { "since", required_argument, NULL, 's' },
					       { "until", required_argument, NULL, 't' },
					       { "lines", required_argument, NULL, 'n' },
					       { "follow", no_argument, NULL, 'f' },
					       { "state-dir", required_argument, NULL, 'd' },
					       { "json", no_argument, NULL, 'J' },
					       OPTIONS_END };
	struct gq_error error;
	int option;

	while ((option = option_next(&verb_log, argc, argv, ":hu:n:fJ", known)) > 0) {
		if (option == 's' && args_parse_moment(optarg, true, &filter->since_ms, &error))
			return print_usage_error(&verb_log, "--since: %s", error.text);
		if (option == 't' && args_parse_moment(optarg, false, &filter->until_ms, &error))
			return print_usage_error(&verb_log, "--until: %s", error.text);
		if (option == 'n' && lines_parse(optarg, &options->lines))
			return print_usage_error(&verb_log, "--lines: '%s' is no number, nor 'all'",
						 optarg);
		if (option == 'u')
			options->user = optarg;
		if (option == 'd')
			filter->state_dir = optarg;
		options->all_users |= option == 'a';
		options->follow |= option == 'f';
		options->json |= option == 'J';
	}
	if (optind < argc)
		return print_usage_error(&verb_log, "unexpected argument '%s'", argv[optind]);
	if (options->user && options->all_users)
		return print_usage_error(&verb_log, "give --user or --all-users, not both");
	if (options->follow && filter->until_ms < INT64_MAX)
		return print_usage_error(&verb_log, "give --until or --follow, not both");
	if (filter->since_ms > filter->until_ms)
		return print_usage_error(&verb_log, "--since is later than --until");
	if (filter->state_dir && access(filter->state_dir, X_OK))
		return print_error(EXIT_FAILURE, "%s: %s", filter->state_dir, strerror(errno));
	return EXIT_SUCCESS;
}

static int log_main(int argc, char **argv)
{
	struct gq_site site;
	struct options options = { .lines = LINES_DEFAULT };
	struct log_filter filter = { &site, .until_ms = INT64_MAX };
	struct gq_identity who = { 0 };
	int status = options_parse(argc, argv, &options, &filter);
	struct gq_error error;

	if (status)
		return status;
	if (site_find(&site, &error))
		return print_error(EXIT_FAILURE, "%s", error.text);
	if (options.user || (getuid() && !options.all_users)) {
		status = person_find(&filter, options.user, &who);
		filter.who = &who;
	}
	if (status)
		return status;

	/* A reader such as "head" that has seen enough is no error. */
	signal(SIGPIPE, SIG_IGN);
	filter.echoes = options.json;
	daemon_sync_history(&site);
	status = past_print(&options, &filter);
	if (!status && options.follow)
		follow(&options, &filter);
	gq_identity_release(&who);
	if (poll(&(struct pollfd){ .fd = STDOUT_FILENO }, 1, 0) > 0) {
		__fpurge(stdout);
		clearerr(stdout);
	}
	return status;
}

const struct verb verb_log = {
	.name = "log",
	.summary = "list what has happened to your work and your limits",
	.help = "Usage: gpuquota log [--user USER | --all-users] [--since TIME|DATE]\n"
		"                    [--until TIME|DATE | --follow] [--lines COUNT] [--json]\n"
		"                    [--state-dir DIR]\n"
		"\n"
		"Lists refusals, warnings, the ends of jobs and changes of limits, the oldest\n"
		"first: your own, and for root everybody's. It reads the history, and needs no\n"
		"daemon.\n"
		"\n"
		"  -u, --user USER        this user's\n"
		"      --all-users        everybody's\n"
		"      --since TIME|DATE  such as 12h, 1w, 08:10, yesterday or 2027-01-15\n"
		"      --until TIME|DATE  up to then; a bare date includes its day\n"
		"  -n, --lines COUNT      only the last COUNT, or 'all'; default: 1000\n"
		"  -f, --follow           go on, and print new events as they come\n"
		"  -J, --json             for scripts; with --follow, one document on each line\n"
		"      --state-dir DIR    where the history is, if not where the daemon keeps it\n"
		"\n"
		"Example:\n"
		"  gpuquota log --since 12h\n",
	.main = log_main,
};
