/* mixed_types INTS gathers and broadcasts blocks of ints, which each rank describes with another type than the next.
 * Exits with 1 if an int is not where arithmetic puts it. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum layout { PLAIN, ONE_ITEM, BACKWARDS, SPACED, LAYOUTS };

static int ints, rank, ranks, count;
static enum layout layout;
static MPI_Datatype type;

static void describe_block(void) {
    count = layout == PLAIN || layout == SPACED ? ints : 1;
    type = MPI_INT;
    if (layout == PLAIN)
        return;
    int *places = malloc(ints * sizeof *places);
    for (int i = 0; i < ints; i++)
        places[i] = layout == BACKWARDS ? ints - 1 - i : i;
    if (layout == SPACED)
        MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &type);
#if MPI_VERSION >= 4
    else if (layout == ONE_ITEM)
        MPI_Type_contiguous_c(ints, MPI_INT, &type);
#endif
    else
        MPI_Type_create_indexed_block(ints, 1, places, MPI_INT, &type);
    MPI_Type_commit(&type);
    free(places);
}

static int place_of(int block, int i) {
    return (block * ints + (layout == BACKWARDS ? ints - 1 - i : i)) * (layout == SPACED ? 2 : 1);
}

static void fill(int *buffer, int block, int owner) {
    for (int i = 0; i < ints; i++)
        buffer[place_of(block, i)] = owner * ints + i + 1;
}

static void expect(const char *what, const int *buffer, int block, int owner) {
    for (int i = 0; i < ints; i++) {
        if (buffer[place_of(block, i)] != owner * ints + i + 1) {
            printf("%s: int %d from rank %d is wrong on rank %d\n", what, i, owner, rank);
            exit(1);
        }
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    ints = atoi(argv[1]);
    layout = (rank + rank / LAYOUTS) % LAYOUTS;
    describe_block();
    int *buffer = calloc(2 * (size_t)ranks * ints, sizeof *buffer);

    fill(buffer, rank, rank);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, buffer, count, type, MPI_COMM_WORLD);
    for (int block = 0; block < ranks; block++)
        expect("allgather", buffer, block, block);

    for (int root = 0; root < ranks; root++) {
        fill(buffer, 0, rank);
        MPI_Bcast(buffer, count, type, root, MPI_COMM_WORLD);
        expect("broadcast", buffer, 0, root);
    }
    MPI_Finalize();
    return 0;
}
