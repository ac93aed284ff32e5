/* Point-to-point and one-sided calls. */
#include "mpi/tracer/hooks.h"
#include "mpi/tracer/peers.h"

enum { ROUTE_CACHE_BITS = 9 };

/* Takes a send from its arguments to its flow in one step. `flow` is NULL for a message to nobody. */
static struct route {
    mpi_handle comm;
    int dest;
    uint32_t generation;
    struct stream *flow;
} routes[1 << ROUTE_CACHE_BITS];

static uint32_t generation = 1;

void forget_routes(void) {
    if (++generation == 0)
        memset(routes, 0, sizeof routes);
}

static int destination(mpi_handle comm, int dest) {
    struct peers *peers = peers_of_comm(comm);
    return peers ? world_rank_of(peers, dest) : NOBODY;
}

static __attribute__((noinline)) void find_route(struct route *route, mpi_handle comm, int dest) {
    int dst = destination(comm, dest);
    struct stream *flow = dst == NOBODY ? NULL : stream_of(flow_between(KIND_P2P, recorder.rank, dst));
    *route = (struct route){comm, dest, generation, flow};
}

static __attribute__((noinline)) void prepare_send(struct issue issue, mpi_handle comm, int dest, uint64_t bytes) {
    int dst = destination(comm, dest);
    if (dst != NOBODY)
        submit(issue, (struct event){.head = flow_between(KIND_P2P, recorder.rank, dst), .bytes = bytes});
}

void record_send(struct issue issue, mpi_handle comm, int dest, int64_t count, mpi_handle type) {
    uint64_t bytes = message_bytes(count, type);
    if (UNLIKELY(issue.is_persistent)) {
        prepare_send(issue, comm, dest, bytes);
        return;
    }
    comm &= mpi_abi.handle_mask;
    struct route *route = &routes[cache_slot(comm + ((uint64_t)dest << 20), ROUTE_CACHE_BITS)];
    if (UNLIKELY(route->comm != comm || route->dest != dest || route->generation != generation))
        find_route(route, comm, dest);
    if (!route->flow)
        return;
    count_message(route->flow, bytes);
    if (recorder.timing)
        time_send(route->flow, bytes, issue.request);
}

void record_rma(mpi_handle window, int target, const struct blocks *sent, const struct blocks *fetched) {
    struct peers *peers = peers_of_window(window);
    int other = peers ? world_rank_of(peers, target) : NOBODY;
    if (other == NOBODY)
        return;
    if (sent)
        submit(BLOCKING,
               (struct event){.head = flow_between(KIND_RMA, recorder.rank, other), .bytes = block_bytes(sent, 0)});
    if (fetched)
        submit(BLOCKING,
               (struct event){.head = flow_between(KIND_RMA, other, recorder.rank), .bytes = block_bytes(fetched, 0)});
}
