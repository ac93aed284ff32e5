/* Waiting that neither spins nor minds signals. */
#pragma once

#include <errno.h>

#include "guest/guest.h"

static const uint64_t US = 1000, MS = 1000000;

/* How often to look for something: the pause is a share of the time waited so far, within two bounds. */
struct pace {
    uint64_t began_ns, shortest_ns, longest_ns;
    unsigned divisor;
};

static inline uint64_t next_look_ns(const struct pace *pace) {
    uint64_t now_ns = monotonic_ns();
    uint64_t pause_ns = (now_ns - pace->began_ns) / pace->divisor;
    pause_ns = pause_ns < pace->shortest_ns ? pace->shortest_ns : pause_ns;
    return now_ns + (pause_ns < pace->longest_ns ? pause_ns : pace->longest_ns);
}

static inline void nap(const struct pace *pace) {
    uint64_t until_ns = next_look_ns(pace);
    struct timespec until = {(time_t)(until_ns / (1000 * MS)), (long)(until_ns % (1000 * MS))};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) {
    }
}
