/* SPDX-License-Identifier: MIT */
/*
 * What a shim and the daemon say to each other: one struct in each SOCK_SEQPACKET packet, in the
 * machine's byte order. The shim asks and the daemon answers, one request at a time.
 *
 *   HELLO  -> a reply with a new page, as a descriptor
 *   JOIN   -> a reply that names the policy; the process is in the books, with the figures sent
 *   CHARGE -> a reply: granted, or refused and why
 *   ROOM   -> a reply: how much more would be granted
 *
 * Jobs outlive upgrades. So a field never moves or changes meaning, new fields go at the end and
 * read as 0 where a packet is too short for them, and a daemon serves every earlier version.
 *
 * A packet that starts with '{' is a control request instead: JSON, answered with a descriptor from
 * which the JSON reply can be read, whatever its size.
 */
#pragma once

#include "core/page.h"
#include "core/uuid.h"

#define GQ_WIRE_VERSION 1
#define GQ_GPU_NAME_SIZE 64

/* How long a daemon may be silent or unreachable before it counts as down. */
#define GQ_PATIENCE_MS 2000

enum gq_request_type {
	GQ_REQUEST_HELLO = 1,
	GQ_REQUEST_JOIN = 2,
	GQ_REQUEST_CHARGE = 3,
	GQ_REQUEST_ROOM = 4,
};

enum gq_reply_status {
	GQ_REPLY_OK = 0,
	GQ_REPLY_REFUSED = 1, /* an ordinary answer to CHARGE */
	GQ_REPLY_FAILED = 2,  /* the daemon cannot serve this process */
};

/* Starts every request. The first byte is never '{', in either byte order. */
struct gq_request {
	uint8_t type;
	uint8_t version;
	uint16_t reserved;
	uint32_t device; /* a CUDA ordinal; for JOIN, the number of devices */
	uint64_t bytes;  /* for JOIN, the complement of gq_job_cap(): 0 is no cap */
};

struct gq_wire_device {
	struct gq_uuid uuid;
	uint64_t capacity;
	uint64_t charged;
	int32_t index; /* the shim's guess at nvidia-smi's index, or -1 */
	uint32_t reserved;
	char name[GQ_GPU_NAME_SIZE];
};

struct gq_join {
	struct gq_request request;
	struct gq_wire_device devices[GQ_DEVICES_MAX]; /* only those that exist are sent */
};

struct gq_reply {
	uint32_t status;
	uint32_t reserved;
	uint64_t bytes;  /* for ROOM */
	char text[1024]; /* lines for the user; sent only as far as they go */
};

static_assert(sizeof(struct gq_request) == 16, "wire format");
static_assert(sizeof(struct gq_wire_device) == 104, "wire format");
static_assert(offsetof(struct gq_reply, text) == 16, "wire format");

static inline size_t gq_join_size(unsigned int devices)
{
	return offsetof(struct gq_join, devices) + devices * sizeof(struct gq_wire_device);
}
