#include "mpi/tracer/store.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "mpi/tracer/recorder.h"

/* A whole number of pages, whatever their size. */
enum { SMALLEST_CHUNK_BYTES = 1 << 16 };

/* A program that keeps making new groups or phases must not lose its memory to the tracer. This is enough for 100,000
 * peers. The tracer's private tables grow with the cells, to a few times their size. */
enum { MAX_CELLS = 1 << 20 };

static struct {
    int descriptor;
    off_t bytes;
    struct cell *next, *end;
} store;

static bool add_chunk(void) {
    off_t bytes = SMALLEST_CHUNK_BYTES * (1 + store.bytes / 4 / SMALLEST_CHUNK_BYTES);
    struct rlimit file_size;
    if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && (rlim_t)(store.bytes + bytes) > file_size.rlim_cur) {
        errno = EFBIG; /* The kernel would say so with SIGXFSZ. */
        return false;
    }
    /* Allocated now, because a page that cannot be had later is a SIGBUS. */
    do
        errno = posix_fallocate(store.descriptor, store.bytes, bytes);
    while (errno == EINTR);
    if (errno)
        return false;
    struct cell *chunk = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, store.descriptor, store.bytes);
    if (chunk == MAP_FAILED)
        return false;
    store.bytes += bytes;
    store.next = chunk;
    store.end = (struct cell *)((char *)chunk + bytes);
    return true;
}

bool store_open(void) {
    store.descriptor = memfd_create("topomap-trace", MFD_CLOEXEC);
    if (store.descriptor < 0 || !add_chunk())
        return false;
    recorder.header = (struct process_header *)store.next;
    store.next = (struct cell *)(recorder.header + 1);
    return true;
}

int store_descriptor(void) {
    return store.descriptor;
}

struct cell *store_add(struct cell content, uint32_t *index) {
    static struct cell unread;
    if (index)
        *index = recorder.header->cells;
    if (recorder.header->flags & PROCESS_GAVE_UP)
        return &unread;
    if (recorder.header->cells == MAX_CELLS) {
        recorder_give_up("has filled the 32 MiB that it allows itself for a rank's counters", ENOMEM);
        return &unread;
    }
    if (store.next == store.end && !add_chunk()) {
        recorder_give_up("cannot get memory for its counters", errno);
        return &unread;
    }
    *store.next = content;
    __atomic_store_n(&recorder.header->cells, recorder.header->cells + 1, __ATOMIC_RELEASE);
    return store.next++;
}
