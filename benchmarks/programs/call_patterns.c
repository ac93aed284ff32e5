/* Rank 0 calls MPI in the pattern that the first argument names, for the seconds that the second gives. Rank 1 is the
 * partner that answers late. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

static void compute(double seconds) {
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;) {
    }
}

static void self_sends(int count) {
    for (int message = 0; message < count; message++) {
        MPI_Request request;
        MPI_Irecv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

static MPI_Request answer_after(double seconds) {
    MPI_Request request;
    MPI_Irecv(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
    MPI_Send(&seconds, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
    return request;
}

static void wait_for(double seconds) {
    MPI_Request request = answer_after(seconds);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void step(const char *pattern) {
    double varied = 0.5 + drand48();
    if (strcmp(pattern, "uniform") == 0) {
        self_sends(1000);
    } else if (strcmp(pattern, "rare") == 0) {
        self_sends(1000000);
        wait_for(0.5 * varied);
    } else if (strcmp(pattern, "late") == 0) {
        self_sends(5000);
        compute(1e-3 * (0.5 + drand48()));
        self_sends(5000);
        wait_for(1e-3 * varied);
    } else if (strcmp(pattern, "polling") == 0) {
        MPI_Request request = answer_after(1e-3 * varied);
        for (int done = 0; !done;)
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        self_sends(1000);
    } else {
        self_sends(63);
        wait_for(5e-6);
    }
}

static void answer(void) {
    for (double seconds;;) {
        MPI_Recv(&seconds, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (seconds < 0)
            return;
        compute(seconds);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    }
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) {
        for (double end = MPI_Wtime() + atof(argv[2]); MPI_Wtime() < end;)
            step(argv[1]);
        MPI_Send(&(double){-1}, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
    } else {
        answer();
    }
    return MPI_Finalize();
}
