/* Grids and graphs that the program declares. Members tell those of one group apart by counting them. */
#include <stdlib.h>

#include "mpi/tracer/hooks.h"
#include "mpi/tracer/peers.h"
#include "mpi/tracer/store.h"

/* A program that declares a new one at every step must not fill memory. */
enum { MAX_TOPOLOGIES_OF_A_GROUP = 16 };

/* NULL if there is nothing to record. */
static struct peers *peers_of_new_topology(const void *new_comm) {
    struct peers *peers = peers_of_comm(mpi_handle_at(new_comm, 0));
    if (!peers || !group_of(peers) || peers->group->topologies == MAX_TOPOLOGIES_OF_A_GROUP)
        return NULL;
    peers->group->topologies++;
    return peers;
}

void record_grid(const void *new_comm) {
    const struct peers *peers = peers_of_new_topology(new_comm);
    if (!peers || peers->rank != 0)
        return;
    int axes = 0;
    pmpi.Cartdim_get(peers->handle, &axes);
    int *dims = axes ? recorder_allocate(3 * sizeof *dims * axes) : NULL;
    if (!dims)
        return;
    int *periods = dims + axes;
    pmpi.Cart_get(peers->handle, axes, dims, periods, periods + axes);
    struct cell cell = {
        .type = CELL_AXIS, .detail = peers->group->topologies, .owner = peers->group->cell, .count = axes};
    for (int axis = 0; axis < axes; axis++) {
        cell.x = dims[axis];
        cell.y = periods[axis];
        store_add(cell, NULL);
    }
    free(dims);
}

void record_graph(const void *new_comm) {
    struct peers *peers = peers_of_new_topology(new_comm);
    if (!peers)
        return;
    const struct mpi_neighbours *neighbours = neighbours_of(peers);
    struct cell cell = {.type = CELL_EDGE, .detail = peers->group->topologies, .owner = peers->group->cell};
    for (int index = 0; index < neighbours->count; index++) {
        cell.x = world_rank_of(peers, neighbours->ranks[index]);
        cell.y = neighbours->weights ? neighbours->weights[index] : 1;
        if (cell.x != NOBODY)
            store_add(cell, NULL);
    }
}
