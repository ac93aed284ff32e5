/* Uses MPI from a constructor to a destructor, through pointers that it took before, and forks in between.
 * With -DWALKS it looks for the launcher's rank in `environ`. */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

static int (*volatile rank_of)(MPI_Comm, int *);
static char *(*volatile variable)(const char *);
static int (*volatile open_file)(const char *, int, ...);

static void say(const char *moment) {
    int rank, sum = 0;
    rank_of(MPI_COMM_WORLD, &rank);
    MPI_Scan(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    dprintf(STDOUT_FILENO, "%d has %d %s\n", rank, sum, moment);
}

__attribute__((constructor)) static void start(void) {
    rank_of = MPI_Comm_rank;
    variable = getenv;
    open_file = open;
    MPI_Init(NULL, NULL);
    say("at the start");
}

__attribute__((destructor)) static void stop(void) {
    say("at the end");
    MPI_Finalize();
}

int main(void) {
    int status = 1;
#ifdef WALKS
    for (char **entry = environ; *entry; entry++)
        sscanf(*entry, "OMPI_COMM_WORLD_RANK=%d", &status);
#endif
    if (fork() == 0)
        _exit(!variable("PATH") || open_file("/dev/null", O_RDONLY) < 0 || execlp("sh", "sh", "-c", ":", NULL));
    wait(&status);
    say("after a child");
    /* topomap has left no child of its own. */
    return status || wait(NULL) >= 0;
}
