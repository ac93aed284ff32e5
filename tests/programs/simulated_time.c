/* Preloaded after the tracer, gives it a simulated clock, and stands in for a few MPI functions, each of which takes
 * the time that the program asks for. So a run is the same on every machine. A precise reading takes 25 ns, and the
 * coarse clock moves in steps of $COARSE_STEP_NS. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { READING_NS = 25, INIT_NS = 100000000 };

/* The program finds these with dlsym. */
uint64_t simulated_ns = 1000000000, next_call_ns, precise_readings;

static uint64_t step_ns;
static uintptr_t tracer_start, tracer_end;

static int find_tracer(struct dl_phdr_info *object, size_t size, void *unused) {
    if (!strstr(object->dlpi_name, "libtopomap_mpi.so"))
        return 0;
    tracer_start = object->dlpi_addr;
    for (int index = 0; index < object->dlpi_phnum; index++)
        if (object->dlpi_phdr[index].p_type == PT_LOAD)
            tracer_end = tracer_start + object->dlpi_phdr[index].p_vaddr + object->dlpi_phdr[index].p_memsz;
    return 1;
}

__attribute__((constructor)) static void start(void) {
    step_ns = strtoull(getenv("COARSE_STEP_NS"), NULL, 10);
    dl_iterate_phdr(find_tracer, NULL);
}

#define CALLED_BY_TRACER ((uintptr_t)__builtin_return_address(0) - tracer_start < tracer_end - tracer_start)

/* A tracer that cannot learn the kernel's clock source leaves the processor's counter alone. */
FILE *fopen(const char *path, const char *mode) {
    if (CALLED_BY_TRACER && strstr(path, "current_clocksource")) {
        errno = ENOENT;
        return NULL;
    }
    return ((FILE * (*)(const char *, const char *)) dlsym(RTLD_NEXT, "fopen"))(path, mode);
}

int clock_getres(clockid_t clock, struct timespec *step) {
    if (!CALLED_BY_TRACER)
        return syscall(SYS_clock_getres, clock, step);
    *step = (struct timespec){.tv_nsec = clock == CLOCK_MONOTONIC_COARSE ? step_ns : 1};
    return 0;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (!CALLED_BY_TRACER)
        return syscall(SYS_clock_gettime, clock, now);
    uint64_t ns = simulated_ns - simulated_ns % step_ns;
    if (clock != CLOCK_MONOTONIC_COARSE) {
        ns = simulated_ns += READING_NS;
        precise_readings++;
    }
    *now = (struct timespec){ns / 1000000000, ns % 1000000000};
    return 0;
}

int MPI_Init(int *argc, char ***argv) {
    simulated_ns += INIT_NS;
    return PMPI_Init(argc, argv);
}

static int take_time(void) {
    simulated_ns += next_call_ns;
    return MPI_SUCCESS;
}

int MPI_Send(const void *data, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm) {
    return take_time();
}

int MPI_Recv(void *data, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm, MPI_Status *status) {
    return take_time();
}

int MPI_Wait(MPI_Request *request, MPI_Status *status) {
    return take_time();
}

int MPI_Test(MPI_Request *request, int *flag, MPI_Status *status) {
    *flag = 0;
    return take_time();
}
