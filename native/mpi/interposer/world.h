/* Lets a part put another communicator of the same processes in the place of MPI_COMM_WORLD.
 *
 * Every wrapper translates its communicator arguments before anything else. So the substitute also holds in calls from
 * callbacks and from other profiling tools, and it is what overrides and the tracer are handed. A function that is not
 * in generate/table.py has no wrapper, and gets the library's own world. So do calls through `pmpi`, and
 * Fortran's calls that get or set an attribute, which the bindings make without the C functions. */
#pragma once

#include "mpi/abi/abi.h"

/* 0 while there is none. A part sets it in its start hook, when no other thread may call MPI yet. */
extern mpi_handle world_substitute __attribute__((visibility("hidden")));

/* The communicator that the program means by `comm`. Translating twice does no harm. */
static inline mpi_handle translate_comm(mpi_handle comm) {
    if (__builtin_expect(!world_substitute, true))
        return comm;
    return (comm & mpi_abi.handle_mask) == mpi_abi.comm_world ? world_substitute : comm;
}

/* Its ranks are the program's. Those of mpi_abi.comm_world are the launcher's. */
static inline mpi_handle program_world(void) {
    return translate_comm(mpi_abi.comm_world);
}

/* Makes this process rank `new_rank` of the program's world, for good: the substitute lasts through MPI_Finalize, and
 * nobody frees it. All processes call it in a part's start hook, and their ranks are a permutation.
 * All get the same answer. After false, nothing has changed. */
bool world_renumber(int new_rank) __attribute__((visibility("hidden")));

/* Why this process must not be renumbered, as a short sentence without a full stop, or NULL. It is local, and may be
 * asked from a part's start hook on. Ask again in the stop hook, for what the program has loaded and done since. */
const char *world_objection(void) __attribute__((visibility("hidden")));
