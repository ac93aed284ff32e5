#include "mpi/tracer/messages.h"

#include "mpi/tracer/peers.h"

struct route routes[1 << ROUTE_CACHE_BITS];
uint32_t route_generation = 1;

void forget_routes(void) {
    if (++route_generation == 0)
        memset(routes, 0, sizeof routes);
}

static int destination(mpi_handle comm, int dest) {
    struct peers *peers = peers_of_comm(comm);
    return peers ? world_rank_of(peers, dest) : NOBODY;
}

void find_route(struct route *route, mpi_handle comm, int dest) {
    int dst = destination(comm, dest);
    struct stream *flow = dst == NOBODY ? NULL : stream_of(flow_between(KIND_P2P, recorder.rank, dst));
    *route = (struct route){comm, dest, route_generation, flow};
}

void prepare_send(struct issue issue, mpi_handle comm, int dest, uint64_t bytes) {
    int dst = destination(comm, dest);
    if (dst != NOBODY)
        submit(issue, (struct event){.head = flow_between(KIND_P2P, recorder.rank, dst), .bytes = bytes});
}

void record_rma(struct issue issue, mpi_handle window, int target, const struct blocks *sent,
                const struct blocks *fetched) {
    struct peers *peers = peers_of_window(window);
    int other = peers ? world_rank_of(peers, target) : NOBODY;
    if (other == NOBODY)
        return;
    if (sent)
        submit(issue,
               (struct event){.head = flow_between(KIND_RMA, recorder.rank, other), .bytes = block_bytes(sent, 0)});
    if (fetched)
        submit(issue,
               (struct event){.head = flow_between(KIND_RMA, other, recorder.rank), .bytes = block_bytes(fetched, 0)});
}
