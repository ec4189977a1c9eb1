/* SPDX-License-Identifier: MIT */
/* The options of "run", and the request that they make. */
#pragma once

#include "ctl/cli/cli.h"
#include "ctl/cli/env.h"

struct wish {
	struct gq_gpu_set on;
	uint64_t size;      /* on each GPU, or GQ_UNLIMITED */
	int64_t wait_ms;    /* negative without --wait */
	unsigned int count; /* 0 if --gpus is not given */
	bool named;         /* by --on */
	bool one_gpu;       /* by --mem */
	bool borrow, quiet;
	const char *name;
	char **argv;
};

/* Returns 0, or complains and returns an exit status. */
int wish_parse(struct wish *wish, int argc, char **argv);

/* Settles the count and the GPUs in question. Returns the request, less its keeper, or NULL. */
json_t *wish_request(struct wish *wish, const struct pin *pin, struct gq_error *error);
