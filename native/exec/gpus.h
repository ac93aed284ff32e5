/* Shows a rank the GPUs that its plan gives it. */
#ifndef TOPOMAP_EXEC_GPUS_H
#define TOPOMAP_EXEC_GPUS_H

#include <stddef.h>

#include "exec/problem.h"
#include "gpus/job_gpus.h"
#include "plan/plan_file.h"

/* Holds the list of GPUs that the job gave the rank, if it gave one. */
#define INHERITED_GPUS_VARIABLE "TOPOMAP_INHERITED_GPUS"

struct gpu_list {
    char text[MAX_GPUS * GPU_NAME_SIZE];
};

/* The GPUs that the job has on this host, if it set the vendor's list to `given`, which may be NULL. */
void find_rank_gpus(const struct plan_rank *entry, const char *given, struct job_gpus *gpus);

/* Writes their indexes to `text` with commas between, and returns it. */
const char *format_gpus(const struct job_gpus *gpus, char *text, size_t size);

/* What the vendor's list should be for a rank that inherited `given`. Fails if the job lacks a GPU that it needs. */
bool make_gpu_list(const struct plan_rank *entry, const char *given, struct gpu_list *list, struct problem *problem);

/* Sets that list, unless the plan leaves it alone. Call it before set_variables, which removes other vendors' lists. */
bool select_gpus(const struct plan_rank *entry, struct problem *problem);

#endif
