/* A communicator in tiers: the ranks of a host, the host leaders of a site, and the site leaders. */
#pragma once

#include "mpi/runtime/job.h"

enum { MAX_TIERS = 3 };

/* One of the groups that this rank is in. Its leader has position 0, and alone belongs to the next tier too. */
struct tier {
    mpi_handle comm;
    int size, position;
    int *spans; /* for each position, how many ranks it speaks for, itself included */
};

/* Where a root's data comes to this rank from. In every other tier, this rank is the one that passes it on. */
struct source {
    int tier, position;
};

struct hierarchy {
    int size, rank;
    bool has_sites;
    bool reaches_top;             /* whether the last of `tiers` spans the communicator */
    int tier_count;               /* at least 1, since groups of one are all that is left out */
    struct tier tiers[MAX_TIERS]; /* from the inside out */
    struct source *sources;       /* by root; this rank's own entry means nothing */
    int *order;                   /* the ranks, with each group in one stretch and its leader first */
    int place;                    /* of this rank in `order` */
};

/* Collective. Returns NULL, on all members alike, if leaders would save nothing or too many hierarchies are alive. */
struct hierarchy *hierarchy_create(mpi_handle comm);

/* The calling thread's first error on any tier since the last call, or 0. Such errors reach no other handler. */
int hierarchy_take_error(void);

/* Collective. NULL is allowed. */
void hierarchy_free(struct hierarchy *hierarchy);
