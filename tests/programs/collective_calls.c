/* collective_calls OPERATION BLOCK_BYTES...: one call on MPI_COMM_WORLD for each pair of arguments, with root 1. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

static void call(const char *name, int count, int ranks) {
    enum { ROOT = 1 };
    MPI_Comm world = MPI_COMM_WORLD;
    int *out = calloc((size_t)count * ranks, sizeof *out), *in = calloc((size_t)count * ranks, sizeof *in);
    int counts[ranks], places[ranks];
    for (int rank = 0; rank < ranks; rank++) {
        counts[rank] = count;
        places[rank] = rank * count;
    }
    if (strcmp(name, "barrier") == 0)
        MPI_Barrier(world);
    else if (strcmp(name, "bcast") == 0)
        MPI_Bcast(in, count, MPI_INT, ROOT, world);
    else if (strcmp(name, "reduce") == 0)
        MPI_Reduce(out, in, count, MPI_INT, MPI_SUM, ROOT, world);
    else if (strcmp(name, "allreduce") == 0)
        MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, world);
    else if (strcmp(name, "gather") == 0)
        MPI_Gather(out, count, MPI_INT, in, count, MPI_INT, ROOT, world);
    else if (strcmp(name, "scatter") == 0)
        MPI_Scatter(out, count, MPI_INT, in, count, MPI_INT, ROOT, world);
    else if (strcmp(name, "allgather") == 0)
        MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, world);
    else if (strcmp(name, "allgatherv") == 0)
        MPI_Allgatherv(out, count, MPI_INT, in, counts, places, MPI_INT, world);
    else if (strcmp(name, "alltoall") == 0)
        MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, world);
    else if (strcmp(name, "reduce_scatter") == 0)
        MPI_Reduce_scatter(out, in, counts, MPI_INT, MPI_SUM, world);
    else if (strcmp(name, "scan") == 0)
        MPI_Scan(out, in, count, MPI_INT, MPI_SUM, world);
    else
        MPI_Abort(world, 2);
    free(out);
    free(in);
}

int main(int argc, char **argv) {
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int index = 1; index + 1 < argc; index += 2)
        call(argv[index], atoi(argv[index + 1]) / (int)sizeof(int), ranks);
    return MPI_Finalize();
}
