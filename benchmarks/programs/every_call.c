/* A profiling tool that times every call of some functions. Preloaded after the tracer, it sees the same calls in the
 * same run. Each rank prints its calls and seconds. The tracer takes this tool for part of the library, so what the
 * tool spends outside its own two readings is measured and added. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

#define DATA void *data, int count, MPI_Datatype type
#define PEER int peer, int tag, MPI_Comm comm
#define FOR_EACH_FUNCTION(X)                                                                                           \
    X(Send, (const DATA, PEER), (data, count, type, peer, tag, comm))                                                  \
    X(Irecv, (DATA, PEER, MPI_Request * request), (data, count, type, peer, tag, comm, request))                       \
    X(Wait, (MPI_Request * request, MPI_Status * status), (request, status))                                           \
    X(Test, (MPI_Request * request, int *flag, MPI_Status *status), (request, flag, status))                           \
    X(Bcast, (DATA, int root, MPI_Comm comm), (data, count, type, root, comm))                                         \
    X(Allreduce, (const void *sent, DATA, MPI_Op op, MPI_Comm comm), (sent, data, count, type, op, comm))              \
    X(Sendrecv, (const DATA, int dest, int send_tag, void *into, int room, MPI_Datatype as, PEER, MPI_Status *status), \
      (data, count, type, dest, send_tag, into, room, as, peer, tag, comm, status))

enum { READINGS = 1000, BATCHES = 50 };

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

#define WRAP(name, parameters, arguments)                                                                              \
    static int64_t name##_calls, name##_ns;                                                                            \
    int MPI_##name parameters {                                                                                        \
        int64_t start_ns = now_ns();                                                                                   \
        int result = PMPI_##name arguments;                                                                            \
        name##_ns += now_ns() - start_ns;                                                                              \
        name##_calls++;                                                                                                \
        return result;                                                                                                 \
    }
FOR_EACH_FUNCTION(WRAP)

static double reading_ns(void) {
    int64_t best_ns = INT64_MAX;
    for (int batch = 0; batch < BATCHES; batch++) {
        int64_t first_ns = now_ns(), last_ns = 0;
        for (int reading = 0; reading < READINGS; reading++)
            last_ns = now_ns();
        best_ns = last_ns - first_ns < best_ns ? last_ns - first_ns : best_ns;
    }
    return (double)best_ns / READINGS;
}

int MPI_Finalize(void) {
    int rank;
    double outside_ns = reading_ns();
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
#define PRINT(name, parameters, arguments)                                                                             \
    printf("TRUTH %d MPI_" #name " %ld %.9f\n", rank, (long)name##_calls,                                              \
           (name##_ns + name##_calls * outside_ns) / 1e9);
    FOR_EACH_FUNCTION(PRINT)
    return PMPI_Finalize();
}
