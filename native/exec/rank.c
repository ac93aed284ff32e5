#include "exec/rank.h"

#include <stdlib.h>
#include <string.h>

#include "exec/host.h"
#include "launchers/launchers.h"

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
    for (const struct launcher *row = launchers; row < launchers + launcher_count; row++)
        if (row->name && (name ? strcmp(name, row->name) == 0 : getenv(row->rank_variable) != NULL))
            return row;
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

static bool read_rank(const struct plan_file *file, const struct launcher *launcher, uint32_t *rank,
                      struct problem *problem) {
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

/* `variables` is "RANK_VARIABLE,SIZE_VARIABLE". */
static bool read_rank_from(const struct plan_file *file, const char *variables, uint32_t *rank,
                           struct problem *problem) {
    const char *comma = strchr(variables, ',');
    char *rank_variable = strndup(variables, comma - variables);
    if (!rank_variable)
        return fail(problem, "cannot read --launcher: out of memory");
    struct launcher launcher = {.rank_variable = rank_variable, .size_variable = comma + 1};
    bool found = read_rank(file, &launcher, rank, problem);
    free(rank_variable);
    return found;
}

bool find_rank(const struct plan_file *file, const char *launcher_name, uint32_t *rank, struct problem *problem) {
    const struct launcher *launcher = find_launcher(launcher_name);
    char names[LAUNCHER_NAMES_SIZE];
    if (launcher)
        return read_rank(file, launcher, rank, problem);
    if (!launcher_name)
        return fail(problem, "no launcher's rank variable is set; start this through mpirun, mpiexec, srun or flux");
    if (launcher_name[0] != ',' && strchr(launcher_name, ','))
        return read_rank_from(file, launcher_name, rank, problem);
    return fail(problem, "--launcher takes a name (%s) or RANK_VARIABLE,SIZE_VARIABLE, not '%s'", launcher_names(names),
                launcher_name);
}
