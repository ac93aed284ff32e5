/* A thread that keeps transfers moving while the program is outside MPI. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "mpi/interposer/interposer.h"
#include "mpi/runtime/job.h"
#include "mpi/runtime/parts.h"
#include "plan/placement.h"

/* It sleeps between polls, because a host's threads share one core and each poll takes the library's locks. */
enum { PAUSE_NS = 100 * 1000, EXIT_PATIENCE_S = 1 };

static struct {
    pid_t owner; /* 0 if there is no thread; a forked child has none either */
    pthread_t thread;
    mpi_handle comm;
    atomic_bool stop;
} progress;

static void *poll_library(void *unused) {
    interposer_ignore_thread();
    while (!progress.stop) {
        int found = 0;
        pmpi.Iprobe(mpi_abi.any_source, mpi_abi.any_tag, progress.comm, &found, mpi_abi.status_ignore);
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
    }
    return unused;
}

/* Returns an error number. The thread begins on its core, and leaves all signals to the program. */
static int create_thread(void) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (job.own.progress_cpus.count) {
        struct index_set cpus;
        index_set_assign(&cpus, job.own.progress_cpus);
        pthread_attr_setaffinity_np(&attributes, sizeof cpus.words, (const cpu_set_t *)cpus.words);
    }
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&progress.thread, &attributes, poll_library, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

/* Libraries unload at exit. The wait is bounded, since whoever exits may hold a lock that the thread wants. */
static void stop_at_exit(void) {
    if (progress.owner != getpid())
        return;
    progress.stop = true;
    pthread_timedjoin_np(progress.thread, NULL, &(struct timespec){.tv_sec = time(NULL) + EXIT_PATIENCE_S + 1});
    progress.owner = 0;
}

void progress_start(void) {
    /* Some libraries poll the network only for a communicator that reaches it. All ranks must make this call. */
    pmpi.Comm_dup(mpi_abi.comm_world, &progress.comm);
    int level = 0;
    pmpi.Query_thread(&level);
    if (level != mpi_abi.thread_multiple) {
        warn_once("progress", "the MPI library refused MPI_THREAD_MULTIPLE, so the progress thread stays off");
        return;
    }
    int error = create_thread();
    if (error) {
        warn_once("progress", "the progress thread stays off: %s",
                  error == EINVAL ? "this rank may not use the core that the plan set aside" : strerror(error));
        return;
    }
    pthread_setname_np(progress.thread, "topomap-poll");
    progress.owner = getpid();
    (void)atexit(stop_at_exit);
}

void progress_stop(void) {
    if (progress.owner == getpid()) {
        progress.stop = true;
        pthread_join(progress.thread, NULL);
        progress.owner = 0;
    }
    if (progress.comm)
        pmpi.Comm_free(&progress.comm);
}
