/* Input of three parts: TOPOMAP_RANK and TOPOMAP_RUNTIME_COSTS, each ended by a zero byte, and then a ranks.bin. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "plan/plan_file.h"
#include "target.h"

/* Sets the environment as topomap-exec would. */
static void become_planned_rank(const uint8_t *data, size_t size) {
    static int descriptor = -1;
    /* On the heap and of their exact length, so that the sanitizer sees a read past their end. */
    static char *assignments[2];
    const char *const names[] = {PLAN_RANK_VARIABLE, "TOPOMAP_RUNTIME_COSTS"};
    for (int i = 0; i < 2; i++) {
        size_t length = strnlen((const char *)data, size);
        char *previous = assignments[i];
        assert(asprintf(&assignments[i], "%s=%.*s", names[i], (int)length, size ? (const char *)data : "") > 0);
        putenv(assignments[i]);
        free(previous);
        length += length < size;
        data += length;
        size -= length;
    }
    if (descriptor < 0) {
        descriptor = memfd_create("ranks.bin", 0);
        char path[32];
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
        setenv(PLAN_FILE_VARIABLE, path, 1);
    }
    assert(ftruncate(descriptor, 0) == 0 && pwrite(descriptor, data, size, 0) == (ssize_t)size);
}
