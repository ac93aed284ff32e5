/* Calls whichever MPI library is there, without its header:
 *
 *     if (mpi_open(path) == NULL && pmpi.Init(NULL, NULL) == 0)
 *         pmpi.Barrier(mpi_abi.comm_world);
 *
 * generate/table.py lists the functions. One that the library lacks is NULL. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "mpi/abi/constants.h"
#include "mpi/functions.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Every MPI library has it, and the interposer does not. */
#define MPI_LANDMARK "PMPI_Get_version"

/* Hidden, so that a preloaded library reaches them without its global offset table. */
extern struct mpi_constants mpi_abi __attribute__((visibility("hidden")));
extern struct mpi_functions pmpi __attribute__((visibility("hidden")));

/* Loads the library at `path` and fills the two tables. Returns NULL, or why that failed. */
const char *mpi_open(const char *path);

/* Fills the tables from a library that the process has loaded already, even with RTLD_LOCAL. If there is none, or it
 * is of no known family, mpi_abi.family stays MPI_FAMILY_UNKNOWN. */
void mpi_attach(void);

/* The next definition of `symbol` after the caller's own, or else the MPI library's. NULL if there is neither. */
void *mpi_next_symbol(const char *symbol);

/* Likewise, under either name: Open MPI 4 has persistent collectives only as MPIX_ functions. */
void *mpi_next_function(const char *name, const char *extension_name);

/* Whether a symbol begins as those of an MPI library do: with MPI in either case, perhaps after P, Q, O or I_. */
static inline bool mpi_may_name_function(const char *name) {
    name += name[0] == 'I' && name[1] == '_' ? 2 : name[0] && strchr("PpQOo", name[0]);
    return strncmp(name, "MPI", strlen("MPI")) == 0 || strncmp(name, "mpi_", strlen("mpi_")) == 0;
}

enum mpi_kind { MPI_KIND_COMM, MPI_KIND_TYPE, MPI_KIND_OP };

/* False for a null handle, and for what cannot be of this kind. A question about those would go to the error handler of
 * MPI_COMM_WORLD or MPI_COMM_SELF, and not to the one that the program's own call has. */
static inline bool mpi_may_be(enum mpi_kind kind, mpi_handle handle) {
    /* In MPICH's family a null handle is the bits of its kind, and each other one has a bit above them. */
    enum { MPICH_KIND_BITS = 0x3c000000, MPICH_STORAGE_SHIFT = 30 };
    mpi_handle null = kind == MPI_KIND_COMM   ? mpi_abi.comm_null
                      : kind == MPI_KIND_TYPE ? mpi_abi.type_null
                                              : mpi_abi.op_null;
    if (mpi_abi.family == MPI_FAMILY_MPICH)
        return (handle & MPICH_KIND_BITS) == null && (uint32_t)handle >> MPICH_STORAGE_SHIFT;
    return handle && handle != null;
}

/* Element `index` of an array of handles that belongs to the program or to MPI. */
static inline mpi_handle mpi_handle_at(const void *handles, int index) {
    if (mpi_abi.handle_bytes == sizeof(uint32_t))
        return ((const uint32_t *)handles)[index];
    return ((const mpi_handle *)handles)[index];
}

static inline void mpi_set_handle_at(void *handles, int index, mpi_handle handle) {
    memcpy((char *)handles + (size_t)index * mpi_abi.handle_bytes, &handle, mpi_abi.handle_bytes);
}

#ifdef __cplusplus
}
#endif
