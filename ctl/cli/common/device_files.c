/* SPDX-License-Identifier: MIT */
#include "ctl/cli/common/device_files.h"

#include <errno.h>
#include <unistd.h>

#include "core/os/nvml.h"
#include "core/types/driver_code.h"

static struct gq_nvml nvml;

static bool device_read(unsigned int index, struct device_file *gpu)
{
	char text[96];
	nvmlDevice_t dev;

	if (GQ_NVML(&nvml, nvmlDeviceGetHandleByIndex_v2, index, &dev) ||
	    GQ_NVML(&nvml, nvmlDeviceGetUUID, dev, text, sizeof(text)) ||
	    gq_uuid_parse(text, &gpu->uuid))
		return false;
	gpu->assumed = GQ_NVML(&nvml, nvmlDeviceGetMinorNumber, dev, &gpu->minor);
	if (gpu->assumed)
		gpu->minor = index;
	/* We test with access(), because open() would wake the GPU. */
	gq_format(text, sizeof(text), "/dev/nvidia%u", gpu->minor);
	gpu->denied = access(text, R_OK | W_OK) && errno == EPERM;
	return true;
}

int device_files_list(struct device_files *files, struct gq_error *error)
{
	unsigned int count = 0;
	struct gq_error cause;
	int ret;

	files->count = 0;
	if (gq_nvml_load(&nvml, &cause))
		return gq_fail(error, -ENODEV, "cannot load NVML: %s", cause.text);
	ret = GQ_NVML(&nvml, nvmlInit_v2);
	if (ret)
		return gq_fail(error, -ENODEV, "NVML failed to start: %s",
			       gq_nvml_code_text(ret).str);
	ret = GQ_NVML(&nvml, nvmlDeviceGetCount_v2, &count);
	for (unsigned int i = 0; !ret && i < min_u64(count, GQ_GPUS_MAX); i++)
		files->count += device_read(i, &files->list[files->count]);
	(void)GQ_NVML(&nvml, nvmlShutdown);
	if (ret)
		return gq_fail(error, -ENODEV, "NVML counts no GPUs: %s",
			       gq_nvml_code_text(ret).str);
	return 0;
}
