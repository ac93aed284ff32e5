/* A profiling tool that makes one way of doing MPI_Allreduce slow, once repeat.c has warmed up.
 * With -DLEADERS that is PMPI_Reduce, which only leaders call, and otherwise the library's MPI_Allreduce. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <unistd.h>

static int delay_us;

int MPI_Ibarrier(MPI_Comm comm, MPI_Request *request) {
    delay_us = 500000;
    return PMPI_Ibarrier(comm, request);
}

#ifdef LEADERS
int PMPI_Reduce(const void *sent, void *received, int count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm) {
    __typeof__(PMPI_Reduce) *next = dlsym(RTLD_NEXT, "PMPI_Reduce");
    usleep(delay_us);
    return next(sent, received, count, type, op, root, comm);
}
#else
int MPI_Allreduce(const void *sent, void *received, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    usleep(delay_us);
    return PMPI_Allreduce(sent, received, count, type, op, comm);
}
#endif
