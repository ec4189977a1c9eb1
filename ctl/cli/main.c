/* SPDX-License-Identifier: MIT */
/* The gpuquota tool. This file finds the verb that the command line names, and runs it. */
#include <locale.h>
#include <string.h>

#include "ctl/cli/common/verb.h"
#include "ctl/cli/container/engine.h"
#include "ctl/cli/run/docker.h"
#include "ctl/cli/run/stand_in.h"

#define VERB_ENTRY(name) &verb_##name,
static const struct verb *const verbs[] = { VERBS(VERB_ENTRY) };

static const char examples[] =
	"\n"
	"'gpuquota VERB --help' tells more; 'gpuquota --version' prints the version.\n"
	"\n"
	"Examples:\n"
	"  gpuquota run --mem 8G -- python train.py    cap one job\n"
	"  gpuquota --mem 8G docker run IMAGE          or one container\n"
	"\n"
	"  export GPUQUOTA_POLICY=$PWD/policy.ini      cap all of your jobs together\n"
	"  gpuquota set default user_mem=12G\n"
	"  gpuquota run -- python train.py &\n"
	"  gpuquota status\n";

static int help(void)
{
	printf("Usage: gpuquota [VERB] [OPTION...]\n\nGPU memory quotas for shared servers.\n\n");
	for (size_t i = 0; i < ARRAY_SIZE(verbs); i++)
		printf("  %-8s %s\n", verbs[i]->name, verbs[i]->summary);
	fputs(examples, stdout);
	return EXIT_SUCCESS;
}

static const struct verb *verb_find(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(verbs); i++)
		if (!strcmp(name, verbs[i]->name))
			return verbs[i];
	return NULL;
}

/* Verbs of other tools, and what does their work here. */
static const struct {
	const char *word, *ours;
} synonyms[] = {
	{ "close", "set gpu:N closed=REASON" }, { "drain", "set gpu:N closed=REASON" },
	{ "open", "unset gpu:N closed" },       { "queue", "jobs" },
	{ "cancel", "kill --job ID" },
};

/* Returns the synonym of @word, or else the nearest verb within two typing errors, or NULL. */
static const char *verb_guess(const char *word)
{
	for (size_t i = 0; i < ARRAY_SIZE(synonyms); i++)
		if (!strcmp(word, synonyms[i].word))
			return synonyms[i].ours;
	for (unsigned int distance = 0; distance <= 2; distance++)
		for (size_t i = 0; i < ARRAY_SIZE(verbs); i++)
			if (gq_text_distance(word, verbs[i]->name) == distance)
				return verbs[i]->name;
	return NULL;
}

static int print_unknown_verb(const char *word)
{
	const char *guess = verb_guess(word);

	if (is_listed(word, " apptainer singularity "))
		return print_usage_error(
			NULL, "unknown verb '%s'; write 'gpuquota run [OPTION...] -- %s ...'", word,
			word);
	if (!strcmp(word, "sudo"))
		return print_usage_error(NULL,
					 "sudo comes first, as in 'sudo gpuquota docker run ...'");
	if (guess)
		return print_usage_error(NULL, "unknown verb '%s' (did you mean '%s'?)", word,
					 guess);
	return print_usage_error(NULL, "unknown verb '%s'", word);
}

/* Whether the word after @argument is the value of --user or --hosts, in any of their spellings. */
static bool wants_name(const char *argument)
{
	if (argument[0] != '-' || strchr(argument, '='))
		return false;
	if (!strncmp(argument, "--ho", strlen("--ho")))
		return true;
	return argument[1] == '-' ? argument[2] == 'u' : argument[strlen(argument) - 1] == 'u';
}

/* Returns the verb that a line which starts with an option is meant for, or NULL for the status. */
static const struct verb *verb_meant(int argc, char **argv)
{
	char option[32];

	for (int i = 2; i < argc && strcmp(argv[i], "--") != 0; i++)
		if (verb_find(argv[i]) && !wants_name(argv[i - 1]))
			return verb_find(argv[i]);
	gq_format(option, sizeof(option), "%.*s", (int)strcspn(argv[1], "="), argv[1]);
	return strstr(verb_run.help, option) && !strstr(verb_status.help, option) &&
			       option[1] == '-' ?
		       &verb_run :
		       NULL;
}

static int dispatch(int argc, char **argv)
{
	const char *word = argc > 1 ? argv[1] : "-";
	const struct verb *verb = argc > 2 && !strcmp(word, "help") ? verb_find(argv[2]) : NULL;

	if (verb)
		return fputs(verb->help, stdout) < 0;
	if (!strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help"))
		return help();
	if (!strcmp(word, "--version") || !strcmp(word, "-V"))
		return puts("gpuquota " GQ_VERSION) < 0;

	/* Our options come before "docker" or "podman", so those verbs get the whole line. */
	verb = docker_verb_find(argc, argv);
	if (verb)
		return verb->main(argc, argv);
	verb = argc > 1 && *word == '-' ? verb_meant(argc, argv) : NULL;
	if (verb)
		return print_usage_error(verb, "the verb comes first, as in 'gpuquota %s %s ...'",
					 verb->name, word);
	if (*word == '-')
		return verb_status.main(argc, argv);
	verb = verb_find(word);
	return verb ? verb->main(argc - 1, argv + 1) : print_unknown_verb(word);
}

int main(int argc, char **argv)
{
	if (argc && stand_in_is_called(argv[0]))
		return stand_in_main(argv);
	/* The locale is used only to find the width of characters in tables. */
	setlocale(LC_CTYPE, "");
	return output_finish(dispatch(argc, argv));
}
