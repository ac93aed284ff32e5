#include "launchers/launchers.h"

#include <stdio.h>
#include <string.h>

const struct launcher launchers[] = {
    /* It is often run as a Python module, so the guard knows it by its arguments. */
    {"torchrun", "RANK", "WORLD_SIZE", .programs = ""},
    {"openmpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     .programs = "mpirun.openmpi mpiexec.openmpi orterun prterun prun"},
    /* Cray MPICH renumbers ranks after the launch, so only the position on the host holds. */
    {"cray", "PALS_LOCAL_RANKID", "PMI_SIZE", .programs = "aprun", .counts_on_host = true},
    {"hydra", "PMI_RANK", "PMI_SIZE", .programs = "mpirun.mpich mpiexec.mpich mpiexec.hydra"},
    {"flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", .programs = "flux", .subcommand = "run"},
    {"slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", .programs = "srun"},
    {.programs = "mpirun mpiexec mpirun_rsh mpiexec_mpt jsrun"},
};

const size_t launcher_count = sizeof launchers / sizeof *launchers;

static bool is_listed(const char *program, const char *list) {
    while (*list) {
        size_t length = strcspn(list, " ");
        if (length == strlen(program) && strncmp(list, program, length) == 0)
            return true;
        list += length + strspn(list + length, " ");
    }
    return false;
}

const struct launcher *launcher_of_program(const char *program) {
    for (size_t i = 0; i < launcher_count; i++)
        if (is_listed(program, launchers[i].programs))
            return &launchers[i];
    return NULL;
}

const char *launcher_names(char text[LAUNCHER_NAMES_SIZE]) {
    size_t left = 0;
    for (size_t i = 0; i < launcher_count; i++)
        left += launchers[i].name != NULL;
    text[0] = '\0';
    for (size_t i = 0; i < launcher_count; i++) {
        if (!launchers[i].name)
            continue;
        left--;
        size_t used = strlen(text);
        const char *separator = used == 0 ? "" : left ? ", " : " or ";
        (void)snprintf(text + used, LAUNCHER_NAMES_SIZE - used, "%s%s", separator, launchers[i].name);
    }
    return text;
}
