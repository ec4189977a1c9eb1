/* SPDX-License-Identifier: MIT */
/* A caller on a machine with four GPUs, whose UUIDs start with GPU-aa00, GPU-aa11 and so on. */
#pragma once

#include <stdlib.h>

#include "ctl/cli/run/visible_devices.h"

/* Sets a variable, or unsets it if @value is NULL. */
static inline void variable_set(const char *name, const char *value)
{
	if (value)
		setenv(name, value, true);
	else
		unsetenv(name);
}

/* Sets CUDA_VISIBLE_DEVICES to @visible, and returns a caller who is pinned unless @pin is 0. */
static inline struct caller_gpus caller_with(const char *visible, gq_gpu_mask pin)
{
	struct caller_gpus caller = {
		.inventory.count = 4, .pinned = pin, .pin = pin, .counted = 0xf
	};
	struct gq_text text = gq_text_on(caller.pin_text, sizeof(caller.pin_text));
	char uuid[GQ_UUID_TEXT_SIZE];

	for (int i = 0; i < 4; i++) {
		gq_format(uuid, sizeof(uuid), "GPU-aa%d%d0000-0000-0000-0000-000000000000", i, i);
		gq_uuid_parse(uuid, &caller.inventory.uuids[i]);
	}
	caller.shown = gq_gpu_order_of(pin);
	gq_gpu_mask_print(pin, false, &text);
	variable_set(GQ_ENV_VISIBLE, visible);
	unsetenv(GQ_ENV_PINNED);
	return caller;
}

/* Puts @caller into a Slurm job whose cgroup shows it only the GPUs that it was given. */
static inline void caller_enter_slurm(struct caller_gpus *caller, gq_gpu_mask assigned)
{
	caller->in_slurm = true;
	caller->assigned = caller->counted = assigned;
}
