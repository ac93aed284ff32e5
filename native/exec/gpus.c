#include "exec/gpus.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "exec/environment.h"

/* Among a rank's variables; topomap/launch/environment.py puts them there. */
#define ADDRESSES_VARIABLE "TOPOMAP_GPU_ADDRESSES"
#define VISIBILITY_VARIABLE "TOPOMAP_GPU_VISIBILITY"

/* From native/gpus/topomap-slurm-gpus. */
#define DIVISION_VARIABLE "SLURM_TOPOMAP_GPUS"
#define PER_TASK_VARIABLE "SLURM_TOPOMAP_GPUS_PER_TASK"

enum showing {
    SHOW_PLANNED, /* the table's visible GPUs */
    SHOW_OWN,
    SHOW_BY_RANK, /* one list for all ranks of the host */
    SHOW_GIVEN,
};

static const char *planned_value(const struct plan_rank *entry, const char *name) {
    for (uint32_t i = 0; i < entry->variable_count; i++)
        if (strcmp(plan_rank_variable(entry, i).name, name) == 0)
            return plan_rank_variable(entry, i).value;
    return "";
}

static bool has_visibility(const struct plan_rank *entry, const char *visibility) {
    return strcmp(planned_value(entry, VISIBILITY_VARIABLE), visibility) == 0;
}

static const char *inherited(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

/* A step with another number of tasks holds the daemons of some other launcher, and not the ranks. */
static bool slurm_chose_gpus(const struct plan_rank *entry) {
    const char *binding = strstr(inherited("SLURMD_TRES_BIND"), "gpu:");
    return binding && !strstr(binding, "none") &&
           strtoul(inherited("SLURM_STEP_NUM_TASKS"), NULL, 10) == plan_file_ranks(entry->file);
}

/* By default a rank sees as many GPUs as it would without a plan, so its program can choose as it always has. */
static enum showing showing_for(const struct plan_rank *entry, const char *given) {
    if (has_visibility(entry, "by-rank"))
        return SHOW_BY_RANK;
    if (!has_visibility(entry, "auto"))
        return SHOW_PLANNED;
    if (given && slurm_chose_gpus(entry))
        return SHOW_GIVEN;
    const char *asked = inherited(DIVISION_VARIABLE);
    bool some_are_nearer = entry->gpus.visible.count < entry->gpus.allowed.count;
    bool divided = strcmp(asked, "own") == 0 || (strcmp(asked, "closest") == 0 && some_are_nearer);
    return divided || entry->local_ranks == 1 ? SHOW_OWN : SHOW_BY_RANK;
}

void find_rank_gpus(const struct plan_rank *entry, const char *given, struct job_gpus *gpus) {
    const struct plan_indexes *allowed = &entry->gpus.allowed;
    struct gpu_question question = {entry->gpus.variable, given, planned_value(entry, ADDRESSES_VARIABLE),
                                    allowed->count ? allowed->values[allowed->count - 1] + 1 : 0};
    uint32_t addresses = question.addresses[0] != '\0';
    for (const char *at = question.addresses; *at; at++)
        addresses += *at == ',';
    question.node_gpus = addresses ? addresses : question.node_gpus;
    find_job_gpus(&question, gpus);
}

const char *format_gpus(const struct job_gpus *gpus, char *text, size_t size) {
    text[0] = '\0';
    for (size_t i = 0, length = 0; i < gpus->count && length < size; i++)
        length += snprintf(text + length, size - length, "%s%u", i ? "," : "", gpus->indexes[i]);
    return text;
}

/* A stored plan may have been made for a job with fewer GPUs. */
static bool has_what_the_job_asks(const struct plan_rank *entry, struct problem *problem) {
    unsigned long each = strtoul(inherited(PER_TASK_VARIABLE), NULL, 10);
    if (entry->gpus.own.count >= each && entry->gpus.allowed.count >= each * entry->local_ranks)
        return true;
    return fail(problem, "the job asks for %lu GPU%s per task, and the plan has fewer; make a plan inside this job",
                each, each == 1 ? "" : "s");
}

static bool require(struct plan_indexes needed, const struct job_gpus *gpus, const char *variable, const char *given,
                    struct problem *problem) {
    uint32_t found = 0;
    while (found < needed.count && job_gpu_name(gpus, needed.values[found]))
        found++;
    if (found == needed.count)
        return true;
    char list[256];
    format_gpus(gpus, list, sizeof list);
    return fail(problem, "the plan uses GPU %u, but of the node's GPUs the job gives this rank %s (%s is %s)%s",
                needed.values[found], gpus->count ? list : "none that can be told", variable, given ? given : "not set",
                gpus->count ? "" : "; --gpu-visibility untouched leaves the list alone");
}

/* Moves a GPU's name from `left` to the list, if it is still there. */
static void take(struct job_gpus *left, uint32_t index, struct gpu_list *list) {
    for (uint32_t i = 0; i < left->count; i++)
        if (left->indexes[i] == index && left->names[i][0]) {
            size_t length = strlen(list->text);
            (void)snprintf(list->text + length, sizeof list->text - length, "%s%s", length ? "," : "", left->names[i]);
            left->names[i][0] = '\0';
        }
}

/* Each rank's best GPU in the order of the local ranks, and then the job's others. The list is the same for the whole
 * host because libraries send each other device numbers, and so that no way of choosing shares more than before. */
static void list_by_rank(const struct plan_rank *entry, struct job_gpus *left, struct gpu_list *list) {
    struct plan_rank peer;
    for (uint32_t local = 0, rank; plan_file_local_rank(entry->file, entry->host_index, local, &rank); local++)
        if (plan_file_rank(entry->file, rank, &peer) && peer.gpus.own.count)
            take(left, peer.gpus.own.values[0], list);
    for (uint32_t i = 0; i < left->count; i++)
        take(left, left->indexes[i], list);
}

bool make_gpu_list(const struct plan_rank *entry, const char *given, struct gpu_list *list, struct problem *problem) {
    enum showing showing = showing_for(entry, given);
    (void)snprintf(list->text, sizeof list->text, "%s", showing == SHOW_GIVEN ? given : "");
    if (showing == SHOW_GIVEN)
        return true;
    struct job_gpus gpus;
    find_rank_gpus(entry, given, &gpus);
    struct plan_indexes needed = showing == SHOW_PLANNED ? entry->gpus.visible : entry->gpus.own;
    if (!has_what_the_job_asks(entry, problem) || !require(needed, &gpus, entry->gpus.variable, given, problem))
        return false;
    if (showing == SHOW_BY_RANK)
        list_by_rank(entry, &gpus, list);
    else
        for (uint32_t i = 0; i < needed.count; i++)
            take(&gpus, needed.values[i], list);
    return true;
}

/* Once for the job. It comes from here because a stored launch line runs nothing else of ours. */
static void explain_default(const struct plan_rank *entry, enum showing showing) {
    if (entry->host_index || entry->local_rank || !has_visibility(entry, "auto"))
        return;
    if (showing == SHOW_GIVEN)
        (void)fputs("topomap: the ranks keep the GPUs that Slurm binds them to, which may be far from their planned "
                    "CPUs; without a binding of your own they get the nearest\n",
                    stderr);
    if (showing == SHOW_BY_RANK && entry->gpus.allowed.count > 1)
        (void)fputs("topomap: ranks see all of the job's GPUs on their host, ordered by local rank. If the program "
                    "always takes device 0 they share one GPU: pass --gpu-visibility own, or else by-rank\n",
                    stderr);
}

bool select_gpus(const struct plan_rank *entry, struct problem *problem) {
    const char *variable = entry->gpus.variable;
    if (!variable[0] || has_visibility(entry, "untouched"))
        return true;
    const char *given = given_gpus(variable);
    if (!given)
        unsetenv(INHERITED_GPUS_VARIABLE);
    else if (!set_variable(INHERITED_GPUS_VARIABLE, given, problem))
        return false;
    struct gpu_list list;
    if (!make_gpu_list(entry, given, &list, problem))
        return false;
    explain_default(entry, showing_for(entry, given));
    return set_variable(variable, list.text, problem);
}
