/* The lock around the tracer's state. It costs two plain stores for as long as one thread at a time may call MPI, and
 * becomes a mutex when that ends, which may be while the first thread holds it. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#define LIKELY(condition) __builtin_expect(!!(condition), true)
#define UNLIKELY(condition) __builtin_expect(!!(condition), false)

struct tracer_lock {
    atomic_bool is_shared;
    atomic_bool is_held_alone; /* without the mutex; it means nothing once recorder_share has returned */
    bool is_held_by_mutex;
    pthread_mutex_t mutex;
};

extern struct tracer_lock tracer_lock __attribute__((visibility("hidden")));

/* From now on any thread may take the lock. The caller does not hold it. */
void recorder_share(void);

static inline void recorder_lock(void) {
    atomic_store_explicit(&tracer_lock.is_held_alone, true, memory_order_relaxed);
    /* recorder_share supplies the processor's part of this fence. */
    atomic_signal_fence(memory_order_seq_cst);
    if (LIKELY(!atomic_load_explicit(&tracer_lock.is_shared, memory_order_relaxed)))
        return;
    atomic_store_explicit(&tracer_lock.is_held_alone, false, memory_order_release);
    pthread_mutex_lock(&tracer_lock.mutex);
    tracer_lock.is_held_by_mutex = true;
}

static inline void recorder_unlock(void) {
    if (LIKELY(!tracer_lock.is_held_by_mutex)) {
        atomic_store_explicit(&tracer_lock.is_held_alone, false, memory_order_release);
        return;
    }
    tracer_lock.is_held_by_mutex = false;
    pthread_mutex_unlock(&tracer_lock.mutex);
}
