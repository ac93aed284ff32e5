/* The calling thread's CPUs and memory policy, as the kernel has them. Functions that can fail return false and set
 * errno. */
#ifndef TOPOMAP_PLACEMENT_H
#define TOPOMAP_PLACEMENT_H

#include <limits.h>
#include <stddef.h>

#include "plan/plan_file.h"

#define INDEX_SET_WORD_BITS (sizeof(unsigned long) * CHAR_BIT)

/* CPUs or NUMA nodes, laid out as the kernel's masks are. Two sets are equal if their bytes are. */
struct index_set {
    unsigned long words[PLAN_INDEX_LIMIT / INDEX_SET_WORD_BITS];
};

void index_set_assign(struct index_set *set, struct plan_indexes indexes);
bool index_set_has(const struct index_set *set, uint32_t index);

/* Writes a list such as "0-3,8", cut short if it does not fit, and returns `text`. */
const char *index_set_format(const struct index_set *set, char *text, size_t size);

bool placement_get_cpus(struct index_set *cpus);

/* The kernel silently drops CPUs that the cgroup forbids, so read the result back. */
bool placement_set_cpus(const struct index_set *cpus);

/* `policy` becomes an enum plan_memory_policy, or -1 for a policy that no plan has, such as interleaving.
 * Where the kernel has no NUMA or a container forbids the call, memory is local. */
void placement_get_memory(int *policy, struct index_set *nodes);

/* Preferring several NUMA nodes needs Linux 5.15. */
bool placement_set_memory(enum plan_memory_policy policy, const struct index_set *nodes);

/* The NUMA nodes that the cgroup allows. */
bool placement_allowed_memory(struct index_set *nodes);

/* The NUMA node that holds a page which has been written to, or -1. */
int placement_page_node(void *address);

#endif
