/* Shows a rank the GPUs that its plan gives it. */
#ifndef TOPOMAP_EXEC_GPUS_H
#define TOPOMAP_EXEC_GPUS_H

#include "exec/problem.h"
#include "gpus/job_gpus.h"
#include "plan/plan_file.h"

/* Holds the list of GPUs that the job gave the rank, if it gave one. */
#define INHERITED_GPUS_VARIABLE "TOPOMAP_INHERITED_GPUS"

/* The GPUs that the job has on this host, if it set the vendor's list to `given`, which may be NULL. */
void find_rank_gpus(const struct plan_rank *entry, const char *given, struct job_gpus *gpus);

/* Fails if the job lacks a GPU that the plan uses. Call it before set_variables, which removes other vendors' lists. */
bool select_gpus(const struct plan_rank *entry, struct problem *problem);

#endif
