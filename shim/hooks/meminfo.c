/* SPDX-License-Identifier: MIT */
/*
 * Some frameworks take a fraction of the total and others a fraction of what is free, so we cap
 * both figures.
 *
 * A limit can fall below what the process holds, which no real GPU does. PyTorch's cudaMallocAsync
 * backend then fails an assertion, so the total never falls that far.
 */
#include "shim/hooks/meminfo.h"

#include "core/util/units.h"
#include "shim/charge/active.h"
#include "shim/charge/pool.h"
#include "shim/charge/request.h"
#include "shim/driver/devices.h"
#include "shim/driver/driver.h"
#include "shim/framework/retry.h"

struct gq_caps gq_device_caps(CUdevice dev, bool with_avail)
{
	struct gq_caps caps = GQ_UNCAPPED;

	if (with_avail)
		gq_pools_refresh_if_shrinkable();
	if (!gq_active_on(dev))
		return caps;
	caps.total = gq_request_limit(dev, with_avail ? &caps.avail : NULL);
	/* The two figures are read at different moments, and a reload can come between. */
	caps.avail = min_u64(caps.avail, caps.total);
	caps.total = max_u64(caps.total, gq_books_held(dev));
	return caps;
}

static struct gq_caps current_caps(CUresult res, bool with_avail)
{
	CUdevice dev;

	if (res || DRIVER(cuCtxGetDevice, &dev))
		return GQ_UNCAPPED;
	if (gq_peek(gq_detected_pytorch) && gq_active_on(dev))
		gq_retry_meminfo(dev);
	return gq_device_caps(dev, with_avail);
}

CUresult cuMemGetInfo(unsigned int *avail, unsigned int *total)
{
	CUresult res = DRIVER(cuMemGetInfo, avail, total);
	struct gq_caps caps = current_caps(res, avail);

	if (!res && avail)
		*avail = min_u64(*avail, caps.avail);
	if (!res && total)
		*total = min_u64(*total, caps.total);
	return res;
}

CUresult cuMemGetInfo_v2(size_t *avail, size_t *total)
{
	CUresult res = DRIVER(cuMemGetInfo_v2, avail, total);
	struct gq_caps caps = current_caps(res, avail);

	if (!res && avail)
		*avail = min_u64(*avail, caps.avail);
	if (!res && total)
		*total = min_u64(*total, caps.total);
	return res;
}

CUresult cuDeviceTotalMem(unsigned int *total, CUdevice dev)
{
	CUresult res = DRIVER(cuDeviceTotalMem, total, dev);

	if (!res && total)
		*total = min_u64(*total, gq_device_caps(dev, false).total);
	return res;
}

CUresult cuDeviceTotalMem_v2(size_t *total, CUdevice dev)
{
	CUresult res = DRIVER(cuDeviceTotalMem_v2, total, dev);

	if (!res && total)
		*total = min_u64(*total, gq_device_caps(dev, false).total);
	return res;
}
