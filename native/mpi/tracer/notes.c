#include "mpi/tracer/notes.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

_Thread_local struct notes notes;

static pthread_key_t thread_end;
static bool has_key;

/* The program's own destructors may run later and call MPI. The list then starts again. */
static void release(void *unused) {
    (void)unused;
    free(notes.items);
    notes = (struct notes){0};
}

static void create_key(void) {
    has_key = pthread_key_create(&thread_end, release) == 0;
}

void *notes_reserve(size_t count, size_t item_bytes) {
    size_t bytes = count * item_bytes;
    if (bytes <= notes.capacity_bytes)
        return notes.items;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_key);
    if (has_key)
        pthread_setspecific(thread_end, &notes);
    void *items = realloc(notes.items, 2 * bytes);
    if (items) {
        notes.items = items;
        notes.capacity_bytes = 2 * bytes;
    }
    return items;
}
