/* SPDX-License-Identifier: MIT */
/*
 * Both engines read options alike: there are no abbreviations, short options may be joined, and a
 * switch takes a value only after '='. Every other option takes one value. So a list of the
 * switches is enough to tell where the options end and the image's name stands.
 */
#include "ctl/cli/container/engine.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/os/command.h"
#include "core/site/site.h"
#include "core/types/gpuset.h"
#include "ctl/cli/common/args.h"
#include "ctl/cli/common/json.h"

#define CDI_GPU "nvidia.com/gpu="

/*
 * The switches of Docker 28 and of podman 4 and 5. The global ones are included, because podman
 * also takes them after "run". Each of these lists has a space on both sides of every name.
 */
static const char switch_names[] =
	" D P d i q r t debug detach disable-content-trust env-host help http-proxy init "
	"interactive no-healthcheck no-hostname no-hosts noout oom-kill-disable passwd privileged "
	"publish-all quiet read-only read-only-tmpfs remote replace rm rmi rootfs sig-proxy syslog "
	"tls tls-verify tlsverify trace transient-store tty unsetenv-all use-api-socket version ";
static const char image_option_names[] =
	" arch authfile cert-dir creds decryption-key disable-content-trust os platform pull q quiet "
	"tls-verify variant ";
static const char server_option_names[] =
	" connection identity imagestore remote root runroot storage-driver tmpdir transient-store "
	"url ";
static const char gpuquota_option_names[] = " borrow log mem mem-per-gpu no-shim on wait ";

/* A position in a command line, and the option that was read last. */
struct option_reader {
	char **argv;
	int at;             /* the index of the next argument */
	const char *joined; /* the letters still to be read of an argument such as -it */
	char name[64];
	const char *value; /* NULL for a switch that has none */
};

bool is_listed(const char *name, const char *list)
{
	char padded[80];

	return !strchr(name, ' ') && gq_format(padded, sizeof(padded), " %s ", name) &&
	       strstr(list, padded);
}

/* Reads the next option. Returns false where the options end, and skips a "--" there. */
static bool option_read(struct option_reader *reader)
{
	const char *argument = reader->argv[reader->at], *rest = reader->joined;
	size_t len = 1;

	if (!rest) {
		if (!argument || *argument != '-' || !argument[1])
			return false;
		reader->at++;
		if (!strcmp(argument, "--"))
			return false;
		rest = argument + 1 + (argument[1] == '-');
		len = argument[1] == '-' ? strcspn(rest, "=") : 1;
	}
	gq_format(reader->name, sizeof(reader->name), "%.*s", (int)len, rest);
	rest += len;
	reader->joined = reader->value = NULL;
	if (*rest == '=')
		reader->value = rest + 1;
	else if (is_listed(reader->name, switch_names))
		reader->joined = *rest ? rest : NULL;
	else if (*rest)
		reader->value = rest;
	else if (reader->argv[reader->at])
		reader->value = reader->argv[reader->at++];
	return true;
}

static void option_copy(struct argv *argv, const struct option_reader *reader)
{
	argv_add(argv, "%s%s%s%s", reader->name[1] ? "--" : "-", reader->name,
		 reader->value ? "=" : "", reader->value ?: "");
}

/* Adds each item of the comma-separated @list, which is @len bytes long. */
static void gpu_list_add(struct engine *engine, const char *list, size_t len)
{
	for (size_t at = 0, step; at < len; at += step + 1) {
		step = min_u64(strcspn(list + at, ","), len - at);
		argv_add(&engine->gpus, "%.*s", (int)step, list + at);
	}
}

/*
 * The value of --gpus is one line of CSV, such as: "device=0,2",driver=nvidia. A count, with or
 * without "count=", means that many GPUs from index 0 on, and -1 means all.
 */
static void gpus_option_parse(struct engine *engine, const char *field)
{
	while (*field) {
		bool quoted = *field == '"';
		const char *list, *count;
		size_t len;

		field += quoted;
		len = strcspn(field, quoted ? "\"" : ",");
		list = text_after(field, "device=");
		count = text_after(field, "count=") ?: field;
		if (list)
			gpu_list_add(engine, list, field + len - list);
		else if (text_after(count, "all") || text_after(count, "-1"))
			argv_add(&engine->gpus, "all");
		else if (*count != '-')
			for (uint64_t i = 0; i < strtoul(count, NULL, 10) && i < GQ_GPUS_MAX; i++)
				argv_add(&engine->gpus, "%d", (int)i);
		field += len + (quoted && field[len]);
		field += *field == ',';
	}
}

/* Notes that an option of @kind names GPUs. If another kind does too, either may prevail. */
static void gpu_option_note(struct engine *engine, const char *kind)
{
	engine->blurs_numbers |= engine->gpu_option && strcmp(engine->gpu_option, kind) != 0;
	engine->gpu_option = kind;
}

/* Whether the option @name keeps us from knowing which number CUDA has for a GPU. */
static bool option_blurs_numbers(const char *name, const char *value)
{
	if (is_listed(name, " e env "))
		return text_after(value, GQ_ENV_ORDER) &&
		       strcmp(value, GQ_ENV_ORDER "=" GQ_ORDER) != 0;
	if (is_listed(name, " device mount v volume "))
		return strstr(value, "/dev/nvidia") || text_after(value, "/dev:") ||
		       text_after(value, "/dev/:") || strstr(value, "=/dev,");
	return !strcmp(name, "device-cgroup-rule");
}

static void option_apply(struct engine *engine, const struct option_reader *reader)
{
	const char *name = reader->name, *value = reader->value ?: "", *list = NULL;
	bool is_on = strcmp(value, "false") != 0;

	if (is_listed(name, image_option_names))
		option_copy(&engine->image_options, reader);
	if (is_listed(name, server_option_names))
		option_copy(&engine->server_options, reader);
	if (!strcmp(name, "rootfs"))
		engine->rootfs = is_on;
	if (is_listed(name, " d detach "))
		engine->detaches = is_on;
	if (is_listed(name, " i interactive "))
		engine->interactive = is_on;
	if (is_listed(name, " t tty "))
		engine->tty = is_on;
	if (!strcmp(name, "restart"))
		engine->restarts = strcmp(value, "no") != 0;
	if (!strcmp(name, "privileged"))
		engine->privileged = is_on;
	engine->sets_label |= !strcmp(name, "security-opt") && text_after(value, "label");
	engine->blurs_numbers |= option_blurs_numbers(name, value);
	if (!strcmp(name, "gpus")) {
		gpus_option_parse(engine, value);
		gpu_option_note(engine, "gpus");
	}
	if (!strcmp(name, "device"))
		list = text_after(value, CDI_GPU);
	if (is_listed(name, " e env ")) {
		engine->sets_visible_devices |= !!text_after(value, GQ_ENV_VISIBLE "=");
		list = text_after(value, "NVIDIA_VISIBLE_DEVICES=");
	}
	if (list) {
		gpu_list_add(engine, list, strlen(list));
		gpu_option_note(engine, *name == 'd' ? "device" : "env");
	}
	engine->has_gpus |= !strcmp(name, "gpus") ||
			    (is_listed(name, " device runtime ") && strstr(value, "nvidia"));
}

/*
 * Reads past the global options and the verb, which may follow the word "container". Returns the
 * verb, or "". Sets @options_end to the index of the first argument after the global options.
 */
static const char *verb_read(struct option_reader *reader, int *options_end)
{
	while (option_read(reader))
		continue;
	*options_end = reader->at;
	if (reader->argv[reader->at] && !strcmp(reader->argv[reader->at], "container"))
		reader->at++;
	return reader->argv[reader->at] ? reader->argv[reader->at++] : "";
}

/* Compose's own options, which choose the project, begin at the index @first. */
static enum engine_action compose_action_of(char **argv, int first, struct argv *query)
{
	for (int i = first; argv[i]; i++) {
		if (is_listed(argv[i], " build config down logs ps pull stop "))
			break;
		if (!is_listed(argv[i], " exec restart run start up "))
			continue;
		argv_add_all(query, argv + 1, i - 1);
		argv_add(query, "config");
		return ENGINE_COMPOSE;
	}
	return ENGINE_NO_WORK;
}

enum engine_action engine_query_build(char **argv, struct argv *query)
{
	struct option_reader reader = { argv, .at = 1 };
	const char *verb;
	int options_end;

	if (!is_listed(basename(argv[0]), ENGINE_PROGRAMS))
		return ENGINE_NO_WORK;
	if (strstr(basename(argv[0]), "-compose"))
		return compose_action_of(argv, 1, query);
	verb = verb_read(&reader, &options_end);
	if (!strcmp(verb, "compose"))
		return compose_action_of(argv, reader.at, query);
	if (!is_listed(verb, " exec restart start "))
		return strcmp(verb, "run") ? ENGINE_NO_WORK : ENGINE_RUN;

	argv_add_all(query, argv + 1, options_end - 1);
	argv_add(query, "container");
	argv_add(query, "inspect");
	if (!strcmp(verb, "exec")) {
		while (option_read(&reader))
			continue;
		argv_add_all(query, argv + reader.at, 1);
		return ENGINE_EXEC;
	}
	/* The reader would take the name after -a for a value, which it is for "run". */
	for (char **word = argv + reader.at; *word; word++)
		if (**word != '-' && !is_listed(word[-1], " -s -t --detach-keys --time --timeout "))
			argv_add(query, "%s", *word);
	return ENGINE_START;
}

enum engine_action engine_action_of(char **argv)
{
	struct argv query = { 0 };
	enum engine_action action = engine_query_build(argv, &query);

	argv_free(&query);
	return action;
}

static int misplaced_fail(const char *name, const char *program, struct gq_error *error)
{
	return gq_fail(error, -EINVAL, "--%s goes before the word '%s'", name, program);
}

int engine_parse(struct engine *engine, char **argv, struct gq_error *error)
{
	struct option_reader reader = { argv, .at = 1 };
	int options_end;
	bool is_run = !strcmp(verb_read(&reader, &options_end), "run");

	*engine = (struct engine){ argv, .podman = !strcmp(basename(argv[0]), "podman") };
	argv_add_all(&engine->server_options, argv + 1, options_end - 1);
	for (struct option_reader global = { argv, .at = 1 }; option_read(&global);)
		if (is_listed(global.name, gpuquota_option_names))
			return misplaced_fail(global.name, argv[0], error);
	if (!is_run)
		return gq_fail(error, -EINVAL,
			       "only '%s run' goes through gpuquota; for the rest, call %s itself",
			       argv[0], argv[0]);
	engine->after_run = reader.at;

	while (option_read(&reader)) {
		if (is_listed(reader.name, gpuquota_option_names))
			return misplaced_fail(reader.name, argv[0], error);
		option_apply(engine, &reader);
	}
	engine->image = argv[reader.at];
	if (!engine->image)
		return gq_fail(error, -EINVAL, "'%s run' needs an image", argv[0]);
	return 0;
}

/*
 * The package podman-docker has a script that runs podman. If "docker" is a link, podman prints
 * that name, but in lower case; Docker's own client prints "Docker version".
 */
void engine_identify(struct engine *engine)
{
	const char *args[] = { "--version", NULL };
	struct gq_file output;

	if (engine->podman || !engine_call(engine, args, &output, false))
		return;
	engine->podman = strstr(output.data, "podman") || text_after(output.data, "docker version");
	free(output.data);
}

void engine_free(struct engine *engine)
{
	argv_free(&engine->gpus);
	argv_free(&engine->server_options);
	argv_free(&engine->image_options);
}

bool engine_call(const struct engine *engine, const char *const *args, struct gq_file *output,
		 bool show_stderr)
{
	struct gq_command command = {
		.streams = { GQ_STREAM_NULL, GQ_STREAM_CAPTURE,
			     show_stderr ? STDERR_FILENO : GQ_STREAM_NULL },
		.death_signal = SIGTERM,
	};
	struct argv argv = { 0 };
	int status;

	argv_add(&argv, "%s", engine->argv[0]);
	argv_add_all(&argv, engine->server_options.list, engine->server_options.count);
	argv_add_all(&argv, (char *const *)args, SIZE_MAX);
	command.argv = (const char *const *)argv.list;
	status = gq_command_run(&command, output, NULL);
	argv_free(&argv);
	if (status > 0 && output)
		free(output->data);
	return !status;
}
