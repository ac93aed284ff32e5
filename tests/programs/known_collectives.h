/* The collective cases of known_traffic.c. */

static void allreduce(void) {
    for (int turn = 0; turn < 3; turn++)
        MPI_Allreduce(out, in, 128, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void alltoall(void) {
    MPI_Alltoall(out, 4096, MPI_BYTE, in, 4096, MPI_BYTE, MPI_COMM_WORLD);
}

static void neighbor(void) {
    MPI_Comm cart;
    MPI_Cart_create(MPI_COMM_WORLD, 1, (int[]){RANKS}, (int[]){1}, 0, &cart);
    MPI_Neighbor_alltoall(out, 256, MPI_BYTE, in, 256, MPI_BYTE, cart);
    MPI_Comm_free(&cart);
}

/* A directed ring with weights, an undirected graph of two edges, and a 2 x 2 grid without wrap-around. */
static void graphs(void) {
    MPI_Comm comm;
    MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, &previous, (int[]){previous + 5}, 1, &next, (int[]){rank + 5},
                                   MPI_INFO_NULL, 0, &comm);
    MPI_Neighbor_allgather(out, 1, MPI_BYTE, in, 1, MPI_BYTE, comm);
    MPI_Comm_free(&comm);
    MPI_Graph_create(MPI_COMM_WORLD, RANKS, (int[]){1, 2, 3, 4}, (int[]){3, 2, 1, 0}, 0, &comm);
    MPI_Neighbor_allgather(out, 10, MPI_BYTE, in, 10, MPI_BYTE, comm);
    MPI_Comm_free(&comm);
    MPI_Cart_create(MPI_COMM_WORLD, 2, (int[]){2, 2}, (int[]){0, 0}, 0, &comm);
    MPI_Neighbor_allgather(out, 100, MPI_BYTE, in, 100, MPI_BYTE, comm);
    MPI_Comm_free(&comm);
}

/* Between the even and the odd ranks. World rank 2 broadcasts, and world rank 1 gathers. */
static void inter_collectives(void) {
    MPI_Comm half = split_by_parity(rank), bridge;
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 5, &bridge);
    MPI_Bcast(in, 1000, MPI_BYTE, rank % 2 ? 1 : rank == 2 ? MPI_ROOT : MPI_PROC_NULL, bridge);
    MPI_Gather(out, 100, MPI_BYTE, in, 100, MPI_BYTE, rank % 2 == 0 ? 0 : rank == 1 ? MPI_ROOT : MPI_PROC_NULL, bridge);
    MPI_Allgather(out, 1 + rank % 2, MPI_BYTE, in, 2 - rank % 2, MPI_BYTE, bridge);
    MPI_Comm_free(&bridge);
    MPI_Comm_free(&half);
}

/* The arguments that MPI_IN_PLACE makes meaningless are given as nonsense. */
static void in_place(void) {
#define UNUSED 999, MPI_DATATYPE_NULL
    int counts[] = {3, 3, 3, 3}, rising[] = {1, 2, 3, 4}, places[] = {0, 64, 128, 192};
    MPI_Allgather(MPI_IN_PLACE, UNUSED, in, 1000, MPI_BYTE, MPI_COMM_WORLD);
    MPI_Allgatherv(MPI_IN_PLACE, UNUSED, in, rising, places, MPI_BYTE, MPI_COMM_WORLD);
    MPI_Alltoall(MPI_IN_PLACE, UNUSED, in, 100, MPI_BYTE, MPI_COMM_WORLD);
    MPI_Alltoallv(MPI_IN_PLACE, NULL, NULL, MPI_DATATYPE_NULL, in, counts, places, MPI_INT, MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Gather(MPI_IN_PLACE, UNUSED, in, 50, MPI_BYTE, 0, MPI_COMM_WORLD);
        MPI_Scatter(out, 70, MPI_BYTE, MPI_IN_PLACE, UNUSED, 0, MPI_COMM_WORLD);
    } else {
        MPI_Gather(out, 50, MPI_BYTE, NULL, UNUSED, 0, MPI_COMM_WORLD);
        MPI_Scatter(NULL, UNUSED, in, 70, MPI_BYTE, 0, MPI_COMM_WORLD);
    }
}

#define COUNT int
#define DISPLACEMENT int

static void blocking_collectives(void) {
#define CALL(name, started_name, ...) MPI_##name(__VA_ARGS__)
#include "every_collective.h"
}

static void started_collectives(void) {
    MPI_Request request;
#define CALL(name, started_name, ...) MPI_##started_name(__VA_ARGS__, &request), wait_for(&request)
#include "every_collective.h"
}

/* Each runs twice. With or without a tracer, MPICH 4.0 and Intel MPI fail at a scatter's second start, so that one
 * gets two requests. */
static void persistent_collectives(void) {
    MPI_Request request;
#define CALL(name, started_name, ...)                                                                                  \
    for (int starts = strcmp(#name, "Scatter") ? 2 : 1, done = 0; done < 2; done += starts)                            \
    PERSISTENT_NAME(name)(__VA_ARGS__, MPI_INFO_NULL, &request), start_and_free(&request, starts)
#include "every_collective.h"
}

#if HAS_LARGE_COUNTS
#undef COUNT
#undef DISPLACEMENT
#define COUNT MPI_Count
#define DISPLACEMENT MPI_Aint
#define MPI_Barrier_c MPI_Barrier

static void large_collectives(void) {
#define CALL(name, started_name, ...) MPI_##name##_c(__VA_ARGS__)
#include "every_collective.h"
}
#endif
