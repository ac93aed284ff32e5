/* A part is something that lives in the program from MPI_Init to MPI_Finalize, such as the tracer. To add one, define
 * `const struct part NAME_part` in a file of its own, and list NAME in wrappers/parts.c. */
#pragma once

#include <stdbool.h>

struct part {
    /* Runs once, before the first MPI_Init, MPI_Init_thread or MPI_Session_init. The library's constants are known, but
     * no call may be made yet. This is the place to set mpi_overrides.
     * Returns false if this job does not want the part, whose other hooks then never run. */
    bool (*prepare)(void);

    /* Runs after MPI_Init or MPI_Init_thread has succeeded, and after the parts before this one have started.
     * Only the part that renumbers runs before another profiling tool's MPI_Init has returned. */
    void (*start)(void);

    /* Runs before MPI_Finalize, and before the parts before this one stop. */
    void (*stop)(void);
};
