/* repeat KIND BYTES ROUNDS [WARM-UP ROUNDS] makes one collective call over and over.
 *
 * KIND is bcast, reduce, allreduce, allgather, barrier or floats. Rank 0 prints the time of a round. Every rank prints
 * a digest of its result, what it has sent over TCP, and where it ran. */
#define _GNU_SOURCE
#include <linux/tcp.h>
#include <mpi.h>
#include <netinet/in.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_SOCKET = 1024 };

static int rank, size;

static void call(const char *kind, void *sent, void *received, int bytes) {
    int ints = bytes / sizeof(int);
    if (strcmp(kind, "bcast") == 0)
        MPI_Bcast(rank == size - 1 ? sent : received, ints, MPI_INT, size - 1, MPI_COMM_WORLD);
    else if (strcmp(kind, "reduce") == 0)
        MPI_Reduce(sent, received, ints, MPI_INT, MPI_BXOR, 0, MPI_COMM_WORLD);
    else if (strcmp(kind, "allreduce") == 0)
        MPI_Allreduce(sent, received, ints, MPI_INT, MPI_BXOR, MPI_COMM_WORLD);
    else if (strcmp(kind, "floats") == 0)
        MPI_Allreduce(sent, received, ints, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    else if (strcmp(kind, "allgather") == 0)
        MPI_Allgather(sent, ints / size, MPI_INT, received, ints / size, MPI_INT, MPI_COMM_WORLD);
    else
        MPI_Barrier(MPI_COMM_WORLD);
}

/* The non-blocking form is always the library's own. */
static void meet(void) {
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static uint64_t tcp_bytes(void) {
    uint64_t total = 0;
    for (int socket = 0; socket < MAX_SOCKET; socket++) {
        struct tcp_info info = {0};
        socklen_t length = sizeof info;
        if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length) == 0)
            total += info.tcpi_bytes_acked;
    }
    return total;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int bytes = atoi(argv[2]), rounds = atoi(argv[3]), warm_up = argc > 4 ? atoi(argv[4]) : 0;
    float *sent = malloc(bytes + 1);
    unsigned char *received = calloc(bytes + 1, 1);
    for (int i = 0; i < bytes / (int)sizeof *sent; i++)
        sent[i] = 1.0f / (float)(1 + i % 1000 + 17 * rank);

    for (int round = 0; round < warm_up; round++)
        call(argv[1], sent, received, bytes);
    meet();
    double start = MPI_Wtime();
    for (int round = 0; round < rounds; round++)
        call(argv[1], sent, received, bytes);
    meet();
    if (rank == 0)
        printf("seconds %.9f\n", (MPI_Wtime() - start) / rounds);

    uint64_t digest = 0;
    for (int i = 0; i < bytes; i++)
        digest = digest * 1099511628211U + received[i];
    unsigned cpu, node;
    syscall(SYS_getcpu, &cpu, &node, NULL);
    printf("rank %d digest %lu tcp %lu numa %u\n", rank, digest, tcp_bytes(), node);
    MPI_Finalize();
    return 0;
}
