/* Keeps the errors of the runtime's own calls from the program's error handlers. */
#pragma once

#include "mpi/abi/abi.h"

/* The first error that was kept for the calling thread since the last call, or else `result`. */
int errors_take(int result);

/* Returns errors_take(result), after giving any error to the handler of the program's `comm`. */
int errors_raise(mpi_handle comm, int result);

/* MPI_Comm_split of the program's `comm`, for a communicator whose errors are kept. Returns false, and calls no
 * handler, if the library cannot make one more. That may differ among the members. */
bool errors_split(mpi_handle comm, int colour, int key, mpi_handle *part);

/* Gives a communicator the handler that it would have inherited from `parent`. */
void errors_inherit(mpi_handle comm, mpi_handle parent);
