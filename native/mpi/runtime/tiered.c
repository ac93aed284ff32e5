#include "mpi/runtime/tiered.h"

#include <stdlib.h>

/* The tiers in which data goes to a leader and comes back: all but the one that spans the communicator. */
static int lower_tiers(const struct hierarchy *hierarchy) {
    return hierarchy->tier_count - hierarchy->reaches_top;
}

static const struct tier *last_tier(const struct hierarchy *hierarchy) {
    return &hierarchy->tiers[hierarchy->tier_count - 1];
}

static int spread_down(void *buffer, int count, mpi_handle type, const struct hierarchy *hierarchy) {
    int error = 0;
    for (int i = lower_tiers(hierarchy) - 1; i >= 0 && !error; i--)
        error = pmpi.Bcast(buffer, count, type, 0, hierarchy->tiers[i].comm);
    return error;
}

int tiered_barrier(const struct hierarchy *hierarchy) {
    int error = 0;
    for (int i = 0; i < hierarchy->tier_count && !error; i++)
        error = pmpi.Barrier(hierarchy->tiers[i].comm);
    /* A broadcast of nothing need not wait for its root. */
    char token = 0;
    return error ? error : spread_down(&token, 1, mpi_abi.type_byte, hierarchy);
}

/* The root has none, which is written as a tier that does not exist. */
static struct source source_of(int root, const struct hierarchy *hierarchy) {
    return root == hierarchy->rank ? (struct source){.tier = MAX_TIERS} : hierarchy->sources[root];
}

int tiered_bcast(void *buffer, int count, mpi_handle type, int root, const struct hierarchy *hierarchy) {
    struct source source = source_of(root, hierarchy);
    int error = 0;
    if (root != hierarchy->rank)
        error = pmpi.Bcast(buffer, count, type, source.position, hierarchy->tiers[source.tier].comm);
    /* The data with the longest way to go leaves first. */
    for (int i = hierarchy->tier_count - 1; i >= 0 && !error; i--)
        if (i != source.tier)
            error = pmpi.Bcast(buffer, count, type, hierarchy->tiers[i].position, hierarchy->tiers[i].comm);
    return error;
}

static void *allocate_items(int count, mpi_handle type) {
    int64_t start = 0;
    int64_t extent = 0;
    int64_t data_bytes = 0;
    pmpi.Type_get_extent_x(type, &start, &extent);
    pmpi.Type_get_true_extent_x(type, &start, &data_bytes);
    /* An operation of the program's own may copy whole structs, padding included. */
    return malloc((count - 1) * extent + (data_bytes > extent ? data_bytes : extent));
}

/* MPICH 4.0 crashes when a root other than 0 reduces more than 2 KiB in place, so there the input is a copy. */
static int reduce_to_self(const void *sent, void *total, int count, mpi_handle type, mpi_handle op,
                          const struct tier *tier) {
    int self = tier->position;
    if (sent != mpi_abi.in_place || self == 0 || mpi_abi.family == MPI_FAMILY_OPEN_MPI)
        return pmpi.Reduce(sent, total, count, type, op, self, tier->comm);
    void *copy = allocate_items(count, type);
    if (!copy)
        return mpi_abi.err_no_mem;
    int error =
        pmpi.Sendrecv(total, count, type, self, 0, copy, count, type, self, 0, tier->comm, mpi_abi.status_ignore);
    if (!error)
        error = pmpi.Reduce(copy, total, count, type, op, self, tier->comm);
    free(copy);
    return error;
}

/* A broadcast backwards. */
int tiered_reduce(const void *sent, void *received, int count, mpi_handle type, mpi_handle op, int root,
                  const struct hierarchy *hierarchy) {
    struct source source = source_of(root, hierarchy);
    bool is_root = root == hierarchy->rank;
    void *scratch = NULL;
    void *total = received;
    if (!is_root && hierarchy->tier_count > 1) {
        total = scratch = allocate_items(count, type);
        if (!scratch)
            return mpi_abi.err_no_mem;
    }
    int error = 0;
    for (int i = 0; i < hierarchy->tier_count && !error; i++) {
        if (i == source.tier)
            continue;
        error = reduce_to_self(sent, total, count, type, op, &hierarchy->tiers[i]);
        sent = mpi_abi.in_place;
    }
    if (!is_root && !error)
        error = pmpi.Reduce(scratch ? total : sent, NULL, count, type, op, source.position,
                            hierarchy->tiers[source.tier].comm);
    free(scratch);
    return error;
}

int tiered_allreduce(const void *sent, void *received, int count, mpi_handle type, mpi_handle op,
                     const struct hierarchy *hierarchy) {
    int error = 0;
    for (int i = 0; i < lower_tiers(hierarchy) && !error; i++) {
        const struct tier *tier = &hierarchy->tiers[i];
        if (tier->position == 0)
            error = pmpi.Reduce(sent, received, count, type, op, 0, tier->comm);
        else
            error = pmpi.Reduce(sent == mpi_abi.in_place ? received : sent, NULL, count, type, op, 0, tier->comm);
        sent = mpi_abi.in_place;
    }
    if (hierarchy->reaches_top && !error)
        error = pmpi.Allreduce(sent, received, count, type, op, last_tier(hierarchy)->comm);
    return error ? error : spread_down(received, count, type, hierarchy);
}

/* Blocks lie packed in the hierarchy's order, so those that one member speaks for are one stretch of bytes. */
static int gather_tier(const struct tier *tier, bool to_all, char *blocks, int block_bytes) {
    if (!to_all && tier->position != 0)
        return pmpi.Gatherv(blocks, tier->spans[tier->position] * block_bytes, mpi_abi.type_byte, NULL, NULL, NULL,
                            mpi_abi.type_byte, 0, tier->comm);
    int *bytes = job_allocate(2 * (size_t)tier->size, sizeof *bytes);
    int *starts = bytes + tier->size;
    for (int i = 0, start = 0; i < tier->size; start += bytes[i++]) {
        bytes[i] = tier->spans[i] * block_bytes;
        starts[i] = start;
    }
    mpi_handle byte = mpi_abi.type_byte;
    int error = to_all ? pmpi.Allgatherv(mpi_abi.in_place, 0, byte, blocks, bytes, starts, byte, tier->comm)
                       : pmpi.Gatherv(mpi_abi.in_place, 0, byte, blocks, bytes, starts, byte, 0, tier->comm);
    free(bytes);
    return error;
}

int tiered_allgather(const void *sent, int send_count, mpi_handle send_type, void *received, int count, mpi_handle type,
                     const struct hierarchy *hierarchy) {
    int64_t item_bytes = 0;
    int64_t lower_bound = 0;
    int64_t extent = 0;
    pmpi.Type_size_x(type, &item_bytes);
    pmpi.Type_get_extent_x(type, &lower_bound, &extent);
    int block_bytes = (int)(count * item_bytes);
    int64_t stride = count * extent;
    if (sent == mpi_abi.in_place) {
        sent = (char *)received + hierarchy->rank * stride;
        send_count = count;
        send_type = type;
    }

    const struct tier *last = last_tier(hierarchy);
    int held_bytes = block_bytes * (hierarchy->reaches_top ? hierarchy->size : last->spans[last->position]);
    char *blocks = malloc(held_bytes);
    if (!blocks)
        return mpi_abi.err_no_mem;
    char *own = blocks + (hierarchy->reaches_top ? hierarchy->place * block_bytes : 0);
    int offset = 0;
    int error = pmpi.Pack(sent, send_count, send_type, own, block_bytes, &offset, last->comm);
    for (int i = 0; i < lower_tiers(hierarchy) && !error; i++)
        error = gather_tier(&hierarchy->tiers[i], false, own, block_bytes);
    if (hierarchy->reaches_top && !error) {
        error = gather_tier(last, true, blocks, block_bytes);
        offset = 0;
        for (int i = 0; i < hierarchy->size && !error; i++)
            error = pmpi.Unpack(blocks, held_bytes, &offset, (char *)received + hierarchy->order[i] * stride, count,
                                type, last->comm);
    }
    free(blocks);
    return error ? error : spread_down(received, count * hierarchy->size, type, hierarchy);
}
