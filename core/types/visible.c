/* SPDX-License-Identifier: MIT */
#include "core/types/visible.h"

gq_gpu_mask gq_gpu_order_mask(const struct gq_gpu_order *order)
{
	gq_gpu_mask mask = 0;

	for (unsigned int i = 0; i < order->count; i++)
		mask |= gq_gpu_bit(order->gpus[i]);
	return mask;
}

void gq_gpu_order_add(struct gq_gpu_order *order, gq_gpu_mask gpus, unsigned int max)
{
	gq_for_each_gpu(gpu, gpus & ~gq_gpu_order_mask(order))
		if (order->count < max)
			order->gpus[order->count++] = gpu;
}

struct gq_gpu_order gq_gpu_order_of(gq_gpu_mask gpus)
{
	struct gq_gpu_order order = { 0 };

	gq_gpu_order_add(&order, gpus, GQ_GPUS_MAX);
	return order;
}

int gq_visible_index(gq_gpu_mask counted, unsigned int number)
{
	gq_for_each_gpu(gpu, counted)
		if (!number--)
			return gpu;
	return -1;
}

void gq_visible_print(const struct gq_gpu_order *order, gq_gpu_mask counted, bool provisional,
		      struct gq_text *text)
{
	for (unsigned int i = 0; i < order->count; i++) {
		unsigned int number = gq_gpu_mask_count(counted & (gq_gpu_bit(order->gpus[i]) - 1));
		const char mark[] = { gq_provisional_mark(number), '\0' };

		gq_text_add(text, "%s%s%u", i ? "," : "", provisional ? mark : "", number);
	}
}
