/* The lock around the tracer's state. It belongs to the first thread that takes it, which pays two plain stores, and
 * becomes a spin lock when a second thread comes, which may be while the first holds it. Most programs that ask for
 * MPI_THREAD_MULTIPLE, as mpi4py does, call MPI from one thread. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#define LIKELY(condition) __builtin_expect(!!(condition), true)
#define UNLIKELY(condition) __builtin_expect(!!(condition), false)

struct tracer_lock {
    atomic_bool is_shared;
    atomic_bool is_held_by_owner;
    atomic_bool is_taken; /* the spin lock */
};

#pragma GCC visibility push(hidden)

extern struct tracer_lock tracer_lock;
extern _Thread_local bool owns_tracer_lock;

void recorder_lock_among_threads(void);

#pragma GCC visibility pop

static inline void recorder_lock(void) {
    if (LIKELY(owns_tracer_lock)) {
        atomic_store_explicit(&tracer_lock.is_held_by_owner, true, memory_order_relaxed);
        /* The second thread supplies the processor's part of this fence. */
        atomic_signal_fence(memory_order_seq_cst);
        if (LIKELY(!atomic_load_explicit(&tracer_lock.is_shared, memory_order_relaxed)))
            return;
    }
    recorder_lock_among_threads();
}

static inline void recorder_unlock(void) {
    if (LIKELY(owns_tracer_lock))
        atomic_store_explicit(&tracer_lock.is_held_by_owner, false, memory_order_release);
    else
        atomic_store_explicit(&tracer_lock.is_taken, false, memory_order_release);
}
