/* The kernel's coarse clock, which moves once in 1 to 10 ms. Seeing whether it has moved costs two plain loads. */
#pragma once

#include <stdint.h>

#include "mpi/tracer/lock.h"

#pragma GCC visibility push(hidden)

struct coarse_clock {
    /* Its seconds and nanoseconds, in the page that the kernel shares with the vDSO. NULL if they were not found. */
    const volatile uint64_t *words;
    uint64_t step_ns; /* 0 if the system has no such clock, and then it never moves */
};

extern struct coarse_clock coarse_clock;

void coarse_clock_open(void);
uint64_t coarse_ns(void);

#pragma GCC visibility pop

/* A number that is not 0, and that changes when the clock moves. It is no time, since the loads may straddle a step. */
static inline uint64_t coarse_mark(void) {
    const volatile uint64_t *words = coarse_clock.words;
    return LIKELY(words) ? words[0] + words[1] : coarse_ns();
}
