/* The environment variables that a plan gives a rank. */
#ifndef TOPOMAP_EXEC_ENVIRONMENT_H
#define TOPOMAP_EXEC_ENVIRONMENT_H

#include "exec/problem.h"
#include "plan/plan_file.h"

bool set_variable(const char *name, const char *value, struct problem *problem);

/* `path` is that of the plan file. */
bool set_variables(const struct plan_rank *entry, uint32_t rank, const char *path, struct problem *problem);

#endif
