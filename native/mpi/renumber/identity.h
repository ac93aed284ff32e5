/* Tells this world from the others that the same line starts, without a message.
 *
 * If two worlds that run at once had one identity, the ranks present in each could add up to a complete roll. Ranks of
 * one world that differ in it merely keep their order. So every launcher that may have started the process counts.
 * A later world may have the identity of one that has ended. */
#pragma once

#include <stdint.h>

/* Call it before MPI_Init, which changes the environment and may close the launcher's socket. */
void identity_prepare(void);

/* 0 if no launcher that names its jobs has started this process with this rank and size. */
uint64_t identity_of_world(int rank, int size);
