/* A profiling tool that finds the next MPI_Isend with dlsym, and counts the calls. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

int MPI_Isend(const void *data, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm, MPI_Request *request) {
    __typeof__(MPI_Isend) *next = dlsym(RTLD_NEXT, "MPI_Isend");
    puts("the tool saw a send");
    return next(data, count, type, dest, tag, comm, request);
}
