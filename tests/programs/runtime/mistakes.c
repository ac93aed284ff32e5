/* Makes mistaken calls, the same on all ranks, on a communicator whose handler returns. After each, rank 0 prints the
 * error's class, how often the handler ran and on which communicator, and the result of a sound call. */
#include <mpi.h>
#include <stdio.h>

enum { COUNT = 2048 };

static MPI_Comm comm;
static int rank, size, handled, handled_elsewhere, error_class, sent[COUNT], received[8 * COUNT];

static void handle(MPI_Comm *where, int *code, ...) {
    handled++;
    handled_elsewhere += *where != comm;
    MPI_Error_class(*code, &error_class);
}

static void report(const char *call) {
    int ranks = 1;
    MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, comm);
    if (rank == 0)
        printf("%s: class %d handled %d elsewhere %d then %d\n", call, error_class, handled, handled_elsewhere, ranks);
    handled = handled_elsewhere = error_class = 0;
}

#define TRY(call) (call, report(#call))

static void collectives(void) {
    MPI_Datatype uncommitted;
    MPI_Type_contiguous(2, MPI_INT, &uncommitted);
    TRY(MPI_Bcast(sent, 1, MPI_DATATYPE_NULL, 0, comm));
    TRY(MPI_Bcast(sent, 1, (MPI_Datatype)0, 0, comm));
    TRY(MPI_Bcast(sent, 1, uncommitted, 1, comm));
    TRY(MPI_Bcast(sent, -1, MPI_INT, 0, comm));
    TRY(MPI_Bcast(sent, 1, MPI_INT, size, comm));
    TRY(MPI_Allreduce(sent, received, 1, MPI_INT, MPI_OP_NULL, comm));
    TRY(MPI_Allreduce(sent, received, 1, MPI_INT, MPI_MAXLOC, comm));
    TRY(MPI_Allreduce(sent, received, COUNT, MPI_INT, MPI_MAXLOC, comm));
    TRY(MPI_Allreduce(sent, received, COUNT, MPI_INT, MPI_REPLACE, comm));
    TRY(MPI_Allreduce(sent, sent, 1, MPI_INT, MPI_SUM, comm));
    TRY(MPI_Reduce(sent, received, 1, MPI_INT, MPI_OP_NULL, 0, comm));
    TRY(MPI_Reduce(sent, received, 1, MPI_2INT, MPI_SUM, 1, comm));
    TRY(MPI_Allgather(sent, 1, MPI_DATATYPE_NULL, received, 1, MPI_INT, comm));
    TRY(MPI_Allgather(sent, -1, MPI_INT, received, 1, MPI_INT, comm));
    TRY(MPI_Allgather(sent, 1, uncommitted, received, 2, MPI_INT, comm));
    TRY(MPI_Allgather(sent, 1, MPI_INT, MPI_IN_PLACE, 1, MPI_INT, comm));
#ifdef MPICH
    /* Open MPI crashes on these, or gives them to the handler of MPI_COMM_WORLD. */
    TRY(MPI_Bcast(NULL, 1, MPI_INT, 0, comm));
    TRY(MPI_Allreduce(sent, NULL, 1, MPI_INT, MPI_SUM, comm));
    TRY(MPI_Allreduce(sent, sent, 2, MPI_INT, MPI_SUM, comm));
    TRY(MPI_Allreduce(sent, received, 1, MPI_SUM, MPI_INT, comm));
#endif
    MPI_Type_free(&uncommitted);
}

static void topologies(void) {
    MPI_Comm made;
    int next[] = {(rank + 1) % size, size + 5}, previous[] = {(rank + size - 1) % size, size + 5};
    TRY(MPI_Cart_create(comm, 1, (int[]){size + 1}, (int[]){1}, 1, &made));
    TRY(MPI_Cart_create(comm, 1, &size, (int[]){1}, 1, NULL));
    TRY(MPI_Dist_graph_create_adjacent(comm, 2, previous, MPI_UNWEIGHTED, 1, next, MPI_UNWEIGHTED, MPI_INFO_NULL, 1,
                                       &made));
    TRY(MPI_Dist_graph_create(comm, 1, &rank, (int[]){-1}, next, MPI_UNWEIGHTED, MPI_INFO_NULL, 1, &made));
    MPI_Cart_create(comm, 1, &size, (int[]){1}, 1, &made);
    TRY(MPI_Send(sent, 1, MPI_INT, size, 0, made));
}

int main(void) {
    MPI_Errhandler handler;
    MPI_Init(NULL, NULL);
    setlinebuf(stdout);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    MPI_Comm_create_errhandler(handle, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    collectives();
    topologies();
    return MPI_Finalize();
}
