/* An MPI library that only says who it is: BANNER. Like MVAPICH, it binds in MPI_Init unless it is told not to. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdlib.h>
#include <string.h>

int MPI_Get_library_version(char *text, int *length) {
    *length = (int)strlen(strcpy(text, BANNER));
    return 0;
}

int MPI_Init(int *argc, char ***argv) {
    const char *affinity = getenv("MV2_ENABLE_AFFINITY");
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    return affinity && strcmp(affinity, "0") == 0 ? 0 : sched_setaffinity(0, sizeof one, &one);
}
