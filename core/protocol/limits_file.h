/* SPDX-License-Identifier: MIT */
/*
 * The *limits file* tells a process that has never reached the daemon what its page would have
 * said. The daemon writes it with all names and GPUs resolved, so the shim needs neither the policy
 * nor NSS. It lies beside the socket, and a copy in the state folder outlasts a reboot.
 *
 * The file is a head, one struct gq_limits_gpu for each GPU, and the records. Each record is
 * followed by one struct gq_limits_on_gpu for each GPU. Numbers are in the machine's byte order.
 * Jobs outlive upgrades, so a different layout would need a different magic.
 */
#pragma once

#include "core/protocol/page.h"
#include "core/types/uuid.h"

#define GQ_LIMITS_MAGIC "gqlimit1"
#define GQ_LIMITS_FRAGMENTS_SIZE 512
#define GQ_LIMITS_SIZE_MAX (256 * GQ_MIB)

struct gq_limits_head {
	char magic[8];
	uint32_t gpu_count, record_count;
	uint64_t user_namespace; /* the inode of the daemon's, in which the ids are valid; or 0 */
	char contact[256];       /* clean text; empty if the policy names nobody */
	char fragments[GQ_LIMITS_FRAGMENTS_SIZE]; /* as in core/types/line.h, as far as they fit */
};

struct gq_limits_gpu {
	struct gq_uuid uuid;
	int32_t index;   /* nvidia-smi's */
	uint32_t booked; /* a job has booked or claimed the GPU */
};

/*
 * Whom a record is for. The first two records are the default and the containers', in this
 * order.
 */
enum gq_limits_kind {
	GQ_LIMITS_DEFAULT = 0,    /* everybody who has no other record */
	GQ_LIMITS_CONTAINERS = 1, /* the pseudo user */
	GQ_LIMITS_USER = 2,
	GQ_LIMITS_GROUP = 3, /* a member of the group who has no record of their own */
};

/* The limits in a record are the lowest that bind one process. */
struct gq_limits_record {
	uint32_t kind, id;
	uint64_t flags; /* of enum gq_page_flags */
	struct gq_limit total;

	/* These are for a GPU that the file does not list, such as a new MIG instance. */
	struct gq_limit other_size;
	struct gq_quota other_share;
	uint64_t other_may_be_barred; /* the daemon could not list the GPUs, and some are closed */
};

struct gq_limits_on_gpu {
	struct gq_limit limit;
	uint32_t barred, closed; /* see struct gq_page_device */
};

static_assert(sizeof(struct gq_limits_head) == 792, "file format");
static_assert(sizeof(struct gq_limits_gpu) == 24, "file format");
static_assert(sizeof(struct gq_limits_record) == 96, "file format");
static_assert(sizeof(struct gq_limits_on_gpu) == 24, "file format");

static inline struct gq_limits_gpu *gq_limits_gpus(const struct gq_limits_head *head)
{
	return (struct gq_limits_gpu *)(head + 1);
}

/* Returns where record @number starts, which for the count of records is the size of the file. */
static inline uint64_t gq_limits_offset(uint32_t gpu_count, uint64_t number)
{
	return sizeof(struct gq_limits_head) + gpu_count * sizeof(struct gq_limits_gpu) +
	       number * (sizeof(struct gq_limits_record) +
			 gpu_count * sizeof(struct gq_limits_on_gpu));
}

static inline struct gq_limits_record *gq_limits_record(const struct gq_limits_head *head,
							uint32_t number)
{
	return (struct gq_limits_record *)((char *)head +
					   gq_limits_offset(head->gpu_count, number));
}

static inline struct gq_limits_on_gpu *gq_limits_on_gpus(const struct gq_limits_record *record)
{
	return (struct gq_limits_on_gpu *)(record + 1);
}
