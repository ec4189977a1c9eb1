/* SPDX-License-Identifier: MIT */
/* Graphs, as graph.c builds them and graph_memory.c runs them. All of this needs the lock. */
#pragma once

#include "driver.h"

struct node {
	struct object object;
	struct node *next;
	int type;
	struct allocation *memory; /* Counted among its users. */
	struct graph *child;
};

struct graph {
	struct object object;
	struct node *first, *last;
	bool is_child;
};

#define for_each_node(item, graph) for (struct node *item = (graph)->first; item; item = item->next)

/* A new graph of the memory nodes of @graph and of all its children, in order. */
CUresult graph_flatten(struct graph **flat, const struct graph *graph);

/* An address of a graph lasts while a node names it or it is allocated. */
void graph_address_put(struct allocation *entry);
