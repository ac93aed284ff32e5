/* Honours `reorder`: renumbers the communicator, and lets the library lay the topology on it as it stands.
 * Mistaken arguments go to the library unchanged, so that the error is its own. */
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "mpi/interposer/interposer.h"
#include "mpi/runtime/errors.h"
#include "mpi/runtime/grids.h"
#include "mpi/runtime/hooks.h"

enum { UNCHANGED = -1, EDGE_INTS = sizeof(struct edge) / sizeof(int), MAX_EDGES = INT_MAX / EDGE_INTS };

static atomic_int offered, reordered, in_doubt;
static bool grids_serve_only_halos;

/* A zeroed one is empty. */
struct graph {
    struct edge *edges;
    int count, capacity;
    bool is_mistaken;
};

/* MPI_PROC_NULL, which is negative everywhere, makes no edge. */
static void add_edge(struct graph *graph, int from, int to, int weight) {
    if (from < 0 || to < 0 || graph->is_mistaken)
        return;
    if (graph->count == graph->capacity) {
        graph->capacity = graph->count < MAX_EDGES / 2 ? 2 * graph->count + 1 : MAX_EDGES;
        struct edge *grown = job_allocate(graph->capacity, sizeof *grown);
        if (graph->edges)
            memcpy(grown, graph->edges, graph->count * sizeof *grown);
        free(graph->edges);
        graph->edges = grown;
    }
    graph->edges[graph->count++] = (struct edge){from, to, weight};
    graph->is_mistaken = graph->count == MAX_EDGES;
}

/* Collective. The topology will need a communicator besides this one, so there must be room for two. */
static mpi_handle in_order(mpi_handle comm, int new_rank) {
    mpi_handle ordered = 0;
    mpi_handle spare = 0;
    bool has_room = errors_split(comm, 0, new_rank, &ordered);
    has_room &= errors_split(comm, 0, 0, &spare);
    if (spare != mpi_abi.comm_null)
        pmpi.Comm_free(&spare);
    if (!job_all_agree(comm, has_room) && ordered != mpi_abi.comm_null)
        pmpi.Comm_free(&ordered);
    return ordered;
}

/* Collective. Rank 0 gives `new_ranks` for the first `vertices` members, which may be none, and this frees it.
 * Returns the same processes in their new order, or MPI_COMM_NULL if they are to keep the old one. */
static mpi_handle renumbered(mpi_handle comm, int *new_ranks, int vertices) {
    for (int rank = vertices, size = mpi_comm_size(comm); new_ranks && rank < size; rank++)
        new_ranks[rank] = vertices ? rank : UNCHANGED;
    int new_rank = UNCHANGED;
    pmpi.Scatter(new_ranks, 1, mpi_abi.type_int, &new_rank, 1, mpi_abi.type_int, 0, comm);
    free(new_ranks);
    mpi_handle ordered = new_rank == UNCHANGED ? mpi_abi.comm_null : in_order(comm, new_rank);
    offered++;
    reordered += ordered != mpi_abi.comm_null;
    return ordered;
}

static int *table_on_rank_0(mpi_handle comm) {
    return mpi_comm_rank(comm) == 0 ? job_allocate(mpi_comm_size(comm), sizeof(int)) : NULL;
}

/* Takes the result of a constructor on `ordered`, and makes it look as if that had been called on `comm`. */
static int finish(mpi_handle comm, mpi_handle ordered, int result, const void *new_comm) {
    result = errors_take(result);
    pmpi.Comm_free(&ordered);
    if (result == 0 && mpi_handle_at(new_comm, 0) != mpi_abi.comm_null)
        errors_inherit(mpi_handle_at(new_comm, 0), comm);
    return errors_raise(comm, result);
}

/* 0 if the grid is mistaken. */
static int count_cells(int axes, const int *sides, int ranks) {
    int64_t cells = 1;
    for (int axis = 0; axis < axes; axis++) {
        cells *= sides[axis];
        if (cells < 1 || cells > ranks)
            return 0;
    }
    return (int)cells;
}

static mpi_handle renumbered_for_grid(mpi_handle comm, int axes, const int *sides, const int *periodic) {
    struct member *members = sides && periodic ? members_of(comm) : NULL;
    int cells = members ? count_cells(axes, sides, mpi_comm_size(comm)) : 0;
    mpi_handle ordered = mpi_abi.comm_null;
    if (cells > 1) {
        struct grid grid = {axes, sides, periodic, cells, grids_serve_only_halos};
        int *new_ranks = table_on_rank_0(comm);
        enum grid_order order = new_ranks ? match_grid(members, &grid, new_ranks) : GRID_STAYS;
        in_doubt += order == GRID_STAYS_IN_DOUBT;
        ordered = renumbered(comm, new_ranks, order == GRID_GAINS ? cells : 0);
    }
    free(members);
    return ordered;
}

static int cart_create(const struct mpi_functions *next, mpi_handle comm, int axes, const int *sides,
                       const int *periodic, int reorder, void *new_comm) {
    mpi_handle ordered = reorder ? renumbered_for_grid(comm, axes, sides, periodic) : mpi_abi.comm_null;
    if (ordered == mpi_abi.comm_null)
        return next->Cart_create(comm, axes, sides, periodic, reorder, new_comm);
    int error = next->Cart_create(ordered, axes, sides, periodic, false, new_comm);
    return finish(comm, ordered, error, new_comm);
}

/* Collective. Rank 0 gets all members' edges, unless some member's are mistaken or they are too many. */
static struct graph gather_graph(mpi_handle comm, const struct graph *own) {
    int64_t total = own->is_mistaken ? MAX_EDGES : own->count;
    pmpi.Allreduce(mpi_abi.in_place, &total, 1, mpi_abi.type_int64, mpi_abi.op_sum, comm);
    if (total >= MAX_EDGES)
        return (struct graph){.is_mistaken = true};
    bool gathers = mpi_comm_rank(comm) == 0;
    int senders = gathers ? mpi_comm_size(comm) : 0;
    struct graph whole = {.count = gathers ? (int)total : 0};
    whole.edges = job_allocate(whole.count, sizeof *whole.edges);
    int *ints = job_allocate(2 * (size_t)senders, sizeof *ints);
    int *starts = ints + senders;
    int own_ints = own->count * EDGE_INTS;
    pmpi.Gather(&own_ints, 1, mpi_abi.type_int, ints, 1, mpi_abi.type_int, 0, comm);
    for (int rank = 1; rank < senders; rank++)
        starts[rank] = starts[rank - 1] + ints[rank - 1];
    pmpi.Gatherv(own->edges, own_ints, mpi_abi.type_int, whole.edges, ints, starts, mpi_abi.type_int, 0, comm);
    free(ints);
    return whole;
}

/* Frees `members` and the edges of `own`. */
static mpi_handle renumbered_for_graph(mpi_handle comm, struct member *members, struct graph own) {
    struct graph whole = gather_graph(comm, &own);
    int size = mpi_comm_size(comm);
    int *new_ranks = table_on_rank_0(comm);
    bool gains = new_ranks && !whole.is_mistaken && match_members(members, size, whole.edges, whole.count, new_ranks);
    mpi_handle ordered = renumbered(comm, new_ranks, gains ? size : 0);
    free(whole.edges);
    free(own.edges);
    free(members);
    return ordered;
}

static bool is_weighted(const int *weights) {
    return weights != mpi_abi.unweighted;
}

static bool is_list(int count, const int *ranks, const int *weights) {
    return count == 0 || (count > 0 && ranks && (weights || !is_weighted(weights)));
}

static struct graph graph_of_lists(int count, const int *sources, const int *degrees, const int *targets,
                                   const int *weights) {
    struct graph graph = {.is_mistaken = count < 0 || (count > 0 && !(sources && degrees))};
    for (int i = 0, edge = 0; i < count && !graph.is_mistaken; i++) {
        graph.is_mistaken = !is_list(degrees[i], targets, weights);
        for (int end = edge + degrees[i]; edge < end && !graph.is_mistaken; edge++)
            add_edge(&graph, sources[i], targets[edge], is_weighted(weights) ? weights[edge] : 1);
    }
    return graph;
}

static int dist_graph_create(const struct mpi_functions *next, mpi_handle comm, int count, const int *sources,
                             const int *degrees, const int *targets, const int *weights, mpi_handle info, int reorder,
                             void *new_comm) {
    struct member *members = reorder ? members_of(comm) : NULL;
    mpi_handle ordered = mpi_abi.comm_null;
    if (members)
        ordered = renumbered_for_graph(comm, members, graph_of_lists(count, sources, degrees, targets, weights));
    if (ordered == mpi_abi.comm_null)
        return next->Dist_graph_create(comm, count, sources, degrees, targets, weights, info, reorder, new_comm);
    int error = next->Dist_graph_create(ordered, count, sources, degrees, targets, weights, info, false, new_comm);
    return finish(comm, ordered, error, new_comm);
}

/* One vertex's sources or destinations, in the program's order. */
struct neighbours {
    int count;
    const int *ranks, *weights;
};

/* Sends a list to the process that has become `old_rank`, and replaces it with that of the vertex that this one has
 * become. Returns the new list's memory. No other message uses `ordered`, so any source is the right one. */
static int *pass_on(struct neighbours *list, int old_rank, mpi_handle ordered) {
    enum { COUNT, HAS_WEIGHTS, HEAD_INTS };
    int sent[HEAD_INTS] = {[COUNT] = list->count, [HAS_WEIGHTS] = is_weighted(list->weights)};
    int got[HEAD_INTS] = {0};
    mpi_handle type = mpi_abi.type_int;
    int any = mpi_abi.any_source;
    void *status = mpi_abi.status_ignore;
    pmpi.Sendrecv(sent, HEAD_INTS, type, old_rank, 0, got, HEAD_INTS, type, any, 0, ordered, status);
    int *ranks = job_allocate(2 * (size_t)got[COUNT], sizeof *ranks);
    int *weights = ranks + got[COUNT];
    pmpi.Sendrecv(list->ranks, sent[COUNT], type, old_rank, 0, ranks, got[COUNT], type, any, 0, ordered, status);
    pmpi.Sendrecv(list->weights, sent[HAS_WEIGHTS] ? sent[COUNT] : 0, type, old_rank, 0, weights, got[COUNT], type, any,
                  0, ordered, status);
    *list = (struct neighbours){got[COUNT], ranks, got[HAS_WEIGHTS] ? weights : mpi_abi.unweighted};
    return ranks;
}

static int dist_graph_create_adjacent(const struct mpi_functions *next, mpi_handle comm, int in_count,
                                      const int *sources, const int *source_weights, int out_count, const int *targets,
                                      const int *target_weights, mpi_handle info, int reorder, void *new_comm) {
    struct member *members = reorder ? members_of(comm) : NULL;
    int rank = members ? mpi_comm_rank(comm) : 0;
    mpi_handle ordered = mpi_abi.comm_null;
    if (members) {
        struct graph own = graph_of_lists(1, &rank, &out_count, targets, target_weights);
        own.is_mistaken = own.is_mistaken || !is_list(in_count, sources, source_weights);
        ordered = renumbered_for_graph(comm, members, own);
    }
    if (ordered == mpi_abi.comm_null)
        return next->Dist_graph_create_adjacent(comm, in_count, sources, source_weights, out_count, targets,
                                                target_weights, info, reorder, new_comm);
    struct neighbours in = {in_count, sources, source_weights};
    struct neighbours out = {out_count, targets, target_weights};
    int *in_memory = pass_on(&in, rank, ordered);
    int *out_memory = pass_on(&out, rank, ordered);
    int error = next->Dist_graph_create_adjacent(ordered, in.count, in.ranks, in.weights, out.count, out.ranks,
                                                 out.weights, info, false, new_comm);
    free(in_memory);
    free(out_memory);
    return finish(comm, ordered, error, new_comm);
}

void topologies_install(bool only_halos) {
    grids_serve_only_halos = only_halos;
    mpi_overrides.Cart_create = cart_create;
    mpi_overrides.Dist_graph_create = dist_graph_create;
    mpi_overrides.Dist_graph_create_adjacent = dist_graph_create_adjacent;
}

void topologies_report(void) {
    if (job.rank == 0)
        dprintf(STDERR_FILENO, "topomap: %d of rank 0's %d topologies with reorder set got a better order\n",
                (int)reordered, (int)offered);
    if (job.rank == 0 && in_doubt)
        dprintf(STDERR_FILENO,
                "topomap: %d kept their order, because tiles that suit halos would part their rows or columns; "
                "if they serve only halo exchanges, pass --reorder-halos\n",
                (int)in_doubt);
}
