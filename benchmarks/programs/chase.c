/* A pointer chase that shares no code with the probe: `chase BYTES` prints the nanoseconds of one load.
 * It shuffles a list of the cache lines, links them in that order, and takes the median of long runs. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

enum { LINE_BYTES = 64, HUGE_PAGE_BYTES = 2 << 20, RUNS = 9, LOADS_A_RUN = 500000 };

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time); /* leaves out the time given to other work */
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    const size_t bytes = argc == 2 ? strtoull(argv[1], NULL, 10) : 0, lines = bytes / LINE_BYTES;
    char *memory = aligned_alloc(HUGE_PAGE_BYTES, bytes);
    uint32_t *order = malloc(lines * sizeof *order);
    if (lines < 2 || !memory || !order)
        return 2;
    madvise(memory, bytes, MADV_HUGEPAGE);
    for (size_t i = 0; i < lines; ++i) {
        const size_t j = (size_t)lrand48() % (i + 1);
        order[i] = j < i ? order[j] : 0;
        order[j] = (uint32_t)i;
    }
    for (size_t i = 0; i < lines; ++i)
        *(void **)(memory + (size_t)order[i] * LINE_BYTES) = memory + (size_t)order[(i + 1) % lines] * LINE_BYTES;

    void *volatile *at = (void **)(memory + (size_t)order[0] * LINE_BYTES);
    double load_ns[RUNS];
    for (int run = 0; run < RUNS; ++run) {
        const double start_ns = now_ns();
        for (int load = 0; load < LOADS_A_RUN; ++load)
            at = *at;
        load_ns[run] = (now_ns() - start_ns) / LOADS_A_RUN;
    }
    qsort(load_ns, RUNS, sizeof *load_ns, ascending);
    printf("%.2f\n", load_ns[RUNS / 2]);
    return 0;
}
