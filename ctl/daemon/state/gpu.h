/* SPDX-License-Identifier: MIT */
/*
 * The GPUs that the daemon knows, by UUID. It learns of a GPU from NVML, from a shim or from the
 * roster. What NVML says of a GPU overrides the other two.
 */
#pragma once

#include "core/policy/access.h"
#include "ctl/daemon/state/sample.h"

/* The waiting job that has claimed a GPU. The job itself may have ended since the queue's pass. */
struct gpu_claim {
	uint64_t job; /* its id, or 0 if the GPU is not claimed */
	const struct user *user;
};

struct gpu_claimant {
	char str[100];
};

/* The contexts that have failed on a GPU since one was last made; see gpu_health.h. */
struct context_failures {
	unsigned int count;      /* of processes */
	const struct user *user; /* whose they all were, or NULL if they were several users' */
	pid_t pid;               /* of the last process */
	int code;                /* that the driver gave to the last process */
	int64_t last_at;         /* when the last process failed */
	int64_t retry_at;        /* until when the GPU is avoided, or 0 */
	int64_t pause_ms;        /* how long it was avoided for the last time */
};

struct gpu {
	struct gq_gpu ledger;
	struct gq_uuid uuid;
	char name[GQ_GPU_NAME_SIZE];
	int index;         /* nvidia-smi's, or without NVML the best guess; unique */
	unsigned int refs; /* one for each process and each job that is on it */
	struct gpu_claim claim;

	/* gpu_health.c writes these: */
	struct context_failures failures;
	struct {
		unsigned int for_all; /* the enum gpu_health for everybody */
		unsigned int for_one; /* that for failures.user */
	} announced;

	/* Whose work keeps it busy. measure/gpu_work.c writes this. */
	struct {
		bool unwanted;    /* samples need not ask, as no process here may be idle */
		bool unnamed;     /* it is busy, and NVML has not lately said with whose work */
		bool unexplained; /* it is unnamed, and not because it has only just become busy */
		bool untrusted;   /* it is unexplained, and not just between two named samples */
		int64_t named_at; /* when NVML last named a process that worked here */
		int64_t resting_at; /* when it was last not busy, and NVML could have named one */
	} work;

	unsigned int context_misses; /* see measure/first_context.c */

	/* From the last sample: */
	enum sample_compute_mode compute_mode;
	bool from_nvml;             /* NVML has described it */
	bool listed;                /* NVML has listed its processes */
	bool lost;                  /* NVML has described it before, and cannot reach it now */
	bool computes;              /* NVML lists a process that computes on it */
	bool has_mps_server;        /* measure/reconcile.c has found one among those processes */
	bool mig;                   /* it is divided into MIG instances */
	uint64_t used, utilization; /* either may be SAMPLE_NO_FIGURE */
	uint64_t driver_own;        /* the part of @used that NVML says the driver has set aside */

	/* See gpu_update_unowned(). */
	uint64_t last_used, last_unowned; /* by the sample before */
	uint64_t reserved; /* the part of ledger.unowned that we take to be the driver's own */
};

static inline struct gpu *gpu_from(const struct gq_gpu *ledger)
{
	return container_of(ledger, struct gpu, ledger);
}

static inline struct gpu *gpu_of(const struct gq_gpu_usage *usage)
{
	return gpu_from(usage->gpu);
}

/* Whether a job can be put on @gpu: we know its index and its size, and MIG does not divide it. */
static inline bool gpu_is_placeable(const struct gpu *gpu)
{
	return gpu->from_nvml && !gpu->mig && gpu->ledger.capacity && gq_gpu_bit(gpu->index);
}

/* Returns the memory that nvidia-smi shows as used on @gpu, or 0 if NVML does not say. */
static inline uint64_t gpu_shown_used(const struct gpu *gpu)
{
	return gpu->used == SAMPLE_NO_FIGURE ? 0 : sub_floor(gpu->used, gpu->driver_own);
}

/* Works out how much of @gpu's used memory belongs to no process: NVML's total, less @charged. */
void gpu_update_unowned(struct gpu *gpu, uint64_t charged);

/*
 * Finds or adds the GPU that @device describes, and takes a reference. NULL if the table is full.
 */
struct gpu *gpu_get(const struct gq_wire_device *device);
void gpu_put(struct gpu *gpu);

struct gpu *gpu_find(const struct gq_uuid *uuid);
struct gpu *gpu_by_index(int index);

/* Takes over what NVML says. Returns whether a GPU's size or index has changed. */
bool gpus_update(const struct sample *sample);

/* Sums the GPUs' memory for the policy's percentages. Call it when a GPU may have been added. */
void gpus_sum_memory(void);

/* Returns the machine's GPUs as NVML last gave them. A GPU that is lost keeps its UUID there. */
const struct gq_inventory *gpus_inventory(void);

/* Whether @gpu must be a MIG instance, whose index means nothing. */
bool gpu_is_instance(const struct gpu *gpu);

/*
 * Returns the GPU at @index that jobs can be put on or wait for, or NULL. If the GPU there was lost
 * before we started, it is taken to be like the largest of the others.
 */
struct gpu *gpu_for_queue(int index);

/* Returns the policy's setting that closes @gpu, whose text is the reason; or NULL. */
const struct gq_setting *gpu_closed_by(const struct gpu *gpu);

/* Whether a process or a job is on a whole GPU that the last sample does not have. */
bool gpus_are_missing_from_sample(void);

/* Asks gq_access_of() about @gpu, for @subject with @rights, who is on the GPUs @in_use. */
struct gq_access gpu_access_for(const struct gpu *gpu, const struct gq_subject *subject,
				const struct gq_rights *rights, gq_gpu_mask in_use);

/*
 * Returns the page's "barred" word for @access: 0, or the line of the policy that keeps the
 * user off the GPU.
 */
uint32_t gpu_barred_word(const struct gq_access *access);

/* Forgets the figures that are only good while they are fresh. */
void gpus_forget_sample(void);

/* Fills @sorted with all GPUs in the order of their indices, and returns how many there are. */
unsigned int gpus_list(struct gpu *sorted[GQ_GPUS_MAX]);

/* Returns who has claimed @gpu, such as "job 5 of bob", or "" if nobody has. */
struct gpu_claimant gpu_claimant(const struct gpu *gpu);
