#include "mpi/renumber/relay.h"

#include <stdlib.h>

#include "mpi/abi/abi.h"
#include "mpi/renumber/waiting.h"

enum {
    MAX_NEIGHBOURS = 32,
    PIECE_BYTES = 1 << 20,
    /* A library may need several calls to make a connection, or to move a long message on. */
    TESTS_BETWEEN_NAPS = 8,
    /* The upper half of the tags that every library allows. */
    FIRST_TAG = 16384,
};

/* The children come first, in ascending order, and then the parent. */
static struct {
    int rank, size, tag;
    int neighbours[MAX_NEIGHBOURS], child_count, neighbour_count;
} tree;

static int subtree_size(int rank) {
    int span = rank ? rank & -rank : tree.size;
    return span < tree.size - rank ? span : tree.size - rank;
}

int relay_subtree_size(void) {
    return subtree_size(tree.rank);
}

void relay_prepare(int rank, int size, uint64_t call) {
    tree.rank = rank;
    tree.size = size;
    tree.tag = FIRST_TAG + (int)(call / US % FIRST_TAG);
    for (int64_t step = 1; step < subtree_size(rank); step *= 2)
        tree.neighbours[tree.child_count++] = rank + (int)step;
    tree.neighbour_count = tree.child_count;
    if (rank)
        tree.neighbours[tree.neighbour_count++] = rank & (rank - 1);
}

static int parent(void) {
    return tree.neighbours[tree.child_count];
}

static struct pace pace_from_now(void) {
    return (struct pace){monotonic_ns(), 20 * US, 5 * MS, .divisor = 8};
}

static void complete(mpi_handle *request) {
    struct pace pace = pace_from_now();
    int is_done = 0;
    for (unsigned tests = 1; pmpi.Test(request, &is_done, mpi_abi.status_ignore) == 0 && !is_done; tests++)
        if (tests % TESTS_BETWEEN_NAPS == 0)
            nap(&pace);
}

static mpi_handle start_sending(int peer, const void *bytes, size_t size) {
    mpi_handle request = 0;
    pmpi.Isend(bytes, (int)size, mpi_abi.type_byte, peer, tree.tag, mpi_abi.comm_world, &request);
    return request;
}

static size_t next_piece(size_t done, size_t size) {
    return size - done < PIECE_BYTES ? size - done : PIECE_BYTES;
}

static void send_to(int peer, const void *bytes, size_t size) {
    for (size_t done = 0; done < size; done += PIECE_BYTES) {
        mpi_handle request = start_sending(peer, (const char *)bytes + done, next_piece(done, size));
        complete(&request);
    }
}

/* With NULL it drops the bytes, so that a rank without memory still plays its part. */
static void receive_from(int peer, void *bytes, size_t size) {
    static char dropped[PIECE_BYTES];
    for (size_t done = 0; done < size; done += PIECE_BYTES) {
        mpi_handle request = 0;
        pmpi.Irecv(bytes ? (char *)bytes + done : dropped, (int)next_piece(done, size), mpi_abi.type_byte, peer,
                   tree.tag, mpi_abi.comm_world, &request);
        complete(&request);
    }
}

static bool has_greeting(void) {
    int is_there = 0;
    for (int test = 0; test < TESTS_BETWEEN_NAPS; test++)
        for (int index = 0; index < tree.neighbour_count && !is_there; index++)
            pmpi.Iprobe(tree.neighbours[index], tree.tag, mpi_abi.comm_world, &is_there, mpi_abi.status_ignore);
    return is_there;
}

bool relay_is_greeted(uint64_t within_ns) {
    for (struct pace pace = pace_from_now(); monotonic_ns() - pace.began_ns < within_ns; nap(&pace))
        if (has_greeting())
            return true;
    return has_greeting();
}

void relay_greet(void) {
    static const char greeting = 0;
    mpi_handle requests[MAX_NEIGHBOURS] = {0};
    for (int index = 0; index < tree.neighbour_count; index++)
        requests[index] = start_sending(tree.neighbours[index], &greeting, sizeof greeting);
    for (int index = 0; index < tree.neighbour_count; index++) {
        receive_from(tree.neighbours[index], NULL, sizeof greeting);
        complete(&requests[index]);
    }
}

/* The new bytes, or NULL. */
static char *parcel_grow(struct parcel *parcel, size_t size) {
    char *grown = parcel->failed ? NULL : realloc(parcel->bytes, parcel->size + size + 1);
    parcel->failed = !grown;
    if (!grown)
        return NULL;
    parcel->bytes = grown;
    parcel->size += size;
    return grown + parcel->size - size;
}

void parcel_add(struct parcel *parcel, const void *bytes, size_t size) {
    char *room = size ? parcel_grow(parcel, size) : NULL;
    if (room)
        memcpy(room, bytes, size);
}

/* A parcel goes as its size and then its bytes. A size of 0 means that it has failed. */
void relay_gather(struct parcel *parcel) {
    for (int child = 0; child < tree.child_count; child++) {
        uint64_t size = 0;
        receive_from(tree.neighbours[child], &size, sizeof size);
        parcel->failed |= size == 0;
        receive_from(tree.neighbours[child], parcel_grow(parcel, size), size);
    }
    if (tree.rank) {
        uint64_t size = parcel->failed ? 0 : parcel->size;
        send_to(parent(), &size, sizeof size);
        send_to(parent(), parcel->bytes, size);
    }
}

int relay_broadcast(int word) {
    if (tree.rank)
        receive_from(parent(), &word, sizeof word);
    for (int child = tree.child_count - 1; child >= 0; child--)
        send_to(tree.neighbours[child], &word, sizeof word);
    return word;
}

void relay_scatter(int32_t *values) {
    if (tree.rank)
        receive_from(parent(), values, relay_subtree_size() * sizeof *values);
    for (int child = tree.child_count - 1; child >= 0; child--) {
        int first = tree.neighbours[child];
        send_to(first, values + (first - tree.rank), subtree_size(first) * sizeof *values);
    }
}
