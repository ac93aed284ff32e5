/* What a thread notes before an MPI call and needs after it. Recorded calls do not nest, so one list serves them all.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct notes {
    void *items;
    size_t count, capacity_bytes;
    /* A point-to-point message needs no list. `flow` is NULL if there is none. */
    struct stream *flow;
    uint64_t bytes;
};

extern _Thread_local struct notes notes __attribute__((visibility("hidden")));

/* Makes room for `count` items, and keeps those that are there. Returns NULL if memory ran out. The memory is freed
 * when the thread ends. Needs no lock. */
void *notes_reserve(size_t count, size_t item_bytes);
