/* A library that is preloaded into another program, and does there what its macro says. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdlib.h>

#if defined(UNKNOWN_FUNCTION)
int ompi_comm_dump(MPI_Comm comm);

int dump(void) {
    return ompi_comm_dump(MPI_COMM_WORLD);
}
#elif defined(PAST_THE_PRELOAD)
__attribute__((constructor)) static void load_apart(void) {
    Dl_info library;
    int major, minor;
    dladdr(dlsym(RTLD_NEXT, "PMPI_Wtime"), &library);
    int (*version)(int *, int *) = dlsym(dlmopen(LM_ID_NEWLM, library.dli_fname, RTLD_LAZY), "MPI_Get_version");
    version(&major, &minor);
}
#elif defined(FAILING_SPLIT)
/* It fails on the last rank, as it would for lack of memory once the ranks have met. */
int PMPI_Comm_split(MPI_Comm comm, int color, int key, MPI_Comm *made) {
    int rank, size;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    int result = ((__typeof__(&PMPI_Comm_split))dlsym(RTLD_NEXT, "PMPI_Comm_split"))(comm, color, key, made);
    if (rank < size - 1)
        return result;
    MPI_Comm_call_errhandler(comm, MPI_ERR_NO_MEM);
    return MPI_ERR_NO_MEM;
}
#endif
