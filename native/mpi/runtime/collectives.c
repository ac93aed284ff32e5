/* Takes over the blocking collectives that leaders can speed up. */
#include "mpi/interposer/interposer.h"
#include "mpi/runtime/choice.h"
#include "mpi/runtime/hooks.h"
#include "mpi/runtime/multilevel.h"

static int barrier(const struct mpi_functions *next, mpi_handle comm) {
    struct choice choice = choose((struct collective_call){.kind = BARRIER, .comm = comm});
    return conclude(&choice, choice.hierarchy ? multilevel_barrier(choice.hierarchy) : next->Barrier(comm));
}

/* One rank may call the ordinary form of a collective while another calls its large-count form. */
#define DEFINE_FORMS(suffix, count_type)                                                                               \
    static int bcast##suffix(const struct mpi_functions *next, void *buffer, count_type count, mpi_handle type,        \
                             int root, mpi_handle comm) {                                                              \
        struct choice choice =                                                                                         \
            choose((struct collective_call){BCAST, comm, count, type, .root = root, .received = buffer});              \
        return conclude(&choice, choice.hierarchy ? multilevel_bcast(buffer, count, type, root, choice.hierarchy)      \
                                                  : next->Bcast##suffix(buffer, count, type, root, comm));             \
    }                                                                                                                  \
                                                                                                                       \
    static int reduce##suffix(const struct mpi_functions *next, const void *sent, void *received, count_type count,    \
                              mpi_handle type, mpi_handle op, int root, mpi_handle comm) {                             \
        struct choice choice =                                                                                         \
            choose((struct collective_call){REDUCE, comm, count, type, op, root, sent, .received = received});         \
        if (choice.hierarchy)                                                                                          \
            return conclude(&choice, multilevel_reduce(sent, received, count, type, op, root, choice.hierarchy));      \
        return conclude(&choice, next->Reduce##suffix(sent, received, count, type, op, root, comm));                   \
    }                                                                                                                  \
                                                                                                                       \
    static int allreduce##suffix(const struct mpi_functions *next, const void *sent, void *received, count_type count, \
                                 mpi_handle type, mpi_handle op, mpi_handle comm) {                                    \
        struct choice choice =                                                                                         \
            choose((struct collective_call){ALLREDUCE, comm, count, type, op, .sent = sent, .received = received});    \
        if (choice.hierarchy)                                                                                          \
            return conclude(&choice, multilevel_allreduce(sent, received, count, type, op, choice.hierarchy));         \
        return conclude(&choice, next->Allreduce##suffix(sent, received, count, type, op, comm));                      \
    }                                                                                                                  \
                                                                                                                       \
    static int allgather##suffix(const struct mpi_functions *next, const void *sent, count_type send_count,            \
                                 mpi_handle send_type, void *received, count_type count, mpi_handle type,              \
                                 mpi_handle comm) {                                                                    \
        struct choice choice =                                                                                         \
            choose((struct collective_call){ALLGATHER, comm, count, type, .sent = sent, .received = received,          \
                                            .send_count = send_count, .send_type = send_type});                        \
        if (choice.hierarchy)                                                                                          \
            return conclude(                                                                                           \
                &choice, multilevel_allgather(sent, send_count, send_type, received, count, type, choice.hierarchy));  \
        return conclude(&choice, next->Allgather##suffix(sent, send_count, send_type, received, count, type, comm));   \
    }

DEFINE_FORMS(, int)
DEFINE_FORMS(_c, int64_t)

void collectives_install(void) {
    holds_install();
    mpi_overrides.Barrier = barrier;
    mpi_overrides.Bcast = bcast;
    mpi_overrides.Bcast_c = bcast_c;
    mpi_overrides.Reduce = reduce;
    mpi_overrides.Reduce_c = reduce_c;
    mpi_overrides.Allreduce = allreduce;
    mpi_overrides.Allreduce_c = allreduce_c;
    mpi_overrides.Allgather = allgather;
    mpi_overrides.Allgather_c = allgather_c;
}
