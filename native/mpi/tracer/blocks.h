/* The sizes in an MPI call's arguments. */
#pragma once

#include "mpi/abi/abi.h"
#include "mpi/tracer/recorder.h"

/* One block for each peer. Where an array is NULL, the single value holds for all. */
struct blocks {
    int64_t count;
    const void *counts;
    int count_bytes;
    mpi_handle type;
    const void *types;
};

#define NOTHING ((const struct blocks *)NULL)
#define ALIKE(n, of) (&(const struct blocks){.count = (n), .type = (of)})
#define VARYING(ns, of) (&(const struct blocks){.counts = (ns), .count_bytes = sizeof *(ns), .type = (of)})
#define TYPED(ns, of) (&(const struct blocks){.counts = (ns), .count_bytes = sizeof *(ns), .types = (of)})

/* With MPI_NO_OP a one-sided call sends no operand, and its arguments for one mean nothing. */
#define OPERAND(op, n, of) (((op) & mpi_abi.handle_mask) == mpi_abi.op_no_op ? NOTHING : ALIKE(n, of))

uint64_t block_bytes(const struct blocks *blocks, int index);

/* Asking the library for a type's size costs as much as all the rest of counting a message. */
enum { TYPE_CACHE_BITS = 8 };

struct sized_type {
    mpi_handle type;
    uint64_t bytes;
};

extern struct sized_type type_cache[1 << TYPE_CACHE_BITS] __attribute__((visibility("hidden")));

static inline size_t cache_slot(uint64_t key, int bits) {
    return (key * 0x9e3779b97f4a7c15U) >> (64 - bits);
}

void type_cache_fill(struct sized_type *entry, mpi_handle type);
void type_cache_forget(mpi_handle type);
void type_cache_clear(void);

static inline uint64_t message_bytes(int64_t count, mpi_handle type) {
    /* With no elements, the type need not be valid. */
    if (count <= 0)
        return 0;
    type &= mpi_abi.handle_mask;
    struct sized_type *entry = &type_cache[cache_slot(type, TYPE_CACHE_BITS)];
    if (UNLIKELY(entry->type != type))
        type_cache_fill(entry, type);
    return count * entry->bytes;
}
