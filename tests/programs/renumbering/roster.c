/* Prints "LABEL: process P is rank R of N after process Q", where processes have the launcher's numbers.
 * Its first call would take any message of topomap's for its own. It fails if the roll call has left anything open.
 * With OBJECTS=early or late, it gives topomap cause to object before or after MPI_Init. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#ifdef OPEN_MPI
#define RANK_VARIABLE "PMIX_RANK"
#else
#define RANK_VARIABLE "PMI_RANK"
#endif

/* Not with getenv or environ, which would make the rank object. */
static int launchers_rank(char **variables) {
    for (char **entry = variables; *entry; entry++)
        if (strstr(*entry, RANK_VARIABLE "=") == *entry || strstr(*entry, "PMI_ID=") == *entry)
            return atoi(strchr(*entry, '=') + 1);
    return 0;
}

static void object_if(const char *moment) {
    if (getenv("OBJECTS") && strcmp(getenv("OBJECTS"), moment) == 0 && !getenv(RANK_VARIABLE))
        exit(5);
}

static int is_topomaps(int descriptor) {
    char path[64], target[4096] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    const char *folder = getenv("TOPOMAP_ROLL_FOLDER");
    if (folder && readlink(path, target, sizeof target - 1) > 0 && strstr(target, folder))
        return 1;
    struct sockaddr_un own = {0}, peer = {0};
    getsockname(descriptor, (struct sockaddr *)&own, &(socklen_t){sizeof own - 1});
    getpeername(descriptor, (struct sockaddr *)&peer, &(socklen_t){sizeof peer - 1});
    return strncmp(own.sun_path + 1, "topomap", 7) == 0 || strncmp(peer.sun_path + 1, "topomap", 7) == 0;
}

int main(int argc, char **argv, char **variables) {
    int process = launchers_rank(variables), before = -1, rank, size, sum;
    object_if("early");
    MPI_Init(&argc, &argv);
    object_if("late");
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Status status;
    MPI_Sendrecv(&process, 1, MPI_INT, (rank + 1) % size, 7, &before, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG,
                 MPI_COMM_WORLD, &status);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (status.MPI_TAG != 7 || status.MPI_SOURCE != (rank + size - 1) % size || sum != size * (size - 1) / 2)
        MPI_Abort(MPI_COMM_WORLD, 3);
    /* The tracer keeps a socket, and so does a rank that has objected. */
    for (int descriptor = 0; descriptor < 256 && !getenv("TOPOMAP_TRACE") && !getenv("OBJECTS"); descriptor++)
        if (is_topomaps(descriptor))
            MPI_Abort(MPI_COMM_WORLD, 4);
    printf("%s: process %d is rank %d of %d after process %d\n", argc > 1 ? argv[1] : "job", process, rank, size,
           before);
    fflush(stdout);
    MPI_Finalize();
}
