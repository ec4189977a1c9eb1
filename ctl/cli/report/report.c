/* SPDX-License-Identifier: MIT */
/* gpuquota report sums up the history, or lists its jobs. This file has the options. */
#include <errno.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "core/protocol/messages.h"
#include "core/util/calendar.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/which_daemon.h"
#include "ctl/cli/hosts/hosts.h"
#include "ctl/cli/report/gather.h"
#include "ctl/cli/report/html.h"
#include "ctl/cli/report/job_rows.h"
#include "ctl/cli/report/merge.h"
#include "ctl/cli/report/print.h"

struct options {
	struct report_request request;
	const char *user, *month;
	bool jobs;
	enum report_format format;
	struct hosts hosts;
};

/* The keys of the lists, in the order of enum report_list. */
static const char *const list_keys[] = { "users", "groups", "gpus", "days" };

/* Adds the lists that @text names, as in "gpu" or "user,day", to *@lists. */
static int lists_parse(const char *text, unsigned int *lists)
{
	for (const char *word = text;; word++) {
		size_t len = strcspn(word, ","), i = 0;

		/* The plural will do too. */
		while (i < ARRAY_SIZE(list_keys) && (len + 1 < strlen(list_keys[i]) ||
						     strncasecmp(word, list_keys[i], len) != 0))
			i++;
		if (i == ARRAY_SIZE(list_keys))
			return print_usage_error(&verb_report,
						 "--by: '%.*s' is not user, group, gpu or day",
						 (int)len, word);
		*lists |= 1U << i;
		word += len;
		if (!*word)
			return EXIT_SUCCESS;
	}
}

static int month_parse(const char *text, struct history_part *part)
{
	static const char *const forms[] = { "%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%b" };
	bool last = !strcasecmp(text, "last"), found = last || !strcasecmp(text, "this");
	time_t now = time(NULL);
	struct tm today, month;

	tzset();
	month = *localtime_r(&now, &today);
	month.tm_mon -= last;
	for (size_t i = 0; !found && i < ARRAY_SIZE(forms); i++) {
		const char *end;

		month = today;
		end = strptime(text, forms[i], &month);
		found = end && !*end && month.tm_year > 70;
		/* A month without a year is the last one of that name that has begun. */
		if (!strchr(forms[i], 'Y') && month.tm_mon > today.tm_mon)
			month.tm_year--;
	}
	if (!found)
		return print_usage_error(
			&verb_report,
			"--month: '%.64s' is not a month; write 2027-01, Jan, last or this", text);
	part->since_ms = gq_month_start(month.tm_year + 1900, month.tm_mon + 1);
	part->until_ms = gq_month_start(month.tm_year + 1900, month.tm_mon + 2);
	return EXIT_SUCCESS;
}

/*
 * For "log", a period includes the second at which it ends. A report stops short of that second, so
 * that the periods before and after one moment add up.
 */
static int until_parse(const char *text, int64_t *ms, struct gq_error *error)
{
	int64_t start_ms;
	int ret = args_parse_moment(text, false, ms, error);

	if (!ret && !args_parse_moment(text, true, &start_ms, NULL) &&
	    (*ms - start_ms) % (GQ_HOUR_MS / 2) == 1000)
		*ms -= 1000;
	return ret;
}

/* Nobody wants a report on a few minutes, so "1m" was most likely meant as a month. */
static void minutes_warn(const char *text)
{
	char *unit;
	long count = strtol(text, &unit, 10);

	if (count > 0 && count <= 12 && !strcmp(unit, "m"))
		print_error(0,
			    GQ_MESSAGE_WARNING "%s means %ldmin; for months write %ldd, or --month",
			    text, count, 30 * count);
}

static int format_set(struct options *options, enum report_format format)
{
	if (options->format && options->format != format)
		return print_usage_error(&verb_report, "give only one of --csv, --json and --html");
	options->format = format;
	return EXIT_SUCCESS;
}

static int option_take(struct options *options, int option)
{
	struct report_request *request = &options->request;
	struct gq_error error;

	switch (option) {
	case 's':
		if (args_parse_moment(optarg, true, &request->part.since_ms, &error))
			return print_usage_error(&verb_report, "--since: %s", error.text);
		minutes_warn(optarg);
		/* No row is from before 1970, and 0 stands for no start. */
		request->part.since_ms = request->part.since_ms > 0 ? request->part.since_ms : 0;
		break;
	case 'U':
		if (until_parse(optarg, &request->part.until_ms, &error))
			return print_usage_error(&verb_report, "--until: %s", error.text);
		break;
	case 'm':
		options->month = optarg;
		break;
	case 'u':
		options->user = optarg;
		break;
	case 'b':
		return lists_parse(optarg, &request->lists);
	case 'd':
		request->state_dir = optarg;
		break;
	case 'j':
		options->jobs = true;
		break;
	case OPTION_HOSTS:
	case OPTION_TIMEOUT:
		hosts_option(&options->hosts, &verb_report, option);
		break;
	case 'c':
		return format_set(options, FORMAT_CSV);
	case 'H':
		return format_set(options, FORMAT_HTML);
	default:
		return format_set(options, FORMAT_JSON);
	}
	return EXIT_SUCCESS;
}

static int options_check(struct options *options)
{
	struct report_request *request = &options->request;

	if (options->month && (request->part.since_ms || request->part.until_ms != INT64_MAX))
		return print_usage_error(&verb_report,
					 "give --month, or --since and --until, not both");
	if (request->part.until_ms <= request->part.since_ms)
		return print_usage_error(&verb_report, "--until must be later than --since");
	if (options->jobs && request->lists)
		return print_usage_error(&verb_report, "give --jobs or --by, not both");
	if (options->format == FORMAT_HTML && options->jobs)
		return print_usage_error(&verb_report, "--html has the sums, and takes no --jobs");
	if (options->format == FORMAT_CSV && __builtin_popcount(request->lists) > 1)
		return print_usage_error(&verb_report, "--csv is one table, so give --by one word");
	if (!hosts_are_wanted(&options->hosts, &verb_report) && request->state_dir &&
	    access(request->state_dir, X_OK))
		return print_error(EXIT_FAILURE, "%s: %s", request->state_dir, strerror(errno));
	request->lists = options->format == FORMAT_HTML ? BY_ALL : request->lists ?: BY_USER;
	request->month = options->month;
	return options->month ? month_parse(options->month, &request->part) : EXIT_SUCCESS;
}

static int options_parse(int argc, char **argv, struct options *options)
{
	static const struct option known[] = { { "since", required_argument, NULL, 's' },
					       { "until", required_argument, NULL, 'U' },
					       { "month", required_argument, NULL, 'm' },
					       { "user", required_argument, NULL, 'u' },
					       { "by", required_argument, NULL, 'b' },
					       { "state-dir", required_argument, NULL, 'd' },
					       { "jobs", no_argument, NULL, 'j' },
					       { "csv", no_argument, NULL, 'c' },
					       { "html", no_argument, NULL, 'H' },
					       { "json", no_argument, NULL, 'J' },
					       HOSTS_OPTIONS,
					       OPTIONS_END };
	int option;

	while ((option = option_next(&verb_report, argc, argv, ":hJu:", known)) > 0) {
		int status = option_take(options, option);

		if (status)
			return status;
	}
	if (optind < argc)
		return print_usage_error(&verb_report, "unexpected argument '%s'", argv[optind]);
	return options_check(options);
}

/* The history has an alias's use under its person, and knows those whose accounts have gone. */
static int user_find(const struct gq_site *site, const char *word, struct report_request *request)
{
	struct gq_identity person;
	struct gq_principal who;
	struct gq_policy *policy;
	struct gq_error error;
	int ret = gq_user_lookup(word, &who);

	if (ret) {
		request->part.uid = history_uid_of(site, request->state_dir, word);
		gq_text_copy(request->user, word, sizeof(request->user));
		args_lookup_fail(word, false, ret, &error);
		return request->part.uid < 0 ? print_error(EXIT_FAILURE, "%s", error.text) : 0;
	}
	policy = site_last_good(site);
	ret = gq_identity_lookup(policy, who.id, &person);
	request->part.uid = ret ? who.id : person.user.id;
	gq_user_name(ret ? &who : &person.user, request->user, sizeof(request->user));
	if (!ret)
		gq_identity_release(&person);
	gq_policy_put(policy);
	free(who.name);
	return EXIT_SUCCESS;
}

static int jobs_report(const struct gq_site *site, const struct options *options)
{
	const struct report_request *request = &options->request;
	struct gq_error error;
	json_auto_t *head = report_head(site, request, &error);
	struct ended_jobs *jobs =
		head ? ended_jobs_open(site, request->state_dir, &request->part, &error) : NULL;
	int status;

	if (!jobs)
		return print_error(EXIT_FAILURE, "%s", error.text);
	status = job_rows_print(head, jobs, options->format);
	ended_jobs_close(jobs);
	return status;
}

static int use_report(const struct gq_site *site, const struct options *options)
{
	struct gq_error error;
	json_auto_t *report = report_gather(site, &options->request, &error);

	if (!report)
		return print_error(EXIT_FAILURE, "%s", error.text);
	if (options->format == FORMAT_TABLE)
		return report_print(report);
	if (options->format == FORMAT_HTML)
		return report_html_print(report);
	if (options->format == FORMAT_CSV)
		report_print_csv(report);
	else
		json_print_new(json_incref(report));
	return EXIT_SUCCESS;
}

/* Puts the keys of the lists that @options ask for in @keys, and then NULL. */
static void lists_name(const struct options *options, const char *keys[ARRAY_SIZE(list_keys) + 1])
{
	for (size_t i = 0; i < ARRAY_SIZE(list_keys); i++)
		if (!options->jobs && options->request.lists & 1U << i)
			*keys++ = list_keys[i];
	if (options->jobs)
		*keys++ = "jobs";
	*keys = NULL;
}

static int answers_print(json_t *answers, const void *arg)
{
	const struct options *options = arg;
	const char *lists[ARRAY_SIZE(list_keys) + 1];
	json_auto_t *report = NULL, *answered = json_array();

	rows_for_each(answer, answers)
		if (json_object_get(answer, "version"))
			json_array_append(answered, answer);
	lists_name(options, lists);
	report = reports_merge(answered, lists);
	json_object_update_new(report, report_period(&options->request));
	json_object_set_new(report, "user", json_string(options->user));
	if (options->format == FORMAT_HTML) {
		json_object_set(report, "hosts", answers);
		return report_html_print(report);
	}
	if (options->jobs)
		return job_rows_print(report, NULL, options->format);
	if (options->format == FORMAT_TABLE)
		return report_print(report);
	report_print_csv(report);
	return EXIT_SUCCESS;
}

/* The hosts get the period as two instants, so that neither their clocks nor zones can move it. */
static int hosts_report(const struct options *options)
{
	const struct report_request *request = &options->request;
	json_auto_t *period = report_period(request);
	const char *lists[ARRAY_SIZE(list_keys) + 1];
	struct hosts_question question = {
		.verb = &verb_report,
		.fields = request->month ? period : NULL,
		.json = options->format == FORMAT_JSON,
		.is_long = true,
		.with_errors = options->format == FORMAT_HTML,
		.print = answers_print,
		.arg = options,
	};

	lists_name(options, lists);
	question.list = lists[0];
	hosts_pass_flag(&question, "--jobs", options->jobs);
	for (const char **list = lists; !options->jobs && *list; list++)
		hosts_pass(&question, "--by", *list);
	hosts_pass(&question, "--since", field_text(period, "since"));
	hosts_pass(&question, "--until", field_text(period, "until"));
	hosts_pass(&question, "--user", options->user);
	hosts_pass(&question, "--state-dir", request->state_dir);
	return hosts_ask(&options->hosts, &question);
}

static int report_main(int argc, char **argv)
{
	struct options options = { .request.part = { .until_ms = INT64_MAX, .uid = -1 } };
	int status = options_parse(argc, argv, &options);
	struct gq_error error;
	struct gq_site site;

	if (status)
		return status;
	if (options.hosts.count)
		return hosts_report(&options);
	if (site_find(&site, &error))
		return print_error(EXIT_FAILURE, "%s", error.text);
	if (options.user && user_find(&site, options.user, &options.request))
		return EXIT_FAILURE;
	daemon_sync_history(&site);
	return options.jobs ? jobs_report(&site, &options) : use_report(&site, &options);
}

const struct verb verb_report = {
	.name = "report",
	.summary = "sum up past use by user, group, GPU or day",
	.help = "Usage: gpuquota report [--by WHAT | --jobs] [--user NAME] [--state-dir DIR]\n"
		"                       [--month MONTH | --since WHEN --until WHEN]\n"
		"                       [--csv | --json | --html] [--hosts A,B [--timeout T]]\n"
		"\n"
		"Shows the memory that was held and for how long, GPU-hours, peaks, idle and\n"
		"booked memory, refusals and waits. It reads the history, and needs no daemon.\n"
		"\n"
		"      --by WHAT        user (the default), group, gpu or day; or several of\n"
		"                       them, with commas. Groups end with limits to set\n"
		"      --jobs           a row for each job that has ended, Slurm's too, with its\n"
		"                       wait and its result\n"
		"  -u, --user NAME      only this user's\n"
		"      --month MONTH    such as 2027-01, Jan, last or this\n"
		"      --since WHEN     such as 7d or 2027-01-15; default: all that is kept\n"
		"      --until WHEN     a date is included; default: now\n"
		"      --csv            for spreadsheets\n"
		"      --html           one page with charts, to mail or to print\n"
		"  -J, --json           for scripts\n"
		"      --state-dir DIR  where the history is, if not where the daemon keeps it\n"
		"      --hosts A,B      ask these machines through your ssh, and not this one\n"
		"      --timeout T      how long to wait for them; 30s if not given\n"
		"\n"
		"Example:\n"
		"  gpuquota report --month last --by gpu\n",
	.main = report_main,
};
