#include "exec/bind.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "plan/placement.h"

#define LIST_SIZE 300

bool settle_cpus(const struct plan_rank *entry, bool bind, struct problem *problem) {
    struct index_set planned, actual;
    char planned_list[LIST_SIZE], actual_list[LIST_SIZE];
    index_set_assign(&planned, entry->cpus);
    bool refused = bind && !placement_set_cpus(&planned);
    if (!placement_get_cpus(&actual))
        return fail(problem, "cannot read the CPU mask: %s", strerror(errno));
    if (memcmp(&planned, &actual, sizeof planned) == 0)
        return true;
    index_set_format(&planned, planned_list, LIST_SIZE);
    index_set_format(&actual, actual_list, LIST_SIZE);
    if (!bind)
        return fail(problem, "the plan has CPUs %s, but the launcher gave it %s", planned_list, actual_list);
    return fail(problem, "the plan has CPUs %s, but this host or its cgroup allows %s of them", planned_list,
                refused ? "none" : actual_list);
}

bool check_thread_count(const struct plan_rank *entry, struct problem *problem) {
    const char *exported = getenv("OMP_NUM_THREADS");
    unsigned long threads = exported ? strtoul(exported, NULL, 10) : 0;
    return threads <= entry->cpus.count ||
           fail(problem, "OMP_NUM_THREADS is %lu, and the plan gives it %u CPU%s; place again with that value exported",
                threads, entry->cpus.count, entry->cpus.count == 1 ? "" : "s");
}

static bool has_policy(enum plan_memory_policy planned, const struct index_set *planned_nodes) {
    int policy;
    struct index_set nodes;
    placement_get_memory(&policy, &nodes);
    return policy == (int)planned && (planned == PLAN_MEMORY_LOCAL || memcmp(&nodes, planned_nodes, sizeof nodes) == 0);
}

static bool check_memory_allowed(struct plan_indexes mems, struct problem *problem) {
    struct index_set allowed;
    char list[LIST_SIZE];
    if (!placement_allowed_memory(&allowed))
        return true;
    for (uint32_t i = 0; i < mems.count; i++)
        if (!index_set_has(&allowed, mems.values[i]))
            return fail(problem, "the plan has NUMA node %u, but this host or its cgroup allows only %s",
                        mems.values[i], index_set_format(&allowed, list, LIST_SIZE));
    return true;
}

bool settle_memory(const struct plan_rank *entry, struct problem *problem) {
    struct index_set nodes;
    index_set_assign(&nodes, entry->mems);
    if (!check_memory_allowed(entry->mems, problem))
        return false;
    if (has_policy(entry->memory_policy, &nodes))
        return true;
    if (!placement_set_memory(entry->memory_policy, &nodes)) {
        bool old_kernel = errno == EINVAL && entry->memory_policy == PLAN_MEMORY_PREFERRED;
        return fail(problem, "cannot set the memory policy: %s; %s", strerror(errno),
                    old_kernel
                        ? "preferring several NUMA nodes needs Linux 5.15, so plan a rank for each or bind memory"
                        : "a container may forbid it, so plan with local memory");
    }
    return has_policy(entry->memory_policy, &nodes) || fail(problem, "the memory policy did not read back as planned");
}
