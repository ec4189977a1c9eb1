/* SPDX-License-Identifier: MIT */
/*
 * The packets that the shim and the daemon exchange over a SOCK_SEQPACKET socket. Each packet is
 * one struct, in the machine's byte order. The shim sends one *request* at a time, and the daemon
 * answers each with one *reply*.
 *
 * A process first *joins*, which puts it in the daemon's ledger:
 *
 *   HELLO           asks for a new shared page (see page.h), which comes as a descriptor.
 *   JOIN            reports the process's devices and what it holds. The reply names the policy.
 *
 * After that, it can send these:
 *
 *   CHARGE          asks for bytes. The daemon *issues* them, which means that it charges them to
 *                   the process, or it refuses and says why.
 *   ROOM            asks how many more bytes would be issued.
 *   MANAGED         asks whether the user may have managed memory at all.
 *   FULL            reports that the driver has refused bytes or a context. The reply has a message
 *                   for the user.
 *
 * A context counts as *overhead*: memory whose size only NVML can tell. It has four requests:
 *
 *   CONTEXT_BEGIN   asks to create one. The reply refuses, or gives the bytes charged in advance.
 *   CONTEXT_MADE    reports that it exists. The reply comes once it has been measured, and may
 *                   have a warning for the user.
 *   CONTEXT_FAILED  reports that it was not created. The bytes from BEGIN are taken back. The
 *                   reply may have a message for the user.
 *   CONTEXT_GONE    reports that it was destroyed. Its part of the overhead is dropped.
 *
 * Two requests need no join, and the connection ends after the reply:
 *
 *   PLACE           asks which GPUs the process is to see; see place.h.
 *   SHARE           asks what the process could hold on a GPU if it joined, and how much of that is
 *                   left. A reply with GQ_REPLY_WAIT has the figures so far.
 *
 * A daemon that cannot decide yet answers a request that has GQ_CAN_WAIT with GQ_REPLY_WAIT within
 * a second, so that the shim can tell a wait from an outage. The shim then asks again.
 *
 * Jobs outlive upgrades. So a field never moves or changes meaning, new fields go at the end and
 * read as 0 where a packet is too short for them, and a daemon serves every earlier version.
 *
 * A packet that starts with '{' is a request of the tool, in JSON. The daemon answers it with a
 * descriptor from which the JSON reply can be read, whatever its size. Any request, of either kind,
 * may be answered with GQ_REPLY_FAILED.
 */
#pragma once

#include "core/protocol/page.h"
#include "core/types/uuid.h"

#define GQ_WIRE_VERSION 1
#define GQ_GPU_NAME_SIZE 64

/* The most targets in one request that tells the daemon of a kill. */
#define GQ_KILL_TARGETS_MAX 20

/* How long a daemon may be silent or unreachable before it counts as down. */
#define GQ_DAEMON_TIMEOUT_MS 2000

enum gq_request_type {
	GQ_REQUEST_HELLO = 1,
	GQ_REQUEST_JOIN = 2,
	GQ_REQUEST_CHARGE = 3,
	GQ_REQUEST_ROOM = 4,
	GQ_REQUEST_MANAGED = 5,
	GQ_REQUEST_CONTEXT_BEGIN = 6,
	GQ_REQUEST_CONTEXT_MADE = 7,
	GQ_REQUEST_CONTEXT_FAILED = 8,
	GQ_REQUEST_CONTEXT_GONE = 9,
	GQ_REQUEST_SHARE = 10,
	GQ_REQUEST_FULL = 11,
	GQ_REQUEST_PLACE = 12,
};

/* How to ask for memory. */
enum gq_charge_mode {
	GQ_CHARGE_NORMAL = 0,
	GQ_CHARGE_TRY = 1,   /* the shim has something else to try: a "no" is not yet a refusal */
	GQ_CHARGE_FORCE = 2, /* the memory is held already, and cannot be given back */
};

enum gq_reply_status {
	GQ_REPLY_OK = 0,
	GQ_REPLY_REFUSED = 1, /* an ordinary answer, and no fault */
	GQ_REPLY_FAILED = 2,  /* the daemon cannot serve this process */
	GQ_REPLY_WAIT = 3,    /* ask again; any text tells the user what they are waiting for */
};

/* Every request starts with this. Its first byte is never '{', in either byte order. */
struct gq_request {
	uint8_t type;
	uint8_t version;
	uint16_t mode;   /* an enum gq_charge_mode */
	uint32_t device; /* a CUDA ordinal; for JOIN, the number of devices */
	uint64_t bytes;  /* for JOIN, ~gq_job_cap(), so that 0 means no cap */
};

/* What the shim knows about the code that allocates, and what the shim itself can do. */
enum gq_ask_flags {
	GQ_WILL_RETRY = 1 << 0,  /* a refusal is not a failure until GQ_GAVE_UP follows */
	GQ_IN_PIECES = 1 << 1,   /* the bytes may be only one piece of what the program wants */
	GQ_IN_BACKWARD = 1 << 2, /* the request comes from a backward pass */
	GQ_GAVE_UP = 1 << 3,     /* with ROOM: the latest refusal on the device was a failure */
	GQ_NEVER_ASKED = 1 << 4, /* with GQ_GAVE_UP: the framework hit a limit of its own */
	GQ_CAN_WAIT = 1 << 5,    /* the shim understands GQ_REPLY_WAIT */
	GQ_ADDRESSES_LIMITED = 1 << 6, /* with a failed context: the process has an RLIMIT_AS */
};

/* A request of a process that has joined. */
struct gq_ask {
	struct gq_request request;
	uint32_t flags; /* of enum gq_ask_flags */
	uint32_t code;  /* the driver's error; 0 in a CONTEXT_FAILED that a FULL follows */
	uint64_t taken; /* the earlier pieces, which the process gives back if it is refused */
};

/* One device of a joining process. */
struct gq_wire_device {
	struct gq_uuid uuid;
	uint64_t capacity;
	uint64_t charged; /* what the process has allocated there */
	int32_t index;    /* the shim's guess at nvidia-smi's index, or -1 */
	uint32_t contexts;
	char name[GQ_GPU_NAME_SIZE];
	uint64_t overhead; /* as a daemon last wrote it to the page */
	uint64_t reserved[2];
};

struct gq_join {
	struct gq_request request;
	struct gq_wire_device devices[GQ_DEVICES_MAX]; /* only those that exist are sent */
};

struct gq_share_request {
	struct gq_request request; /* its bytes are the GPU's capacity, or 0 */
	struct gq_uuid uuid;
};

struct gq_share_reply {
	uint32_t status;
	uint32_t reserved;
	uint64_t max, room; /* GQ_UNLIMITED where nothing limits them */
};

enum gq_reply_flags {
	/* With GQ_REPLY_FAILED: waiting and trying again will not help. */
	GQ_FOR_GOOD = 1 << 0,
};

struct gq_reply {
	uint32_t status;
	uint32_t flags;  /* of enum gq_reply_flags */
	uint64_t bytes;  /* for ROOM and CONTEXT_BEGIN */
	char text[1024]; /* lines for the user; the unused end is not sent */
};

static_assert(sizeof(struct gq_request) == 16, "wire format");
static_assert(sizeof(struct gq_wire_device) == 128, "wire format");
static_assert(offsetof(struct gq_reply, text) == 16, "wire format");

static inline size_t gq_join_size(unsigned int devices)
{
	return offsetof(struct gq_join, devices) + devices * sizeof(struct gq_wire_device);
}
