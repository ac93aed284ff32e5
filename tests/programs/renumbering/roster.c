/* Prints "LABEL: process P is rank R of N after process Q", where processes have the launcher's numbers.
 *
 * Its first call would take any message of topomap's for its own. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static int launchers_rank(void) {
    const char *names[] = {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"};
    for (size_t index = 0; index < sizeof names / sizeof *names; index++)
        if (getenv(names[index]))
            return atoi(getenv(names[index]));
    return 0;
}

int main(int argc, char **argv) {
    int process = launchers_rank(), before = -1, rank, size, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Status status;
    MPI_Sendrecv(&process, 1, MPI_INT, (rank + 1) % size, 7, &before, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG,
                 MPI_COMM_WORLD, &status);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (status.MPI_TAG != 7 || status.MPI_SOURCE != (rank + size - 1) % size || sum != size * (size - 1) / 2)
        MPI_Abort(MPI_COMM_WORLD, 3);
    printf("%s: process %d is rank %d of %d after process %d\n", argc > 1 ? argv[1] : "job", process, rank, size,
           before);
    fflush(stdout);
    MPI_Finalize();
}
