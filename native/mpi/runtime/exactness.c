#include "mpi/runtime/exactness.h"

#include <dlfcn.h>
#include <stdio.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* Above every library's MPI_MAX_OBJECT_NAME. */
enum { NAME_BYTES = 512 };

/* MPICH's predefined operations differ only in their lowest byte, and those of MPI 5's interface are small numbers. */
enum { MPICH_PREDEFINED_SPAN = 0x100, STANDARD_PREDEFINED_LIMIT = 0x400 };

static const char *const OPEN_MPI_OPS[] = {"sum", "max",  "min",  "prod",   "land",   "lor",     "lxor",
                                           "bor", "band", "bxor", "maxloc", "minloc", "replace", "no_op"};
static mpi_handle open_mpi_ops[LENGTH(OPEN_MPI_OPS)];

/* How the names of integer types begin. Libraries agree on names, and on nothing else about a type. */
static const char *const INTEGER_NAMES[] = {
    "MPI_INT",  "MPI_LONG",    "MPI_UNSIGNED", "MPI_UINT",     "MPI_SHORT", "MPI_SIGNED_CHAR", "MPI_CHAR", "MPI_BYTE",
    "MPI_2INT", "MPI_LOGICAL", "MPI_C_BOOL",   "MPI_CXX_BOOL", "MPI_AINT",  "MPI_OFFSET",      "MPI_COUNT"};

void exactness_prepare(void) {
    if (mpi_abi.family != MPI_FAMILY_OPEN_MPI)
        return;
    for (size_t i = 0; i < LENGTH(OPEN_MPI_OPS); i++) {
        char symbol[NAME_BYTES];
        (void)snprintf(symbol, sizeof symbol, "ompi_mpi_op_%s", OPEN_MPI_OPS[i]);
        /* The program's own copy of the variable, if it has one, is the one in use. */
        void *address = dlsym(RTLD_DEFAULT, symbol);
        open_mpi_ops[i] = (mpi_handle)(address ? address : mpi_next_symbol(symbol));
    }
    dlerror();
}

bool is_predefined_op(mpi_handle op) {
    if (mpi_abi.family == MPI_FAMILY_MPICH)
        return ((op ^ mpi_abi.op_sum) & mpi_abi.handle_mask) < MPICH_PREDEFINED_SPAN;
    if (mpi_abi.family == MPI_FAMILY_STANDARD)
        return op < STANDARD_PREDEFINED_LIMIT;
    for (size_t i = 0; i < LENGTH(open_mpi_ops); i++)
        if (op == open_mpi_ops[i])
            return true;
    return false;
}

static bool is_integer(mpi_handle type) {
    char name[NAME_BYTES] = "";
    int length = 0;
    pmpi.Type_get_name(type, name, &length);
    if (strstr(name, "DOUBLE") || strstr(name, "FLOAT"))
        return false;
    for (size_t i = 0; i < LENGTH(INTEGER_NAMES); i++)
        if (strncmp(name, INTEGER_NAMES[i], strlen(INTEGER_NAMES[i])) == 0)
            return true;
    return false;
}

/* MPI_Reduce of MPICH 5.0 corrupts the heap on other types, and leaders would use it for MPI_Allreduce too. */
static bool starts_at_origin(mpi_handle type) {
    int64_t start = 0;
    int64_t extent = 0;
    int64_t data_bytes = 0;
    pmpi.Type_get_extent_x(type, &start, &extent);
    pmpi.Type_get_true_extent_x(type, &start, &data_bytes);
    return start == 0 && extent > 0;
}

enum exactness exactness_of(mpi_handle type, mpi_handle op) {
    if (is_predefined_op(op) && is_integer(type))
        return EXACT;
    int commutes = is_predefined_op(op);
    if (!commutes)
        pmpi.Op_commutative(op, &commutes);
    return commutes && starts_at_origin(type) ? MAY_ROUND : LIBRARY_ONLY;
}
