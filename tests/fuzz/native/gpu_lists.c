/* The input has three lines: the job's list of GPUs, the node's PCI addresses, and Slurm's list. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "gpus/driver.h"
#include "gpus/job_gpus.h"
#include "target.h"

/* Stands in for the kernel, and lets the address decide the answer. */
struct gpu_device gpu_device_at(const char *address, bool nvidia) {
    struct gpu_device device = {.present = address[0] != 'x', .usable = address[0] != 'n'};
    strncat(device.uuid, address, GPU_UUID_SIZE - 1);
    return device;
}

uint32_t usable_gpu_files(bool nvidia) {
    return strlen(getenv("SLURM_STEP_GPUS")) % 5;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size), *rest = text;
    const char *given = strsep(&rest, "\n"), *addresses = strsep(&rest, "\n");
    setenv("SLURM_STEP_GPUS", rest ? rest : "", 1);
    struct job_gpus gpus;
    find_job_gpus(&(struct gpu_question){"LIST", given[0] == '!' ? NULL : given, addresses ? addresses : "", 4}, &gpus);
    assert(gpus.count <= MAX_GPUS);
    for (uint32_t i = 0; i < gpus.count; i++) {
        const char *name = job_gpu_name(&gpus, gpus.indexes[i]);
        assert(name[0] && (given[0] == '!' || strstr(given, name)));
    }
    free(text);
    return 0;
}
