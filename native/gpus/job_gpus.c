#include "gpus/job_gpus.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpus/driver.h"

#define NO_GPU UINT32_MAX
#define NUMBER_DIGITS 9

struct items {
    uint32_t count;
    char at[MAX_GPUS][GPU_NAME_SIZE];
};

struct numbers {
    uint32_t count;
    uint32_t at[MAX_GPUS];
};

/* The GPUs that the runtime will find, in its order. */
struct usable_gpus {
    struct numbers indexes;
    char uuids[MAX_GPUS][GPU_UUID_SIZE];
};

static uint32_t number_in(const char *item) {
    size_t digits = strspn(item, "0123456789");
    return item[digits] || digits > NUMBER_DIGITS ? NO_GPU : (uint32_t)strtoul(item, NULL, 10);
}

static void split(const char *text, struct items *items) {
    char copy[sizeof items->at], *rest;
    (void)snprintf(copy, sizeof copy, "%s", text);
    items->count = 0;
    for (char *item = strtok_r(copy, ", ", &rest); item && items->count < MAX_GPUS; item = strtok_r(NULL, ", ", &rest))
        (void)snprintf(items->at[items->count++], GPU_NAME_SIZE, "%s", item);
}

static bool all_numbers(const struct items *items) {
    for (uint32_t i = 0; i < items->count; i++)
        if (number_in(items->at[i]) == NO_GPU)
            return false;
    return true;
}

static int by_number(const void *a, const void *b) {
    return (number_in(a) > number_in(b)) - (number_in(a) < number_in(b));
}

/* Numbers are put in PCI order. UUIDs stay as they are, since schedulers list them in that order. */
static void split_gpus(const char *text, struct items *names) {
    split(text, names);
    if (all_numbers(names))
        qsort(names->at, names->count, sizeof *names->at, by_number);
}

static void add(struct job_gpus *gpus, uint32_t index, const char *name) {
    if (index == NO_GPU)
        return;
    gpus->indexes[gpus->count] = index;
    (void)snprintf(gpus->names[gpus->count++], GPU_NAME_SIZE, "%s", name);
}

static void add_number(struct job_gpus *gpus, uint32_t index, uint32_t number) {
    char name[16];
    (void)snprintf(name, sizeof name, "%u", number);
    add(gpus, index, name);
}

static bool is_nvidia(const struct gpu_question *question) {
    return strcmp(question->variable, "CUDA_VISIBLE_DEVICES") == 0;
}

/* Fails without a driver, on a host with other addresses, and for an accelerator that is cut into several GPUs. */
static bool ask_kernel(const struct gpu_question *question, struct usable_gpus *usable) {
    struct items addresses;
    split(question->addresses, &addresses);
    usable->indexes.count = 0;
    for (uint32_t index = 0; index < addresses.count; index++) {
        struct gpu_device device = gpu_device_at(addresses.at[index], is_nvidia(question));
        if (!device.present || (index && strcmp(addresses.at[index], addresses.at[index - 1]) == 0))
            return false;
        if (device.usable) {
            memcpy(usable->uuids[usable->indexes.count], device.uuid, GPU_UUID_SIZE);
            usable->indexes.at[usable->indexes.count++] = index;
        }
    }
    return usable->indexes.count > 0;
}

/* A UUID may be cut to its first characters. */
static uint32_t usable_named(const struct usable_gpus *usable, const char *name) {
    uint32_t number = number_in(name);
    for (uint32_t i = 0; i < usable->indexes.count; i++)
        if (number == NO_GPU ? strncmp(usable->uuids[i], name, strlen(name)) == 0 : number == i)
            return usable->indexes.at[i];
    return NO_GPU;
}

/* Fails if the names are of a kind that the kernel does not know, such as the UUIDs of MIG instances. */
static bool name_usable(const struct usable_gpus *usable, const struct items *names, struct job_gpus *gpus) {
    for (uint32_t i = 0; i < names->count; i++)
        add(gpus, usable_named(usable, names->at[i]), names->at[i]);
    return gpus->count > 0 || all_numbers(names);
}

/* These count over the whole node, also under a device cgroup. */
static void ask_slurm(struct numbers *granted) {
    const char *text = getenv("SLURM_STEP_GPUS");
    struct items items;
    text = text ? text : getenv("SLURM_JOB_GPUS");
    split_gpus(text ? text : "", &items);
    granted->count = all_numbers(&items) ? items.count : 0;
    for (uint32_t i = 0; i < granted->count; i++)
        granted->at[i] = number_in(items.at[i]);
}

/* UUIDs, or the numbers from 0 that a device cgroup gives, can only be matched with the job's GPUs by position. */
static bool are_renamed(const struct items *names, const struct numbers *granted) {
    bool renamed = names->count == granted->count;
    for (uint32_t i = 0; renamed && i < names->count; i++)
        renamed = number_in(names->at[i]) == NO_GPU || number_in(names->at[i]) == i;
    return renamed;
}

/* Whether this process can open only a part of the node's GPUs, which its runtime then counts from 0. */
static bool is_confined(const struct gpu_question *question) {
    uint32_t files = usable_gpu_files(is_nvidia(question));
    return files > 0 && files < question->node_gpus;
}

static void name_granted(const struct gpu_question *question, const struct numbers *granted, const struct items *names,
                         struct job_gpus *gpus) {
    bool by_position = are_renamed(names, granted);
    if (!by_position && is_confined(question))
        return;
    for (uint32_t i = 0; i < names->count; i++)
        add(gpus, by_position ? granted->at[i] : number_in(names->at[i]), names->at[i]);
}

static void number_granted(const struct gpu_question *question, const struct numbers *granted, struct job_gpus *gpus) {
    bool confined = is_confined(question);
    for (uint32_t i = 0; i < granted->count; i++)
        add_number(gpus, granted->at[i], confined ? i : granted->at[i]);
    for (uint32_t i = 0; !granted->count && !confined && i < question->node_gpus && i < MAX_GPUS; i++)
        add_number(gpus, i, i);
}

void find_job_gpus(const struct gpu_question *question, struct job_gpus *gpus) {
    struct usable_gpus usable;
    struct numbers granted;
    bool known = ask_kernel(question, &usable);
    ask_slurm(&granted);
    gpus->count = 0;
    if (!question->given) {
        for (uint32_t i = 0; known && i < usable.indexes.count; i++)
            add_number(gpus, usable.indexes.at[i], i);
        if (!known)
            number_granted(question, &granted, gpus);
        return;
    }
    struct items names;
    split_gpus(question->given, &names);
    if (!known || !name_usable(&usable, &names, gpus))
        name_granted(question, known ? &usable.indexes : &granted, &names, gpus);
}

/* HIP's numbers index what ROCr's list has left. Slurm sets both to the same, which means that list. */
static const char *within_rocr(const char *rocr, const char *hip) {
    static _Thread_local char list[MAX_GPUS * GPU_NAME_SIZE];
    struct items left, picks;
    split(rocr, &left);
    split(hip, &picks);
    list[0] = '\0';
    for (size_t i = 0, length = 0; i < picks.count && number_in(picks.at[i]) < left.count; i++)
        length += snprintf(list + length, sizeof list - length, "%s%s", i ? "," : "", left.at[number_in(picks.at[i])]);
    return strcmp(rocr, hip) == 0 ? rocr : list;
}

const char *given_gpus(const char *variable) {
    const char *list = getenv(variable);
    if (strcmp(variable, "ROCR_VISIBLE_DEVICES") != 0)
        return list;
    const char *hip = getenv("HIP_VISIBLE_DEVICES");
    hip = hip ? hip : getenv("CUDA_VISIBLE_DEVICES");
    return list && hip ? within_rocr(list, hip) : list ? list : hip;
}

const char *job_gpu_name(const struct job_gpus *gpus, uint32_t index) {
    for (uint32_t i = 0; i < gpus->count; i++)
        if (gpus->indexes[i] == index)
            return gpus->names[i];
    return NULL;
}
