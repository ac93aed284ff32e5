/* Nanoseconds per empty message that rank 0 sends to itself, in the quickest of 200 batches. Other ranks sleep. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { BATCHES = 200, MESSAGES = 1000 };

__attribute__((noinline)) static void send_batch(void) {
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Request request;
        MPI_Irecv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char **argv) {
    int rank, is_over = 0;
    double best_s = 1e9;
    MPI_Request end;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int batch = 0; rank == 0 && batch < BATCHES; batch++) {
        double start_s = MPI_Wtime();
        send_batch();
        double taken_s = MPI_Wtime() - start_s;
        best_s = taken_s < best_s ? taken_s : best_s;
    }
    if (rank == 0)
        printf("%.2f\n", best_s * 1e9 / MESSAGES);
    else
        sleep(1);
    for (MPI_Ibarrier(MPI_COMM_WORLD, &end); !is_over; usleep(1000))
        MPI_Test(&end, &is_over, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
