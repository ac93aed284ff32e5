/* Compares each blocking collective with its non-blocking form, which is always the library's own.
 * Rank 0 prints "checked N" with the number of its blocking calls that leaders could have made. Exits with 1 at the
 * first difference. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INTS = 16384, LARGE = 1500, MODULUS = 10007, FRAGMENT_INTS = 5 };

static int sent[INTS], ours[INTS], theirs[INTS];
static int world_rank, checked;
static MPI_Request request;

/* Gaps in a type are filled too, so that a write into one shows. */
static void prepare(void) {
    static int round;
    round++;
    for (int i = 0; i < INTS; i++) {
        sent[i] = (i * 31 + world_rank * 977 + round) % MODULUS;
        ours[i] = theirs[i] = (i * 7 + world_rank * 131 + round) % MODULUS;
    }
}

static void compare(const char *what, int root, int could_be_led) {
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    checked += could_be_led;
    if (memcmp(ours, theirs, sizeof ours) != 0) {
        printf("%s with root %d differs on world rank %d\n", what, root, world_rank);
        exit(1);
    }
}

/* Composes maps x -> ax + b, which is associative and not commutative. */
static void compose(void *first, void *second, int *count, MPI_Datatype *type) {
    int *a = first, *b = second;
    for (int i = 0; i < *count; i++, a += 2, b += 2) {
        b[1] = (a[0] * b[1] + a[1]) % MODULUS;
        b[0] = a[0] * b[0] % MODULUS;
    }
}

/* An item of `fragments` is ints 1 and 3 of five, and one of `summands` is ints 0 and 2. */
static MPI_Datatype fragments, summands;
static MPI_Op composition, derived_sum;

static void add_summands(void *first, void *second, int *count, MPI_Datatype *type) {
    int *a = first, *b = second;
    for (int i = 0; i < *count; i++, a += FRAGMENT_INTS, b += FRAGMENT_INTS) {
        b[0] += a[0];
        b[2] += a[2];
    }
}

static void reduce(const char *what, int count, MPI_Datatype type, MPI_Op op, int in_place, int root, MPI_Comm comm) {
    int rank;
    MPI_Comm_rank(comm, &rank);
    prepare();
    /* MPICH 4.0's own reduction can crash in place, so the reference never is. */
    if (in_place && rank == root) {
        memcpy(ours, sent, sizeof sent);
        memcpy(theirs, sent, sizeof sent);
    }
    MPI_Reduce(in_place && rank == root ? MPI_IN_PLACE : sent, rank == root ? ours : NULL, count, type, op, root, comm);
    MPI_Ireduce(sent, theirs, count, type, op, root, comm, &request);
    compare(what, root, op != composition);
}

static void allreduce(const char *what, int count, MPI_Datatype type, MPI_Op op, int in_place, MPI_Comm comm) {
    prepare();
    MPI_Allreduce(in_place ? MPI_IN_PLACE : sent, ours, count, type, op, comm);
    MPI_Iallreduce(in_place ? MPI_IN_PLACE : sent, theirs, count, type, op, comm, &request);
    compare(what, -1, op != composition);
}

static void check_rooted(MPI_Comm comm, int root) {
    int rank;
    MPI_Comm_rank(comm, &rank);
    /* The same ints, as different types on different ranks. */
    int count = rank % 2 ? 10 : 20;
    MPI_Datatype type = rank % 2 ? fragments : MPI_INT;
    prepare();
    MPI_Bcast(ours, count, type, root, comm);
    MPI_Ibcast(theirs, count, type, root, comm, &request);
    compare("broadcast", root, 1);
    reduce("sum", LARGE, MPI_INT, MPI_SUM, 0, root, comm);
    reduce("maxloc in place", LARGE, MPI_2INT, MPI_MAXLOC, 1, root, comm);
    reduce("derived sum", 9, summands, derived_sum, root % 2, root, comm);
    reduce("composition", 4, MPI_2INT, composition, 0, root, comm);
}

static void check_rootless(MPI_Comm comm, int in_place) {
    allreduce("sum", LARGE, MPI_INT, MPI_SUM, in_place, comm);
    allreduce("xor", 1, MPI_UINT64_T, MPI_BXOR, in_place, comm);
    allreduce("derived sum", LARGE, summands, derived_sum, in_place, comm);
    allreduce("composition", 4, MPI_2INT, composition, in_place, comm);
    prepare();
    MPI_Allgather(in_place ? MPI_IN_PLACE : sent, 6, MPI_INT, ours, 3, fragments, comm);
    MPI_Iallgather(in_place ? MPI_IN_PLACE : sent, 6, MPI_INT, theirs, 3, fragments, comm, &request);
    compare("allgather", -1, 1);
}

static MPI_Datatype int_at(const int *place) {
    MPI_Aint address;
    MPI_Datatype type;
    MPI_Get_address(place, &address);
    MPI_Type_create_hindexed_block(1, 1, &address, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

static void check_absolute_addresses(void) {
    prepare();
    MPI_Allgather(MPI_BOTTOM, 1, int_at(sent), MPI_BOTTOM, 1, int_at(ours), MPI_COMM_WORLD);
    MPI_Iallgather(sent, 1, MPI_INT, theirs, 1, MPI_INT, MPI_COMM_WORLD, &request);
    compare("allgather at MPI_BOTTOM", -1, 1);
}

static void check(MPI_Comm comm) {
    int size;
    MPI_Comm_size(comm, &size);
    for (int root = 0; root < size; root++)
        check_rooted(comm, root);
    check_rootless(comm, 0);
    check_rootless(comm, 1);
}

static void check_what_is_left_to_the_library(MPI_Comm half) {
    MPI_Comm between;
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, world_rank < 3 ? 3 : 0, 0, &between);
    prepare();
    MPI_Allreduce(sent, ours, 5, MPI_INT, MPI_SUM, between);
    MPI_Iallreduce(sent, theirs, 5, MPI_INT, MPI_SUM, between, &request);
    compare("allreduce between groups", -1, 0);
    MPI_Comm_free(&between);

    MPI_Bcast(NULL, 0, MPI_INT, 1, MPI_COMM_WORLD);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int classes[2];
    MPI_Error_class(MPI_Bcast(ours, 1, MPI_INT, 99, MPI_COMM_WORLD), &classes[0]);
    MPI_Error_class(MPI_Allreduce(sent, ours, 1, MPI_DOUBLE, MPI_BXOR, MPI_COMM_WORLD), &classes[1]);
    checked++;
    if (classes[0] != MPI_ERR_ROOT || classes[1] != MPI_ERR_OP) {
        printf("mistakes gave errors %d and %d\n", classes[0], classes[1]);
        exit(1);
    }
}

static MPI_Datatype two_of_five(int first, int second) {
    MPI_Datatype pair, padded;
    MPI_Type_create_indexed_block(2, 1, (int[]){first, second}, MPI_INT, &pair);
    MPI_Type_create_resized(pair, 0, FRAGMENT_INTS * sizeof(int), &padded);
    MPI_Type_commit(&padded);
    return padded;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    fragments = two_of_five(1, 3);
    summands = two_of_five(0, 2);
    MPI_Op_create(compose, 0, &composition);
    MPI_Op_create(add_summands, 1, &derived_sum);

    check(MPI_COMM_WORLD);
    check_absolute_addresses();
    /* Backwards, and without the leader of a location. It is freed, so that the next one may get its handle. */
    MPI_Comm part;
    MPI_Comm_split(MPI_COMM_WORLD, world_rank == 1, -world_rank, &part);
    check(part);
    MPI_Comm_free(&part);
    MPI_Comm_split(MPI_COMM_WORLD, world_rank < 3, 0, &part);
    check(part);
    check_what_is_left_to_the_library(part);
    if (world_rank == 0)
        printf("checked %d\n", checked);
    MPI_Finalize();
    return 0;
}
