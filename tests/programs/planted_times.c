/* Programs whose time in each MPI function is known, under the clock of simulated_time.c. Each argument names one,
 * and the Nth runs as phase N + 1. For each it prints the calls and nanoseconds of every function, and how often the
 * tracer read its precise clock. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { US = 1000, MS = 1000 * US, SECOND = 1000 * MS };
enum function { SEND, RECV, WAIT, TEST, FUNCTIONS };

static const char *const names[] = {"MPI_Send", "MPI_Recv", "MPI_Wait", "MPI_Test"};
static uint64_t *simulated_ns, *next_call_ns, *precise_readings;
static uint64_t calls[FUNCTIONS], total_ns[FUNCTIONS];

static void compute(uint64_t ns) {
    *simulated_ns += ns;
}

static void call(enum function function, uint64_t ns) {
    static char data[8];
    MPI_Request request = MPI_REQUEST_NULL;
    int flag;
    *next_call_ns = ns;
    if (function == SEND)
        MPI_Send(data, sizeof data, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    else if (function == RECV)
        MPI_Recv(data, sizeof data, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else if (function == WAIT)
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    else
        MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
    calls[function]++;
    total_ns[function] += ns;
}

static void repeat(int times, enum function function, uint64_t ns) {
    for (int time = 0; time < times; time++)
        call(function, ns);
}

static uint64_t about(uint64_t ns) {
    return ns / 2 + (uint64_t)(drand48() * (double)ns);
}

static void few(void) {
    for (int step = 0; step < 2000; step++) {
        compute(about(MS));
        for (int message = 0; message < 26; message++)
            call(SEND, about(300));
        call(WAIT, about(step % 100 ? 200 : 5 * MS));
    }
}

static void uniform(void) {
    for (int step = 0; step < 1000000; step++) {
        call(RECV, 20);
        call(SEND, 60);
        call(WAIT, 12);
    }
}

/* Whole seconds, after which the coarse clock has the same nanoseconds as before. */
static void one_long(void) {
    repeat(500000, RECV, 100);
    call(RECV, 2 * (uint64_t)SECOND);
    repeat(500000, RECV, 100);
}

static void long_outside(void) {
    for (int step = 0; step < 10; step++) {
        repeat(100000, RECV, 100);
        compute(about(SECOND));
    }
}

/* Most of these waits are shorter than a step of the coarse clock, and are not timed. */
static void late_partner(void) {
    for (int step = 0; step < 1000; step++) {
        for (int message = 0; message < 2000; message++) {
            call(SEND, 60);
            call(WAIT, 30);
        }
        call(WAIT, about(MS));
    }
}

/* The computation and the wait take equally long, and only the coarse clock tells them apart. */
static void late_and_busy(void) {
    for (int step = 0; step < 10000; step++) {
        repeat(500, WAIT, 50);
        compute(about(2 * MS));
        repeat(500, WAIT, 50);
        call(WAIT, about(2 * MS));
    }
}

static void polling(void) {
    for (int step = 0; step < 1500; step++) {
        for (int poll = 0; poll < 4000; poll++) {
            call(TEST, 40);
            compute(10);
        }
        call(TEST, about(300 * US));
    }
}

/* The period is the tracer's greatest weight. */
static void periodic(void) {
    for (int step = 0; step < 80000; step++) {
        repeat(63, WAIT, 30);
        call(WAIT, 3 * US);
    }
}

/* Each step takes exactly 4 ms, so the coarse clock always moves at the same point of it. */
static void in_step(void) {
    for (int step = 0; step < 100; step++) {
        uint64_t end_ns = *simulated_ns + 4 * MS;
        repeat(20000, SEND, 50);
        repeat(20000, RECV, 100);
        compute(end_ns - *simulated_ns);
    }
}

static void bursts(void) {
    for (int step = 0; step < 10000; step++) {
        compute(about(100 * US));
        repeat(200, SEND, 40);
    }
}

/* Of 1,000 gaps between sends, 900 take 2^8 to 2^9 ns and 100 take 2^11 to 2^12. Three pauses of 0.3 s lie between
 * four such runs. */
static void gaps(void) {
    for (int step = 0; step < 1000000; step++) {
        if (step && step % 250000 == 0)
            compute(300 * MS);
        call(SEND, 100);
        compute(step % 10 ? 200 : 3000);
    }
}

#define PROGRAM(name) {#name, name}
static const struct {
    const char *name;
    void (*run)(void);
} programs[] = {PROGRAM(few),          PROGRAM(uniform),       PROGRAM(one_long), PROGRAM(long_outside),
                PROGRAM(late_partner), PROGRAM(late_and_busy), PROGRAM(polling),  PROGRAM(periodic),
                PROGRAM(in_step),      PROGRAM(bursts),        PROGRAM(gaps)};

static void run(const char *name) {
    memset(calls, 0, sizeof calls);
    memset(total_ns, 0, sizeof total_ns);
    *precise_readings = 0;
    for (size_t index = 0; index < sizeof programs / sizeof *programs; index++)
        if (strcmp(programs[index].name, name) == 0)
            programs[index].run();
    for (int function = 0; function < FUNCTIONS; function++)
        if (calls[function])
            printf("%s %s %" PRIu64 " %" PRIu64 "\n", name, names[function], calls[function], total_ns[function]);
    printf("%s readings %" PRIu64 " 0\n", name, *precise_readings);
}

int main(int argc, char **argv) {
    simulated_ns = dlsym(RTLD_DEFAULT, "simulated_ns");
    next_call_ns = dlsym(RTLD_DEFAULT, "next_call_ns");
    precise_readings = dlsym(RTLD_DEFAULT, "precise_readings");
    MPI_Init(&argc, &argv);
    /* The tracer seeds its lots with the time, which must not depend on how often it was read until now. */
    *simulated_ns = 1200 * MS;
    for (int index = 1; index < argc; index++) {
        MPI_Pcontrol(index + 1);
        run(argv[index]);
    }
    return MPI_Finalize();
}
