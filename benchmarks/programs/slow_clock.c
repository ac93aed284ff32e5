/* Preloaded after the tracer, makes each reading of its precise clock take at least 25 ns, as the cycle counter does on
 * a Xeon in a virtual machine. The tracer is kept from the counter, and its clock_gettime is padded.
 * With $HIDE_VDSO_DATA it cannot find the coarse clock's words either, and must call for that clock too. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { READING_NS = 25, READINGS = 1000, BATCHES = 20 };

static int (*next_gettime)(clockid_t, struct timespec *);
static int padding;

FILE *fopen(const char *path, const char *mode) {
    if (strstr(path, "current_clocksource") || (getenv("HIDE_VDSO_DATA") && strcmp(path, "/proc/self/maps") == 0)) {
        errno = ENOENT;
        return NULL;
    }
    return ((FILE * (*)(const char *, const char *)) dlsym(RTLD_NEXT, "fopen"))(path, mode);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (!next_gettime)
        next_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    int result = next_gettime(clock, now);
    /* Each turn waits for the last, and the result waits for them all. */
    for (int turn = clock == CLOCK_MONOTONIC ? padding : 0; turn > 0; turn--)
        __asm__ volatile("" : "+r"(turn), "+r"(now->tv_nsec));
    return result;
}

static double reading_ns(void) {
    double best = 1e9;
    for (int batch = 0; batch < BATCHES; batch++) {
        struct timespec first, last;
        clock_gettime(CLOCK_MONOTONIC, &first);
        for (int reading = 0; reading < READINGS; reading++)
            clock_gettime(CLOCK_MONOTONIC, &last);
        double ns = ((last.tv_sec - first.tv_sec) * 1e9 + (last.tv_nsec - first.tv_nsec)) / READINGS;
        best = ns < best ? ns : best;
    }
    return best;
}

__attribute__((constructor)) static void calibrate(void) {
    double ns;
    while ((ns = reading_ns()) < READING_NS)
        padding += 2;
    printf("READING %.1f\n", ns);
}
