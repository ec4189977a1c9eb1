/* SPDX-License-Identifier: MIT */
#include "shim/apptainer/command.h"

#include <string.h>

#include "core/util/text.h"

/*
 * The options of "exec" and its kin that take a value, in Apptainer and in SingularityCE. The first
 * argument that is neither an option nor a value is the image, and the rest is the container's.
 *
 * Each list is one string, since a table of pointers would be relocated in every process.
 */
#define SHORT_WITH_VALUE "BHSWos"
#define LONG_WITH_VALUE                                                                           \
	" add-caps app apply-cgroups arch arch-variant authfile bind blkio-weight"                \
	" blkio-weight-device cdi-dirs containlibs cpu-shares cpus cpuset-cpus cpuset-mems cwd"   \
	" data device dmtcp-launch dmtcp-restart dns docker-host docker-password docker-username" \
	" drop-caps env env-file fusemount home hostname memory memory-reservation memory-swap"   \
	" mount netns-path network network-args no-mount overlay pem-path pid-file pids-limit"    \
	" platform pwd runscript-timeout scratch security shell tmpdir vm-cpu vm-ip vm-ram"       \
	" workdir "

/* Whether the first @len bytes of @word are in @list, which has a space round each word. */
static bool is_among(const char *word, size_t len, const char *list)
{
	char spaced[32];

	return gq_format(spaced, sizeof(spaced), " %.*s ", (int)len, word) && strstr(list, spaced);
}

static bool is_one_of(const char *word, const char *list)
{
	return word && is_among(word, strlen(word), list);
}

const char *gq_apptainer_getenv(const char *key, bool is_apptainer)
{
	char name[64];

	gq_format(name, sizeof(name), "APPTAINER%s", key);
	if (!is_apptainer || !getenv(name))
		gq_format(name, sizeof(name), "SINGULARITY%s", key);
	return getenv(name);
}

static bool is_true(const char *value)
{
	return is_one_of(value, " 1 t T true True TRUE ");
}

/* @rest follows the name of a switch, and may give it a value. */
static bool switch_is_on(const char *rest)
{
	return *rest != '=' || is_true(rest + 1);
}

/* Reads @list, which may be NULL. Each bind is SOURCE[:TARGET[:OPTIONS]], and commas part them. */
static void binds_read(const char *list, struct gq_apptainer_command *command)
{
	for (const char *bind = list; bind && *bind; bind += *bind == ',') {
		const char *end = bind + strcspn(bind, ":,"),
			   *target = *end == ':' ? end + 1 : bind;

		if (is_among(target, strcspn(target, ":,"), " /etc /etc/ "))
			command->etc = bind;
		bind += strcspn(bind, ",");
	}
}

/* Reads the option "--@option", and returns whether the argument @next is its value. */
static bool long_option_read(const char *option, const char *next,
			     struct gq_apptainer_command *command)
{
	size_t len = strcspn(option, "=");

	if (is_among(option, len, " writable "))
		command->writable = switch_is_on(option + len);
	if (is_among(option, len, " nv nvccli "))
		command->nv |= switch_is_on(option + len);
	if (is_among(option, len, " unsquash "))
		command->unsquash = switch_is_on(option + len);
	if (is_among(option, len, " bind "))
		binds_read(option[len] ? option + len + 1 : next, command);
	return is_one_of(option, LONG_WITH_VALUE);
}

/* Reads the options "-@letters", and returns whether the argument @next is the last one's value. */
static bool short_options_read(const char *letters, const char *next,
			       struct gq_apptainer_command *command)
{
	for (; *letters && *letters != '='; letters++) {
		if (*letters == 'B')
			binds_read(letters[1] ? letters + 1 + (letters[1] == '=') : next, command);
		if (strchr(SHORT_WITH_VALUE, *letters))
			return !letters[1];
		if (*letters == 'w')
			command->writable = switch_is_on(letters + 1);
	}
	return false;
}

/* Returns the arguments that follow a verb which runs a container, or NULL for another verb. */
static char **verb_skip(char **args)
{
	/* Of the options before the verb, only -c or --config takes a value. */
	for (; *args && **args == '-'; args++) {
		const char *letter = (*args)[1] == '-' ? NULL : strchr(*args, 'c');

		if (args[1] && ((letter && !letter[1]) || !strcmp(*args, "--config")))
			args++;
	}
	if (is_one_of(args[0], " exec run shell test "))
		return args + 1;
	if (is_one_of(args[0], " instance ") && is_one_of(args[1], " run start "))
		return args + 2;
	return NULL;
}

struct gq_apptainer_command gq_apptainer_command_read(char **argv, bool is_apptainer)
{
	struct gq_apptainer_command command = {
		.writable = is_true(gq_apptainer_getenv("_WRITABLE", is_apptainer)),
		.nv = is_true(gq_apptainer_getenv("_NV", is_apptainer)) ||
		      is_true(gq_apptainer_getenv("_NVCCLI", is_apptainer)),
		.unsquash = is_true(gq_apptainer_getenv("_UNSQUASH", is_apptainer)),
	};
	char **args = verb_skip(argv + 1);

	while (args && *args && **args == '-') {
		const char *option = *args++;
		bool has_value;

		if (!strcmp(option, "--"))
			break;
		has_value = option[1] == '-' ? long_option_read(option + 2, *args, &command) :
					       short_options_read(option + 1, *args, &command);
		if (has_value && *args)
			args++;
	}
	binds_read(gq_apptainer_getenv("_BIND", is_apptainer), &command);
	binds_read(gq_apptainer_getenv("_BINDPATH", is_apptainer), &command);
	command.image = args ? *args : NULL;
	return command;
}
