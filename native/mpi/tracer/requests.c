#include "mpi/tracer/requests.h"

#include <errno.h>
#include <stdlib.h>

#include "mpi/tracer/hooks.h"
#include "mpi/tracer/store.h"

/* See IDLE_GAP_S in topomap/trace/tables.py. */
enum { IDLE_GAP_NS = 200000000 };

struct request {
    struct event *events;
    size_t event_count;
    struct stream *flow_in_flight;
    uint64_t bytes_in_flight;
};

static struct map requests;
static uint64_t latest_send_ns;

_Atomic bool sends_have_requests;
_Thread_local struct watched_requests watched;

static void land(struct request *request) {
    if (request && request->flow_in_flight) {
        request->flow_in_flight->bytes_in_flight -= request->bytes_in_flight;
        request->flow_in_flight = NULL;
    }
}

static void note_gaps(struct stream *flow) {
    uint64_t now_ns = recorder.call_ns;
    if (LIKELY(latest_send_ns)) {
        int bucket = bucket_of(now_ns - latest_send_ns);
        struct cell **gaps = &recorder.phase->gaps[bucket];
        if (UNLIKELY(!*gaps))
            *gaps =
                store_add((struct cell){.type = CELL_GAPS, .detail = bucket, .phase = recorder.phase->number}, NULL);
        (*gaps)->count++;
    }
    if (LIKELY(flow->rests)) {
        uint64_t rest_ns = now_ns - flow->latest_send_ns;
        flow->rests->count += rest_ns > IDLE_GAP_NS;
        if (rest_ns > flow->rests->amount)
            flow->rests->amount = rest_ns;
    } else {
        flow->rests = store_add((struct cell){.type = CELL_RESTS, .owner = flow->index}, NULL);
    }
    latest_send_ns = flow->latest_send_ns = now_ns;
}

void time_send(struct stream *flow, uint64_t bytes, const void *request) {
    note_gaps(flow);
    struct request *pending =
        request ? recorder_object(&requests, mpi_handle_at(request, 0), 0, sizeof *pending) : NULL;
    /* A handle that comes again was complete. Libraries give one shared handle to all sends that finish at once. */
    land(pending);
    if (flow->bytes_in_flight + bytes > flow->head->amount)
        flow->head->amount = flow->bytes_in_flight + bytes;
    if (pending) {
        pending->flow_in_flight = flow;
        pending->bytes_in_flight = bytes;
        flow->bytes_in_flight += bytes;
        if (UNLIKELY(!sends_have_requests))
            sends_have_requests = true;
    }
}

static void count_event(const struct event *event, const void *request) {
    struct stream *stream = stream_of(event->head);
    if (!stream)
        return;
    if (event->head.type == CELL_FLOW) {
        count_message(stream, event->bytes);
        if (recorder.timing && event->head.detail == KIND_P2P)
            time_send(stream, event->bytes, request);
        return;
    }
    stream->head->count++;
    stream->head->amount += event->bytes;
    if (recorder.timing && event->keeps_timeline)
        count_in_interval(stream, event->bytes);
}

void submit(struct issue issue, struct event event) {
    if (!issue.is_persistent) {
        count_event(&event, issue.request);
        return;
    }
    struct request *request = recorder_object(&requests, mpi_handle_at(issue.request, 0), 0, sizeof *request);
    struct event *events = request ? reallocarray(request->events, request->event_count + 1, sizeof *events) : NULL;
    if (!events) {
        recorder_give_up("cannot get memory for its tables", ENOMEM);
        return;
    }
    request->events = events;
    request->events[request->event_count++] = event;
}

void record_starts(int count, const void *handles) {
    for (int index = 0; index < count; index++) {
        const struct request *request = map_get(&requests, mpi_handle_at(handles, index), 0);
        for (size_t event = 0; request && event < request->event_count; event++)
            count_event(&request->events[event], (const char *)handles + (size_t)index * mpi_abi.handle_bytes);
    }
}

void request_forget(mpi_handle handle) {
    struct request *request = map_get(&requests, handle, 0);
    land(request);
    if (request) {
        free(request->events);
        *request = (struct request){0};
    }
}

void copy_watched_requests(int count, const void *handles) {
    if (count > watched.capacity) {
        free(watched.handles);
        watched.handles = calloc(count, 2 * sizeof *watched.handles);
        watched.capacity = watched.handles ? 2 * count : 0;
    }
    watched.count = handles && watched.handles ? count : 0;
    for (int index = 0; index < watched.count; index++)
        watched.handles[index] = mpi_handle_at(handles, index);
}

void land_watched_requests(int count, const int *indices) {
    for (int done = 0; done < count; done++) {
        int index = indices ? indices[done] : done;
        if (index >= 0 && index < watched.count)
            land(map_get(&requests, watched.handles[index], 0));
    }
}
