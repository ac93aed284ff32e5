/* What topomap/machine/allowed.py calls. */
#include <stdbool.h>
#include <stddef.h>

#include "gpus/job_gpus.h"

/* Sets `has[i]` to whether this process has GPU i of the node's `count`. */
__attribute__((visibility("default"))) void topomap_job_gpus(const char *variable, const char *addresses,
                                                             uint32_t count, bool *has) {
    struct job_gpus gpus;
    find_job_gpus(&(struct gpu_question){variable, given_gpus(variable), addresses, count}, &gpus);
    for (uint32_t index = 0; index < count; index++)
        has[index] = job_gpu_name(&gpus, index) != NULL;
}
