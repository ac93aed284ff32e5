/* Point-to-point and one-sided calls. A message is counted at its sender. */
#pragma once

#include "mpi/tracer/blocks.h"
#include "mpi/tracer/notes.h"
#include "mpi/tracer/requests.h"

#pragma GCC visibility push(hidden)

enum { ROUTE_CACHE_BITS = 9 };

/* Takes a send from its arguments to its flow in one step. `flow` is NULL for a message to nobody. */
struct route {
    mpi_handle comm;
    int dest;
    uint32_t generation;
    struct stream *flow;
};

extern struct route routes[1 << ROUTE_CACHE_BITS];
extern uint32_t route_generation;

/* For when a communicator's handle or the phase changes its meaning. */
void forget_routes(void);

void find_route(struct route *route, mpi_handle comm, int dest);
void prepare_send(struct issue issue, mpi_handle comm, int dest, uint64_t bytes);
void record_rma(struct issue issue, mpi_handle window, int target, const struct blocks *sent,
                const struct blocks *fetched);

#pragma GCC visibility pop

HOT void count_send(struct stream *flow, uint64_t bytes, const void *request) {
    count_message(flow, bytes);
    if (LIKELY(recorder.timing))
        time_send(flow, bytes, request);
}

HOT void record_send(struct issue issue, mpi_handle comm, int dest, int64_t count, mpi_handle type) {
    uint64_t bytes = message_bytes(count, type);
    if (issue.is_later && issue.request) {
        prepare_send(issue, comm, dest, bytes);
        return;
    }
    comm &= mpi_abi.handle_mask;
    struct route *route = &routes[cache_slot(comm + ((uint64_t)dest << 20), ROUTE_CACHE_BITS)];
    if (UNLIKELY(route->comm != comm || route->dest != dest || route->generation != route_generation))
        find_route(route, comm, dest);
    if (issue.is_later) {
        notes.flow = route->flow;
        notes.bytes = bytes;
    } else if (LIKELY(route->flow)) {
        count_send(route->flow, bytes, issue.request);
    }
}

/* Follows a successful call whose traffic was NOTED. */
HOT void submit_noted(struct issue issue) {
    if (!notes.flow)
        submit_noted_events(issue);
    else if (issue.is_later)
        submit(issue, (struct event){.head = flow_between(KIND_P2P, recorder.rank, notes.flow->head->y),
                                     .bytes = notes.bytes});
    else
        count_send(notes.flow, notes.bytes, issue.request);
}
