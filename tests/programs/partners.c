/* Each rank exchanges messages with one partner, half the world away, and rank 0 prints what all have seen.
 *
 * Variables change its behaviour, so that its command line stays the same:
 *   NEIGHBOURS  the partner is the next rank instead        COMPUTING     only a pause outside MPI is traced
 *   STATUS      rank 0 ends with this status                WAIT_FOR      it waits for the signal of this number
 *   TOGETHER    "slow" or "abort": what it does if all partners share a host */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ROUNDS = 10, INTS = 50000, MAX_RANKS = 64, NAME_BYTES = 32, SLOW_S = 11, WAIT_S = 60 };

static volatile sig_atomic_t caught;

static void note(int number) {
    caught = number;
}

static int number_in(const char *variable) {
    return getenv(variable) ? atoi(getenv(variable)) : 0;
}

static int partner_of(int rank, int size) {
    return number_in("NEIGHBOURS") ? rank ^ 1 : (rank + size / 2) % size;
}

int main(int argc, char **argv) {
    int rank, size, wrong = 0, together = 0;
    static int sent[INTS], received[INTS];
    static char own[NAME_BYTES], hosts[MAX_RANKS][NAME_BYTES], input[100];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (number_in("WAIT_FOR"))
        signal(number_in("WAIT_FOR"), note);

    if (number_in("COMPUTING"))
        MPI_Pcontrol(0);
    int partner = partner_of(rank, size);
    for (int round = 0; round < ROUNDS; round++) {
        sent[round] = 100 * rank + round;
        MPI_Sendrecv(sent, INTS, MPI_INT, partner, 0, received, INTS, MPI_INT, partner, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        wrong += received[round] != 100 * partner + round;
    }
    gethostname(own, sizeof own - 1);
    MPI_Allgather(own, NAME_BYTES, MPI_CHAR, hosts, NAME_BYTES, MPI_CHAR, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int each = 0; each < size; each++)
        together += strcmp(hosts[each], hosts[partner_of(each, size)]) == 0;
    if (rank == 0) {
        printf("wrong %d together %d input %s\n", wrong, together, scanf("%99s", input) == 1 ? input : "none");
        fflush(stdout);
    }

    const char *if_together = together == size && getenv("TOGETHER") ? getenv("TOGETHER") : "";
    if (strcmp(if_together, "abort") == 0)
        MPI_Abort(MPI_COMM_WORLD, 9);
    if (strcmp(if_together, "slow") == 0)
        sleep(SLOW_S);
    if (number_in("COMPUTING")) {
        MPI_Pcontrol(1);
        usleep(100000);
    }
    for (int tenth = 0; number_in("WAIT_FOR") && !caught && tenth < 10 * WAIT_S; tenth++)
        usleep(100000);
    if (caught && rank == 0)
        printf("caught %d\n", caught);
    MPI_Finalize();
    return rank == 0 ? number_in("STATUS") : 0;
}
