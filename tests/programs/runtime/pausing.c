/* Each rank prints how often the library was polled while it had partitioned requests, and then after a non-blocking
 * reduction by its own operation. It hangs unless polls come at other times. With -DLIBRARY, this counts the polls. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int count_polls(void);

#ifdef LIBRARY
static _Atomic int polls;

int count_polls(void) {
    return polls;
}

int PMPI_Iprobe(int source, int tag, MPI_Comm comm, int *flag, MPI_Status *status) {
    __typeof__(PMPI_Iprobe) *next = dlsym(RTLD_NEXT, "PMPI_Iprobe");
    polls++;
    return next(source, tag, comm, flag, status);
}
#else
enum { PARTS = 4, PATIENCE_US = 50000 };

static void await_poll(void) {
    for (int before = count_polls(); count_polls() == before;)
        usleep(100);
}

static int polls_with_partitions(int rank, int size) {
    int sent[PARTS] = {0}, received[PARTS];
    MPI_Request requests[2];
    MPI_Psend_init(sent, PARTS, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &requests[0]);
    int before = count_polls();
    MPI_Precv_init(received, PARTS, 1, MPI_INT, (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_INFO_NULL,
                   &requests[1]);
    for (int round = 0; round < 3; round++) {
        MPI_Start(&requests[1]);
        MPI_Start(&requests[0]);
        MPI_Pready_range(0, PARTS - 1, requests[0]);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    }
    MPI_Request_free(&requests[0]);
    usleep(PATIENCE_US);
    int polls = count_polls() - before;
    MPI_Request_free(&requests[1]);
    return polls;
}

static void keep(void *in, void *inout, int *count, MPI_Datatype *type) {}

static int polls_with_reduction(MPI_Op op) {
    int value = 0;
    MPI_Request request;
    MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_INT, op, MPI_COMM_WORLD, &request);
    int before = count_polls();
    usleep(PATIENCE_US);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return count_polls() - before;
}

int main(void) {
    int rank, size;
    MPI_Op own;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Op_create(keep, 1, &own);
    await_poll();
    int partitioned = polls_with_partitions(rank, size);
    polls_with_reduction(MPI_SUM);
    await_poll();
    printf("rank %d partitioned %d reducing %d\n", rank, partitioned, polls_with_reduction(own));
    return MPI_Finalize();
}
#endif
