/* Which ranks are present, as the names of empty files: one listing gives the whole roll, and needs no space for data.
 * A name is runs of ranks, FIRST-LAST-STEP, with commas between them. */
#pragma once

#include "mpi/renumber/folder.h"

/* Sorts `ranks`, and adds them to the world's list. Returns 0 or an errno. */
int attendance_add(const struct world_name *world, int *ranks, int count);

/* Whether the list has each rank but 0, and none twice. `seen` is room for a flag for each rank. */
bool attendance_is_complete(const struct world_name *world, bool *seen);
