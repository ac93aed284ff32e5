#include "mpi/tracer/streams.h"

#include <stdlib.h>

#include "mpi/tracer/store.h"

/* Intervals start at about a millisecond. */
enum { FIRST_LOG2_NS = 20 };

/* A record of this many cells has about 2,000 full timelines. From there on, time is cut more coarsely. */
enum { CROWDED_CELLS = 1 << 17, INTERVALS_WHEN_CROWDED = 4 };

static struct map streams;
static struct map sizes;

struct stream *stream_of(struct cell head) {
    head.phase = recorder.phase->number;
    uint64_t what = (uint64_t)head.owner << 32 | (uint64_t)head.phase << 16 | (uint64_t)head.detail << 8 | head.type;
    uint64_t where = (uint64_t)(uint32_t)head.x << 32 | (uint32_t)head.y;
    struct stream *stream = recorder_object(&streams, what, where, sizeof *stream);
    if (stream && !stream->head) {
        stream->head = store_add(head, &stream->index);
        stream->timeline.log2_ns = FIRST_LOG2_NS;
    }
    return stream;
}

void stream_switch_size(struct stream *flow, int bucket) {
    struct cell fresh = {.type = CELL_SIZE, .detail = bucket, .owner = flow->index};
    struct map_entry *entry = recorder_entry(&sizes, flow->index, bucket);
    if (entry && !entry->pointer)
        entry->pointer = store_add(fresh, NULL);
    flow->latest_size = entry ? entry->pointer : store_add(fresh, NULL);
}

/* Doubles the intervals' length, so that a run of any length fits into INTERVALS of them. */
static void fold(struct timeline *timeline) {
    timeline->log2_ns++;
    int kept = 0;
    for (int index = 0; index < timeline->used; index++) {
        struct cell old = *timeline->cells[index];
        timeline->cells[index]->count = timeline->cells[index]->amount = 0;
        if (kept == 0 || timeline->cells[kept - 1]->x != old.x / 2) {
            timeline->cells[kept]->detail = timeline->log2_ns;
            timeline->cells[kept++]->x = old.x / 2;
        }
        timeline->cells[kept - 1]->count += old.count;
        timeline->cells[kept - 1]->amount += old.amount;
    }
    timeline->used = kept;
}

/* The cell after those in use. */
static struct cell *next_interval(struct stream *stream) {
    struct timeline *timeline = &stream->timeline;
    struct cell fresh = {.type = CELL_INTERVAL, .detail = FIRST_LOG2_NS, .owner = stream->index};
    if (timeline->used == timeline->made) {
        struct cell **cells = (struct cell **)reallocarray((void *)timeline->cells, timeline->made + 1, sizeof *cells);
        if (!recorder_check_memory((void *)cells))
            return store_add(fresh, NULL);
        timeline->cells = cells;
        timeline->cells[timeline->made++] = store_add(fresh, NULL);
    }
    return timeline->cells[timeline->used++];
}

void stream_switch_interval(struct stream *stream) {
    struct timeline *timeline = &stream->timeline;
    uint64_t intervals = recorder.header->cells < CROWDED_CELLS ? INTERVALS : INTERVALS_WHEN_CROWDED;
    while (recorder.call_ns >> timeline->log2_ns >= intervals)
        fold(timeline);
    uint64_t interval = recorder.call_ns >> timeline->log2_ns;
    bool is_open = timeline->used > 0 && timeline->cells[timeline->used - 1]->x == (int)interval;
    timeline->current = is_open ? timeline->cells[timeline->used - 1] : next_interval(stream);
    timeline->current->detail = timeline->log2_ns;
    timeline->current->x = (int)interval;
    timeline->current_end_ns = (interval + 1) << timeline->log2_ns;
}
