#include "mpi/tracer/clock.h"

#include <stdio.h>
#include <string.h>

/* A reading is good to about 50 ns, so this gives the rate to one part in 100,000. */
enum { SHORTEST_CALIBRATION_NS = 5000000, READINGS = 8 };
enum { BATCHES = 16, PAIRS_IN_BATCH = 32 };

struct tick_clock tick_clock;

static struct reading {
    uint64_t ticks, ns;
} first;

/* The kernel uses the CPU's counter only if it is steady and the same on all cores. */
static bool kernel_trusts_counter(void) {
    char source[32] = "";
    FILE *file = fopen("/sys/devices/system/clocksource/clocksource0/current_clocksource", "re");
    if (!file)
        return false;
    bool known = fgets(source, sizeof source, file) != NULL;
    fclose(file);
    return known && (strcmp(source, "tsc\n") == 0 || strcmp(source, "arch_sys_counter\n") == 0);
}

/* The quickest of several readings is one that was not interrupted. */
static struct reading read_both(void) {
    struct reading best = {0};
    uint64_t best_width = UINT64_MAX;
    for (int attempt = 0; attempt < READINGS; attempt++) {
        uint64_t before = clock_ticks();
        uint64_t ns = monotonic_ns();
        uint64_t width = clock_ticks() - before;
        if (width < best_width) {
            best = (struct reading){before + width / 2, ns};
            best_width = width;
        }
    }
    return best;
}

static void do_nothing(void) {}

/* A mean, because some counters move in steps as long as a reading. The quickest batch was not interrupted. */
static uint64_t measure_reading(void) {
    void (*volatile call)(void) = do_nothing;
    uint64_t best = UINT64_MAX;
    for (int batch = 0; batch < BATCHES; batch++) {
        uint64_t total = 0;
        for (int pair = 0; pair < PAIRS_IN_BATCH; pair++) {
            uint64_t before = clock_ticks_before();
            call();
            total += clock_ticks() - before;
        }
        if (total < best)
            best = total;
    }
    return (best + PAIRS_IN_BATCH / 2) / PAIRS_IN_BATCH;
}

void clock_begin_calibration(void) {
    tick_clock.has_counter = kernel_trusts_counter();
    first = read_both();
}

void clock_end_calibration(void) {
    while (monotonic_ns() - first.ns < SHORTEST_CALIBRATION_NS)
        nanosleep(&(struct timespec){.tv_nsec = SHORTEST_CALIBRATION_NS / 4}, NULL);
    tick_clock.reading_ticks = measure_reading();
    struct reading last = read_both();
    tick_clock.origin_ticks = last.ticks;
    tick_clock.ns_per_tick_q32 = (uint64_t)(0x1p32 * (double)(last.ns - first.ns) / (double)(last.ticks - first.ticks));
}
