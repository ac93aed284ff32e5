/* Whether a reduction may be regrouped. */
#pragma once

#include "mpi/abi/abi.h"

enum exactness {
    EXACT,       /* a predefined operation on integers: any grouping gives the same bits */
    MAY_ROUND,   /* floating point, or a commutative operation of the program's own, which may hide some */
    LIBRARY_ONLY /* not commutative, or on a type whose items do not run upwards from its origin */
};

/* Call once, after MPI_Init. */
void exactness_prepare(void);

bool is_predefined_op(mpi_handle op);

enum exactness exactness_of(mpi_handle type, mpi_handle op);
