/* A rank with plain threads that also loads OpenMP, as a BLAS would. It prints how many CPUs each thread may use.
 * Given a CPU, its worker binds itself there and ends before MPI_Finalize, as a task runtime's workers do. */
#define _GNU_SOURCE
#include <mpi.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

static void say(const char *who) {
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof cpus, &cpus);
    printf("%s %d\n", who, CPU_COUNT(&cpus));
}

static void *work(void *cpu) {
    pthread_setname_np(pthread_self(), "worker");
    if (cpu) {
        cpu_set_t cpus;
        CPU_ZERO(&cpus);
        CPU_SET(atoi(cpu), &cpus);
        sched_setaffinity(0, sizeof cpus, &cpus);
    }
    say("worker");
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t worker;
    MPI_Init(&argc, &argv);
    printf("openmp %d\n", omp_get_max_threads());
    say("main");
    pthread_create(&worker, NULL, work, argv[1]);
    pthread_join(worker, NULL);
    return MPI_Finalize();
}
