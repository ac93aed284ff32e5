/* What rank 0's runtime makes of its environment and plan, up to the tree that it would give the matcher. */
#include "mpi/runtime/matching.c"
#include "planned_rank.h"

enum { RANKS = 6, WORLD = 1 };

/* The library's part: one intracommunicator, whose other ranks agree to everything. */
struct mpi_constants mpi_abi = {.handle_mask = UINTPTR_MAX, .comm_world = WORLD};

static int agree(const void *sent, void *received, int count, mpi_handle type, mpi_handle op, mpi_handle comm) {
    return 0;
}

struct mpi_functions pmpi = {.Allreduce = agree};

bool mpi_is_spawned(void) {
    return false;
}

int mpi_comm_rank(mpi_handle comm) {
    return 0;
}

int mpi_comm_size(mpi_handle comm) {
    return RANKS;
}

bool mpi_is_inter(mpi_handle comm) {
    return false;
}

void warn_once(const char *topic, const char *format, ...) {}

static void check_tree(const struct member *members) {
    struct machine machine = machine_of(members, RANKS);
    bool has_child[2 * RANKS] = {false};
    assert(machine.vertices < 2 * RANKS && machine.parent[0] == -1);
    for (int vertex = 1; vertex < machine.vertices; vertex++) {
        assert(0 <= machine.parent[vertex] && machine.parent[vertex] < vertex);
        has_child[machine.parent[vertex]] = true;
    }
    int leaves = 0;
    for (int vertex = 0; vertex < machine.vertices; vertex++) {
        assert(machine.per_byte[vertex] >= 0);
        leaves += !has_child[vertex];
    }
    assert(leaves == RANKS);
    machine_free(&machine);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    become_planned_rank(data, size);
    if (!job_open())
        return 0;
    struct member *members = members_of(WORLD);
    if (members)
        check_tree(members);
    free(members);
    job_close();
    return 0;
}
