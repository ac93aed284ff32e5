#include "mpi/abi/queries.h"

#include <stdlib.h>

static int ask(int (*query)(mpi_handle, int *), mpi_handle comm) {
    int answer = 0;
    query(comm, &answer);
    return answer;
}

bool mpi_is_spawned(void) {
    mpi_handle parent = 0;
    return pmpi.Comm_get_parent(&parent) == 0 && parent != mpi_abi.comm_null;
}

int mpi_comm_rank(mpi_handle comm) {
    return ask(pmpi.Comm_rank, comm);
}

int mpi_comm_size(mpi_handle comm) {
    return ask(pmpi.Comm_size, comm);
}

bool mpi_is_inter(mpi_handle comm) {
    return ask(pmpi.Comm_test_inter, comm);
}

int mpi_peer_count(mpi_handle comm) {
    return ask(mpi_is_inter(comm) ? pmpi.Comm_remote_size : pmpi.Comm_size, comm);
}

bool mpi_is_root(mpi_handle comm, int root) {
    return root == (mpi_is_inter(comm) ? mpi_abi.root : mpi_comm_rank(comm));
}

struct mpi_degree mpi_degree(mpi_handle comm) {
    int topology = ask(pmpi.Topo_test, comm);
    int in = 0;
    int out = 0;
    int weighted = 0;
    if (topology == mpi_abi.cart) {
        in = out = 2 * ask(pmpi.Cartdim_get, comm);
    } else if (topology == mpi_abi.graph) {
        pmpi.Graph_neighbors_count(comm, mpi_comm_rank(comm), &out);
        in = out;
    } else if (topology == mpi_abi.dist_graph) {
        pmpi.Dist_graph_neighbors_count(comm, &in, &out, &weighted);
    }
    return (struct mpi_degree){in, out, weighted};
}

struct mpi_neighbours mpi_out_neighbours(mpi_handle comm) {
    struct mpi_degree degree = mpi_degree(comm);
    /* MPI returns sources and destinations together, each with weights. */
    int *ranks = calloc(2 * ((size_t)degree.out + degree.in) + 1, sizeof *ranks);
    if (!ranks || degree.out == 0)
        return (struct mpi_neighbours){.ranks = ranks};
    int *weights = ranks + degree.out;
    int *sources = weights + degree.out;
    int topology = ask(pmpi.Topo_test, comm);
    if (topology == mpi_abi.cart) {
        for (int axis = 0; axis < degree.out / 2; axis++)
            pmpi.Cart_shift(comm, axis, 1, &ranks[2 * axis], &ranks[2 * axis + 1]);
    } else if (topology == mpi_abi.graph) {
        pmpi.Graph_neighbors(comm, mpi_comm_rank(comm), degree.out, ranks);
    } else {
        pmpi.Dist_graph_neighbors(comm, degree.in, sources, degree.weighted ? sources + degree.in : mpi_abi.unweighted,
                                  degree.out, ranks, degree.weighted ? weights : mpi_abi.unweighted);
    }
    return (struct mpi_neighbours){degree.out, ranks, degree.weighted ? weights : NULL};
}
