/* Small things that the preloaded libraries share with each other, and with the programs that serve them. */
#pragma once

#include <stdint.h>
#include <time.h>

#define EXPORTED __attribute__((visibility("default")))

#define GUARD_LIBRARY "libtopomap_guard.so"

/* Without these, a program built with AddressSanitizer refuses to start after a preloaded library. */
#define GUEST_ASAN_OPTIONS "verify_asan_link_order=0"

static inline uint64_t monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
