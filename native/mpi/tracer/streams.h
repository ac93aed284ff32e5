/* A stream is what one FLOW or COLLECTIVE cell stands for: the messages of one pair, or the calls of one collective,
 * in one phase. */
#pragma once

#include "mpi/tracer/recorder.h"

/* Its cells are in order of time. Those from `used` on are empty, and wait to be used again. */
struct timeline {
    struct cell *current;
    uint64_t current_end_ns;
    struct cell **cells;
    uint8_t used, made, log2_ns;
};

struct stream {
    struct cell *head;
    uint32_t index;
    struct cell *latest_size;
    struct timeline timeline;
    /* For point-to-point flows with timing. */
    struct cell *idle_gaps;
    uint64_t latest_send_ns, bytes_in_flight;
};

/* The stream of the current phase whose cell is like `head`. NULL if memory ran out. */
struct stream *stream_of(struct cell head);

void stream_switch_size(struct stream *flow, int bucket);
void stream_switch_interval(struct stream *stream);

static inline void count_in_interval(struct stream *stream, uint64_t bytes) {
    if (UNLIKELY(recorder.call_ns >= stream->timeline.current_end_ns))
        stream_switch_interval(stream);
    stream->timeline.current->count++;
    stream->timeline.current->amount += bytes;
}

HOT void count_message(struct stream *flow, uint64_t bytes) {
    int bucket = bucket_of(bytes);
    if (UNLIKELY(!flow->latest_size || flow->latest_size->detail != bucket))
        stream_switch_size(flow, bucket);
    flow->latest_size->count++;
    flow->latest_size->amount += bytes;
    if (LIKELY(recorder.timing))
        count_in_interval(flow, bytes);
}

static inline struct cell flow_between(enum flow_kind kind, int src, int dst) {
    return (struct cell){.type = CELL_FLOW, .detail = kind, .x = src, .y = dst};
}
