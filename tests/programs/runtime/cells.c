/* `cells PERIODIC GRID...` declares each GRID, such as 2x4, with reorder set. Rank 0 prints each rank's cell in it. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST = 64 };

int main(int argc, char **argv) {
    int rank, size, cell, cells[MOST], wraps = atoi(argv[1]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 2; i < argc; i++) {
        int sides[3];
        int axes = sscanf(argv[i], "%dx%dx%d", &sides[0], &sides[1], &sides[2]);
        MPI_Comm grid;
        MPI_Cart_create(MPI_COMM_WORLD, axes, sides, (int[]){wraps, wraps, wraps}, 1, &grid);
        MPI_Comm_rank(grid, &cell);
        MPI_Gather(&cell, 1, MPI_INT, cells, 1, MPI_INT, 0, MPI_COMM_WORLD);
        for (int other = 0; rank == 0 && other < size; other++)
            printf("%d%c", cells[other], other < size - 1 ? ' ' : '\n');
    }
    return MPI_Finalize();
}
