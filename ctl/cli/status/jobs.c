/* SPDX-License-Identifier: MIT */
/* gpuquota jobs lists the running and the waiting jobs, and says what each waits for. */

#include "ctl/cli/common/cells.h"
#include "ctl/cli/common/daemon.h"
#include "ctl/cli/common/json.h"

#define REASON_KEY_SIZE 512

static const struct column columns[] = {
	{ "JOB", "id", cell_job, RIGHT },
	{ "USER", "user", cell_text, SHRINK },
	{ "PID", "pid", cell_number_or_blank, RIGHT | DROPPABLE },
	{ "STATE", "state", cell_text, 0 },
	{ "GPUS", "gpus", cell_gpus, 0 },
	{ "MEMORY", "mem_per_gpu", cell_requested_memory, RIGHT },
	{ "CURRENT", "current", cell_size, RIGHT | DROPPABLE },
	{ "BOOKING", "flags", cell_state, 0 },
	{ "CONTAINER", "container", cell_container, 0 },
	{ "NAME", "name", cell_name_or_command, SHRINK },
	{ 0 },
};

/*
 * Jobs with the same key belong to one user and wait for the same thing. What follows a semicolon,
 * such as the job just ahead, is a detail.
 */
static const char *reason_key(const json_t *job, char key[REASON_KEY_SIZE])
{
	const char *reason = field_text(job, "waiting_for") ?: "";

	gq_format(key, REASON_KEY_SIZE, "%s %llx %.*s", field_text(job, "user"),
		  (unsigned long long)field_mask(job, "candidates"), (int)strcspn(reason, ";"),
		  reason);
	return key;
}

/* Prints one line for all jobs of a user that wait for the same thing. */
static void reasons_print(const json_t *jobs)
{
	json_auto_t *counts = json_object();
	char key[REASON_KEY_SIZE];
	bool first = true;

	rows_for_each(job, jobs) {
		reason_key(job, key);
		json_object_set_new(counts, key, json_integer(field_number(counts, key) + 1));
	}
	rows_for_each(job, jobs) {
		const char *reason = field_text(job, "waiting_for");
		struct gq_text gpus = GQ_TEXT(GQ_MASK_TEXT_SIZE);
		json_int_t count = field_number(counts, reason_key(job, key));

		if (!reason || !count)
			continue;
		json_object_del(counts, key);
		printf("%sjob %s of %s", first ? "\n" : "", field_text(job, "id"),
		       field_text(job, "user"));
		if (count > 1)
			printf(" and %" JSON_INTEGER_FORMAT " more", count - 1);
		cell_gpus(&gpus, job, "candidates");
		printf("%s%s: waiting for %s\n", gpus.len ? ", for GPU " : "", gpus.buf, reason);
		first = false;
	}
}

static int jobs_print(const json_t *reply)
{
	const json_t *jobs = json_object_get(reply, "jobs");

	daemon_print_warnings(reply);
	if (!json_array_size(jobs))
		return puts("no jobs") < 0;
	if (table_print(columns, jobs))
		return print_error(EXIT_FAILURE, "cannot print the table");
	reasons_print(jobs);
	return EXIT_SUCCESS;
}

static int jobs_main(int argc, char **argv)
{
	static const struct option options[] = { { "json", no_argument, NULL, 'J' }, OPTIONS_END };
	json_auto_t *reply = NULL;
	struct gq_site site;
	bool json = false;

	while (option_next(&verb_jobs, argc, argv, ":hJ", options) > 0)
		json = true;
	if (optind < argc)
		return print_usage_error(&verb_jobs, "unexpected argument '%s'", argv[optind]);
	reply = daemon_query(&site, "jobs");
	if (!reply)
		return EXIT_FAILURE;
	if (!json)
		return jobs_print(reply);
	json_print_new(json_incref(reply));
	return EXIT_SUCCESS;
}

const struct verb verb_jobs = {
	.name = "jobs",
	.summary = "list running and waiting jobs",
	.help = "Usage: gpuquota jobs [--json]\n"
		"\n"
		"Lists the jobs of 'gpuquota run' in the order in which they came, and what each\n"
		"waits for. To take one out of the queue or to end it, kill its PID. Slurm's\n"
		"jobs are listed as slurm-ID, and containers with their id.\n"
		"\n"
		"  -J, --json  for scripts\n"
		"\n"
		"Example:\n"
		"  watch gpuquota jobs\n",
	.main = jobs_main,
};
