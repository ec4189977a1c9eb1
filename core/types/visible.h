/* SPDX-License-Identifier: MIT */
/*
 * Writing CUDA_VISIBLE_DEVICES. This is the only place where a GPU becomes the number that CUDA has
 * for it.
 *
 * With CUDA_DEVICE_ORDER=PCI_BUS_ID, CUDA goes through the GPUs in nvidia-smi's order. But it
 * *counts* only those that the process can open: none that is lost, hidden by a cgroup or left
 * outside a container. A GPU's number is its position among the counted ones.
 *
 * A list is *provisional* if the GPUs in it may be exchanged when the program starts CUDA. Each of
 * its numbers has a leading zero, as in "02,00". CUDA and the frameworks read such a list as any
 * other, and we can tell it from a list that somebody has typed. From 8 on, a number has a plus
 * sign instead, because some readers take a leading zero for octal.
 */
#pragma once

#include "core/types/gpuset.h"

#define GQ_VISIBLE_TEXT_SIZE (5 * GQ_GPUS_MAX + 1)

/* GPUs by nvidia-smi's index, in the order in which a program sees them: cuda:0 is the first. */
struct gq_gpu_order {
	unsigned int count;
	uint8_t gpus[GQ_GPUS_MAX];
};

/* Returns the character that stands before @number in a provisional list. */
static inline char gq_provisional_mark(unsigned long number)
{
	return number < 8 ? '0' : '+';
}

gq_gpu_mask gq_gpu_order_mask(const struct gq_gpu_order *order);

/* Appends those of @gpus that @order lacks, by rising index, until it has @max. */
void gq_gpu_order_add(struct gq_gpu_order *order, gq_gpu_mask gpus, unsigned int max);

/* Returns @gpus in the machine's order. */
struct gq_gpu_order gq_gpu_order_of(gq_gpu_mask gpus);

/* Returns the index of the GPU that has CUDA's @number where CUDA counts @counted, or -1. */
int gq_visible_index(gq_gpu_mask counted, unsigned int number);

/* Prints the value that shows @order to a process in which CUDA counts the GPUs @counted. */
void gq_visible_print(const struct gq_gpu_order *order, gq_gpu_mask counted, bool provisional,
		      struct gq_text *text);
