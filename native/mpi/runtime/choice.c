#include "mpi/runtime/choice.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "guest/guest.h"
#include "mpi/runtime/errors.h"
#include "mpi/runtime/exactness.h"
#include "mpi/runtime/multilevel.h"

enum {
    /* Building levels costs about as much as this many small calls, so a communicator gets them only once it has
     * made as many, or a large one. */
    CALLS_BEFORE_LEVELS = 16,
    LARGE_BYTES = 64 * 1024,
    /* From here on a call takes so long that asking all members about their memory adds little. */
    HUGE_BYTES = 4 * 1024 * 1024,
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

static struct {
    bool is_open, floats, always;
    atomic_llong calls, led_calls;
} choices;

void choices_open(bool floats, bool always) {
    histories_open();
    choices.floats = floats;
    choices.always = always;
    choices.is_open = true;
}

void choices_close(void) {
    if (!choices.is_open)
        return;
    histories_close();
    choices.is_open = false;
    if (job.rank == 0 && !job.plan)
        leader_table_report(choices.led_calls, choices.calls);
    else if (job.rank == 0)
        dprintf(STDERR_FILENO, "topomap: %lld of rank 0's %lld collective calls went through leaders\n",
                (long long)choices.led_calls, (long long)choices.calls);
}

static bool reduces(const struct collective_call *call) {
    return call->kind == REDUCE || call->kind == ALLREDUCE;
}

/* What each rank ends up holding, and 1 for a barrier. 0 for a call that is empty, mistaken or too large. */
static int bytes_of(const struct collective_call *call) {
    if (call->kind == BARRIER)
        return 1;
    int size = mpi_comm_size(call->comm);
    int64_t item_bytes = 0;
    if (call->count <= 0 || call->root < 0 || call->root >= size || !mpi_may_be(MPI_KIND_TYPE, call->type) ||
        (reduces(call) && !mpi_may_be(MPI_KIND_OP, call->op)) || pmpi.Type_size_x(call->type, &item_bytes) != 0)
        return 0;
    double bytes = (double)call->count * (double)item_bytes * (call->kind == ALLGATHER ? size : 1);
    return bytes > 0 && bytes <= INT_MAX ? (int)bytes : 0;
}

/* Leaders would meet such a mistake on some ranks and leave the others waiting. The library meets it at once. */
static bool has_faulty_buffers(const struct collective_call *call, const struct hierarchy *hierarchy) {
    if (call->kind == BARRIER)
        return false;
    bool receives = call->kind != REDUCE || call->root == hierarchy->rank;
    if (receives && !multilevel_accepts(call->received, call->count, call->type, hierarchy))
        return true;
    if (call->kind == BCAST || (receives && call->sent == mpi_abi.in_place))
        return false;
    /* Open MPI lets one item be reduced onto itself. */
    if (call->kind == ALLREDUCE && call->sent == call->received)
        return call->count > 1 || mpi_abi.family != MPI_FAMILY_OPEN_MPI;
    if (call->kind == ALLGATHER)
        return !multilevel_accepts(call->sent, call->send_count, call->send_type, hierarchy);
    return !multilevel_accepts(call->sent, call->count, call->type, hierarchy);
}

static bool all_have_memory(const struct collective_call *call, int bytes, const struct hierarchy *hierarchy) {
    int count = (int)call->count * (call->kind == ALLGATHER ? hierarchy->size : 1);
    return bytes < HUGE_BYTES || job_all_agree(call->comm, multilevel_has_memory(count, call->type, reduces(call)));
}

static struct contest *contest_for(struct history *history, enum collective kind, int bytes) {
    if (!history->contests)
        history->contests = job_allocate((size_t)COLLECTIVE_KINDS * SIZE_CLASSES, sizeof *history->contests);
    int highest_bit = 31 - __builtin_clz(bytes);
    return &history->contests[kind * SIZE_CLASSES + highest_bit / 2];
}

/* Until the trial, leaders are trusted only between locations, where the library knows nothing of the network. */
static bool leaders_are_next(struct contest *contest, const struct hierarchy *hierarchy, struct choice *choice) {
    if (contest->calls == CALLS_BEFORE_TRIAL + TRIAL_CALLS)
        return contest->leaders_won;
    if (contest->calls < CALLS_BEFORE_TRIAL) {
        contest->calls++;
        return hierarchy->has_locations;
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

static bool leaders_make(const struct collective_call *call, struct choice *choice) {
    struct history *history = choice->history;
    if (history->is_surveyed && !history->hierarchy)
        return false;
    int bytes = bytes_of(call);
    enum exactness exactness = bytes && reduces(call) ? exactness_of(call->type, call->op) : EXACT;
    if (!bytes || exactness == LIBRARY_ONLY || (exactness == MAY_ROUND && !choices.floats))
        return false;
    /* Building levels and timing them makes all members meet. A program may count on the root of a small call going
     * ahead, and under `topomap auto` nobody has vouched that it does not. */
    if (!job.plan && (call->kind == BCAST || call->kind == REDUCE) && bytes < LARGE_BYTES)
        return false;
    /* Rounding must not depend on a clock, nor on how many calls came before. */
    bool is_fixed = choices.always || exactness == MAY_ROUND;
    history->calls++;
    if (!history->is_surveyed && (is_fixed || bytes >= LARGE_BYTES || history->calls > CALLS_BEFORE_LEVELS))
        history_survey(history);
    const struct hierarchy *hierarchy = history->hierarchy;
    return hierarchy && !has_faulty_buffers(call, hierarchy) &&
           (is_fixed || leaders_are_next(contest_for(history, call->kind, bytes), hierarchy, choice)) &&
           all_have_memory(call, bytes, hierarchy);
}

struct choice choose(struct collective_call call) {
    struct choice choice = {.comm = call.comm};
    if (!choices.is_open)
        return choice;
    atomic_fetch_add_explicit(&choices.calls, 1, memory_order_relaxed);
    choice.hold = hold_handles((mpi_handle[HELD_HANDLES]){call.comm, call.type, call.send_type, call.op});
    choice.history = history_of(call.comm);
    if (!choice.history)
        return choice;
    history_enter(choice.history);
    if (leaders_make(&call, &choice)) {
        choice.hierarchy = choice.history->hierarchy;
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
    if (choice->history)
        history_leave(choice->history);
    if (choice->hierarchy)
        result = errors_raise(choice->comm, result);
    if (choice->hold)
        hold_release(choice->hold);
    return result;
}
