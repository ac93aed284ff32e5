/* The plan that the job runs under, and where it puts the members of a communicator. World ranks here are the plan's
 * and the launcher's, even if the program has a substitute for MPI_COMM_WORLD. */
#pragma once

#include <stddef.h>

#include "mpi/abi/queries.h"
#include "plan/plan_file.h"

struct job {
    struct plan_file *plan; /* NULL while the runtime is off, which it is on all ranks or on none */
    struct plan_rank own;
    int rank;
};

extern struct job job;

struct member {
    int rank; /* in the communicator */
    int world_rank;
    int location, host;
    bool is_near_nic;
    const uint32_t *colours; /* for each of the plan's levels */
};

/* Collective over MPI_COMM_WORLD. Returns false, on all ranks alike, if the plan is not this job's. */
bool job_open(void);
void job_close(void);

/* The members in rank order, for the caller to free. Sends no message. Returns NULL, on all members alike, unless
 * `comm` is an intracommunicator of this job's own ranks. */
struct member *members_of(mpi_handle comm);

/* Collective. Whether `holds` is true on all members. */
bool job_all_agree(mpi_handle comm, bool holds);

/* Zeroed memory for a table. Aborts the job if there is none, since the other ranks would wait for this one. */
void *job_allocate(size_t count, size_t item_bytes) __attribute__((returns_nonnull));
