/* SPDX-License-Identifier: MIT */
#include "ctl/cli/container/gpu_options.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "core/os/file.h"
#include "core/site/site.h"

#define CDI_KIND "nvidia.com/gpu"
#define CDI_SIZE_MAX (16 << 20)
#define LIST_SIZE (GQ_GPUS_MAX * GQ_UUID_TEXT_SIZE)

/*
 * Returns whether a Container Device Interface file describes NVIDIA's GPUs, as podman needs. Sets
 * @named to those that it names by UUID, as the files of older toolkits do not.
 */
static bool cdi_find(const struct gq_inventory *inventory, gq_gpu_mask *named)
{
	char uuid[GQ_UUID_TEXT_SIZE];
	struct gq_file spec;
	bool found = false;
	glob_t paths;

	*named = 0;
	if (glob("{/etc,/var/run}/cdi/*.{json,yaml}", GLOB_BRACE, NULL, &paths))
		return false;
	for (size_t i = 0; i < paths.gl_pathc; i++) {
		bool is_nvidias;

		if (gq_file_read(paths.gl_pathv[i], CDI_SIZE_MAX, &spec, NULL))
			continue;
		is_nvidias = strstr(spec.data, CDI_KIND);
		found |= is_nvidias;
		for (int gpu = 0; is_nvidias && gpu < (int)inventory->count; gpu++)
			if (strstr(spec.data, gq_uuid_format(&inventory->uuids[gpu], uuid)))
				*named |= gq_gpu_bit(gpu);
		free(spec.data);
	}
	globfree(&paths);
	return found;
}

static void uuids_print(const struct gq_inventory *inventory, struct gq_gpu_order order,
			struct gq_text *text)
{
	char uuid[GQ_UUID_TEXT_SIZE];

	for (unsigned int i = 0; i < order.count; i++)
		gq_text_add(text, "%s%s", i ? "," : "",
			    gq_uuid_format(&inventory->uuids[order.gpus[i]], uuid));
}

/* Has Docker pass @wanted in, which may be ALL_GPUS. Returns the GPUs that it passes. */
static gq_gpu_mask docker_pass(struct argv *argv, const struct container_gpus *gpus,
			       gq_gpu_mask wanted)
{
	struct gq_text list = GQ_TEXT(LIST_SIZE);

	if (wanted != ALL_GPUS)
		uuids_print(gpus->inventory, gq_gpu_order_of(wanted), &list);
	else if (gpus->other && gpus->inventory->count)
		gq_text_add(&list, "%s", gpus->other);
	if (list.len)
		argv_add(argv, "--gpus=\"device=%s\"", list.buf);
	else
		argv_add(argv, "--gpus=all");
	return wanted;
}

/* Has podman pass at least @wanted in. Returns the GPUs that it passes, or 0 if we do not know. */
static gq_gpu_mask podman_pass(struct argv *argv, const struct container_gpus *gpus,
			       gq_gpu_mask wanted)
{
	char uuid[GQ_UUID_TEXT_SIZE];
	gq_gpu_mask named;

	if (!cdi_find(gpus->inventory, &named))
		return 0;
	if (wanted & ~named) {
		argv_add(argv, "--device=" CDI_KIND "=all");
		return ALL_GPUS;
	}
	gq_for_each_gpu(gpu, wanted)
		argv_add(argv, "--device=" CDI_KIND "=%s",
			 gq_uuid_format(&gpus->inventory->uuids[gpu], uuid));
	return wanted;
}

/* Passes GPUs in unless the user does. Returns those that the container gets, or 0 if not known. */
static gq_gpu_mask gpus_pass(struct argv *argv, const struct engine *engine,
			     const struct container_gpus *gpus)
{
	gq_gpu_mask wanted = gpus->inventory->count ? gq_gpu_order_mask(&gpus->shown) : 0;

	if (engine->has_gpus)
		return engine->gpus.count ? gpus->given : 0;
	if (engine->podman)
		return podman_pass(argv, gpus, wanted && gpus->is_placed ? wanted : ALL_GPUS);
	return docker_pass(argv, gpus, wanted ? wanted | gpus->spare : ALL_GPUS);
}

/* Returns the GPUs that CUDA counts in a container that is @passed these, or 0 if not known. */
static gq_gpu_mask gpus_counted(const struct engine *engine, const struct container_gpus *gpus,
				gq_gpu_mask passed)
{
	if (engine->blurs_numbers)
		return 0;
	if (passed == ALL_GPUS || (passed && engine->privileged))
		return gpus->counted;
	return passed & (gpus->counted ?: ALL_GPUS);
}

void gpu_options_add(struct mounts *mounts, const struct engine *engine,
		     const struct container_gpus *gpus)
{
	struct gq_text list = GQ_TEXT(LIST_SIZE);
	struct argv *argv = mounts->argv;
	gq_gpu_mask counted = 0;

	if (!gpus->other || *gpus->other)
		counted = gpus_counted(engine, gpus, gpus_pass(argv, engine, gpus));
	if (!gpus->shown.count && !gpus->other)
		return;

	if (gpus->other)
		gq_text_add(&list, "%s", gpus->other);
	else if (!gpus->inventory->count)
		gq_visible_print(&gpus->shown, ALL_GPUS, false, &list);
	else if (gq_gpu_order_mask(&gpus->shown) & ~counted)
		uuids_print(gpus->inventory, gpus->shown, &list);
	else
		gq_visible_print(&gpus->shown, counted, false, &list);
	mounts_add_variable(mounts, GQ_ENV_VISIBLE, list.buf);
	/* A bare "-e CUDA_VISIBLE_DEVICES" takes its value from our environment. */
	setenv(GQ_ENV_VISIBLE, list.buf, true);
	if (!gpus->other && !engine->sets_visible_devices)
		argv_add(argv, "--env=" GQ_ENV_ORDER "=" GQ_ORDER);
	if (gpus->is_placed && mounts->has_shim)
		mounts_add_variable(mounts, GQ_ENV_JOB_GPUS, list.buf);
}
