/* The tracer's state, and how it gives up. Everything in tracer/ runs between recorder_lock and recorder_unlock. */
#pragma once

#include <stddef.h>

#include "guest/map.h"
#include "mpi/collector/layout.h"
#include "mpi/tracer/clock.h"
#include "mpi/tracer/lock.h"

#define HOT static inline __attribute__((always_inline))

/* Long stretches are kept apart by their length, in powers of two: see sampling.h. */
enum { STRETCH_LENGTHS = 16 };

struct stretches {
    uint64_t ns, coarse_ns;
};

struct phase {
    uint16_t number;
    struct cell *span;
    struct tally *tallies;
    struct stretches stretches[STRETCH_LENGTHS];
    struct cell *gaps[BUCKETS];
};

struct recorder {
    /* These four are read without the lock. */
    _Atomic bool on, timing, has_concurrent_calls;
    /* The weights of the call that made the latest send, and of the one that is sending now. 0 means untimed. */
    _Atomic unsigned latest_send_weight;
    unsigned send_weight;
    int rank;
    struct phase *phase;
    /* When the latest call began. It never runs backwards, and is less than a coarse step behind for an untimed call.
     */
    uint64_t call_ns;
    uint64_t next_survey_ns;
    const char *folder;
    struct process_header *header; /* NULL until the store is open */
};

extern struct recorder recorder __attribute__((visibility("hidden")));

/* Warns, and stops recording for good. */
void recorder_give_up(const char *problem, int error);

/* These give up when memory runs out, and then return NULL. */
void *recorder_check_memory(void *result);
void *recorder_allocate(size_t bytes);
struct map_entry *recorder_entry(struct map *map, uint64_t first, uint64_t second);

/* The object that `map` holds under a key. A new one is zeroed. */
void *recorder_object(struct map *map, uint64_t first, uint64_t second, size_t bytes);

/* For values below 2^63. */
static inline int bucket_of(uint64_t value) {
    return 63 - __builtin_clzll(2 * value + 1);
}
