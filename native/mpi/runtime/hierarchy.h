/* A communicator in levels: the ranks of a host, the host leaders of a location, and the location leaders. */
#pragma once

#include "mpi/runtime/job.h"

enum { MAX_LEVELS = 3 };

/* One of the groups that this rank is in. Its leader has position 0, and alone belongs to the next level too. */
struct level {
    mpi_handle comm;
    int size, position;
    int *spans; /* for each position, how many ranks it speaks for, itself included */
};

/* Where a root's data comes to this rank from. In every other level, this rank is the one that passes it on. */
struct source {
    int level, position;
};

struct hierarchy {
    int size, rank;
    bool has_locations;
    bool reaches_top;                  /* whether the last of `levels` spans the communicator */
    int level_count;                   /* at least 1, since groups of one are all that is left out */
    struct level levels[MAX_LEVELS];   /* from the inside out */
    struct source *sources;            /* by root; this rank's own entry means nothing */
    int *order;                        /* the ranks, with each group in one stretch and its leader first */
    int place;                         /* of this rank in `order` */
    int *world_ranks;                  /* by rank */
    mpi_handle proven_type, proven_op; /* the last that the library accepted together in the last level */
    /* The levels', and one of its own for each level that this rank is not in. A new communicator needs a number that
     * is free on all members, so those that the runtime gives back must be the same on all. */
    mpi_handle comms[MAX_LEVELS];
    int comm_count;
};

/* Collective. Returns NULL, on all members alike, if leaders would save nothing or some member has no room for levels.
 * Errors on levels are kept: see errors.h. */
struct hierarchy *hierarchy_create(mpi_handle comm, bool has_room);

/* Collective. NULL is allowed. */
void hierarchy_free(struct hierarchy *hierarchy);
