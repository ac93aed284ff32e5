/* The environment variables that a plan gives a rank. */
#ifndef TOPOMAP_EXEC_ENVIRONMENT_H
#define TOPOMAP_EXEC_ENVIRONMENT_H

#include "exec/problem.h"
#include "plan/plan_file.h"

/* Holds the list of GPUs that the job gave the rank, if it gave one. */
#define INHERITED_GPUS_VARIABLE "TOPOMAP_INHERITED_GPUS"

/* Fails if the job's own list of GPUs lacks one that the plan uses. Call it before set_variables, which removes other
 * vendors' lists. */
bool select_gpus(const struct plan_gpus *gpus, struct problem *problem);

/* `path` is that of the plan file. */
bool set_variables(const struct plan_rank *entry, uint32_t rank, const char *path, struct problem *problem);

#endif
