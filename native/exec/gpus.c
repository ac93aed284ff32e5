#include "exec/gpus.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "exec/environment.h"

/* Among a rank's variables; topomap/launch/settings.py puts it there. */
#define ADDRESSES_VARIABLE "TOPOMAP_GPU_ADDRESSES"

static const char *planned_addresses(const struct plan_rank *entry) {
    for (uint32_t i = 0; i < entry->variable_count; i++)
        if (strcmp(plan_rank_variable(entry, i).name, ADDRESSES_VARIABLE) == 0)
            return plan_rank_variable(entry, i).value;
    return "";
}

void find_rank_gpus(const struct plan_rank *entry, const char *given, struct job_gpus *gpus) {
    const struct plan_gpus *planned = &entry->gpus;
    struct gpu_question question = {planned->variable, given, planned_addresses(entry), planned->allowed.values,
                                    planned->allowed.count};
    find_job_gpus(&question, gpus);
}

static bool refuse(uint32_t missing, const struct job_gpus *gpus, const char *variable, const char *given,
                   struct problem *problem) {
    char list[256] = "";
    for (size_t i = 0, length = 0; i < gpus->count && length < sizeof list; i++)
        length += snprintf(list + length, sizeof list - length, "%s%u", i ? "," : "", gpus->indexes[i]);
    return fail(problem, "the plan uses GPU %u, but of the node's GPUs the job gives this rank %s (%s is %s)", missing,
                gpus->count ? list : "none that can be told", variable, given ? given : "not set");
}

bool select_gpus(const struct plan_rank *entry, struct problem *problem) {
    const struct plan_gpus *planned = &entry->gpus;
    if (!planned->variable[0])
        return true;
    const char *given = given_gpus(planned->variable);
    if (!given)
        unsetenv(INHERITED_GPUS_VARIABLE);
    else if (!set_variable(INHERITED_GPUS_VARIABLE, given, problem))
        return false;
    struct job_gpus gpus;
    find_rank_gpus(entry, given, &gpus);
    char value[MAX_GPUS * GPU_NAME_SIZE] = "";
    for (size_t i = 0, length = 0; i < planned->visible.count && length < sizeof value; i++) {
        const char *name = job_gpu_name(&gpus, planned->visible.values[i]);
        if (!name)
            return refuse(planned->visible.values[i], &gpus, planned->variable, given, problem);
        length += snprintf(value + length, sizeof value - length, "%s%s", i ? "," : "", name);
    }
    return set_variable(planned->variable, value, problem);
}
