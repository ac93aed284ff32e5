#include "mpi/tracer/coarse_clock.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <time.h>
#include <unistd.h>

enum {
    /* A sandbox may give its precise clock under this name, at the precise clock's price. */
    SHORTEST_STEP_NS = 500000,
    LONGEST_STEP_NS = 20000000,
    SEARCHED_WORDS = 512,
    SEARCHES = 3,
};

struct coarse_clock coarse_clock;

uint64_t coarse_ns(void) {
    struct timespec now;
    if (!coarse_clock.step_ns || clock_gettime(CLOCK_MONOTONIC_COARSE, &now) != 0)
        return 1;
    return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static const uint64_t *vdso_data(void) {
    /* Valgrind and its like hide the vDSO, and would report a look at its data. */
    FILE *maps = getauxval(AT_SYSINFO_EHDR) ? fopen("/proc/self/maps", "re") : NULL;
    if (!maps)
        return NULL;
    uintptr_t start = 0;
    char *line = NULL;
    for (size_t capacity = 0; !start && getline(&line, &capacity, maps) > 0;)
        if (strstr(line, " [vvar]\n") && !strchr(line, '/'))
            start = strtoull(line, NULL, 16);
    free(line);
    fclose(maps);
    return (const uint64_t *)start; /* NOLINT(performance-no-int-to-ptr) */
}

/* Reading a page that the kernel does not back would be a SIGBUS. A system call fails instead. */
static bool is_readable(const void *address) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) != 0)
        return false;
    bool readable = write(ends[1], address, 1) == 1;
    close(ends[0]);
    close(ends[1]);
    return readable;
}

/* The page's layout is not promised, so the clock is known by its value. Only the first page is searched, which is
 * there in every time namespace. A step during the search spoils it. */
static const volatile uint64_t *find_words(void) {
    const uint64_t *page = vdso_data();
    if (!page || !is_readable(page))
        return NULL;
    const volatile uint64_t *words = page;
    for (int search = 0; search < SEARCHES; search++) {
        uint64_t now_ns = coarse_ns();
        for (int index = 0; index + 1 < SEARCHED_WORDS; index++)
            if (words[index] == now_ns / 1000000000 && words[index + 1] == now_ns % 1000000000)
                return &words[index];
    }
    return NULL;
}

void coarse_clock_open(void) {
    struct timespec step;
    if (clock_getres(CLOCK_MONOTONIC_COARSE, &step) != 0 || step.tv_sec != 0 || step.tv_nsec < SHORTEST_STEP_NS ||
        step.tv_nsec > LONGEST_STEP_NS)
        return;
    coarse_clock.step_ns = step.tv_nsec;
    coarse_clock.words = find_words();
}
