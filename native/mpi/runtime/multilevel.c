#include "mpi/runtime/multilevel.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "mpi/runtime/errors.h"
#include "mpi/runtime/exactness.h"

/* Libraries send smaller messages without asking first, so their own exchange uses both directions at once. */
enum { SWAP_BYTES = 4096 };

/* The levels in which data goes to a leader and comes back: all but the one that spans the communicator. */
static int lower_levels(const struct hierarchy *hierarchy) {
    return hierarchy->level_count - hierarchy->reaches_top;
}

static const struct level *last_level(const struct hierarchy *hierarchy) {
    return &hierarchy->levels[hierarchy->level_count - 1];
}

static int spread_down(void *buffer, int count, mpi_handle type, const struct hierarchy *hierarchy) {
    int error = 0;
    for (int i = lower_levels(hierarchy) - 1; i >= 0 && !error; i--)
        // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): there are never more than MAX_LEVELS.
        error = pmpi.Bcast(buffer, count, type, 0, hierarchy->levels[i].comm);
    return error;
}

int multilevel_barrier(const struct hierarchy *hierarchy) {
    int error = 0;
    for (int i = 0; i < hierarchy->level_count && !error; i++)
        error = pmpi.Barrier(hierarchy->levels[i].comm);
    /* A broadcast of nothing need not wait for its root. */
    char token = 0;
    return error ? error : spread_down(&token, 1, mpi_abi.type_byte, hierarchy);
}

/* The root has none, which is written as a level that does not exist. */
static struct source source_of(int root, const struct hierarchy *hierarchy) {
    return root == hierarchy->rank ? (struct source){.level = MAX_LEVELS} : hierarchy->sources[root];
}

static int64_t span_of_items(int count, mpi_handle type) {
    int64_t start = 0;
    int64_t extent = 0;
    int64_t data_bytes = 0;
    pmpi.Type_get_extent_x(type, &start, &extent);
    pmpi.Type_get_true_extent_x(type, &start, &data_bytes);
    /* An operation of the program's own may copy whole structs, padding included. */
    return (count - 1) * extent + (data_bytes > extent ? data_bytes : extent);
}

static void *allocate_items(int count, mpi_handle type) {
    return malloc(span_of_items(count, type));
}

/* Through the library, which knows the types and reaches a GPU's memory. MPICH 4.0's MPI_Pack refuses MPI_BOTTOM. */
static int convert_items(const void *from, int from_count, mpi_handle from_type, void *to, int to_count,
                         mpi_handle to_type, const struct level *level) {
    int self = level->position;
    return pmpi.Sendrecv(from, from_count, from_type, self, 0, to, to_count, to_type, self, 0, level->comm,
                         mpi_abi.status_ignore);
}

static int copy_items(const void *from, void *to, int count, mpi_handle type, const struct level *level) {
    return convert_items(from, count, type, to, count, type, level);
}

static int size_in_bytes(int count, mpi_handle type) {
    int64_t item_bytes = 0;
    pmpi.Type_size_x(type, &item_bytes);
    return (int)(count * item_bytes);
}

/* Only a predefined type is made of nothing. The ordinary query refuses a type that was made with large counts. */
static bool is_predefined(mpi_handle type) {
    int combiner = 0;
    if (pmpi.Type_get_envelope_c) {
        int64_t parts[4] = {0};
        pmpi.Type_get_envelope_c(type, &parts[0], &parts[1], &parts[2], &parts[3], &combiner);
        return !(parts[0] || parts[1] || parts[2] || parts[3]);
    }
    int parts[3] = {0};
    pmpi.Type_get_envelope(type, &parts[0], &parts[1], &parts[2], &combiner);
    return !(parts[0] || parts[1] || parts[2]);
}

/* Whether items lie in memory as they do in a message. A derived type without gaps may still be out of order.
 *
 * Broadcasts carry bytes, because ranks may describe the same data with different types. Open MPI cuts a broadcast
 * into pieces by each rank's own type, and then delivers wrong data. */
static bool is_packed(mpi_handle type) {
    int64_t lower_bound = 0;
    int64_t extent = 0;
    pmpi.Type_get_extent_x(type, &lower_bound, &extent);
    return extent == size_in_bytes(1, type) && is_predefined(type);
}

bool multilevel_accepts(const void *buffer, int64_t count, mpi_handle type, const struct hierarchy *hierarchy) {
    return buffer != mpi_abi.in_place && count == (int)count &&
           !errors_take(pmpi.Send(buffer, (int)count, type, mpi_abi.proc_null, 0, hierarchy->levels->comm));
}

bool multilevel_has_memory(int count, mpi_handle type, bool reduces) {
    size_t bytes = 2 * (size_t)(reduces ? span_of_items(count, type) : size_in_bytes(count, type));
    void *trial = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return trial != MAP_FAILED && munmap(trial, bytes) == 0;
}

static int bcast_bytes(void *buffer, int bytes, int root, const struct hierarchy *hierarchy) {
    struct source source = source_of(root, hierarchy);
    const struct level *levels = hierarchy->levels;
    int error = 0;
    if (root != hierarchy->rank)
        error = pmpi.Bcast(buffer, bytes, mpi_abi.type_byte, source.position, levels[source.level].comm);
    /* The data with the longest way to go leaves first. */
    for (int i = hierarchy->level_count - 1; i >= 0 && !error; i--)
        if (i != source.level)
            error = pmpi.Bcast(buffer, bytes, mpi_abi.type_byte, levels[i].position, levels[i].comm);
    return error;
}

int multilevel_bcast(void *buffer, int count, mpi_handle type, int root, const struct hierarchy *hierarchy) {
    int bytes = size_in_bytes(count, type);
    if (is_packed(type))
        return bcast_bytes(buffer, bytes, root, hierarchy);
    void *packed = malloc(bytes);
    if (!packed)
        return mpi_abi.err_no_mem;
    bool is_root = root == hierarchy->rank;
    int error = is_root ? convert_items(buffer, count, type, packed, bytes, mpi_abi.type_byte, hierarchy->levels) : 0;
    if (!error)
        error = bcast_bytes(packed, bytes, root, hierarchy);
    if (!error && !is_root)
        error = convert_items(packed, bytes, mpi_abi.type_byte, buffer, count, type, hierarchy->levels);
    free(packed);
    return error;
}

/* In a level of two. The send is posted first: otherwise one side's reply to the other's request to send queues behind
 * its own data, and a link that could carry both ways at once carries them in turn. */
static int swap_items(const void *sent, int send_count, void *received, int count, mpi_handle type,
                      const struct level *level) {
    int other = 1 - level->position;
    mpi_handle request = 0;
    int error = pmpi.Isend(sent, send_count, type, other, 0, level->comm, &request);
    if (error || !request)
        return error;
    error = pmpi.Recv(received, count, type, other, 0, level->comm, mpi_abi.status_ignore);
    int send_error = pmpi.Wait(&request, mpi_abi.status_ignore);
    return error ? error : send_error;
}

/* MPICH 4.0 crashes when a root other than 0 reduces more than 2 KiB in place, so there the input is a copy. */
static int reduce_to_self(const void *sent, void *total, int count, mpi_handle type, mpi_handle op,
                          const struct level *level) {
    int self = level->position;
    if (sent != mpi_abi.in_place || self == 0 || mpi_abi.family == MPI_FAMILY_OPEN_MPI)
        return errors_take(pmpi.Reduce(sent, total, count, type, op, self, level->comm));
    void *copy = allocate_items(count, type);
    if (!copy)
        return mpi_abi.err_no_mem;
    int error = copy_items(total, copy, count, type, level);
    if (!error)
        error = errors_take(pmpi.Reduce(copy, total, count, type, op, self, level->comm));
    free(copy);
    return error;
}

/* A broadcast backwards. */
int multilevel_reduce(const void *sent, void *received, int count, mpi_handle type, mpi_handle op, int root,
                      const struct hierarchy *hierarchy) {
    struct source source = source_of(root, hierarchy);
    bool is_root = root == hierarchy->rank;
    void *scratch = NULL;
    void *total = received;
    if (!is_root && hierarchy->level_count > 1) {
        total = scratch = allocate_items(count, type);
        if (!scratch)
            return mpi_abi.err_no_mem;
    }
    int error = 0;
    for (int i = 0; i < hierarchy->level_count && !error; i++) {
        if (i == source.level)
            continue;
        error = reduce_to_self(sent, total, count, type, op, &hierarchy->levels[i]);
        sent = mpi_abi.in_place;
    }
    if (!is_root && !error)
        error = errors_take(pmpi.Reduce(scratch ? total : sent, NULL, count, type, op, source.position,
                                        hierarchy->levels[source.level].comm));
    free(scratch);
    return error;
}

/* Both sides combine the operands in one order, and so get the same bits. */
static int allreduce_pair(const void *sent, void *received, int count, mpi_handle type, mpi_handle op,
                          const struct level *level) {
    void *operands[2] = {allocate_items(count, type), allocate_items(count, type)};
    void *own = operands[level->position];
    int error = operands[0] && operands[1] ? 0 : mpi_abi.err_no_mem;
    if (!error)
        error = copy_items(sent == mpi_abi.in_place ? received : sent, own, count, type, level);
    if (!error)
        error = swap_items(own, count, operands[1 - level->position], count, type, level);
    if (!error)
        error = pmpi.Reduce_local(operands[0], operands[1], count, type, op);
    if (!error)
        error = copy_items(operands[1], received, count, type, level);
    free(operands[0]);
    free(operands[1]);
    return error;
}

/* MPI_Reduce_local has no communicator, so its verdict on an operation that does not suit the type would be fatal.
 * Both sides must decide alike whether to ask, so only predefined handles are compared: others may be reused. */
static int prove_operation(mpi_handle type, mpi_handle op, struct hierarchy *hierarchy) {
    type &= mpi_abi.handle_mask;
    op &= mpi_abi.handle_mask;
    if (!is_predefined_op(op) || (type == hierarchy->proven_type && op == hierarchy->proven_op))
        return 0;
    char unused[2] = {0};
    int error = errors_take(pmpi.Reduce(&unused[0], &unused[1], 0, type, op, 0, last_level(hierarchy)->comm));
    hierarchy->proven_type = !error && is_predefined(type) ? type : 0;
    hierarchy->proven_op = op;
    return error;
}

static int allreduce_top(const void *sent, void *received, int count, mpi_handle type, mpi_handle op,
                         struct hierarchy *hierarchy) {
    const struct level *level = last_level(hierarchy);
    if (level->size != 2 || size_in_bytes(count, type) < SWAP_BYTES)
        return errors_take(pmpi.Allreduce(sent, received, count, type, op, level->comm));
    int error = prove_operation(type, op, hierarchy);
    return error ? error : allreduce_pair(sent, received, count, type, op, level);
}

int multilevel_allreduce(const void *sent, void *received, int count, mpi_handle type, mpi_handle op,
                         struct hierarchy *hierarchy) {
    sent = sent == received ? mpi_abi.in_place : sent;
    int error = 0;
    for (int i = 0; i < lower_levels(hierarchy) && !error; i++) {
        const struct level *level = &hierarchy->levels[i];
        if (level->position == 0)
            error = errors_take(pmpi.Reduce(sent, received, count, type, op, 0, level->comm));
        else
            error = errors_take(
                pmpi.Reduce(sent == mpi_abi.in_place ? received : sent, NULL, count, type, op, 0, level->comm));
        sent = mpi_abi.in_place;
    }
    if (hierarchy->reaches_top && !error)
        error = allreduce_top(sent, received, count, type, op, hierarchy);
    return error ? error : spread_down(received, count, type, hierarchy);
}

/* Blocks lie packed in the hierarchy's order, so those that one member speaks for are one stretch of bytes. */
static int gather_level(const struct level *level, bool to_all, char *blocks, int block_bytes) {
    if (!to_all && level->position != 0)
        return pmpi.Gatherv(blocks, level->spans[level->position] * block_bytes, mpi_abi.type_byte, NULL, NULL, NULL,
                            mpi_abi.type_byte, 0, level->comm);
    if (to_all && level->size == 2) {
        char *start[2] = {blocks, blocks + level->spans[0] * block_bytes};
        int self = level->position;
        return swap_items(start[self], level->spans[self] * block_bytes, start[1 - self],
                          level->spans[1 - self] * block_bytes, mpi_abi.type_byte, level);
    }
    int *bytes = job_allocate(2 * (size_t)level->size, sizeof *bytes);
    int *starts = bytes + level->size;
    for (int i = 0, start = 0; i < level->size; start += bytes[i++]) {
        bytes[i] = level->spans[i] * block_bytes;
        starts[i] = start;
    }
    mpi_handle byte = mpi_abi.type_byte;
    int error = to_all ? pmpi.Allgatherv(mpi_abi.in_place, 0, byte, blocks, bytes, starts, byte, level->comm)
                       : pmpi.Gatherv(mpi_abi.in_place, 0, byte, blocks, bytes, starts, byte, 0, level->comm);
    free(bytes);
    return error;
}

/* Leaves every rank's block in `packed`, in the order of ranks. */
static int allgather_bytes(const void *sent, int send_count, mpi_handle send_type, char *packed, int block_bytes,
                           const struct hierarchy *hierarchy) {
    const struct level *last = last_level(hierarchy);
    int held_bytes = block_bytes * (hierarchy->reaches_top ? hierarchy->size : last->spans[last->position]);
    char *blocks = malloc(held_bytes);
    if (!blocks)
        return mpi_abi.err_no_mem;
    char *own = blocks + (hierarchy->reaches_top ? hierarchy->place * block_bytes : 0);
    /* A block that is too long is this rank's error alone, and the others are waiting. */
    int own_error = convert_items(sent, send_count, send_type, own, block_bytes, mpi_abi.type_byte, last);
    int error = 0;
    for (int i = 0; i < lower_levels(hierarchy) && !error; i++)
        error = gather_level(&hierarchy->levels[i], false, own, block_bytes);
    if (hierarchy->reaches_top && !error) {
        error = gather_level(last, true, blocks, block_bytes);
        for (int i = 0; i < hierarchy->size && !error; i++)
            error = copy_items(blocks + i * block_bytes, packed + hierarchy->order[i] * block_bytes, block_bytes,
                               mpi_abi.type_byte, last);
    }
    free(blocks);
    error = error ? error : spread_down(packed, block_bytes * hierarchy->size, mpi_abi.type_byte, hierarchy);
    return own_error ? own_error : error;
}

int multilevel_allgather(const void *sent, int send_count, mpi_handle send_type, void *received, int count,
                         mpi_handle type, const struct hierarchy *hierarchy) {
    if (sent == mpi_abi.in_place) {
        int64_t lower_bound = 0;
        int64_t extent = 0;
        pmpi.Type_get_extent_x(type, &lower_bound, &extent);
        sent = (char *)received + extent * count * hierarchy->rank;
        send_count = count;
        send_type = type;
    }
    int block_bytes = size_in_bytes(count, type);
    if (is_packed(type))
        return allgather_bytes(sent, send_count, send_type, received, block_bytes, hierarchy);
    int bytes = block_bytes * hierarchy->size;
    char *packed = malloc(bytes);
    if (!packed)
        return mpi_abi.err_no_mem;
    int error = allgather_bytes(sent, send_count, send_type, packed, block_bytes, hierarchy);
    if (!error)
        error =
            convert_items(packed, bytes, mpi_abi.type_byte, received, count * hierarchy->size, type, hierarchy->levels);
    free(packed);
    return error;
}
