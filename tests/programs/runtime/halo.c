/* halo KIND ROWS COLUMNS BYTES ROUNDS [REORDER] exchanges halos on a grid that wraps round from column to column.
 *
 * KIND is cart, graph or adjacent: the call that declares the grid. Ranks beyond the grid stay idle. Exits with 1 if
 * a block comes from another cell than the neighbour that the program declared. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIDES = 4 };

static int rows, columns;

/* In the order of MPI_Cart_shift, without those beyond an edge. */
static int neighbours_of(int cell, int *found) {
    int row = cell / columns, column = cell % columns, count = 0;
    if (row >= rows)
        return 0;
    if (row > 0)
        found[count++] = cell - columns;
    if (row < rows - 1)
        found[count++] = cell + columns;
    found[count++] = row * columns + (column + columns - 1) % columns;
    found[count++] = row * columns + (column + 1) % columns;
    return count;
}

static MPI_Comm declare(const char *kind, int reorder) {
    int rank, cells[SIDES], weights[SIDES] = {5, 5, 5, 5};
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int count = neighbours_of(rank, cells);
    MPI_Comm grid;
    if (strcmp(kind, "cart") == 0)
        MPI_Cart_create(MPI_COMM_WORLD, 2, (int[]){rows, columns}, (int[]){0, 1}, reorder, &grid);
    else if (strcmp(kind, "graph") == 0)
        MPI_Dist_graph_create(MPI_COMM_WORLD, 1, &rank, &count, cells, MPI_UNWEIGHTED, MPI_INFO_NULL, reorder, &grid);
    else
        MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, count, cells, weights, count, cells, weights, MPI_INFO_NULL,
                                       reorder, &grid);
    return grid;
}

static int ascending(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

static int exchange(MPI_Comm grid, const char *kind, int ints, int rounds) {
    int cell, expected[SIDES], got[SIDES], count = 0;
    MPI_Comm_rank(grid, &cell);
    int *sent = calloc(ints, sizeof *sent), *received = calloc((size_t)SIDES * ints, sizeof *received);
    sent[0] = cell + 1;
    MPI_Barrier(grid);
    double start = MPI_Wtime();
    for (int round = 0; round < rounds; round++)
        MPI_Neighbor_allgather(sent, ints, MPI_INT, received, ints, MPI_INT, grid);
    MPI_Barrier(grid);
    if (cell == 0)
        printf("seconds %.9f\n", (MPI_Wtime() - start) / rounds);

    for (int side = 0; side < SIDES; side++)
        if (received[side * ints])
            got[count++] = received[side * ints] - 1;
    if (count != neighbours_of(cell, expected))
        return 1;
    /* Only this call leaves the order of neighbours to the library. */
    if (strcmp(kind, "graph") == 0) {
        qsort(got, count, sizeof *got, ascending);
        qsort(expected, count, sizeof *expected, ascending);
    }
    return memcmp(got, expected, count * sizeof *got) != 0;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    rows = atoi(argv[2]);
    columns = atoi(argv[3]);
    MPI_Comm grid = declare(argv[1], argc > 6 ? atoi(argv[6]) : 1);
    int rank, cell = -1, wrong = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (grid != MPI_COMM_NULL) {
        MPI_Comm_rank(grid, &cell);
        wrong = exchange(grid, argv[1], atoi(argv[4]) / sizeof(int), atoi(argv[5]));
        MPI_Comm_free(&grid);
    }
    printf("rank %d cell %d\n", rank, cell);
    MPI_Finalize();
    return wrong;
}
