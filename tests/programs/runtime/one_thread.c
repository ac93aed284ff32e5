/* A profiling tool that stands for a library without MPI_THREAD_MULTIPLE, and tells of each broadcast. */
#include <mpi.h>
#include <stdio.h>

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
    return PMPI_Init_thread(argc, argv, MPI_THREAD_FUNNELED, provided);
}

int MPI_Bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm) {
    puts("the tool saw a broadcast");
    return PMPI_Bcast(buffer, count, type, root, comm);
}
