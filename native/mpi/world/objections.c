#include "mpi/interposer/exports.h"
#include "mpi/interposer/world.h"

const char *world_objection(void) {
    if (mpi_abi.family == MPI_FAMILY_UNKNOWN)
        return "the MPI library is of no known kind";
    return exports_update() ? NULL : "this system does not let topomap see every MPI call";
}
