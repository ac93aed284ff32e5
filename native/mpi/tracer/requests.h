/* What the tracer remembers about requests: what a persistent one does at each start, and which sends are in flight. */
#pragma once

#include "mpi/abi/abi.h"
#include "mpi/tracer/streams.h"

/* When a call's traffic happens. `request` points to the handle that the call has just made. */
struct issue {
    const void *request;
    bool is_later;
};

#define BLOCKING ((struct issue){NULL, false})
#define STARTED(request) ((struct issue){(request), false})
#define PERSISTENT(request) ((struct issue){(request), true})
/* The call has not been made yet. If it succeeds, submit_noted follows. */
#define NOTED ((struct issue){NULL, true})

/* One message of a flow, or one call of a collective. */
struct event {
    struct cell head;
    uint64_t bytes;
    bool keeps_timeline; /* for a collective, one member does */
};

/* Counts the event now, keeps it for each start of a persistent request, or adds it to this thread's notes. */
void submit(struct issue issue, struct event event);
void submit_noted_events(struct issue issue);

void note_gaps(struct stream *flow);
void note_in_flight(struct stream *flow, uint64_t bytes, const void *request);

static inline void note_peak(struct stream *flow, uint64_t bytes) {
    if (UNLIKELY(flow->bytes_in_flight + bytes > flow->head->amount))
        flow->head->amount = flow->bytes_in_flight + bytes;
}

/* Notes the gaps before a point-to-point message, and what is in flight. `request` is NULL for a blocking send. */
HOT void time_send(struct stream *flow, uint64_t bytes, const void *request) {
    unsigned weights = recorder.send_weight | atomic_load_explicit(&recorder.latest_send_weight, memory_order_relaxed);
    if (UNLIKELY(weights || flow->latest_send_ns != recorder.call_ns))
        note_gaps(flow);
    if (request)
        note_in_flight(flow, bytes, request);
    else
        note_peak(flow, bytes);
}

void record_starts(int count, const void *handles);
void request_forget(mpi_handle request);

/* False until a timed send has had a request, so that other programs pay nothing for completions. */
extern _Atomic bool sends_have_requests __attribute__((visibility("hidden")));

/* Before and after a call that completes requests. */
void note_requests(int count, const void *handles);
void land_noted_requests(int count, const int *indices);
