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

enum grid_order {
    GRID_STAYS,
    GRID_GAINS,
    GRID_STAYS_IN_DOUBT, /* halos could gain, but only at the cost of another use */
};

/* Like match_members, for the links between neighbouring cells. Unless the grid serves only halos, an order gains only
 * if it leaves each of the other uses as well off as before. */
enum grid_order match_grid(const struct member *members, const struct grid *grid, int *vertex);
