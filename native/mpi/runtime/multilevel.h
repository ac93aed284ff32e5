/* Collectives made of the library's own, one level at a time. Each has the meaning of the MPI function of its name, and
 * returns an MPI error code without calling a handler. A reduction must not be LIBRARY_ONLY: see exactness.h.
 * What a rank ends up holding must have at least one byte, and at most INT_MAX. */
#pragma once

#include "mpi/runtime/hierarchy.h"

/* Whether the library finds no fault with a buffer and its description. Sends no message. */
bool multilevel_accepts(const void *buffer, int64_t count, mpi_handle type, const struct hierarchy *hierarchy);

/* Whether this process can have the temporary copies of a call that leaves it with these items. */
bool multilevel_has_memory(int count, mpi_handle type, bool reduces);

int multilevel_barrier(const struct hierarchy *hierarchy);
int multilevel_bcast(void *buffer, int count, mpi_handle type, int root, const struct hierarchy *hierarchy);
int multilevel_reduce(const void *sent, void *received, int count, mpi_handle type, mpi_handle op, int root,
                      const struct hierarchy *hierarchy);
int multilevel_allreduce(const void *sent, void *received, int count, mpi_handle type, mpi_handle op,
                         struct hierarchy *hierarchy);
int multilevel_allgather(const void *sent, int send_count, mpi_handle send_type, void *received, int count,
                         mpi_handle type, const struct hierarchy *hierarchy);
