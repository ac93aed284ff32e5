/* Runs the hooks of all parts: see interposer/part.h. generate/table.py says which calls do that. */
#pragma once

void parts_prepare(void);

/* For when the library's MPI_Init has returned to another profiling tool's, which may go on to use the world. */
void parts_start_early(void);

void parts_start(void);
void parts_stop(void);
