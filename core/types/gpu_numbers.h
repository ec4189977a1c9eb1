/* SPDX-License-Identifier: MIT */
/*
 * Which card stands behind each of nvidia-smi's numbers. The numbers move when a card is taken out
 * or added, or fails to come up, and a policy that uses them then means other cards.
 *
 * The daemon keeps this in its state folder, as text. The first line is GQ_NUMBERS_HEAD. Each other
 * line has a number, the confirmed UUID and the seen one, with "-" for no card. The last line may
 * be "memory" and a number of bytes.
 */
#pragma once

#include "core/types/gpuset.h"

#define GQ_NUMBERS_HEAD "gpuquota numbers 1\n"
#define GQ_NUMBERS_TEXT_SIZE \
	(sizeof(GQ_NUMBERS_HEAD) + (GQ_GPUS_MAX + 1) * (4 + 2 * GQ_UUID_TEXT_SIZE))

/* A UUID of zeros stands for no card. */
struct gq_gpu_numbers {
	struct gq_uuid confirmed[GQ_GPUS_MAX]; /* the card that the admin takes each number for */
	struct gq_uuid seen[GQ_GPUS_MAX];      /* the card that NVML last had there */
	uint64_t memory; /* of all cards together, or 0 if that is not known */
};

/*
 * Takes over what @inventory says. A number that had no card is confirmed at once. Nothing is
 * concluded from an empty inventory, or from a lost card whose UUID is not known.
 */
void gq_numbers_see(struct gq_gpu_numbers *numbers, const struct gq_inventory *inventory);

/* Returns the numbers whose card is not the confirmed one. */
gq_gpu_mask gq_numbers_moved(const struct gq_gpu_numbers *numbers);

/* Confirms the cards that were last seen behind the numbers in @mask. */
void gq_numbers_confirm(struct gq_gpu_numbers *numbers, gq_gpu_mask mask);

/* Says which card the moved @number was and is, and where the earlier card has gone. */
void gq_numbers_describe(const struct gq_gpu_numbers *numbers, int number, struct gq_text *text);

void gq_numbers_print(const struct gq_gpu_numbers *numbers, struct gq_text *text);

/* Returns 0, or -EINVAL with @numbers empty. */
int gq_numbers_parse(const char *str, struct gq_gpu_numbers *numbers);
