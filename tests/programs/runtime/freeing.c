/* While a reduction is under way, a second thread frees its type, operation and communicator, and makes others that may
 * get their memory. The operation itself tells the thread when. Exits with 1 if the sum is wrong, and rank 0 prints how
 * many of the type and the communicator the library has really freed by the end. */
#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>

enum { PAIRS = 4096 };

static MPI_Datatype type;
static MPI_Op op;
static MPI_Comm comm;
static sem_t under_way, freed;
static _Atomic int is_first = 1, really_freed;

static void spoil(void *in, void *inout, int *count, MPI_Datatype *unused) {
    *(int *)inout = -1;
}

static void add(void *in, void *inout, int *count, MPI_Datatype *unused) {
    if (is_first) {
        is_first = 0;
        sem_post(&under_way);
        sem_wait(&freed);
    }
    for (int i = 0; i < 2 * *count; i++)
        ((int *)inout)[i] += ((int *)in)[i];
}

static void *free_all(void *unused) {
    sem_wait(&under_way);
    MPI_Type_free(&type);
    MPI_Op_free(&op);
    MPI_Comm_free(&comm);
    if (type == MPI_DATATYPE_NULL && op == MPI_OP_NULL && comm == MPI_COMM_NULL)
        sem_post(&freed);
    MPI_Type_contiguous(1, MPI_CHAR, &type);
    MPI_Op_create(spoil, 1, &op);
    return unused;
}

static int count_type(MPI_Datatype type, int key, void *value, void *extra) {
    return !++really_freed;
}

static int count_comm(MPI_Comm comm, int key, void *value, void *extra) {
    return !++really_freed;
}

int main(void) {
    static int data[2 * PAIRS];
    int rank, size, level, key;
    pthread_t thread;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    MPI_Type_contiguous(2, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(add, 1, &op);
    MPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, count_type, &key, NULL);
    MPI_Type_set_attr(type, key, NULL);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, count_comm, &key, NULL);
    MPI_Comm_set_attr(comm, key, NULL);
    sem_init(&under_way, 0, 0);
    sem_init(&freed, 0, 0);
    pthread_create(&thread, NULL, free_all, NULL);
    for (int i = 0; i < 2 * PAIRS; i++)
        data[i] = i;
    MPI_Allreduce(MPI_IN_PLACE, data, PAIRS, type, op, comm);
    sem_post(&under_way);
    pthread_join(thread, NULL);
    for (int i = 0; i < 2 * PAIRS; i++)
        if (data[i] != i * size)
            return 1;
    if (rank == 0)
        printf("freed %d\n", really_freed);
    return MPI_Finalize();
}
