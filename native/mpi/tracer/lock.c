#include "mpi/tracer/lock.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Far longer than any processor keeps a store to itself. */
enum { SETTLING_NS = 2 * 1000 * 1000 };

/* The lock is held for some tens of nanoseconds. A holder that takes longer has lost its CPU or waits for a disk. */
enum { SPINS = 2000, NAP_NS = 20 * 1000 };

struct tracer_lock tracer_lock;
_Thread_local bool owns_tracer_lock;

/* A memory fence on every thread of the process. Containers often refuse the system call. */
static void fence_all_threads(void) {
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0) == 0 &&
        syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0) == 0)
        return;
    for (struct timespec rest = {.tv_nsec = SETTLING_NS}; nanosleep(&rest, &rest) != 0;) {
    }
}

static void wait_until_clear(atomic_bool *flag) {
    for (int spins = 0; atomic_load_explicit(flag, memory_order_acquire);)
        if (spins < SPINS)
            spins++;
        else
            nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
}

void recorder_lock_among_threads(void) {
    static bool has_owner;
    if (UNLIKELY(owns_tracer_lock)) {
        owns_tracer_lock = false;
        atomic_store_explicit(&tracer_lock.is_held_by_owner, false, memory_order_release);
    }
    while (UNLIKELY(atomic_exchange_explicit(&tracer_lock.is_taken, true, memory_order_acquire)))
        wait_until_clear(&tracer_lock.is_taken);
    if (LIKELY(atomic_load_explicit(&tracer_lock.is_shared, memory_order_relaxed)))
        return;
    if (has_owner) {
        tracer_lock.is_shared = true;
        fence_all_threads();
        wait_until_clear(&tracer_lock.is_held_by_owner);
        return;
    }
    has_owner = owns_tracer_lock = true;
    tracer_lock.is_held_by_owner = true;
    tracer_lock.is_taken = false;
}
