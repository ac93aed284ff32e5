/* MPI lets a program free a type, an operation or a communicator that a pending call still uses. A call that the
 * runtime makes of several must therefore hold them, and such a free takes effect when the last holder ends. */
#pragma once

#include "mpi/abi/abi.h"

enum { HELD_HANDLES = 4 };

struct hold;

/* Zero stands for no handle. */
struct hold *hold_handles(const mpi_handle handles[HELD_HANDLES]);
void hold_release(struct hold *hold);

/* Sets mpi_overrides. */
void holds_install(void);
