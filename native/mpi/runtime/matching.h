/* Chooses which member of a communicator is to be which vertex of a graph. */
#pragma once

#include "mpi/runtime/job.h"

/* Three ints, so that MPI can gather them. */
struct edge {
    int from, to, weight;
};

/* The machine is a tree whose depth 0 is the location, and the plan's levels follow. */
int machine_depths(void);
int host_depth(void);
uint32_t colour_at(const struct member *member, int depth);

/* Stores in `vertex`, for each of the first `count` members, a different number below `count`. Sends no message.
 * Returns false, and stores nothing, if the graph is mistaken or costs no less than with each member as its own rank.
 */
bool match_members(const struct member *members, int count, const struct edge *edges, int edge_count, int *vertex);
