/* Shows which process has which rank, as seen by several kinds of call. A process is known by its TOPOMAP_RANK.
 * Each rank sends the next one message, of 100 bytes times one more than its rank. With an argument, it starts by
 * MPI_Init_thread. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { RANKS = 4, INTS = 25 };

static int process;

static void show_order(const char *where) {
    int order[RANKS], rank;
    MPI_Allgather(&process, 1, MPI_INT, order, 1, MPI_INT, MPI_COMM_WORLD);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0)
        printf("%s: process %d sees %d %d %d %d\n", where, process, order[0], order[1], order[2], order[3]);
}

static void on_error(MPI_Comm *comm, int *code, ...) {
    show_order("error handler");
}

static int on_copy(MPI_Comm comm, int key, void *extra, void *value, void *copy, int *is_copied) {
    show_order("attribute copy");
    *is_copied = 0;
    return MPI_SUCCESS;
}

static void pass_along_ring(int rank) {
    int sent[RANKS * INTS] = {process}, received[RANKS * INTS];
    MPI_Request request;
    MPI_Irecv(received, RANKS * INTS, MPI_INT, (rank + RANKS - 1) % RANKS, 0, MPI_COMM_WORLD, &request);
    MPI_Send(sent, (rank + 1) * INTS, MPI_INT, (rank + 1) % RANKS, 0, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    printf("ring: process %d is rank %d after process %d\n", process, rank, received[0]);
}

/* The world is the peer communicator here, in which the two halves find each other's leader. */
static void join_halves(int rank) {
    MPI_Comm half, joint;
    int partner = -1;
    MPI_Comm_split(MPI_COMM_WORLD, rank / 2, rank, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, rank < 2 ? 2 : 0, 0, &joint);
    MPI_Allreduce(&process, &partner, 1, MPI_INT, MPI_MAX, joint);
    if (rank == 0)
        printf("halves: the other half's highest process is %d\n", partner);
    MPI_Comm_free(&joint);
    MPI_Comm_free(&half);
}

static void call_back(void) {
    int key;
    MPI_Comm copy;
    MPI_Comm_create_keyval(on_copy, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_WORLD, key, NULL);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Comm_free(&copy);

    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(on_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    MPI_Errhandler_free(&handler);
    MPI_Send(&process, 1, MPI_INT, RANKS, 0, MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    int rank, level;
    process = atoi(getenv("TOPOMAP_RANK"));
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc > 1)
        MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    else
        MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    show_order("main");
    pass_along_ring(rank);
    join_halves(rank);
    call_back();
    MPI_Finalize();
}
