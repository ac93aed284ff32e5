/* Chooses between leaders and the library for each collective call.
 *
 * All members must choose alike. So a choice rests only on what MPI makes equal among them (the order of calls, their
 * bytes, root and operation), and on times that they have agreed on. */
#pragma once

#include "mpi/runtime/history.h"
#include "mpi/runtime/holds.h"

enum collective { BARRIER, BCAST, REDUCE, ALLREDUCE, ALLGATHER, COLLECTIVE_KINDS };

/* Zero stands for what a collective does not have. In an allgather, `count` is that of one block. */
struct collective_call {
    enum collective kind;
    mpi_handle comm;
    int64_t count;
    mpi_handle type, op;
    int root;
    const void *sent, *received; /* a broadcast has only the second */
    int64_t send_count;
    mpi_handle send_type;
};

struct choice {
    struct hierarchy *hierarchy; /* NULL to hand over to the library; otherwise the call's counts fit an int */
    mpi_handle comm;
    struct hold *hold;
    struct history *history;
    struct contest *contest; /* NULL unless the call is being timed */
    uint64_t start_ns;
};

/* With `floats`, reductions that may round are regrouped. With `always`, speed has no say. */
void choices_open(bool floats, bool always);

/* Also says on rank 0 how many of its calls went through leaders. */
void choices_close(void);

/* Both are collective. `conclude` takes the call's result, and returns it after any error handler has run. */
struct choice choose(struct collective_call call);
int conclude(const struct choice *choice, int result);
