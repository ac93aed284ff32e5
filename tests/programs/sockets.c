/* Exchanges messages, and prints how many TCP sockets to other hosts the kernel then shows for each rank.
 * Usage: sockets ring|alltoall. A ring has 1 MiB messages between neighbours, and 8 bytes between ranks 3 apart. */
#include <arpa/inet.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LARGE_BYTES = 1 << 20, BLOCK_BYTES = 8192, DESCRIPTORS = 1024, LOOPBACK_NETWORK = 127 };

static void shift(int distance, int bytes, char *out, char *in) {
    int rank, size;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Sendrecv(out, bytes, MPI_BYTE, (rank + distance) % size, 0, in, bytes, MPI_BYTE,
                 (rank + size - distance) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* Two ranks that connect to each other at once have two sockets until the library has dropped one. */
static void settle(void) {
    for (int round = 0, found; round < 100; round++) {
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
        usleep(3000);
    }
}

static int remote_sockets(void) {
    int count = 0;
    for (int descriptor = 0; descriptor < DESCRIPTORS; descriptor++) {
        struct sockaddr_in peer = {0};
        socklen_t length = sizeof peer;
        if (getpeername(descriptor, (struct sockaddr *)&peer, &length) == 0 && peer.sin_family == AF_INET)
            count += ntohl(peer.sin_addr.s_addr) >> 24 != LOOPBACK_NETWORK;
    }
    return count;
}

int main(int argc, char **argv) {
    static char out[LARGE_BYTES], in[LARGE_BYTES];
    char host[256] = "";
    MPI_Init(&argc, &argv);
    if (argc > 1 && strcmp(argv[1], "alltoall") == 0) {
        MPI_Alltoall(out, BLOCK_BYTES, MPI_BYTE, in, BLOCK_BYTES, MPI_BYTE, MPI_COMM_WORLD);
    } else {
        shift(1, LARGE_BYTES, out, in);
        shift(3, 8, out, in);
    }
    settle();
    gethostname(host, sizeof host - 1);
    printf("sockets %s %d\n", host, remote_sockets());
    MPI_Finalize();
    return 0;
}
