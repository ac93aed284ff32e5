/* Finds this process's MPI rank in its launcher's environment variables. */
#ifndef TOPOMAP_EXEC_RANK_H
#define TOPOMAP_EXEC_RANK_H

#include "exec/problem.h"
#include "plan/plan_file.h"

/* `launcher` names a row of the table in launchers/launchers.c, or two variables as "RANK_VARIABLE,SIZE_VARIABLE".
 * NULL means the innermost launcher that left its variables.
 * Fails if there is no rank, or if the job has another size than the plan. */
bool find_rank(const struct plan_file *file, const char *launcher, uint32_t *rank, struct problem *problem);

#endif
