/* SPDX-License-Identifier: MIT */
#include "ctl/daemon/state/sample.h"

#include "core/os/nvml_api.h"

bool sample_gpu_is_lost(const struct sample_gpu *gpu)
{
	if (gpu->described)
		return gpu->fault == NVML_ERROR_GPU_IS_LOST ||
		       gpu->fault == NVML_ERROR_RESET_REQUIRED;
	/* The other faults are between the daemon and NVML. A lost GPU often gives "unknown". */
	return gpu->fault > 0 && gpu->fault != NVML_ERROR_NO_PERMISSION &&
	       gpu->fault != NVML_ERROR_NOT_SUPPORTED;
}

const struct sample_use *sample_find(const struct sample *sample, pid_t pid, unsigned int *count)
{
	unsigned int first = 0, end = sample->use_count;

	while (first < end) {
		unsigned int middle = (first + end) / 2;

		if (sample->uses[middle].pid < pid)
			first = middle + 1;
		else
			end = middle;
	}
	while (end < sample->use_count && sample->uses[end].pid == pid)
		end++;
	*count = end - first;
	return &sample->uses[first];
}

void sample_use_take(struct sample_use *use, uint64_t bytes)
{
	use->bytes -= bytes;
	if (!use->bytes)
		use->lists = 0;
}

void sample_pack(struct sample *sample)
{
	unsigned int kept = 0;

	for (unsigned int i = 0; i < sample->use_count; i++)
		if (sample->uses[i].lists)
			sample->uses[kept++] = sample->uses[i];
	sample->use_count = kept;
}
