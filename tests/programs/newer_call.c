/* Swaps ranks between two with MPI_Isendrecv where the library has it. With -DBLINDLY it does not look first. */
#include <mpi.h>
#include <stdio.h>

int MPI_Isendrecv(const void *, int, MPI_Datatype, int, int, void *, int, MPI_Datatype, int, int, MPI_Comm,
                  MPI_Request *);
#ifdef BLINDLY
#define HAS_IT 1
#else
#pragma weak MPI_Isendrecv
#define HAS_IT MPI_Isendrecv
#endif

int main(void) {
    int rank, got = -1;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (HAS_IT)
        MPI_Isendrecv(&rank, 1, MPI_INT, 1 - rank, 0, &got, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, &request);
    else
        MPI_Sendrecv(&rank, 1, MPI_INT, 1 - rank, 0, &got, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    printf("rank %d got %d\n", rank, got);
    return MPI_Finalize();
}
