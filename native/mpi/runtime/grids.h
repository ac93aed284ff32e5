/* Chooses which member of a communicator is to be which cell of a Cartesian grid.
 *
 * A grid does not say what it is for: halos along some of its axes, or collectives within its lines and planes, as in
 * Fourier transforms. The best tiling for the first is worse for the second than plain rows are. */
#pragma once

#include "mpi/runtime/matching.h"

struct grid {
    int axes;
    const int *sides, *periodic;
    int cells;
    bool serves_only_halos;
};

/* Like match_members, for the links between neighbouring cells. Unless the grid serves only halos, it also returns
 * false if it finds no order that leaves each of the other uses as well off as before. */
bool match_grid(const struct member *members, const struct grid *grid, int *vertex);
