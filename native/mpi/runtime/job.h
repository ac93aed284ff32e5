/* The plan that the job runs under, and where it puts the members of a communicator. World ranks here are the plan's
 * and the launcher's, even if the program has a substitute for MPI_COMM_WORLD. */
#pragma once

#include <stddef.h>

#include "mpi/abi/queries.h"
#include "mpi/runtime/leader_table.h"
#include "plan/plan_file.h"

struct job {
    struct plan_file *plan;    /* NULL while the runtime is off, and under `topomap auto` */
    struct leader_table table; /* takes its place there, for leaders alone */
    struct plan_rank own;
    int rank;
};

extern struct job job;

/* It is on all ranks or on none. */
static inline bool job_is_open(void) {
    return job.plan || job.table.host;
}

struct member {
    int rank; /* in the communicator */
    int world_rank;
    int location, host;
    bool is_near_nic;
    const uint32_t *colours; /* for each of the plan's levels, if there is a plan */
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
