/* What threads may do to a tracer. One rank sends to itself. */
#include <malloc.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>

enum { TURNS = 4, THREADS = 20, REQUESTS = 10000 };

static char out[TURNS], in[TURNS];

struct send {
    MPI_Datatype type;
    MPI_Comm comm;
};

static void *send_and_wait(void *argument) {
    const struct send *send = argument;
    MPI_Ssend(out, 1, send->type, 0, 0, send->comm);
    return NULL;
}

/* Messages of 1 to TURNS bytes, whose type and communicator are freed while another thread is sending them. */
static void freed(void) {
    for (int bytes = 1; bytes <= TURNS; bytes++) {
        struct send send;
        MPI_Type_contiguous(bytes, MPI_BYTE, &send.type);
        MPI_Type_commit(&send.type);
        MPI_Comm_dup(MPI_COMM_WORLD, &send.comm);
        struct send own = send;
        pthread_t sender;
        pthread_create(&sender, NULL, send_and_wait, &send);
        MPI_Request request;
        MPI_Probe(0, 0, own.comm, MPI_STATUS_IGNORE);
        MPI_Recv_init(in, TURNS, MPI_BYTE, 0, 0, own.comm, &request);
        MPI_Type_free(&own.type);
        MPI_Comm_free(&own.comm);
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Request_free(&request);
        pthread_join(sender, NULL);
    }
}

/* Nothing is sent, and each error is for the communicator's handler alone. */
static void refused(void) {
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    int errors = MPI_Send(out, 1, MPI_DATATYPE_NULL, 0, 0, comm) != MPI_SUCCESS;
    errors += MPI_Send(out, 1, MPI_BYTE, 0, -7, comm) != MPI_SUCCESS;
    errors += MPI_Send(out, 1, MPI_BYTE, 7, 0, comm) != MPI_SUCCESS;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    errors += MPI_Send(out, 1, MPI_BYTE, 0, 0, MPI_COMM_NULL) != MPI_SUCCESS;
    errors += MPI_Put(out, 1, MPI_BYTE, 0, 0, 1, MPI_BYTE, MPI_WIN_NULL) != MPI_SUCCESS;
    printf("errors %d\n", errors);
}

static void *wait_for_many(void *unused) {
    static MPI_Request requests[REQUESTS];
    static MPI_Status statuses[REQUESTS];
    for (int index = 0; index < REQUESTS; index++)
        requests[index] = MPI_REQUEST_NULL;
    MPI_Irecv(in, 1, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(out, 1, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(REQUESTS, requests, statuses);
    return unused;
}

static long heap_bytes_after_a_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, wait_for_many, NULL);
    pthread_join(thread, NULL);
    struct mallinfo2 heap = mallinfo2();
    return (long)(heap.uordblks + heap.hblkhd);
}

static void short_lived(void) {
    long first = heap_bytes_after_a_thread(), last = 0;
    for (int thread = 0; thread < THREADS; thread++)
        last = heap_bytes_after_a_thread();
    printf("bytes_per_thread %ld\n", (last - first) / THREADS);
}

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    freed();
    refused();
    short_lived();
    MPI_Finalize();
    return 0;
}
