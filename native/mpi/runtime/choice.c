#include "mpi/runtime/choice.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "mpi/runtime/exactness.h"
#include "mpi/tracer/clock.h"

enum {
    /* Building tiers costs about as much as this many small calls, so a communicator gets them only once it has
     * made as many, or a large one. */
    CALLS_BEFORE_TIERS = 16,
    LARGE_BYTES = 64 * 1024,
    /* A trial makes slow calls on purpose, which only calls that keep coming can repay. */
    CALLS_BEFORE_TRIAL = 16,
    /* Each way's best time counts, since its first call also opens connections. */
    TRIAL_CALLS = 2 * 3,
    /* Each spans a factor of four, up to INT_MAX. */
    SIZE_CLASSES = 16,
};

/* A tie goes to the library. */
#define NEEDED_SPEEDUP 1.05

/* Leaders against the library, for one kind and size of call on one communicator. */
struct contest {
    int calls;
    bool leaders_won;
    int64_t trial_ns[TRIAL_CALLS]; /* leaders make the even calls */
};

/* Kept as an attribute of a communicator. */
struct history {
    int calls;
    bool is_surveyed;
    struct hierarchy *hierarchy;
    struct contest *contests;
};

static struct {
    bool is_open, floats, always;
    int keyval;
    atomic_llong calls, led_calls;
} choices;

static int copy_nothing(mpi_handle comm, int keyval, void *extra, void *value, void *copy, int *is_copied) {
    (void)comm, (void)keyval, (void)extra, (void)value, (void)copy;
    *is_copied = 0;
    return 0;
}

static int forget(mpi_handle comm, int keyval, void *value, void *extra) {
    (void)comm, (void)keyval, (void)extra;
    struct history *history = value;
    /* Inside MPI_Finalize the library may have freed the tiers already. */
    if (choices.is_open)
        hierarchy_free(history->hierarchy);
    free(history->contests);
    free(history);
    return 0;
}

static struct history *history_of(mpi_handle comm) {
    struct history *history = NULL;
    int found = 0;
    if (pmpi.Comm_get_attr(comm, choices.keyval, (void *)&history, &found) != 0)
        return NULL;
    if (!found) {
        history = job_allocate(1, sizeof *history);
        pmpi.Comm_set_attr(comm, choices.keyval, history);
    }
    return history;
}

void choices_open(bool floats, bool always) {
    exactness_prepare();
    pmpi.Comm_create_keyval((void *)copy_nothing, (void *)forget, &choices.keyval, NULL);
    choices.floats = floats;
    choices.always = always;
    choices.is_open = true;
}

void choices_close(void) {
    if (!choices.is_open)
        return;
    if (history_of(mpi_abi.comm_world))
        pmpi.Comm_delete_attr(mpi_abi.comm_world, choices.keyval);
    choices.is_open = false;
    if (job.rank == 0)
        dprintf(STDERR_FILENO, "topomap: %lld of rank 0's %lld collective calls went through leaders\n",
                (long long)choices.led_calls, (long long)choices.calls);
}

/* What each rank ends up holding, and 1 for a barrier. 0 for a call that is empty, mistaken or too large. */
static int bytes_of(const struct collective_call *call) {
    if (call->kind == BARRIER)
        return 1;
    int size = mpi_comm_size(call->comm);
    int64_t item_bytes = 0;
    if (call->count <= 0 || call->root < 0 || call->root >= size || pmpi.Type_size_x(call->type, &item_bytes) != 0)
        return 0;
    double bytes = (double)call->count * (double)item_bytes * (call->kind == ALLGATHER ? size : 1);
    return bytes > 0 && bytes <= INT_MAX ? (int)bytes : 0;
}

static const struct hierarchy *hierarchy_for(struct history *history, mpi_handle comm, bool is_urgent) {
    if (!history->is_surveyed && (is_urgent || ++history->calls > CALLS_BEFORE_TIERS)) {
        history->is_surveyed = true;
        history->hierarchy = hierarchy_create(comm);
    }
    return history->hierarchy;
}

static struct contest *contest_for(struct history *history, enum collective kind, int bytes) {
    if (!history->contests)
        history->contests = job_allocate((size_t)COLLECTIVE_KINDS * SIZE_CLASSES, sizeof *history->contests);
    int highest_bit = 31 - __builtin_clz(bytes);
    return &history->contests[kind * SIZE_CLASSES + highest_bit / 2];
}

/* Until the trial, leaders are trusted only between sites, where the library knows nothing of the network. */
static bool leaders_are_next(struct contest *contest, const struct hierarchy *hierarchy, struct choice *choice) {
    if (contest->calls == CALLS_BEFORE_TRIAL + TRIAL_CALLS)
        return contest->leaders_won;
    if (contest->calls < CALLS_BEFORE_TRIAL) {
        contest->calls++;
        return hierarchy->has_sites;
    }
    /* Or else the time would be that of waiting for the slowest rank's computation. */
    pmpi.Barrier(choice->comm);
    choice->contest = contest;
    choice->start_ns = monotonic_ns();
    return (contest->calls - CALLS_BEFORE_TRIAL) % 2 == 0;
}

static void judge(struct contest *contest, mpi_handle comm) {
    pmpi.Allreduce(mpi_abi.in_place, contest->trial_ns, TRIAL_CALLS, mpi_abi.type_int64, mpi_abi.op_max, comm);
    int64_t best_ns[2] = {INT64_MAX, INT64_MAX};
    for (int i = 0; i < TRIAL_CALLS; i++)
        if (contest->trial_ns[i] < best_ns[i % 2])
            best_ns[i % 2] = contest->trial_ns[i];
    contest->leaders_won = (double)best_ns[0] * NEEDED_SPEEDUP < (double)best_ns[1];
}

struct choice choose(struct collective_call call) {
    struct choice choice = {.comm = call.comm};
    if (!choices.is_open || (call.comm & mpi_abi.handle_mask) == mpi_abi.comm_null)
        return choice;
    atomic_fetch_add_explicit(&choices.calls, 1, memory_order_relaxed);
    struct history *history = history_of(call.comm);
    if (!history || (history->is_surveyed && !history->hierarchy))
        return choice;

    int bytes = bytes_of(&call);
    bool reduces = call.kind == REDUCE || call.kind == ALLREDUCE;
    enum exactness exactness = bytes && reduces ? exactness_of(call.type, call.op) : EXACT;
    if (!bytes || exactness == LIBRARY_ONLY || (exactness == MAY_ROUND && !choices.floats))
        return choice;
    /* Rounding must not depend on a clock, nor on how many calls came before. */
    bool is_fixed = choices.always || exactness == MAY_ROUND;
    const struct hierarchy *hierarchy = hierarchy_for(history, call.comm, is_fixed || bytes >= LARGE_BYTES);
    if (hierarchy && (is_fixed || leaders_are_next(contest_for(history, call.kind, bytes), hierarchy, &choice))) {
        choice.hierarchy = hierarchy;
        atomic_fetch_add_explicit(&choices.led_calls, 1, memory_order_relaxed);
    }
    return choice;
}

int conclude(const struct choice *choice, int result) {
    struct contest *contest = choice->contest;
    if (contest) {
        contest->trial_ns[contest->calls++ - CALLS_BEFORE_TRIAL] = (int64_t)(monotonic_ns() - choice->start_ns);
        if (contest->calls == CALLS_BEFORE_TRIAL + TRIAL_CALLS)
            judge(contest, choice->comm);
    }
    if (!choice->hierarchy)
        return result;
    int error = hierarchy_take_error();
    result = error ? error : result;
    if (result != 0)
        pmpi.Comm_call_errhandler(choice->comm, result);
    return result;
}
