/* Hands a rank over to the guard, which goes on checking it inside the program: see guard/guard.h. */
#ifndef TOPOMAP_EXEC_GUARDING_H
#define TOPOMAP_EXEC_GUARDING_H

#include "exec/problem.h"
#include "plan/plan_file.h"

/* `entry` is NULL in a launch without a plan. Call it last, when the rank has its binding and its variables. */
bool post_guard(uint32_t ranks, const struct plan_rank *entry, struct problem *problem);

#endif
