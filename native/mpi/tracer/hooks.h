/* What the wrappers tell the tracer. generate/table.py says which call uses which hook. */
#pragma once

#include "mpi/tracer/blocks.h"
#include "mpi/tracer/messages.h"
#include "mpi/tracer/notes.h"
#include "mpi/tracer/process.h"
#include "mpi/tracer/requests.h"

#pragma GCC visibility push(hidden)

/* These take the lock themselves, and do nothing unless the job is being traced. */
void tracer_session_opening(void);
void tracer_session_opened(const void *session);
void tracer_session_closing(const void *session);
void tracer_aborting(void);
void tracer_control(int level);

/* The handle at `freed` may come back with another meaning. */
void forget_comm(const void *freed);
void forget_window(const void *freed);
void forget_type(const void *freed);
void forget_request(const void *freed);

/* These run between noting_begins or recording_begins, and recording_ends. So do those of messages.h
 * and requests.h. */
void record_rooted(struct issue issue, enum operation operation, mpi_handle comm, int root,
                   const struct blocks *at_root, const struct blocks *elsewhere);
void record_rootless(struct issue issue, enum operation operation, mpi_handle comm, const struct blocks *blocks);
void record_alltoallv(struct issue issue, mpi_handle comm, const struct blocks *sent);
void record_neighbourhood(struct issue issue, mpi_handle comm, const struct blocks *sent);
void record_grid(const void *new_comm);
void record_graph(const void *new_comm);

#pragma GCC visibility pop

/* A call that completes requests overwrites their handles, so they are copied before it. */
static inline void watch_requests(int count, const void *handles) {
    if (sends_have_requests)
        note_requests(count, handles);
    else
        notes.count = 0;
}

/* `indices` is NULL if the first `count` requests are the ones that completed. */
static inline void record_completions(int count, const int *indices) {
    if (notes.count)
        land_noted_requests(count, indices);
}

/* Another thread may free a call's type or communicator as soon as the library has begun on it. So among threads,
 * traffic is noted before the call. If this returns true that is to be done, and the lock is held. */
HOT bool noting_begins(void) {
    if (LIKELY(!tracer_lock.is_shared) || !recorder.on)
        return false;
    notes.count = 0;
    recorder_lock();
    return true;
}

/* `ticks` is 0 if the call is not timed. */
struct moment {
    enum call call;
    uint64_t ticks;
};

#define FUNCTION_AS_KIND(name, kind) FUNCTION_##name = (kind),
enum function { FOR_EACH_TIMED_FUNCTION(FUNCTION_AS_KIND) };

/* `sends` says that the function may send a point-to-point message. */
HOT struct moment call_starts(enum function function, bool sends) {
    (void)sends;
    return (struct moment){(enum call)function, recorder.timing ? clock_ticks() : 0};
}

#define TIMED(start, call) (call)

HOT void book_call(struct moment start, uint64_t end_ticks) {
    struct cell *calls = recorder.phase->calls[start.call];
    calls->count++;
    calls->amount += ns_between(start.ticks, end_ticks);
}

HOT void call_ends(struct moment start) {
    if (start.ticks) {
        uint64_t end_ticks = clock_ticks();
        recorder_lock();
        book_call(start, end_ticks);
        recorder_unlock();
    }
}

/* Like call_ends. If it returns true, the call's traffic is to be recorded, and the lock is held. */
HOT bool recording_begins(struct moment start, int result) {
    if (!recorder.on || UNLIKELY(result != 0)) {
        call_ends(start);
        return false;
    }
    uint64_t end_ticks = start.ticks ? clock_ticks() : 0;
    recorder_lock();
    if (start.ticks) {
        book_call(start, end_ticks);
        uint64_t start_ns = ns_between(tick_clock.origin_ticks, start.ticks);
        if (LIKELY(start_ns > recorder.call_ns))
            recorder.call_ns = start_ns;
        if (UNLIKELY(recorder.call_ns >= recorder.next_survey_ns))
            process_survey();
    }
    return true;
}

static inline void recording_ends(void) {
    recorder_unlock();
}
