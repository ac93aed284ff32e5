#include "mpi/tracer/lock.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Far longer than any processor keeps a store to itself. */
enum { SETTLING_NS = 2 * 1000 * 1000 };

struct tracer_lock tracer_lock = {.mutex = PTHREAD_MUTEX_INITIALIZER};

/* A memory fence on every thread of the process. Containers often refuse the system call. */
static void fence_all_threads(void) {
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0) == 0 &&
        syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0) == 0)
        return;
    for (struct timespec rest = {.tv_nsec = SETTLING_NS}; nanosleep(&rest, &rest) != 0;) {
    }
}

void recorder_share(void) {
    pthread_mutex_lock(&tracer_lock.mutex);
    if (!atomic_exchange(&tracer_lock.is_shared, true)) {
        fence_all_threads();
        while (tracer_lock.is_held_alone)
            sched_yield();
    }
    pthread_mutex_unlock(&tracer_lock.mutex);
}
