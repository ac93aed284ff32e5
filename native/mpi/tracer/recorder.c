#include "mpi/tracer/recorder.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mpi/interposer/interposer.h"

struct recorder recorder;

void recorder_give_up(const char *problem, int error) {
    recorder.on = false;
    recorder.timing = false;
    if (recorder.header)
        recorder.header->flags |= PROCESS_GAVE_UP;
    char topic[4200];
    snprintf(topic, sizeof topic, "warning %s", recorder.folder);
    warn_once(topic, "the tracer %s (%s), so the trace in %s will be incomplete; the job goes on", problem,
              strerror(error), recorder.folder);
}

void *recorder_check_memory(void *result) {
    if (!result)
        recorder_give_up("cannot get memory for its tables", ENOMEM);
    return result;
}

void *recorder_allocate(size_t bytes) {
    return recorder_check_memory(calloc(1, bytes));
}

struct map_entry *recorder_entry(struct map *map, uint64_t first, uint64_t second) {
    return recorder_check_memory(map_entry(map, first, second));
}

void *recorder_object(struct map *map, uint64_t first, uint64_t second, size_t bytes) {
    struct map_entry *entry = recorder_entry(map, first, second);
    if (entry && !entry->pointer)
        entry->pointer = recorder_allocate(bytes);
    return entry ? entry->pointer : NULL;
}
