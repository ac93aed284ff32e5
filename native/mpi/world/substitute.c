#include "mpi/abi/queries.h"
#include "mpi/interposer/world.h"

bool world_renumber(int new_rank) {
    mpi_handle renumbered = 0;
    int is_right = pmpi.Comm_split(mpi_abi.comm_world, 0, new_rank, &renumbered) == 0;
    is_right = is_right && mpi_comm_rank(renumbered) == new_rank;
    int are_all_right = 0;
    pmpi.Allreduce(&is_right, &are_all_right, 1, mpi_abi.type_int, mpi_abi.op_min, mpi_abi.comm_world);
    if (are_all_right)
        world_substitute = renumbered;
    else if (renumbered)
        pmpi.Comm_free(&renumbered);
    return are_all_right;
}
