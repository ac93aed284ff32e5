#include "mpi/tracer/blocks.h"

struct sized_type type_cache[1 << TYPE_CACHE_BITS];

void type_cache_fill(struct sized_type *entry, mpi_handle type) {
    int64_t bytes = 0;
    /* The program's call is to meet that error, since it has another handler than this one. */
    if (mpi_may_be(MPI_KIND_TYPE, type))
        pmpi.Type_size_x(type, &bytes);
    *entry = (struct sized_type){type, bytes > 0 ? bytes : 0};
}

void type_cache_forget(mpi_handle type) {
    type_cache[cache_slot(type, TYPE_CACHE_BITS)] = (struct sized_type){0};
}

void type_cache_clear(void) {
    memset(type_cache, 0, sizeof type_cache);
}

uint64_t block_bytes(const struct blocks *blocks, int index) {
    if (!blocks)
        return 0;
    int64_t count = !blocks->counts                      ? blocks->count
                    : blocks->count_bytes == sizeof(int) ? ((const int *)blocks->counts)[index]
                                                         : ((const int64_t *)blocks->counts)[index];
    return message_bytes(count, blocks->types ? mpi_handle_at(blocks->types, index) : blocks->type);
}
