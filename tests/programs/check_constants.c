/* Compares what native/mpi/abi/constants.c says with the mpi.h that this is built with, and prints what differs. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

#include "mpi/abi/constants.c"

#if defined(MPI_ABI_VERSION) && MPI_ABI_VERSION > 0
#define FAMILY MPI_FAMILY_STANDARD
#elif defined(OPEN_MPI)
#define FAMILY MPI_FAMILY_OPEN_MPI
#else
#define FAMILY MPI_FAMILY_MPICH
#endif

static void *address_of(const char *symbol) {
    return dlsym(RTLD_DEFAULT, symbol);
}

#define CHECK(ours, theirs) checked += (intptr_t)(ours) == (intptr_t)(theirs) ? 1 : (puts(#ours " differs"), 0)

int main(void) {
    struct mpi_constants abi = mpi_constants_of(FAMILY, address_of);
    int checked = 0;
    CHECK(abi.handle_bytes, sizeof(MPI_Request));
    CHECK(abi.comm_world, MPI_COMM_WORLD), CHECK(abi.comm_null, MPI_COMM_NULL);
    CHECK(abi.info_null, MPI_INFO_NULL), CHECK(abi.win_null, MPI_WIN_NULL), CHECK(abi.type_null, MPI_DATATYPE_NULL);
    CHECK(abi.type_byte, MPI_BYTE), CHECK(abi.type_int, MPI_INT);
    CHECK(abi.type_int64, MPI_INT64_T), CHECK(abi.op_null, MPI_OP_NULL);
    CHECK(abi.op_sum, MPI_SUM), CHECK(abi.op_min, MPI_MIN), CHECK(abi.op_max, MPI_MAX), CHECK(abi.op_no_op, MPI_NO_OP);
    CHECK(abi.errors_are_fatal, MPI_ERRORS_ARE_FATAL);
    CHECK(abi.proc_null, MPI_PROC_NULL), CHECK(abi.root, MPI_ROOT), CHECK(MPI_ABI_UNDEFINED, MPI_UNDEFINED);
    CHECK(abi.any_source, MPI_ANY_SOURCE), CHECK(abi.any_tag, MPI_ANY_TAG);
    CHECK(abi.thread_multiple, MPI_THREAD_MULTIPLE), CHECK(abi.comm_type_shared, MPI_COMM_TYPE_SHARED);
    CHECK(abi.cart, MPI_CART), CHECK(abi.graph, MPI_GRAPH), CHECK(abi.dist_graph, MPI_DIST_GRAPH);
    CHECK(abi.err_count, MPI_ERR_COUNT), CHECK(abi.err_no_mem, MPI_ERR_NO_MEM);
    CHECK(abi.err_unsupported, MPI_ERR_UNSUPPORTED_OPERATION);
    CHECK(abi.comm_self, MPI_COMM_SELF), CHECK(abi.t_bind_mpi_comm, MPI_T_BIND_MPI_COMM);
    CHECK(abi.tag_ub, MPI_TAG_UB), CHECK(abi.host, MPI_HOST), CHECK(abi.io, MPI_IO);
    CHECK(abi.in_place, MPI_IN_PLACE), CHECK(abi.unweighted, MPI_UNWEIGHTED);
    CHECK(abi.status_ignore, MPI_STATUS_IGNORE), CHECK(abi.status_ignore, MPI_STATUSES_IGNORE);
    CHECK(MPI_ABI_MAX_VERSION_BYTES >= MPI_MAX_LIBRARY_VERSION_STRING, 1);
    printf("%d agree\n", checked);
    /* This keeps the library among the program's dependencies. */
    return MPI_Initialized(&checked);
}
