/* SPDX-License-Identifier: MIT */
/*
 * The request PLACE, with which a process that is about to call cuInit() asks which GPUs it is to
 * see. It needs no join. A daemon that does not know the request closes the connection, and the
 * process then keeps the GPUs that its environment names.
 */
#pragma once

#include "core/protocol/wire.h"

/* Who has set CUDA_VISIBLE_DEVICES. */
enum gq_chooser {
	GQ_CHOSEN_BY_NOBODY = 0,
	GQ_CHOSEN_BY_US = 1,   /* it holds a pin, or a part of a provisional one */
	GQ_CHOSEN_BY_JOB = 2,  /* it holds what "gpuquota run" put there for the job's GPUs */
	GQ_CHOSEN_BY_USER = 3, /* only a job with one GPU overrides that */
};

struct gq_place_request {
	/* Its @mode is an enum gq_chooser, and its @device is how many GPUs the process expects. */
	struct gq_request request;
	struct gq_launch launch;
	uint32_t only_looks; /* the process is not about to start CUDA, and only wants the count */
	char chosen[44];     /* how the variable begins */
};

enum gq_place_flags {
	GQ_PLACE_JOB = 1 << 0,     /* the GPUs are those of the process's job */
	GQ_PLACE_TELL = 1 << 1,    /* no process of the job has yet been told of an override */
	GQ_PLACE_LOST = 1 << 2,    /* one of the job's GPUs is lost */
	GQ_PLACE_HIDES = 1 << 3,   /* the machine has more GPUs than these */
	GQ_PLACE_COUNTED = 1 << 4, /* these are as many as user_gpu_count allows */
	GQ_PLACE_DOUBT = 1 << 5,   /* the wait is for the user directory */
};

struct gq_place_reply {
	uint32_t status; /* GQ_REPLY_OK, or GQ_REPLY_WAIT for NVML or the directory */
	uint32_t flags;  /* of enum gq_place_flags */
	uint32_t count;  /* 0 leaves the variable as it is */
	uint32_t index;  /* nvidia-smi's index of the GPU that TELL or LOST is about */
	struct gq_uuid uuids[GQ_DEVICES_MAX];
	char numbers[5 * GQ_DEVICES_MAX]; /* the same GPUs as a value of the variable, or "" */
};

static_assert(sizeof(struct gq_place_request) == 96, "wire format");
static_assert(offsetof(struct gq_place_reply, uuids) == 16, "wire format");
