/* What mpi.h would say, for each binary interface that an MPI library may have. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A handle is a pointer or, in MPICH's family, a 32-bit int. In a register or a stack slot both look alike on
 * little-endian machines, so one type passes either. To receive one, give MPI the address of a zeroed mpi_handle. */
typedef uintptr_t mpi_handle;

enum mpi_family {
    MPI_FAMILY_UNKNOWN,
    MPI_FAMILY_OPEN_MPI,
    MPI_FAMILY_MPICH,    /* also Intel MPI, Cray MPICH and MVAPICH */
    MPI_FAMILY_STANDARD, /* the ABI of MPI 5 */
};

enum { MPI_ABI_UNDEFINED = -32766, MPI_ABI_MAX_VERSION_BYTES = 8192 };

/* Each field is the MPI constant of the same name. */
struct mpi_constants {
    enum mpi_family family;
    int handle_bytes;
    mpi_handle handle_mask; /* the bits of an mpi_handle argument that mean anything */
    mpi_handle comm_world, comm_self, comm_null, info_null, win_null, type_null;
    mpi_handle type_byte, type_int, type_int64;
    mpi_handle op_null, op_sum, op_min, op_max, op_no_op;
    mpi_handle errors_are_fatal;
    int proc_null, any_source, any_tag, root;
    int thread_multiple, comm_type_shared;
    int cart, graph, dist_graph;
    int err_count, err_no_mem, err_unsupported;
    int tag_ub, host, io;
    int t_bind_mpi_comm;
    void *in_place;
    void *status_ignore; /* and MPI_STATUSES_IGNORE */
    int *unweighted;
};

/* `address_of` finds the library's symbols, of which some constants are made. */
struct mpi_constants mpi_constants_of(enum mpi_family family, void *(*address_of)(const char *symbol));

#ifdef __cplusplus
}
#endif
