/* Ranks that call MPI far too often for every call to be timed, under the real clock. The argument names the case. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MESSAGES = 100000, THREADS = 3, LATE_US = 1000000, BALLAST_BYTES = 200 << 20 };

static int rank;

/* Returns the seconds in MPI_Recv by the program's own clock. */
static double self_sends(int tag) {
    double seconds = 0;
    for (int message = 0; message < MESSAGES; message++) {
        MPI_Request request;
        int received;
        MPI_Isend(&message, 1, MPI_INT, rank, tag, MPI_COMM_WORLD, &request);
        seconds -= MPI_Wtime();
        MPI_Recv(&received, 1, MPI_INT, rank, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        seconds += MPI_Wtime();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    return seconds;
}

/* Rank 0 is killed right after its one long receive. */
static void killed(void) {
    if (rank == 1) {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        usleep(LATE_US);
        MPI_Ssend(NULL, 0, MPI_INT, 0, 1, MPI_COMM_WORLD);
        pause();
    }
    double short_s = self_sends(0);
    MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
    double start_s = MPI_Wtime();
    MPI_Recv(NULL, 0, MPI_INT, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    printf("%f %f\n", short_s, MPI_Wtime() - start_s);
    fflush(stdout);
    raise(SIGKILL);
}

static void *send_on_thread(void *tag) {
    self_sends(*(int *)tag);
    return NULL;
}

static void threads(void) {
    pthread_t others[THREADS];
    int tags[THREADS];
    for (int thread = 0; thread < THREADS; thread++) {
        tags[thread] = thread + 1;
        pthread_create(&others[thread], NULL, send_on_thread, &tags[thread]);
    }
    self_sends(0);
    for (int thread = 0; thread < THREADS; thread++)
        pthread_join(others[thread], NULL);
}

static long resident_bytes(void) {
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    if (fscanf(file, "%*d %ld", &pages) != 1)
        abort();
    fclose(file);
    return pages * getpagesize();
}

static void use_new_handles(int steps) {
    for (int step = 0; step < steps; step++) {
        MPI_Comm comm;
        MPI_Datatype type;
        MPI_Request request;
        char sent[100] = "", received[100];
        MPI_Pcontrol(1 + step % 3);
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        MPI_Type_contiguous(1 + step % 100, MPI_BYTE, &type);
        MPI_Type_commit(&type);
        MPI_Send_init(sent, 1, type, rank, 0, comm, &request);
        MPI_Start(&request);
        MPI_Recv(received, 1, type, rank, 0, comm, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Bcast(sent, 1, type, 0, comm);
        MPI_Request_free(&request);
        MPI_Type_free(&type);
        MPI_Comm_free(&comm);
    }
}

/* Prints the bytes by which the process grew after a warm start, and then raises its peak. */
static void long_run(void) {
    use_new_handles(1000);
    long before = resident_bytes();
    use_new_handles(MESSAGES);
    printf("%ld\n", resident_bytes() - before);
    volatile char *ballast = malloc(BALLAST_BYTES);
    for (int byte = 0; byte < BALLAST_BYTES; byte += 4096)
        ballast[byte] = 1;
    free((void *)ballast);
}

/* Every size in every phase is a counter of its own. Prints the bytes by which the process grew. */
static void endless_phases(void) {
    static char sent[1 << 10], received[sizeof sent];
    long before = resident_bytes();
    for (int phase = 1; phase < 60000; phase++) {
        MPI_Pcontrol(phase);
        for (int bytes = 1; bytes <= (int)sizeof sent; bytes *= 2) {
            MPI_Sendrecv(sent, bytes, MPI_BYTE, rank, 0, received, bytes, MPI_BYTE, rank, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
            MPI_Bcast(sent, bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
        }
    }
    printf("%ld\n", resident_bytes() - before);
}

int main(int argc, char **argv) {
    int provided;
    int required = strcmp(argv[1], "threads") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    MPI_Init_thread(&argc, &argv, required, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (strcmp(argv[1], "killed") == 0)
        killed();
    else if (strcmp(argv[1], "threads") == 0)
        threads();
    else if (strcmp(argv[1], "long_run") == 0)
        long_run();
    else
        endless_phases();
    return MPI_Finalize();
}
