/* With -DLIBRARY, a solver in which rank 0 sends five messages of 1,000 bytes to rank 1. It starts MPI if nobody has.
 * Otherwise `plugin LIBRARY now|lazy deep|plain` loads and runs it, after starting MPI itself if built with -DSTARTS.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#if defined(LIBRARY) || defined(STARTS)
#include <mpi.h>
#endif

/* For an MPI without large counts, the solver brings a function of its own. */
#ifdef STAND_IN
int MPI_Isend_c(const void *data, MPI_Count count, MPI_Datatype type, int dest, int tag, MPI_Comm comm,
                MPI_Request *request) {
    return MPI_Isend(data, (int)count, type, dest, tag, comm, request);
}
#define MPI_Isend MPI_Isend_c
#endif

#ifdef LIBRARY
int solve(void) {
    static char data[1000];
    int rank, is_started;
    MPI_Initialized(&is_started);
    if (!is_started)
        MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int round = 0; round < 5; round++) {
        MPI_Request request;
        if (rank == 0)
            MPI_Isend(data, sizeof data, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
        else
            MPI_Irecv(data, sizeof data, MPI_CHAR, 0, 0, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    return MPI_Finalize();
}
#else
int main(int argc, char **argv) {
#ifdef STARTS
    MPI_Init(&argc, &argv);
#endif
    int mode = (strcmp(argv[2], "now") ? RTLD_LAZY : RTLD_NOW) | (strcmp(argv[3], "deep") ? 0 : RTLD_DEEPBIND);
    void *library = dlopen(argv[1], mode);
    return library ? ((int (*)(void))dlsym(library, "solve"))() : puts(dlerror());
}
#endif
