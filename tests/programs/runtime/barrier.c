/* Each rank in turn comes late to a barrier. Exits with 1 if another left first; the hosts must share a clock. */
#include <mpi.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    int rank, size, left_early = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int late = 0; late < size; late++) {
        if (rank == late)
            usleep(50000);
        double came = now();
        MPI_Barrier(MPI_COMM_WORLD);
        double left = now();
        MPI_Bcast(&came, 1, MPI_DOUBLE, late, MPI_COMM_WORLD);
        left_early |= left < came;
    }
    MPI_Finalize();
    return left_early;
}
