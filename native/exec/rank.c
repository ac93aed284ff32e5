#include "exec/rank.h"

#include <stdlib.h>
#include <string.h>

#include "exec/host.h"

struct launcher {
    const char *name;
    const char *rank_variable;
    const char *size_variable;
    bool counts_on_host; /* Cray MPICH renumbers ranks after the launch, so only the position on the host holds. */
};

/* Launchers nest, and the outer one's variables are inherited, so inner ones come first. */
static const struct launcher LAUNCHERS[] = {
    {"torchrun", "RANK", "WORLD_SIZE", false},
    {"openmpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", false},
    {"cray", "PALS_LOCAL_RANKID", "PMI_SIZE", true},
    {"hydra", "PMI_RANK", "PMI_SIZE", false},
    {"flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", false},
    {"slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", false},
};

static bool read_number(const char *variable, uint32_t *number) {
    const char *text = getenv(variable);
    if (!text || text[0] < '0' || text[0] > '9')
        return false;
    char *end;
    unsigned long long value = strtoull(text, &end, 10);
    *number = (uint32_t)value;
    return !*end && value <= UINT32_MAX;
}

static const struct launcher *find_launcher(const char *name) {
    for (size_t i = 0; i < sizeof LAUNCHERS / sizeof *LAUNCHERS; i++)
        if (name ? strcmp(name, LAUNCHERS[i].name) == 0 : getenv(LAUNCHERS[i].rank_variable) != NULL)
            return &LAUNCHERS[i];
    return NULL;
}

static bool rank_on_this_host(const struct plan_file *file, uint32_t local_rank, uint32_t *rank,
                              struct problem *problem) {
    for (uint32_t host = 0; host < plan_file_hosts(file); host++) {
        const char *name = plan_file_host_name(file, host);
        if (name && host_is_named(name))
            return plan_file_local_rank(file, host, local_rank, rank) ||
                   fail(problem, "the launcher put more ranks on this host than the plan has here");
    }
    return fail(problem, "the plan has no host of this name; `topomap run` refits a plan to the allocated hosts");
}

bool find_rank(const struct plan_file *file, const char *launcher_name, uint32_t *rank, struct problem *problem) {
    const struct launcher *launcher = find_launcher(launcher_name);
    if (!launcher && launcher_name)
        return fail(problem, "--launcher takes openmpi, hydra, slurm, cray, flux or torchrun, not '%s'", launcher_name);
    if (!launcher)
        return fail(problem, "no launcher's rank variable is set; start this through mpirun, mpiexec, srun or flux");
    uint32_t number, size;
    if (!read_number(launcher->rank_variable, &number))
        return fail(problem, "%s holds no rank; use the launcher that this command was written for",
                    launcher->rank_variable);
    if (read_number(launcher->size_variable, &size) && size != plan_file_ranks(file))
        return fail(problem, "the job has %u ranks, but the plan is for %u; place it again for this size", size,
                    plan_file_ranks(file));
    if (launcher->counts_on_host)
        return rank_on_this_host(file, number, rank, problem);
    *rank = number;
    return number < plan_file_ranks(file) ||
           fail(problem, "this is rank %u, but the plan is for %u ranks", number, plan_file_ranks(file));
}
