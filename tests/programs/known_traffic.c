/* Four ranks with known traffic. tests/trace/test_known_traffic.py states what each case sends.
 *
 *     mpiexec -n 4 known_traffic CASE...
 *
 * Each case is a phase of its own, marked with MPI_Pcontrol. Rank 0 prints "ran CASE" for those that this MPI has.
 * Set THREAD_MULTIPLE in the environment to ask for that level. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Open MPI 5 has most of MPI 4 without saying so, and Open MPI 4 has persistent collectives as an extension. */
#define HAS_LARGE_COUNTS (MPI_VERSION >= 4)
#define HAS_MPI_4_REQUESTS (MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5)
#if HAS_MPI_4_REQUESTS
#define PERSISTENT_NAME(name) MPI_##name##_init
#else
#include <mpi-ext.h>
#define PERSISTENT_NAME(name) MPIX_##name##_init
#endif

enum { RANKS = 4, THREADS = 3 };

static int rank, next, previous;
static _Alignas(double) char out[1 << 16], in[1 << 16];

static MPI_Comm split_by_parity(int key) {
    MPI_Comm half;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, key, &half);
    return half;
}

static void wait_for(MPI_Request *request) {
    MPI_Wait(request, MPI_STATUS_IGNORE);
}

static void start_and_free(MPI_Request *request, int times) {
    for (int time = 0; time < times; time++) {
        MPI_Start(request);
        wait_for(request);
    }
    MPI_Request_free(request);
}

#include "known_collectives.h"
#include "known_messages.h"

static void paused(void) {
    MPI_Pcontrol(0);
    ring();
    allreduce();
}

static void abort_job(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        MPI_Abort(MPI_COMM_WORLD, 3);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void terminate(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    raise(SIGTERM);
}

static void kill_job(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    raise(SIGKILL);
}

/* Leaves the ending to somebody else. */
static void hang(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    puts("waiting");
    fflush(stdout);
    sleep(120);
}

/* Rank 1 waits for rank 0, which then has three messages in flight at once. */
static void late(void) {
    MPI_Request requests[3];
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Send(out, 8, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        usleep(600000);
        for (int index = 0; index < 3; index++)
            MPI_Issend(out, 1000, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[index]);
        for (int index = 0; index < 3; index++)
            wait_for(&requests[index]);
        MPI_Send(out, 2500, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    }
    for (int index = 0; rank == 1 && index < 5; index++)
        MPI_Recv(in, 2500, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

// clang-format off
#define CASE(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    CASE(ring), CASE(split), CASE(allreduce), CASE(persistent), CASE(vector), CASE(inter), CASE(rma), CASE(neighbor),
    CASE(alltoall), CASE(procnull), CASE(modes), CASE(sendrecv), CASE(reused), CASE(atomics), CASE(file),
    CASE(threads), CASE(huge), CASE(graphs), CASE(inter_collectives), CASE(in_place), CASE(blocking_collectives),
    CASE(started_collectives), CASE(persistent_collectives), CASE(paused), CASE(late), CASE(hang),
    {"abort", abort_job}, {"term", terminate}, {"kill", kill_job},
#if HAS_MPI_4_REQUESTS
    CASE(isendrecv), CASE(partitioned),
#endif
#if HAS_LARGE_COUNTS
    CASE(large_counts), CASE(large_collectives),
#endif
};
// clang-format on

static void run_case(const char *name, int phase) {
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        if (strcmp(cases[index].name, name) != 0)
            continue;
        MPI_Pcontrol(phase);
        cases[index].run();
        if (rank == 0)
            printf("ran %s\n", name);
    }
}

int main(int argc, char **argv) {
    int size, provided;
    if (getenv("THREAD_MULTIPLE"))
        MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    else
        MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size != RANKS) {
        fprintf(stderr, "known_traffic needs %d ranks, and has %d\n", RANKS, size);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    next = (rank + 1) % RANKS;
    previous = (rank + RANKS - 1) % RANKS;
    for (int index = 1; index < argc; index++)
        run_case(argv[index], index);
    MPI_Finalize();
    return 0;
}
