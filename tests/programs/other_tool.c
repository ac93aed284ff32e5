/* A profiling tool like any other: it sees each MPI_Isend, and sends a message of its own inside the call. */
#include <mpi.h>
#include <stdio.h>

static int calls;

int MPI_Isend(const void *data, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm, MPI_Request *request) {
    calls++;
    PMPI_Sendrecv_replace(&calls, 1, MPI_INT, 0, 0, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    return PMPI_Isend(data, count, type, dest, tag, comm, request);
}

int MPI_Finalize(void) {
    printf("tool saw %d\n", calls);
    return PMPI_Finalize();
}
