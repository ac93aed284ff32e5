/* Counts on the root of a small broadcast going ahead, which the standard does not promise and libraries grant. Before
 * that it makes one large reduction of integers, and one of floating-point numbers. Rank 0 prints "done". */
#include <mpi.h>
#include <stdio.h>

enum { LARGE = 32768, ROUNDS = 40 };

static int integers[LARGE];
static float floats[LARGE];

int main(int argc, char **argv) {
    int rank, size, value = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(MPI_IN_PLACE, integers, LARGE, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, floats, LARGE, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    for (int round = 0; round < ROUNDS; round++) {
        if (rank == size - 1)
            MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Bcast(&value, 1, MPI_INT, 0, MPI_COMM_WORLD);
        if (rank == 0)
            MPI_Send(NULL, 0, MPI_INT, size - 1, 0, MPI_COMM_WORLD);
    }
    if (rank == 0)
        puts("done");
    MPI_Finalize();
    return 0;
}
