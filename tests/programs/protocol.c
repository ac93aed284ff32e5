/* Shows how the library sends one message from the first rank to the last. Usage: protocol BYTES. Prints
 *   eager=1   if the send ended before its receive was posted
 *   copies=N  for the calls of process_vm_readv that moved it. Link with -rdynamic. */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static int copies;

ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count, const struct iovec *remote,
                         unsigned long remote_count, unsigned long flags) {
    copies++;
    return syscall(SYS_process_vm_readv, pid, local, local_count, remote, remote_count, flags);
}

int main(int argc, char **argv) {
    int rank, size, bytes = atoi(argv[1]), eager = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    char *buffer = calloc(1, bytes);
    MPI_Barrier(MPI_COMM_WORLD);
    copies = 0;
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0)
        MPI_Isend(buffer, bytes, MPI_BYTE, size - 1, 0, MPI_COMM_WORLD, &request);
    /* After these the receiver has read all that was sent to it. */
    for (int round = 0; round < 4; round++)
        MPI_Barrier(MPI_COMM_WORLD);
    MPI_Test(&request, &eager, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == size - 1)
        MPI_Recv(buffer, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Bcast(&copies, 1, MPI_INT, size - 1, MPI_COMM_WORLD);
    if (rank == 0)
        printf("eager=%d copies=%d\n", eager, copies);
    MPI_Finalize();
    free(buffer);
}
