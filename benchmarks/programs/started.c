/* Prints the time at which every rank has left MPI_Init. Then ranks half the world apart exchange data, so that there
 * is something to gain from renumbering. */
#include <mpi.h>
#include <stdio.h>
#include <time.h>

enum { BYTES = 1 << 20 };

int main(int argc, char **argv) {
    static char data[BYTES];
    int rank, size;
    struct timespec now;
    MPI_Init(&argc, &argv);
    MPI_Barrier(MPI_COMM_WORLD);
    clock_gettime(CLOCK_MONOTONIC, &now);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank == 0)
        printf("started %lld.%09ld\n", (long long)now.tv_sec, now.tv_nsec);
    int partner = (rank + size / 2) % size;
    MPI_Sendrecv_replace(data, BYTES, MPI_BYTE, partner, 0, partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Finalize();
    return 0;
}
