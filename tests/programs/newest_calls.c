/* Two ranks make calls of MPI 4.1, each kind in a phase of its own.
 * With -DLIBRARY, gives MPICH the two forms of MPI_Psend_init that the MPI Forum's header declares. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stddef.h>

typedef int wide_form(const void *, int, MPI_Count, MPI_Datatype, int, int, MPI_Comm, MPI_Info, MPI_Request *);
wide_form MPI_Psend_init_c, PMPI_Psend_init_c;

#ifdef LIBRARY
int PMPI_Psend_init_c(const void *data, int parts, MPI_Count count, MPI_Datatype type, int dest, int tag, MPI_Comm comm,
                      MPI_Info info, MPI_Request *request) {
    return ((wide_form *)dlsym(RTLD_NEXT, "PMPI_Psend_init"))(data, parts, count, type, dest, tag, comm, info, request);
}

wide_form MPI_Psend_init_c __attribute__((alias("PMPI_Psend_init_c")));

int MPI_Psend_init(const void *data, int parts, MPI_Count count, MPI_Datatype type, int dest, int tag, MPI_Comm comm,
                   MPI_Info info, MPI_Request *request) {
    return PMPI_Psend_init_c(data, parts, (int)count, type, dest, tag, comm, info, request);
}
#else
static void partitioned(wide_form *prepare, MPI_Count count) {
    static int data[2 * 10];
    int rank;
    MPI_Request request;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0)
        prepare(data, 2, count, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    else
        MPI_Precv_init(data, 2, 10, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    if (rank == 0)
        MPI_Pready_list(2, (int[]){0, 1}, request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Request_free(&request);
}

int main(void) {
    MPI_Init(NULL, NULL);
    /* The upper half of a register that passes an int may hold anything. */
    partitioned(MPI_Psend_init, ((MPI_Count)0x5a5a << 32) + 10);
    partitioned(MPI_Psend_init_c, 10);

    MPI_Pcontrol(2);
    int flag, index;
    MPI_Request none = MPI_REQUEST_NULL;
    MPI_Status status;
    MPI_Request_get_status_all(1, &none, &flag, &status);
    MPI_Request_get_status_any(1, &none, &index, &flag, &status);
    MPI_Request_get_status_some(1, &none, &flag, &index, &status);

    MPI_Pcontrol(0);
    void *memory;
    MPI_Win window;
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
    MPI_Win_lock_all(0, window);
    MPI_Pcontrol(3);
    MPI_Win_sync(window);
    MPI_Pcontrol(0);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
#endif
