/* SPDX-License-Identifier: MIT */
/* Reading a command line of Apptainer or Singularity, as far as the image. */
#pragma once

#include <stdbool.h>

struct gq_apptainer_command {
	const char *image; /* NULL unless the command runs a container, as "exec" does */
	const char *etc;   /* the user's bind over /etc, which ends at a comma; or NULL */
	bool writable;     /* --writable */
	bool nv;           /* --nv or --nvccli */
	bool unsquash;     /* --unsquash */
};

/* Reads @argv, and the variables that stand for its options. @is_apptainer is as below. */
struct gq_apptainer_command gq_apptainer_command_read(char **argv, bool is_apptainer);

/*
 * Returns the value that the program uses for one of its variables, or NULL. @key is the end of the
 * name, such as "_BIND". Apptainer reads Singularity's name too, if its own is not set.
 */
const char *gq_apptainer_getenv(const char *key, bool is_apptainer);
