/* Rank 1 keeps something under the name of its second argument, in the way that the first one names. */
#include <fcntl.h>
#include <mpi.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <fstream>
#include <string>

static bool keep(const std::string &way, const char *path) {
    MPI_File file;
    if (way == "open")
        return open(path, O_WRONLY | O_CREAT, 0600) >= 0;
    if (way == "read")
        return std::fopen(path, "r");
    if (way == "stream")
        return std::ofstream(path).good();
    if (way == "temporary")
        return open(path, O_RDWR | O_CREAT | O_EXCL, 0600) >= 0;
    if (way == "mpi-io")
        return !MPI_File_open(MPI_COMM_SELF, path, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file) &&
               !MPI_File_close(&file);
    if (way == "posix")
        return shm_open(std::strrchr(path, '/'), O_RDWR | O_CREAT, 0600) >= 0;
    int segment = shmget(IPC_PRIVATE, 1, 0600);
    return *static_cast<char *>(shmat(segment, nullptr, 0)) == 0 && shmctl(segment, IPC_RMID, nullptr) == 0;
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    bool has_failed = rank == 1 && !keep(argv[1], argv[2]);
    MPI_Finalize();
    return has_failed;
}
