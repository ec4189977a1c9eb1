/* SPDX-License-Identifier: MIT */
/*
 * gpuquota status asks the daemon for its status, narrows it to a user or a GPU, and prints it. The
 * columns of its tables are in columns.c.
 */
#include <string.h>

#include "ctl/cli/common/args.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/common/verb.h"
#include "ctl/cli/hosts/hosts.h"
#include "ctl/cli/status/print.h"

struct options {
	const char *user, *gpu;
	bool all, json;
	struct hosts hosts;
};

/* Whether a field, which may be a string or a number, equals @word from the command line. */
static bool field_matches(const json_t *row, const char *key, const char *word)
{
	char number[24];

	gq_format(number, sizeof(number), "%" JSON_INTEGER_FORMAT, field_number(row, key));
	return !strcmp(field_text(row, key) ?: number, word);
}

/* Removes the rows of @list whose field @key is not @word. */
static void rows_keep(json_t *status, const char *list, const char *key, const char *word)
{
	json_t *rows = json_object_get(status, list);

	for (size_t i = json_array_size(rows); i--;)
		if (!field_matches(json_array_get(rows, i), key, word))
			json_array_remove(rows, i);
}

/*
 * Finds the row of @list that has @word in its field @wanted or in its field @alias, and copies the
 * field @wanted to @out. This turns a UUID into an index.
 */
static bool row_resolve(const json_t *status, const char *list, const char *wanted,
			const char *alias, const char *word, char out[64])
{
	field_for_each(row, status, list) {
		if (!field_matches(row, wanted, word) && !field_matches(row, alias, word))
			continue;
		if (field_text(row, wanted))
			return gq_format(out, 64, "%s", field_text(row, wanted));
		return gq_format(out, 64, "%" JSON_INTEGER_FORMAT, field_number(row, wanted));
	}
	return false;
}

static int narrow_to_user(json_t *status, const char *word)
{
	char name[GQ_NAME_SIZE] = "";
	json_t *row;
	uint32_t uid;

	/* A user who exists but has used no GPU is not listed, and that is not an error. */
	if (gq_name_is_id(word) || !row_resolve(status, "users", "name", "name", word, name)) {
		if (args_parse_user(word, &uid, name))
			return EXIT_FAILURE;
		row = rows_find(json_object_get(status, "users"), "uid", uid);
		if (field_text(row, "name"))
			gq_text_copy(name, field_text(row, "name"), sizeof(name));
		daemon_rename_namesakes(status, name, uid);
	}
	rows_keep(status, "users", "name", name);
	rows_keep(status, "jobs", "user", name);
	rows_keep(status, "shares", "user", name);
	rows_keep(status, "processes", "user", name);
	rows_keep(status, "failures", "user", name);
	return 0;
}

static int narrow_to_gpu(json_t *status, const char *word)
{
	char index[64];

	if (!row_resolve(status, "gpus", "index", "uuid", word, index))
		return print_error(EXIT_FAILURE, "unknown GPU '%s'; give an index or a UUID", word);
	rows_keep(status, "gpus", "index", index);
	rows_keep(status, "shares", "gpu", index);
	rows_keep(status, "processes", "gpu", index);
	rows_keep(status, "failures", "gpu", index);
	return 0;
}

static int statuses_print(json_t *statuses, const void *arg)
{
	const struct options *options = arg;
	const char *user = options->user;
	size_t users = 0;

	if (print_status(statuses, options->all || user || options->gpu, options->all || user))
		return print_error(EXIT_FAILURE, "cannot print the tables");
	rows_for_each(status, statuses)
		users += json_array_size(json_object_get(status, "users"));
	if (user && !users)
		printf("\n%s holds nothing; 'gpuquota show %s' has their limits.\n", user, user);
	return EXIT_SUCCESS;
}

static int hosts_show(const struct options *options)
{
	struct hosts_question question = {
		.verb = &verb_status,
		.list = "gpus",
		.json = options->json,
		.print = statuses_print,
		.arg = options,
	};

	hosts_pass(&question, "--user", options->user);
	hosts_pass(&question, "--gpu", options->gpu);
	return hosts_ask(&options->hosts, &question);
}

static int machine_show(const struct options *options)
{
	struct gq_site site;
	json_auto_t *status = daemon_query(&site, "status"), *statuses = NULL;

	if (!status)
		return EXIT_FAILURE;
	if ((options->user && narrow_to_user(status, options->user)) ||
	    (options->gpu && narrow_to_gpu(status, options->gpu)))
		return EXIT_FAILURE;
	if (options->json) {
		json_print_new(json_incref(status));
		return EXIT_SUCCESS;
	}
	statuses = json_pack("[O]", status);
	return statuses_print(statuses, options);
}

static int status_main(int argc, char **argv)
{
	static const struct option known[] = {
		{ "all", no_argument, NULL, 'a' },
		{ "json", no_argument, NULL, 'J' },
		{ "user", required_argument, NULL, 'u' },
		{ "gpu", required_argument, NULL, 'g' },
		HOSTS_OPTIONS,
		OPTIONS_END,
	};
	struct options options = { 0 };
	int option;

	while ((option = option_next(&verb_status, argc, argv, ":haJu:g:", known)) > 0) {
		if (option == 'u')
			options.user = optarg;
		if (option == 'g')
			options.gpu = optarg;
		options.all |= option == 'a';
		options.json |= option == 'J';
		hosts_option(&options.hosts, &verb_status, option);
	}
	if (optind < argc)
		return print_usage_error(&verb_status, "unexpected argument '%s'", argv[optind]);
	if (hosts_are_wanted(&options.hosts, &verb_status))
		return hosts_show(&options);
	return machine_show(&options);
}

const struct verb verb_status = {
	.name = "status",
	.summary = "show GPUs, users and processes (the default)",
	.help = "Usage: gpuquota [status] [--hosts A,B [--timeout T]] [OPTION...]\n"
		"\n"
		"Shows who holds how much GPU memory, against which limit, and how much of each\n"
		"GPU is free. FOR YOU is the part that your limits let you have now. You see the\n"
		"scripts and notebooks of your own processes; others see only their program.\n"
		"\n"
		"  -u, --user USER  only this user, by name or uid\n"
		"  -g, --gpu GPU    only this GPU, by nvidia-smi's index or by UUID\n"
		"  -a, --all        every row, even of users who hold nothing, and though\n"
		"                   that be more than the terminal holds\n"
		"  -J, --json       for scripts; sizes are bytes, and no limit is null\n"
		"      --hosts A,B  ask these machines through your ssh, and not this one\n"
		"      --timeout T  how long to wait for them; 10s if not given\n"
		"\n"
		"Examples:\n"
		"  watch gpuquota status --user \"$USER\"\n"
		"  gpuquota status --hosts gpu1,gpu2,gpu3\n"
		"  gpuquota status --json | jq '.users[] | {name, current, max}'\n",
	.main = status_main,
};
