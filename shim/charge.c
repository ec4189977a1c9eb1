/* SPDX-License-Identifier: MIT */
#include "shim/charge.h"

#include <errno.h>

#include "shim/books.h"
#include "shim/devices.h"
#include "shim/driver.h"
#include "shim/link.h"
#include "shim/say.h"
#include "shim/start.h"

int gq_try_charge(struct gq_allocation *charge, uint64_t bytes)
{
	CUcontext context;
	CUdevice dev;
	int ret;

	*charge = (struct gq_allocation){ 0 };
	if (!bytes || !gq_active() || DRIVER(cuCtxGetCurrent, &context) || !context ||
	    DRIVER(cuCtxGetDevice, &dev))
		return 0;
	if (unlikely((unsigned int)dev >= gq_devices.count)) {
		gq_say_refusal("refused: too many GPUs are visible; narrow CUDA_VISIBLE_DEVICES\n");
		return -ENODEV;
	}

	charge->context = context;
	charge->device = dev;
	ret = gq_books_begin(charge, bytes);
	if (unlikely(ret == -EAGAIN)) {
		ret = gq_link_charge(charge, bytes);
		if (ret)
			gq_books_cancel(charge);
	}
	return ret;
}

int gq_try_recharge(struct gq_allocation *charge, uint64_t bytes)
{
	if (!charge->context || bytes == charge->bytes)
		return 0;
	if (bytes > charge->bytes)
		return gq_link_charge(charge, bytes - charge->bytes);
	gq_books_shrink(charge, bytes);
	return 0;
}

CUresult gq_settle(struct gq_allocation *charge, CUresult res, uint64_t address)
{
	if (!charge->context)
		return res;
	if (res == CUDA_SUCCESS && address)
		gq_books_commit(charge, address);
	else
		gq_books_cancel(charge);
	return res;
}

void gq_free_begin(struct gq_allocation *charge, uint64_t address)
{
	/* Before the start there is nothing to find, so a free is no reason to start. */
	if (!atomic_load_explicit(&gq_started, memory_order_acquire) ||
	    !gq_books_detach(address, charge))
		charge->context = NULL;
}

CUresult gq_free_end(const struct gq_allocation *charge, CUresult res)
{
	if (!charge->context)
		return res;
	if (res == CUDA_SUCCESS)
		gq_books_cancel(charge);
	else
		gq_books_reattach(charge);
	return res;
}
