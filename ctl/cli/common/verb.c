/* SPDX-License-Identifier: MIT */
#include "ctl/cli/common/verb.h"

#include <errno.h>

#include "core/protocol/messages.h"

static PRINTF(1, 0) void print_error_va(const char *fmt, va_list args)
{
	struct gq_text text = GQ_TEXT(1024);

	gq_text_vadd(&text, fmt, args);
	fprintf(stderr, GQ_MESSAGE_PREFIX "%s\n", gq_text_clean(text.buf));
}

int print_error(int status, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	print_error_va(fmt, args);
	va_end(args);
	return status;
}

int print_usage_error(const struct verb *verb, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	print_error_va(fmt, args);
	va_end(args);
	fprintf(stderr, "Try 'gpuquota %s%s--help'.\n", verb ? verb->name : "", verb ? " " : "");
	return EXIT_USAGE;
}

int output_finish(int status)
{
	if (!fflush(stdout) && !ferror(stdout))
		return status;
	return print_error(EXIT_FAILURE, "cannot write the output: %s", strerror(errno));
}

static bool is_long_option(const char *word)
{
	return !strncmp(word, "--", 2) && !strchr(word, ' ');
}

int option_next(const struct verb *verb, int argc, char **argv, const char *letters,
		const struct option *options)
{
	int option;

	opterr = 0;
	option = getopt_long(argc, argv, letters, options, NULL);
	if (option == 'h') {
		fputs(verb->help, stdout);
		exit(output_finish(EXIT_SUCCESS));
	}
	/* In "--name $EMPTY --detach", the value is missing as well. */
	if (option > 0 && optarg == argv[optind - 1] && is_long_option(optarg))
		exit(print_usage_error(verb, "'%s' needs a value", argv[optind - 2]));
	if (option == ':')
		exit(print_usage_error(verb, "'%s' needs a value", argv[optind - 1]));
	if (option == '?' && optopt && strncmp(argv[optind - 1], "--", 2) != 0)
		exit(print_usage_error(verb, "unknown option '-%c'", optopt));
	if (option == '?')
		exit(print_usage_error(verb, "unknown option '%s'", argv[optind - 1]));
	return option;
}
