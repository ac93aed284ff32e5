/* Preloaded into an MPI program, prints the seconds from MPI_Init until every rank has reached MPI_Finalize. */
#include <mpi.h>
#include <stdio.h>

static double start;

int MPI_Init(int *argc, char ***argv) {
    int status = PMPI_Init(argc, argv);
    start = PMPI_Wtime();
    return status;
}

int MPI_Finalize(void) {
    int rank;
    double mine = PMPI_Wtime() - start, longest;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    PMPI_Reduce(&mine, &longest, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("stopwatch %.6f\n", longest);
    return PMPI_Finalize();
}
