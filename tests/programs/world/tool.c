/* A profiling tool that learns its rank inside MPI_Init, as most do, and says what it sees later. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

static int first_rank, key, calls, strangers;

static void see(MPI_Comm comm) {
    calls++;
    strangers += comm != MPI_COMM_WORLD;
}

int MPI_Init(int *argc, char ***argv) {
    int result = PMPI_Init(argc, argv);
    PMPI_Comm_rank(MPI_COMM_WORLD, &first_rank);
    PMPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_WORLD, key, &first_rank);
    return result;
}

int MPI_Comm_set_attr(MPI_Comm comm, int keyval, void *value) {
    see(comm);
    return PMPI_Comm_set_attr(comm, keyval, value);
}

int MPI_Barrier(MPI_Comm comm) {
    see(comm);
    return PMPI_Barrier(comm);
}

int MPI_Comm_rank(MPI_Comm comm, int *rank) {
    see(comm);
    int result = ((__typeof__(MPI_Comm_rank) *)dlsym(RTLD_NEXT, "MPI_Comm_rank"))(comm, rank);
    printf("%d is told %d\n", first_rank, *rank);
    return result;
}

int MPI_Finalize(void) {
    int rank, is_set, *kept;
    MPI_Comm copy;
    PMPI_Comm_dup(MPI_COMM_WORLD, &copy);
    PMPI_Comm_rank(copy, &rank);
    PMPI_Comm_get_attr(copy, key, &kept, &is_set);
    printf("%d ends as %d with %d, after %d calls and %d strangers\n", first_rank, rank, is_set ? *kept : -1, calls,
           strangers);
    return PMPI_Finalize();
}
