/* Each rank of a square grid swaps a block with its mirror image, computes, and joins in a sum over all ranks.
 * Usage: transpose BYTES ITERATIONS MILLIONS_OF_OPERATIONS [MILLISECONDS]
 * The milliseconds are slept: they stand for computing on a core of the rank's own, where ranks outnumber cores. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static double compute(double value, long operations) {
    for (long i = 0; i < operations; i++)
        value = value * 0.999999 + 1e-6;
    return value;
}

int main(int argc, char **argv) {
    int rank, size, side = 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    while (side * side < size)
        side++;
    if (argc < 4 || side * side != size)
        MPI_Abort(MPI_COMM_WORLD, 2);
    int bytes = atoi(argv[1]), mirror = rank % side * side + rank / side;
    char *out = calloc(1, bytes), *in = calloc(1, bytes);
    double value = rank, sum = 0;
    for (int i = 0; i < atoi(argv[2]); i++) {
        MPI_Sendrecv(out, bytes, MPI_BYTE, mirror, 0, in, bytes, MPI_BYTE, mirror, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        value = compute(value, atol(argv[3]) * 1000000);
        if (argc > 4)
            usleep(atoi(argv[4]) * 1000);
        MPI_Allreduce(&value, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    if (rank == 0)
        printf("sum %g\n", sum);
    free(out);
    free(in);
    MPI_Finalize();
    return 0;
}
