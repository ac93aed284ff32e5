/* With -DLIBRARY, an MPI library of no known family. Without, a program that uses it. */
int MPI_Init(int *argc, char ***argv);
int MPI_Send(const void *data, int count, long type, int dest, int tag, long comm);
int MPI_Finalize(void);

#ifdef LIBRARY
int PMPI_Get_version(int *major, int *minor) {
    *major = *minor = 1;
    return 0;
}

int MPI_Init(int *argc, char ***argv) {
    return !argc || !argv;
}

int MPI_Send(const void *data, int count, long type, int dest, int tag, long comm) {
    return !(data && count == 2 && type == 3 && dest == 4 && tag == 5 && comm == 6);
}

int MPI_Finalize(void) {
    return 0;
}
#else
#include <stdio.h>

int main(int argc, char **argv) {
    if (MPI_Init(&argc, &argv) == 0 && MPI_Send("ab", 2, 3, 4, 5, 6) == 0 && MPI_Finalize() == 0)
        puts("all calls arrived");
    return 0;
}
#endif
