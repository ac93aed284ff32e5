// Each rank sends 3 messages of 400 bytes to the next, after an error handler has thrown through an MPI call.
#include <mpi.h>

#include <stdexcept>
#include <vector>

static void throw_error(MPI_Comm *, int *, ...) {
    throw std::runtime_error("MPI failed");
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = 0, size = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Errhandler thrower;
    MPI_Comm_create_errhandler(throw_error, &thrower);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, thrower);
    std::vector<int> out(100), in(100);
    try {
        MPI_Send(out.data(), 100, MPI_INT, size, 0, MPI_COMM_WORLD);
        return 1;
    } catch (const std::runtime_error &) {
    }
    for (int turn = 0; turn < 3; turn++)
        MPI_Sendrecv(out.data(), 100, MPI_INT, (rank + 1) % size, 0, in.data(), 100, MPI_INT, MPI_ANY_SOURCE, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
