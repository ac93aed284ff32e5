#include "exec/environment.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_GPUS 256
#define LIST_SIZE 16384

/* A list of numbers or UUIDs, split in place. */
struct gpu_list {
    char text[LIST_SIZE];
    const char *names[MAX_GPUS];
    uint32_t count;
};

static bool set(const char *name, const char *value, struct problem *problem) {
    return setenv(name, value, 1) == 0 || fail(problem, "cannot set %s: %s", name, strerror(errno));
}

static bool is_number(const char *text) {
    return text[strspn(text, "0123456789")] == '\0';
}

static int by_number(const void *a, const void *b) {
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

/* Numbers are put in PCI order. UUIDs stay as they are, since schedulers list them in that order. */
static void split_gpus(const char *text, struct gpu_list *list) {
    bool numbers = true;
    char *rest;
    (void)snprintf(list->text, sizeof list->text, "%s", text);
    list->count = 0;
    for (char *name = strtok_r(list->text, ", ", &rest); name && list->count < MAX_GPUS;
         name = strtok_r(NULL, ", ", &rest)) {
        list->names[list->count++] = name;
        numbers = numbers && is_number(name);
    }
    if (numbers)
        qsort((void *)list->names, list->count, sizeof *list->names, by_number);
}

/* On AMD, schedulers differ in which of three variables they set. */
static const char *inherited_gpus(const char *variable) {
    const char *list = getenv(variable);
    if (list || strcmp(variable, "ROCR_VISIBLE_DEVICES") != 0)
        return list;
    list = getenv("HIP_VISIBLE_DEVICES");
    return list ? list : getenv("CUDA_VISIBLE_DEVICES");
}

static bool has_index(const char *name, uint32_t index) {
    return is_number(name) && strtoul(name, NULL, 10) == index;
}

/* UUIDs, or the numbers from 0 that a device cgroup gives, can only be matched with the job's GPUs by position. */
static bool is_renamed(const struct gpu_list *list, struct plan_indexes allowed) {
    bool renamed = list->count == allowed.count;
    for (uint32_t i = 0; renamed && i < list->count; i++)
        renamed = !is_number(list->names[i]) || has_index(list->names[i], i);
    return renamed;
}

static const char *inherited_name(const struct gpu_list *list, struct plan_indexes allowed, uint32_t gpu) {
    bool by_position = is_renamed(list, allowed);
    for (uint32_t i = 0; i < list->count; i++)
        if (by_position ? allowed.values[i] == gpu : has_index(list->names[i], gpu))
            return list->names[i];
    return NULL;
}

bool select_gpus(const struct plan_gpus *gpus, struct problem *problem) {
    if (!gpus->variable[0])
        return true;
    const char *inherited = inherited_gpus(gpus->variable);
    struct gpu_list list;
    split_gpus(inherited ? inherited : "", &list);
    char value[LIST_SIZE] = "";
    for (size_t i = 0, length = 0; i < gpus->visible.count && length < sizeof value; i++) {
        uint32_t gpu = gpus->visible.values[i];
        char number[16];
        (void)snprintf(number, sizeof number, "%u", gpu);
        const char *name = inherited ? inherited_name(&list, gpus->allowed, gpu) : number;
        if (!name)
            return fail(problem, "the plan uses GPU %u, but the job gives this rank only %s=%s", gpu, gpus->variable,
                        inherited);
        length += snprintf(value + length, sizeof value - length, "%s%s", i ? "," : "", name);
    }
    if (!inherited)
        unsetenv(INHERITED_GPUS_VARIABLE);
    return (!inherited || set(INHERITED_GPUS_VARIABLE, inherited, problem)) && set(gpus->variable, value, problem);
}

static bool apply(struct plan_variable variable, struct problem *problem) {
    if (variable.action == PLAN_VARIABLE_UNSET) {
        unsetenv(variable.name);
        return true;
    }
    const char *inherited = getenv(variable.name);
    if (variable.action == PLAN_VARIABLE_SET || !inherited || !inherited[0])
        return set(variable.name, variable.value, problem);
    char *joined;
    if (asprintf(&joined, "%s:%s", variable.value, inherited) < 0)
        return fail(problem, "cannot set %s: out of memory", variable.name);
    bool done = set(variable.name, joined, problem);
    free(joined);
    return done;
}

bool set_variables(const struct plan_rank *entry, uint32_t rank, const char *path, struct problem *problem) {
    char number[16];
    (void)snprintf(number, sizeof number, "%u", rank);
    /* The program may change folder before it opens the file. */
    char *absolute = path[0] == '/' ? NULL : realpath(path, NULL);
    bool done =
        set(PLAN_RANK_VARIABLE, number, problem) && set(PLAN_FILE_VARIABLE, absolute ? absolute : path, problem);
    free(absolute);
    for (uint32_t i = 0; done && i < entry->variable_count; i++)
        done = apply(plan_rank_variable(entry, i), problem);
    return done;
}
