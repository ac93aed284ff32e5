#include "exec/environment.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "exec/inherited.h"

bool set_variable(const char *name, const char *value, struct problem *problem) {
    return setenv(name, value, 1) == 0 || fail(problem, "cannot set %s: %s", name, strerror(errno));
}

static bool apply(struct plan_variable variable, struct problem *problem) {
    if (variable.action == PLAN_VARIABLE_UNSET) {
        unsetenv(variable.name);
        return true;
    }
    const char *inherited = getenv(variable.name);
    if (variable.action == PLAN_VARIABLE_SET || !inherited || !inherited[0])
        return set_variable(variable.name, variable.value, problem);
    if (variable.action == PLAN_VARIABLE_DEFAULT)
        return true;
    char *joined;
    if (asprintf(&joined, "%s:%s", variable.value, inherited) < 0)
        return fail(problem, "cannot set %s: out of memory", variable.name);
    bool done = set_variable(variable.name, joined, problem);
    free(joined);
    return done;
}

/* All conditions are judged before the first change, which would otherwise count as inherited. */
static bool apply_all(const struct plan_rank *entry, struct problem *problem) {
    bool *cancelled = calloc((size_t)entry->variable_count + 1, sizeof *cancelled);
    if (!cancelled)
        return fail(problem, "cannot set the variables: out of memory");
    struct plan_texts judged = {0};
    for (uint32_t i = 0; i < entry->variable_count; i++) {
        struct plan_variable variable = plan_rank_variable(entry, i);
        bool same = i > 0 && variable.unless.positions == judged.positions && variable.unless.count == judged.count;
        cancelled[i] = same ? cancelled[i - 1] : inherits_any(variable.unless, variable.files);
        judged = variable.unless;
    }
    bool done = true;
    for (uint32_t i = 0; done && i < entry->variable_count; i++)
        done = cancelled[i] || apply(plan_rank_variable(entry, i), problem);
    free(cancelled);
    return done;
}

bool set_variables(const struct plan_rank *entry, uint32_t rank, const char *path, struct problem *problem) {
    char number[16];
    (void)snprintf(number, sizeof number, "%u", rank);
    /* The program may change folder before it opens the file. */
    char *absolute = path[0] == '/' ? NULL : realpath(path, NULL);
    bool done = set_variable(PLAN_RANK_VARIABLE, number, problem) &&
                set_variable(PLAN_FILE_VARIABLE, absolute ? absolute : path, problem);
    free(absolute);
    return done && apply_all(entry, problem);
}
