#include "mpi/interposer/narrowing.h"

#include <pthread.h>
#include <stdlib.h>

#include "mpi/abi/abi.h"
#include "mpi/interposer/map.h"

struct narrow_array {
    struct narrow_array *next;
    int counts[];
};

int narrow_count(struct narrowing *narrowing, int64_t count) {
    if (count != (int)count)
        narrowing->error = mpi_abi.err_count;
    return (int)count;
}

const int *narrow_array(struct narrowing *narrowing, const int64_t *counts, int length) {
    if (!counts)
        return NULL;
    struct narrow_array *array = malloc(sizeof *array + length * sizeof(int));
    if (!array) {
        narrowing->error = mpi_abi.err_no_mem;
        return NULL;
    }
    array->next = narrowing->arrays;
    narrowing->arrays = array;
    for (int index = 0; index < length; index++)
        array->counts[index] = narrow_count(narrowing, counts[index]);
    return array->counts;
}

/* Returns the arrays of the last request that had this handle. It must be over, or the handle would not be back. */
static struct narrow_array *exchange_arrays(mpi_handle request, struct narrow_array *arrays) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct map by_request;
    struct narrow_array *previous = NULL;
    pthread_mutex_lock(&lock);
    struct map_entry *entry = map_entry(&by_request, request, 0);
    if (entry) {
        previous = entry->pointer;
        entry->pointer = arrays;
    }
    pthread_mutex_unlock(&lock);
    return previous;
}

void narrowing_end(struct narrowing *narrowing, const void *request) {
    struct narrow_array *unused = narrowing->arrays;
    if (unused && request)
        unused = exchange_arrays(mpi_handle_at(request, 0), unused);
    while (unused) {
        struct narrow_array *next = unused->next;
        free(unused);
        unused = next;
    }
}
