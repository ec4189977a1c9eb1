/* SPDX-License-Identifier: MIT */
/*
 * Building graphs, which takes addresses but no memory. There are nodes that allocate, that free
 * and that hold a child graph. Dependencies are ignored: nodes run in the order they were added.
 */
#include "graph.h"

SLAB(graphs, struct graph, 1 << 14);
SLAB(nodes, struct node, 1 << 16);

CUresult graph_new(struct graph **graph)
{
	*graph = slab_get(&graphs);
	return *graph ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void graph_address_put(struct allocation *entry)
{
	if (!--entry->users)
		allocation_end(entry);
}

/* NOLINTNEXTLINE(misc-no-recursion): graphs nest. */
void graph_end(struct graph *graph)
{
	for_each_node(node, graph) {
		if (node->child)
			graph_end(node->child);
		else
			graph_address_put(node->memory);
		slab_put(&nodes, node);
	}
	slab_put(&graphs, graph);
}

static CUresult node_add(struct graph *graph, struct node content, struct node **added)
{
	struct node *node = slab_get(&nodes);

	if (!node)
		return CUDA_ERROR_OUT_OF_MEMORY;
	node->type = content.type;
	node->memory = content.memory;
	node->child = content.child;
	if (node->memory)
		node->memory->users++;
	*(graph->last ? &graph->last->next : &graph->first) = node;
	graph->last = node;
	if (added)
		*added = node;
	return CUDA_SUCCESS;
}

/* NOLINTNEXTLINE(misc-no-recursion): graphs nest. */
static CUresult nodes_append(struct graph *flat, const struct graph *graph)
{
	for_each_node(node, graph)
		TRY(node->child ? nodes_append(flat, node->child) : node_add(flat, *node, NULL));
	return CUDA_SUCCESS;
}

CUresult graph_flatten(struct graph **flat, const struct graph *graph)
{
	CUresult res;

	REQUIRE(slab_has(&graphs, graph));
	TRY(graph_new(flat));
	res = nodes_append(*flat, graph);
	if (res)
		graph_end(*flat);
	return res;
}

CUresult graph_add_alloc(struct graph *graph, const struct cu_pool_props *props, size_t size,
			 CUdeviceptr *ptr, struct node **node)
{
	struct allocation *entry;
	CUdevice dev;
	CUresult res;

	TRY(location_device(props->location, &dev));
	REQUIRE(size && props->type == CU_PINNED && dev != ON_HOST);
	if (size > SIZE_LIMIT)
		return CUDA_ERROR_OUT_OF_MEMORY;
	TRY(allocation_new(&entry, GRAPH, dev, size));
	res = node_add(graph, (struct node){ .type = CU_NODE_ALLOC, .memory = entry }, node);
	if (res)
		allocation_end(entry);
	else
		*ptr = entry->address;
	return res;
}

CUresult graph_add_free(struct graph *graph, CUdeviceptr ptr, struct node **node)
{
	struct allocation *entry = allocation_find(ptr);

	REQUIRE(entry && entry->kind == GRAPH);
	for_each_node(other, graph)
		REQUIRE(other->type != CU_NODE_FREE || other->memory != entry);
	return node_add(graph, (struct node){ .type = CU_NODE_FREE, .memory = entry }, node);
}

/* A graph that allocates or frees can be moved into another, but not copied. */
static CUresult graph_add_child(struct graph *graph, struct graph *child, bool moved,
				struct node **node)
{
	CUresult res = CUDA_ERROR_NOT_SUPPORTED;

	REQUIRE(slab_has(&graphs, child) && child != graph && !child->is_child && !graph->is_child);
	if (!moved)
		TRY(graph_flatten(&child, child));
	if (moved || !child->first)
		res = node_add(graph, (struct node){ .type = CU_NODE_CHILD, .child = child }, node);
	if (!res)
		child->is_child = true;
	else if (!moved)
		graph_end(child);
	return res;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned int flags)
{
	DRIVER_ENTER();
	REQUIRE(graph && !flags);
	return graph_new(graph);
}

CUresult cuGraphDestroy(CUgraph graph)
{
	DRIVER_ENTER();
	REQUIRE(slab_has(&graphs, graph) && !graph->is_child);
	graph_end(graph);
	return CUDA_SUCCESS;
}

CUresult cuGraphAddNode(NEW_NODE_PARAMETERS, struct cu_node *params)
{
	DRIVER_ENTER();
	REQUIRE(node && params && slab_has(&graphs, graph));
	switch (params->type) {
	case CU_NODE_ALLOC:
		return graph_add_alloc(graph, &params->alloc.props, params->alloc.size,
				       &params->alloc.address, node);
	case CU_NODE_FREE:
		return graph_add_free(graph, params->freed, node);
	case CU_NODE_CHILD:
		return graph_add_child(graph, params->child.graph, params->child.moved, node);
	default:
		return CUDA_ERROR_NOT_SUPPORTED;
	}
}

CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
			   const void *edges, size_t count, struct cu_node *params)
{
	return cuGraphAddNode(node, graph, after, count, params);
}

CUresult cuGraphAddMemAllocNode(NEW_NODE_PARAMETERS, struct cu_alloc_node *params)
{
	DRIVER_ENTER();
	REQUIRE(node && params && slab_has(&graphs, graph));
	return graph_add_alloc(graph, &params->props, params->size, &params->address, node);
}

CUresult cuGraphAddMemFreeNode(NEW_NODE_PARAMETERS, CUdeviceptr ptr)
{
	return cuGraphAddNode(node, graph, after, count,
			      &(struct cu_node){ .type = CU_NODE_FREE, .freed = ptr });
}

CUresult cuGraphAddChildGraphNode(NEW_NODE_PARAMETERS, CUgraph child)
{
	return cuGraphAddNode(node, graph, after, count,
			      &(struct cu_node){ .type = CU_NODE_CHILD, .child.graph = child });
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *list, size_t *count)
{
	size_t found = 0;

	DRIVER_ENTER();
	REQUIRE(count && slab_has(&graphs, graph));
	for_each_node(node, graph) {
		if (list && found == *count)
			break;
		if (list)
			list[found] = node;
		found++;
	}
	for (size_t i = found; list && i < *count; i++)
		list[i] = NULL;
	*count = found;
	return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, int *type)
{
	DRIVER_ENTER();
	REQUIRE(type && slab_has(&nodes, node));
	*type = node->type;
	return CUDA_SUCCESS;
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode node, CUgraph *graph)
{
	DRIVER_ENTER();
	REQUIRE(graph && slab_has(&nodes, node) && node->child);
	*graph = node->child;
	return CUDA_SUCCESS;
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode node, struct cu_alloc_node *params)
{
	DRIVER_ENTER();
	REQUIRE(params && slab_has(&nodes, node) && node->type == CU_NODE_ALLOC);
	*params = (struct cu_alloc_node){
		.props = { .type = CU_PINNED, .location = { CU_ON_DEVICE, node->memory->dev } },
		.size = node->memory->size,
		.address = node->memory->address,
	};
	return CUDA_SUCCESS;
}

CUresult cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr *ptr)
{
	DRIVER_ENTER();
	REQUIRE(ptr && slab_has(&nodes, node) && node->type == CU_NODE_FREE);
	*ptr = node->memory->address;
	return CUDA_SUCCESS;
}
