/* The clock that times calls: the processor's counter, where that is steady. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "guest/guest.h"

struct tick_clock {
    bool has_counter;
    uint64_t origin_ticks;
    uint64_t ns_per_tick_q32; /* with 32 fractional bits */
    uint64_t reading_ticks;   /* what two readings differ by around a call that does nothing */
};

extern struct tick_clock tick_clock __attribute__((visibility("hidden")));

/* The counter's rate is measured between these two calls, so that MPI's start-up hides the wait. Time is 0 at the
 * second. */
void clock_begin_calibration(void);
void clock_end_calibration(void);

static inline uint64_t clock_ticks(void) {
#if defined(__x86_64__)
    if (__builtin_expect(tick_clock.has_counter, true))
        return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    if (__builtin_expect(tick_clock.has_counter, true)) {
        uint64_t ticks;
        __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
        return ticks;
    }
#endif
    return monotonic_ns();
}

/* The reading before a call. The call would otherwise run in the reading's shadow, and lose some 10 ns when the
 * reading's cost is taken off. The reading after it has no fence: it overlaps the call's end, as the program would. */
static inline uint64_t clock_ticks_before(void) {
    uint64_t ticks = clock_ticks();
#if defined(__x86_64__)
    __builtin_ia32_lfence();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
    return ticks;
}

/* Never negative, although a thread that moves to another core may see the counter step back a little. */
static inline uint64_t ns_between(uint64_t earlier_ticks, uint64_t later_ticks) {
    uint64_t ticks = later_ticks > earlier_ticks ? later_ticks - earlier_ticks : 0;
    return (uint64_t)(((unsigned __int128)ticks * tick_clock.ns_per_tick_q32 + (1U << 31)) >> 32);
}
