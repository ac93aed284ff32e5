/* lingering N [HOW FILE]: each rank sends N messages of 8 bytes to the next, and then something lingers until FILE
 * exists. HOW is "rank" for the ranks themselves, "fork" for a child of each, "clone" for a child that no handler of
 * pthread_atfork sees, or "orphan" for a forked child whose rank is then killed. */
#define _GNU_SOURCE
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_POLLS = 6000, POLL_US = 20000 };

static void wait_for(const char *file) {
    for (int poll = 0; poll < MOST_POLLS && access(file, F_OK) != 0; poll++)
        usleep(POLL_US);
}

/* The launcher would wait for the end of the child's output. */
static void linger_in_child(const char *how, const char *file) {
    if (strcmp(how, "clone") == 0 ? syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork())
        return;
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        close(descriptor);
    setsid();
    wait_for(file);
    _exit(0);
}

int main(int argc, char **argv) {
    int rank = 0;
    int ranks = 0;
    double value = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (long left = strtol(argv[1], NULL, 10); left > 0; left--)
        MPI_Sendrecv_replace(&value, 1, MPI_DOUBLE, (rank + 1) % ranks, 0, (rank + ranks - 1) % ranks, 0,
                             MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    const char *how = argc == 4 ? argv[2] : "";
    if (strcmp(how, "rank") == 0) {
        puts("waiting");
        fflush(stdout);
        wait_for(argv[3]);
    } else if (how[0]) {
        linger_in_child(how, argv[3]);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (strcmp(how, "orphan") == 0)
        raise(SIGKILL);
    return MPI_Finalize();
}
