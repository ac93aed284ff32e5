/* `scarcity CASE` uses up something that the runtime would like to have. Exits with 1 if a result is wrong.
 *
 * none_left   takes all communicators, and makes sums and grids while it frees them one at a time
 * many        sums on some communicators, makes others until there are no more, and prints how many it got
 * memory      limits its address space to little more than it has, and then broadcasts a lot */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MOST = 4096, SUMMED = 40, LOCAL_UNTIL = 1900, SPARED = 4, INTS = 16 << 20, ALLOWANCE_BYTES = 40 << 20 };

static int rank, size;

static void check(int holds) {
    if (!holds)
        exit(1);
}

static void sum(MPI_Comm comm) {
    int ranks = 1;
    check(MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS && ranks == size);
}

static MPI_Comm taken[MOST];
static int count;

/* From a callback, where the runtime cannot count them. */
static int take_all(MPI_Comm comm, int key, void *value, void *extra) {
    while (count < MOST && MPI_Comm_dup(MPI_COMM_SELF, &taken[count]) == MPI_SUCCESS)
        count++;
    return MPI_SUCCESS;
}

static void none_left(void) {
    MPI_Comm unused[SPARED + 1], ring, carrier;
    int key;
    for (int i = 0; i <= SPARED; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &unused[i]);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_dup(MPI_COMM_SELF, &carrier);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, take_all, &key, NULL);
    MPI_Comm_set_attr(carrier, key, NULL);
    MPI_Comm_free(&carrier);
    take_all(MPI_COMM_NULL, key, NULL, NULL);
    check(count < MOST);
    for (int spared = 0; spared <= SPARED; spared++) {
        sum(unused[spared]);
        MPI_Comm_free(&taken[--count]);
        MPI_Cart_create(MPI_COMM_WORLD, 1, &size, (int[]){1}, 1, &ring);
        sum(ring);
        MPI_Comm_free(&ring);
    }
}

static void many(void) {
    MPI_Comm comm;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    sum(MPI_COMM_WORLD);
    while (count < MOST &&
           MPI_Comm_dup(count < SUMMED || count > LOCAL_UNTIL ? MPI_COMM_WORLD : MPI_COMM_SELF, &comm) == 0)
        if (count++ < SUMMED)
            sum(comm);
    sum(MPI_COMM_WORLD);
    if (rank == 0)
        printf("communicators %d\n", count);
}

static void memory(void) {
    int *data = calloc(INTS, sizeof *data);
    MPI_Datatype pair;
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_commit(&pair);
    MPI_Bcast(data, 1, pair, 0, MPI_COMM_WORLD);
    long pages = 0;
    check(fscanf(fopen("/proc/self/statm", "r"), "%ld", &pages) == 1);
    rlim_t limit = pages * getpagesize() + ALLOWANCE_BYTES;
    check(rank != 1 || setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}) == 0);
    data[INTS - 1] = rank + 1;
    MPI_Bcast(data, INTS / 2, pair, 0, MPI_COMM_WORLD);
    check(data[INTS - 1] == 1);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    (strcmp(argv[1], "none_left") == 0 ? none_left : strcmp(argv[1], "many") == 0 ? many : memory)();
    return MPI_Finalize();
}
