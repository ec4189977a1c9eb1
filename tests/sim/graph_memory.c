/* SPDX-License-Identifier: MIT */
/*
 * Executable graphs, and the memory that an upload or a launch takes for them.
 *
 * Each GPU has one reserve, a multiple of graph_step, which only a trim lowers. It covers the
 * allocations that have outlived their launch, and for each stream a scratch space that all graphs
 * in that stream share: the most that any of them has had allocated at once.
 */
#include "graph.h"

#define INSTANTIATE_ERROR 1

enum attribute {
	USED,
	USED_HIGH,
	RESERVED,
	RESERVED_HIGH
};

struct exec {
	struct object object;
	struct graph *steps;
	bool auto_free;
};

struct reserve {
	int64_t size, size_high, allocated;
};

/* What a run adds to the allocated bytes of one GPU, at its height and at its end. */
struct demand {
	int64_t peak, left;
};

SLAB(execs, struct exec, 1 << 14);
static struct reserve reserves[SIM_GPUS];

static CUresult reserve_resize(CUdevice dev, int64_t size)
{
	struct reserve *reserve = &reserves[dev];

	if (size == reserve->size)
		return CUDA_SUCCESS;
	TRY(device_change(dev, (struct sim_usage){ .held = size - reserve->size }));
	reserve->size = size;
	reserve->size_high = MAX(reserve->size_high, size);
	return CUDA_SUCCESS;
}

/* The size of reserve that is needed once @stream has a scratch space of @peak. */
static int64_t reserve_needed(CUdevice dev, const struct stream *stream, int64_t peak)
{
	int64_t needed = reserves[dev].allocated;

	for (struct stream *other = stream_next(NULL); other; other = stream_next(other))
		needed += MAX(other->scratch[dev], other == stream ? peak : 0);
	return round_up(needed, sim->settings.graph_step);
}

void graphs_trim(CUdevice dev)
{
	for (struct stream *stream = stream_next(NULL); stream; stream = stream_next(stream))
		stream->scratch[dev] = 0;
	reserve_resize(dev, MIN(reserve_needed(dev, NULL, 0), reserves[dev].size));
}

static void graph_allocate(struct allocation *entry)
{
	if (entry->allocated)
		return;
	entry->allocated = true;
	entry->users++;
	reserves[entry->dev].allocated += entry->size;
}

CUresult graph_free(struct allocation *entry)
{
	REQUIRE(entry->allocated);
	entry->allocated = false;
	reserves[entry->dev].allocated -= entry->size;
	graph_address_put(entry);
	return CUDA_SUCCESS;
}

static void exec_measure(const struct exec *exec, struct demand *demands)
{
	for_each_node(node, exec->steps) {
		struct demand *demand = &demands[node->memory->dev];

		if (node->type == CU_NODE_FREE)
			demand->left -= node->memory->size;
		else if (!node->memory->allocated)
			demand->left += node->memory->size;
		demand->peak = MAX(demand->peak, demand->left);
	}
}

/* Takes all that the run needs on every GPU, or nothing. */
static CUresult exec_upload(const struct exec *exec, struct stream *stream, struct demand *demands)
{
	int64_t before[SIM_GPUS];

	exec_measure(exec, demands);
	for (CUdevice dev = 0; dev < SIM_GPUS; dev++) {
		int64_t needed =
			demands[dev].peak ? reserve_needed(dev, stream, demands[dev].peak) : 0;

		before[dev] = reserves[dev].size;
		if (needed <= before[dev])
			continue;
		if (setting_take(&sim->settings.fail_allocs) || reserve_resize(dev, needed)) {
			while (dev--)
				reserve_resize(dev, before[dev]);
			return CUDA_ERROR_OUT_OF_MEMORY;
		}
		driver_linger(sim->settings.alloc_delay_ms);
	}
	for (CUdevice dev = 0; dev < SIM_GPUS; dev++)
		stream->scratch[dev] = MAX(stream->scratch[dev], demands[dev].peak);
	return CUDA_SUCCESS;
}

static bool exec_allocates(const struct exec *exec, const struct allocation *entry)
{
	for_each_node(node, exec->steps)
		if (node->type == CU_NODE_ALLOC && node->memory == entry)
			return true;
	return false;
}

static bool exec_can_run(const struct exec *exec)
{
	for_each_node(node, exec->steps) {
		const struct allocation *entry = node->memory;

		if (node->type == CU_NODE_ALLOC && entry->allocated && !exec->auto_free)
			return false;
		if (node->type == CU_NODE_FREE && !entry->allocated && !exec_allocates(exec, entry))
			return false;
	}
	return true;
}

static CUresult exec_launch(const struct exec *exec, struct stream *stream)
{
	struct demand demands[SIM_GPUS] = { 0 };

	REQUIRE(exec_can_run(exec));
	TRY(exec_upload(exec, stream, demands));
	for_each_node(node, exec->steps) {
		if (node->type == CU_NODE_ALLOC)
			graph_allocate(node->memory);
		else
			graph_free(node->memory);
	}
	for (CUdevice dev = 0; dev < SIM_GPUS; dev++)
		stream->scratch[dev] -= MAX(demands[dev].left, 0);
	sim->graph_launches++;
	return CUDA_SUCCESS;
}

static CUresult exec_new(struct exec **exec, const struct graph *graph, uint64_t flags)
{
	struct graph *steps;

	REQUIRE(exec);
	TRY(graph_flatten(&steps, graph));
	*exec = slab_get(&execs);
	if (!*exec) {
		graph_end(steps);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	(*exec)->steps = steps;
	(*exec)->auto_free = flags & CU_EXEC_AUTO_FREE;
	return CUDA_SUCCESS;
}

static void exec_end(struct exec *exec)
{
	graph_end(exec->steps);
	slab_put(&execs, exec);
}

static CUresult exec_submit(const struct exec *exec, struct stream *stream, bool launch)
{
	struct demand demands[SIM_GPUS] = { 0 };

	REQUIRE(slab_has(&execs, exec));
	TRY(stream_use(&stream));
	TRY(capture_forbid(stream));
	return launch ? exec_launch(exec, stream) : exec_upload(exec, stream, demands);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *exec, CUgraph graph, uint64_t flags)
{
	DRIVER_ENTER();
	REQUIRE(!(flags & CU_EXEC_UPLOAD));
	return exec_new(exec, graph, flags);
}

CUresult cuGraphInstantiate_v2(CUgraphExec *exec, CUgraph graph, CUgraphNode *culprit, char *log,
			       size_t log_size)
{
	return cuGraphInstantiateWithFlags(exec, graph, 0);
}

CUresult cuGraphInstantiate(CUgraphExec *exec, CUgraph graph, CUgraphNode *culprit, char *log,
			    size_t log_size)
{
	return cuGraphInstantiateWithFlags(exec, graph, 0);
}

static CUresult instantiate(CUgraphExec *exec, CUgraph graph, struct cu_instantiation *params,
			    CUstream unnamed)
{
	struct exec *fresh;
	CUresult res = CUDA_SUCCESS;

	DRIVER_ENTER();
	REQUIRE(exec && params);
	params->culprit = NULL;
	params->result = INSTANTIATE_ERROR;
	TRY(exec_new(&fresh, graph, params->flags));
	if (params->flags & CU_EXEC_UPLOAD)
		res = exec_submit(fresh, params->stream ?: unnamed, false);
	if (res) {
		exec_end(fresh);
		return res;
	}
	params->result = 0;
	*exec = fresh;
	return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *exec, CUgraph graph,
				      struct cu_instantiation *params)
{
	return instantiate(exec, graph, params, CU_STREAM_LEGACY);
}

CUresult cuGraphInstantiateWithParams_ptsz(CUgraphExec *exec, CUgraph graph,
					   struct cu_instantiation *params)
{
	return instantiate(exec, graph, params, CU_STREAM_PER_THREAD);
}

CUresult cuGraphUpload(CUgraphExec exec, CUstream stream)
{
	DRIVER_ENTER();
	return exec_submit(exec, stream, false);
}

CUresult cuGraphUpload_ptsz(CUgraphExec exec, CUstream stream)
{
	return cuGraphUpload(exec, per_thread(stream));
}

CUresult cuGraphLaunch(CUgraphExec exec, CUstream stream)
{
	DRIVER_ENTER();
	return exec_submit(exec, stream, true);
}

CUresult cuGraphLaunch_ptsz(CUgraphExec exec, CUstream stream)
{
	return cuGraphLaunch(exec, per_thread(stream));
}

CUresult cuGraphExecDestroy(CUgraphExec exec)
{
	DRIVER_ENTER();
	REQUIRE(slab_has(&execs, exec));
	exec_end(exec);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGraphMemTrim(CUdevice dev)
{
	DRIVER_ENTER();
	if (device_gpu(dev) < 0)
		return CUDA_ERROR_INVALID_DEVICE;
	TRY(capture_check_query());
	graphs_trim(dev);
	return CUDA_SUCCESS;
}

/* All of the reserve counts as used, since it stays mapped for the graphs until a trim. */
CUresult cuDeviceGetGraphMemAttribute(CUdevice dev, int attribute, uint64_t *value)
{
	bool high = attribute == USED_HIGH || attribute == RESERVED_HIGH;

	DRIVER_ENTER();
	if (device_gpu(dev) < 0)
		return CUDA_ERROR_INVALID_DEVICE;
	REQUIRE(value && attribute >= USED && attribute <= RESERVED_HIGH);
	TRY(capture_check_query());
	*value = high ? reserves[dev].size_high : reserves[dev].size;
	return CUDA_SUCCESS;
}
