/* Puts this process where its plan says, and believes only what the kernel reports afterwards. */
#ifndef TOPOMAP_EXEC_BIND_H
#define TOPOMAP_EXEC_BIND_H

#include "exec/problem.h"
#include "plan/plan_file.h"

/* Without `bind`, the launcher must have done it. Its mistake is not mended here, because the MPI library takes its
 * idea of which ranks share a cache from the launcher. */
bool settle_cpus(const struct plan_rank *entry, bool bind, struct problem *problem);

bool settle_memory(const struct plan_rank *entry, struct problem *problem);

/* The inherited OMP_NUM_THREADS stands, so the rank's CPUs must be enough for it. */
bool check_thread_count(const struct plan_rank *entry, struct problem *problem);

#endif
