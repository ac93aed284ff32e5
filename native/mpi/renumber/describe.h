/* What a planner must know of a process and of its host, as text that only topomap/machine/described.py interprets.
 *
 * Neither function calls MPI, prints or fails: what cannot be read is left out, in a way that keeps ranks where they
 * are. Of the user's arguments, paths and variables they hold only digests. */
#pragma once

#include <stddef.h>

/* The caller frees `bytes`. They are NULL, and `size` is 0, if memory ran out. */
struct description {
    char *bytes;
    size_t size;
};

/* About 200 bytes: the calling thread's CPUs, and what the process was started with. `appnum` is the attribute
 * MPI_APPNUM, or -1 where it is not set. */
struct description description_of_process(int appnum);

/* A few kilobytes: the host's names, switches, hardware and variables. One of its ranks is enough, and any will do. */
struct description description_of_host(void);
