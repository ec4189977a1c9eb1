/* SPDX-License-Identifier: MIT */
#include "ctl/cli/hosts/hosts.h"

#include "core/util/units.h"
#include "ctl/cli/common/json.h"
#include "ctl/cli/hosts/answer.h"

#define HOSTS_VERSION 1
#define TIMEOUT_MS 10000
#define TIMEOUT_MAX_MS 86400000
#define ANSWER_MAX (64 * GQ_MIB)

/* These let 500,000 jobs through. */
#define LONG_TIMEOUT_MS 30000
#define LONG_ANSWER_MAX (400 * GQ_MIB)

static void name_add(struct hosts *hosts, const struct verb *verb, const char *name)
{
	if (!*name)
		exit(print_usage_error(verb, "--hosts has an empty name; write it as a,b,c"));
	if (!ssh_host_is_valid(name))
		exit(print_usage_error(verb,
				       "'%.64s' is not a host; write a name, an address, USER@HOST "
				       "or an alias from ~/.ssh/config",
				       name));
	for (size_t i = 0; i < hosts->count; i++)
		if (!strcmp(name, hosts->names[i]))
			return;
	if (hosts->count == SSH_CALLS_MAX)
		exit(print_usage_error(verb, "--hosts takes at most %d hosts", SSH_CALLS_MAX));
	hosts->names[hosts->count++] = name;
}

static void timeout_parse(struct hosts *hosts, const struct verb *verb, const char *text)
{
	struct gq_error error;

	if (gq_time_parse(text, &hosts->timeout_ms, &error))
		exit(print_usage_error(verb, "--timeout: %s", error.text));
	if (!hosts->timeout_ms || hosts->timeout_ms > TIMEOUT_MAX_MS)
		exit(print_usage_error(verb, "--timeout must be above 0, and at most 1d"));
}

void hosts_option(struct hosts *hosts, const struct verb *verb, int option)
{
	if (option == OPTION_HOSTS)
		for (char *rest = optarg; rest;)
			name_add(hosts, verb, strsep(&rest, ","));
	if (option == OPTION_TIMEOUT)
		timeout_parse(hosts, verb, optarg);
}

bool hosts_are_wanted(const struct hosts *hosts, const struct verb *verb)
{
	if (hosts->timeout_ms && !hosts->count)
		exit(print_usage_error(verb, "--timeout needs --hosts"));
	return hosts->count;
}

static void word_pass(struct hosts_question *question, const char *word)
{
	struct gq_text options = { question->options, sizeof(question->options),
				   strlen(question->options) };

	ssh_word_add(&options, word);
	if (options.len + 1 == options.size)
		exit(print_usage_error(question->verb, "the options are too long for --hosts"));
}

void hosts_pass(struct hosts_question *question, const char *option, const char *value)
{
	char word[HOSTS_COMMAND_SIZE];

	if (!value)
		return;
	/* No quoting gets a line break through every shell. */
	gq_format_clean(word, sizeof(word), "%s=%s", option, value);
	if (strcmp(word + strlen(option) + 1, value) != 0)
		exit(print_usage_error(question->verb, "%s is too long, or has a control character",
				       option));
	word_pass(question, word);
}

void hosts_pass_flag(struct hosts_question *question, const char *option, bool set)
{
	if (set)
		word_pass(question, option);
}

/* Prints @answers as JSON, or has the verb print them. */
static int answers_print(const struct hosts_question *question, json_t *answers)
{
	if (question->json) {
		json_print_new(json_pack("{si sO}", "version", HOSTS_VERSION, "hosts", answers));
		return EXIT_SUCCESS;
	}
	return json_array_size(answers) ? question->print(answers, question->arg) : EXIT_SUCCESS;
}

/* Adds what has come of @call to @answers, and to @troubles if anything went wrong. */
static void outcome_add(const struct hosts_question *question, const struct ssh_call *call,
			int64_t timeout_ms, json_t *answers, json_t *troubles)
{
	struct gq_error trouble;
	json_auto_t *answer = answer_read(call, question->list, timeout_ms, &trouble);

	json_object_update(answer, question->fields);
	if (!answer && (question->json || question->with_errors))
		answer = json_pack("{ss}", "host", call->host);
	json_object_del(answer, "error");
	if (*trouble.text) {
		json_object_set_new(answer, "error", json_string(trouble.text));
		json_array_append_new(troubles, json_sprintf("%s: %s", call->host, trouble.text));
	}
	/* The tables go by the user's name for a host, so that none can pose as another. */
	if (!question->json)
		json_object_set_new(answer, "host", json_string(call->host));
	json_array_append(answers, answer);
}

int hosts_ask(const struct hosts *hosts, const struct hosts_question *question)
{
	json_auto_t *answers = json_array(), *troubles = json_array();
	int64_t timeout_ms = hosts->timeout_ms ?: question->is_long ? LONG_TIMEOUT_MS : TIMEOUT_MS;
	struct ssh_call calls[SSH_CALLS_MAX] = { 0 };
	char command[HOSTS_COMMAND_SIZE + 64];
	struct gq_error error;
	int ret, status;

	gq_format(command, sizeof(command), "gpuquota %s --json%s", question->verb->name,
		  question->options);
	for (size_t i = 0; i < hosts->count; i++) {
		calls[i].host = hosts->names[i];
		calls[i].out_max = question->is_long ? LONG_ANSWER_MAX : ANSWER_MAX;
	}
	ret = ssh_run(calls, hosts->count, command, timeout_ms, &error);
	for (size_t i = 0; i < hosts->count; i++) {
		if (!ret)
			outcome_add(question, &calls[i], timeout_ms, answers, troubles);
		ssh_call_free(&calls[i]);
	}
	if (ret)
		return print_error(EXIT_FAILURE, "%s", error.text);

	/* The troubles come last, where long tables do not push them off the screen. */
	status = answers_print(question, answers);
	fflush(stdout);
	rows_for_each(trouble, troubles)
		status = print_error(EXIT_FAILURE, "%s", json_string_value(trouble));
	return status;
}

json_t *hosts_rows(const json_t *answers, const char *key)
{
	json_t *rows = json_array();

	rows_for_each(answer, answers) {
		field_for_each(row, answer, key) {
			json_object_set(row, "host", json_object_get(answer, "host"));
			if (json_is_object(row))
				json_array_append(rows, row);
		}
	}
	return rows;
}
