/* Questions about the job, or about a valid communicator. All are local: none sends a message. */
#pragma once

#include "mpi/abi/abi.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Whether another job started this one. Valid after MPI_Init. */
bool mpi_is_spawned(void);

int mpi_comm_rank(mpi_handle comm);
int mpi_comm_size(mpi_handle comm);
bool mpi_is_inter(mpi_handle comm);

/* The ranks that a message can be sent to: the remote group of an intercommunicator, and otherwise all. */
int mpi_peer_count(mpi_handle comm);

/* Whether this process is the one that the `root` argument of a collective means. */
bool mpi_is_root(mpi_handle comm, int root);

struct mpi_degree {
    int in, out;
    bool weighted;
};

/* The number of blocks that a neighbourhood collective receives and sends; 0 without a topology. */
struct mpi_degree mpi_degree(mpi_handle comm);

/* The destinations of a neighbourhood collective in block order, perhaps with MPI_PROC_NULL among them. */
struct mpi_neighbours {
    int count;
    int *ranks;
    int *weights; /* NULL unless the program gave some */
};

/* The caller frees `ranks`, which is NULL if memory ran out, and not `weights`. */
struct mpi_neighbours mpi_out_neighbours(mpi_handle comm);

#ifdef __cplusplus
}
#endif
