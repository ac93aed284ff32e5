/* The parts of the runtime, as runtime.c turns them on and off. */
#pragma once

#include <stdbool.h>

/* These two set mpi_overrides, before MPI_Init. The overrides do nothing of their own until the job is open. */
void collectives_install(void);
void topologies_install(void);

/* Says on rank 0 how many of its topologies were reordered. */
void topologies_report(void);

/* Starts the progress thread, or warns why not. */
void progress_start(void);
void progress_stop(void);
