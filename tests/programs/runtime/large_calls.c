/* Makes each collective with enough data for leaders, from every root, on the world and on a part of it in reverse
 * order. Checks the results by arithmetic. Rank 0 prints "checked N" with the number of its calls. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { INTS = 16384, MOST_RANKS = 16 };

static int sent[INTS], received[INTS * MOST_RANKS], checked;

static int item(int rank, int i) {
    return 1000 * rank + i;
}

static void expect(const char *call, int holds) {
    if (holds)
        return;
    printf("%s gave a wrong result\n", call);
    exit(1);
}

static void check(MPI_Comm comm) {
    int rank, size;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    for (int i = 0; i < INTS; i++)
        sent[i] = item(rank, i);
    for (int root = 0; root < size; root++) {
        MPI_Bcast(rank == root ? sent : received, INTS, MPI_INT, root, comm);
        for (int i = 0; i < INTS && rank != root; i++)
            expect("MPI_Bcast", received[i] == item(root, i));
        MPI_Reduce(sent, received, INTS, MPI_INT, MPI_SUM, root, comm);
        for (int i = 0; i < INTS && rank == root; i++)
            expect("MPI_Reduce", received[i] == item(size * (size - 1) / 2, size * i));
    }
    MPI_Allreduce(sent, received, INTS, MPI_INT, MPI_MAX, comm);
    for (int i = 0; i < INTS; i++)
        expect("MPI_Allreduce", received[i] == item(size - 1, i));
    MPI_Allgather(sent, INTS, MPI_INT, received, INTS, MPI_INT, comm);
    for (int i = 0; i < INTS * size; i++)
        expect("MPI_Allgather", received[i] == item(i / INTS, i % INTS));
    checked += 2 * size + 2;
}

int main(int argc, char **argv) {
    int rank;
    MPI_Comm part;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    check(MPI_COMM_WORLD);
    MPI_Comm_split(MPI_COMM_WORLD, rank == 1 || rank == 2, -rank, &part);
    check(part);
    MPI_Comm_free(&part);
    if (rank == 0)
        printf("checked %d\n", checked);
    MPI_Finalize();
    return 0;
}
