#include "mpi/abi/constants.h"

#include <stddef.h>

_Static_assert(sizeof(void *) == 8 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "see mpi_handle");

// NOLINTBEGIN(performance-no-int-to-ptr): the libraries define these pointers as numbers.

static struct mpi_constants open_mpi(void *(*address_of)(const char *)) {
    return (struct mpi_constants){
        .family = MPI_FAMILY_OPEN_MPI,
        .handle_bytes = sizeof(void *),
        .handle_mask = UINTPTR_MAX,
        .comm_world = (mpi_handle)address_of("ompi_mpi_comm_world"),
        .comm_self = (mpi_handle)address_of("ompi_mpi_comm_self"),
        .comm_null = (mpi_handle)address_of("ompi_mpi_comm_null"),
        .info_null = (mpi_handle)address_of("ompi_mpi_info_null"),
        .win_null = (mpi_handle)address_of("ompi_mpi_win_null"),
        .type_null = (mpi_handle)address_of("ompi_mpi_datatype_null"),
        .type_byte = (mpi_handle)address_of("ompi_mpi_byte"),
        .type_int = (mpi_handle)address_of("ompi_mpi_int"),
        .type_int64 = (mpi_handle)address_of("ompi_mpi_int64_t"),
        .op_null = (mpi_handle)address_of("ompi_mpi_op_null"),
        .op_sum = (mpi_handle)address_of("ompi_mpi_op_sum"),
        .op_min = (mpi_handle)address_of("ompi_mpi_op_min"),
        .op_max = (mpi_handle)address_of("ompi_mpi_op_max"),
        .op_no_op = (mpi_handle)address_of("ompi_mpi_op_no_op"),
        .errors_are_fatal = (mpi_handle)address_of("ompi_mpi_errors_are_fatal"),
        .proc_null = -2,
        .any_source = -1,
        .any_tag = -1,
        .root = -4,
        .thread_multiple = 3,
        .comm_type_shared = 0,
        .cart = 1,
        .graph = 2,
        .dist_graph = 3,
        .err_count = 2,
        .err_no_mem = 39,
        .err_unsupported = 52,
        .tag_ub = 0,
        .host = 1,
        .io = 2,
        .t_bind_mpi_comm = 1,
        .in_place = (void *)1,
        .status_ignore = NULL,
        .unweighted = (int *)2,
    };
}

static struct mpi_constants mpich(void *(*address_of)(const char *)) {
    int *const *unweighted = (int *const *)address_of("MPI_UNWEIGHTED");
    return (struct mpi_constants){
        .family = MPI_FAMILY_MPICH,
        .handle_bytes = sizeof(int),
        .handle_mask = UINT32_MAX,
        .comm_world = 0x44000000,
        .comm_self = 0x44000001,
        .comm_null = 0x04000000,
        .info_null = 0x1c000000,
        .win_null = 0x20000000,
        .type_null = 0x0c000000,
        .type_byte = 0x4c00010d,
        .type_int = 0x4c000405,
        .type_int64 = 0x4c00083a,
        .op_null = 0x18000000,
        .op_sum = 0x58000003,
        .op_min = 0x58000002,
        .op_max = 0x58000001,
        .op_no_op = 0x5800000e,
        .errors_are_fatal = 0x54000000,
        .proc_null = -1,
        .any_source = -2,
        .any_tag = -1,
        .root = -3,
        .thread_multiple = 3,
        .comm_type_shared = 1,
        .cart = 2,
        .graph = 1,
        .dist_graph = 3,
        .err_count = 2,
        .err_no_mem = 34,
        .err_unsupported = 44,
        .tag_ub = 0x64400001,
        .host = 0x64400003,
        .io = 0x64400005,
        .t_bind_mpi_comm = 9701,
        .in_place = (void *)-1,
        .status_ignore = (void *)1,
        .unweighted = unweighted ? *unweighted : NULL,
    };
}

static struct mpi_constants standard(void) {
    return (struct mpi_constants){
        .family = MPI_FAMILY_STANDARD,
        .handle_bytes = sizeof(void *),
        .handle_mask = UINTPTR_MAX,
        .comm_world = 0x101,
        .comm_self = 0x102,
        .comm_null = 0x100,
        .info_null = 0x130,
        .win_null = 0x110,
        .type_null = 0x200,
        .type_byte = 0x247,
        .type_int = 0x209,
        .type_int64 = 0x258,
        .op_null = 0x20,
        .op_sum = 0x21,
        .op_min = 0x22,
        .op_max = 0x23,
        .op_no_op = 0x3d,
        .errors_are_fatal = 0x141,
        .proc_null = -3,
        .any_source = -1,
        .any_tag = -2,
        .root = -4,
        .thread_multiple = 4096,
        .comm_type_shared = 221,
        .cart = 211,
        .graph = 212,
        .dist_graph = 213,
        .err_count = 2,
        .err_no_mem = 39,
        .err_unsupported = 55,
        .tag_ub = 501,
        .host = 503,
        .io = 502,
        .t_bind_mpi_comm = 2,
        .in_place = (void *)1,
        .status_ignore = NULL,
        .unweighted = (int *)10,
    };
}

// NOLINTEND(performance-no-int-to-ptr)

struct mpi_constants mpi_constants_of(enum mpi_family family, void *(*address_of)(const char *symbol)) {
    switch (family) {
    case MPI_FAMILY_OPEN_MPI:
        return open_mpi(address_of);
    case MPI_FAMILY_MPICH:
        return mpich(address_of);
    case MPI_FAMILY_STANDARD:
        return standard();
    default:
        /* Any value but 0 tells a caller that the call failed. */
        return (struct mpi_constants){.err_count = 1, .err_no_mem = 1, .err_unsupported = 1};
    }
}
