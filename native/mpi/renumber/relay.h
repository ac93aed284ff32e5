/* The messages of a world whose ranks are all present. They follow a binomial tree over the launcher's ranks, so a rank
 * talks to at most log2(size) + 1 others. MPI's own collectives would spin while the planner works, and may connect
 * rank 0 to everyone.
 *
 * They go over the true world. A rank receives all that are meant for it before it returns to the program, and the
 * program's own cannot overtake them, so neither is taken for the other. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A zeroed one is empty. Once memory has run out on any rank that added to it, it stays `failed`. */
struct parcel {
    char *bytes;
    size_t size;
    bool failed;
};

void parcel_add(struct parcel *parcel, const void *bytes, size_t size);

/* Sends nothing. All ranks give the same `call`, from which the tag comes. */
void relay_prepare(int rank, int size, uint64_t call);

/* Whether a neighbour's greeting comes within this time. It receives nothing, and so is safe while ranks are absent. */
bool relay_is_greeted(uint64_t within_ns);

void relay_greet(void);

/* The number of ranks below this one in the tree, with itself. They follow it without a gap. */
int relay_subtree_size(void);

/* Adds the parcels of the subtree in the order of their ranks. Rank 0 ends with all. */
void relay_gather(struct parcel *parcel);

/* Returns rank 0's `word` on every rank. */
int relay_broadcast(int word);

/* `values` has room for the subtree, and is filled on rank 0. Afterwards each rank has its own first. */
void relay_scatter(int32_t *values);
