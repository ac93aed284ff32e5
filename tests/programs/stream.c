/* The first rank sends to the last. Usage: stream BYTES MESSAGES [MODE [PAUSE_MS]]. Prints the sender's time.
 *   stream   one message after the other (the default)
 *   reply    each message is answered by an empty one, and then both ranks pause
 *   overlap  both ranks start the transfer, pause, and then wait for it */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void answer(int sending, int peer) {
    if (sending)
        MPI_Recv(NULL, 0, MPI_BYTE, peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else
        MPI_Send(NULL, 0, MPI_BYTE, peer, 1, MPI_COMM_WORLD);
}

static void transfer(int sending, int peer, char *buffer, int bytes) {
    if (sending)
        MPI_Send(buffer, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
    else
        MPI_Recv(buffer, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void transfer_during_pause(int sending, int peer, char *buffer, int bytes, int pause_us) {
    MPI_Request request;
    if (sending)
        MPI_Isend(buffer, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &request);
    else
        MPI_Irecv(buffer, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &request);
    usleep(pause_us);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static int exchange(int sending, int peer, int argc, char **argv) {
    int bytes = atoi(argv[1]), messages = atoi(argv[2]), pause_us = argc > 4 ? atoi(argv[4]) * 1000 : 0;
    const char *mode = argc > 3 ? argv[3] : "stream";
    char *buffer = calloc(1, bytes);
    answer(sending, peer); /* opens the connection */
    double start = MPI_Wtime();
    for (int message = 1; message <= messages; message++) {
        if (sending)
            memset(buffer, message, bytes);
        if (strcmp(mode, "overlap") == 0)
            transfer_during_pause(sending, peer, buffer, bytes, pause_us);
        else
            transfer(sending, peer, buffer, bytes);
        if (strcmp(mode, "reply") == 0) {
            answer(sending, peer);
            if (pause_us)
                usleep(pause_us);
        }
    }
    answer(sending, peer);
    if (sending)
        printf("seconds=%.6f\n", MPI_Wtime() - start);
    int wrong = 0;
    for (int i = 0; i < bytes; i++)
        wrong |= buffer[i] != (char)messages;
    free(buffer);
    return wrong;
}

int main(int argc, char **argv) {
    int rank, size, status = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc < 3)
        status = 2;
    else if (rank == 0 || rank == size - 1)
        status = exchange(rank == 0, size - 1 - rank, argc, argv);
    MPI_Finalize();
    return status;
}
