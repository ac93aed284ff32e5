/* Spawns two processes of the program in its argument, which it gives the argument "spawned". */
#include <mpi.h>
#include <stddef.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm children;
    MPI_Comm_spawn(argv[1], (char *[]){"spawned", NULL}, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children,
                   MPI_ERRCODES_IGNORE);
    MPI_Finalize();
}
