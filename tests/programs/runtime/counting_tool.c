/* A profiling tool of the usual shape: its wrappers for C and for Fortran each count, and call C's PMPI_ function. */
#include <mpi.h>
#include <stdio.h>

static int inits, barriers, grids, finalizes;

int MPI_Init(int *argc, char ***argv) {
    inits++;
    return PMPI_Init(argc, argv);
}

int MPI_Barrier(MPI_Comm comm) {
    barriers++;
    return PMPI_Barrier(comm);
}

int MPI_Cart_create(MPI_Comm comm, int axes, const int *sides, const int *periodic, int reorder, MPI_Comm *grid) {
    grids++;
    return PMPI_Cart_create(comm, axes, sides, periodic, reorder, grid);
}

int MPI_Finalize(void) {
    finalizes++;
    return PMPI_Finalize();
}

void mpi_init_(int *error) {
    inits++;
    *error = PMPI_Init(NULL, NULL);
}

void mpi_barrier_(int *comm, int *error) {
    barriers++;
    *error = PMPI_Barrier(PMPI_Comm_f2c(*comm));
}

void mpi_cart_create_(int *comm, int *axes, int *sides, int *periodic, int *reorder, int *grid, int *error) {
    MPI_Comm made;
    grids++;
    *error = PMPI_Cart_create(PMPI_Comm_f2c(*comm), *axes, sides, periodic, *reorder, &made);
    *grid = PMPI_Comm_c2f(made);
}

void mpi_finalize_(int *error) {
    finalizes++;
    *error = PMPI_Finalize();
}

__attribute__((destructor)) static void report(void) {
    if (finalizes)
        printf("the tool saw %d %d %d %d\n", inits, barriers, grids, finalizes);
}
