/* The input is a ranks.bin. Everything that the reader hands out is followed to its end. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "plan/placement.h"
#include "target.h"

/* The build renames mmap and munmap to these: the sanitizer sees a read past the end of the heap's blocks only. */
void *mmap(void *address, size_t size, int protection, int flags, int descriptor, off_t offset) {
    void *copy = malloc(size);
    assert(pread(descriptor, copy, size, offset) == (ssize_t)size);
    return copy;
}

int munmap(void *address, size_t size) {
    free(address);
    return 0;
}

static volatile size_t sink;

static void read_text(const char *text) {
    sink += text ? strlen(text) : 0;
}

static void read_indexes(struct plan_indexes indexes) {
    for (uint32_t i = 0; i < indexes.count; i++)
        assert(indexes.values[i] < PLAN_INDEX_LIMIT);
}

static void read_rank(const struct plan_file *file, const struct plan_rank *entry) {
    assert(entry->host && entry->gpus.variable && entry->host_index < plan_file_hosts(file));
    assert(entry->node_leader < plan_file_ranks(file) && entry->site_leader < plan_file_ranks(file));
    assert(entry->memory_policy <= PLAN_MEMORY_BIND);
    read_text(entry->host);
    read_text(entry->gpus.variable);
    for (uint32_t level = 0; level < plan_file_levels(file); level++)
        sink += entry->colours[level];
    const struct plan_indexes lists[] = {entry->cpus,     entry->progress_cpus, entry->mems,
                                         entry->gpus.own, entry->gpus.visible,  entry->gpus.allowed};
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        read_indexes(lists[i]);
    for (uint32_t i = 0; i < entry->nic_count; i++) {
        struct plan_nic nic = plan_rank_nic(entry, i);
        sink += strlen(nic.name) + strlen(nic.interface);
        read_indexes(nic.near_cpus);
        read_indexes(nic.near_mems);
    }
    for (uint32_t i = 0; i < entry->variable_count; i++) {
        struct plan_variable variable = plan_rank_variable(entry, i);
        sink += strlen(variable.name) + strlen(variable.value);
        assert(variable.action <= PLAN_VARIABLE_DEFAULT);
        for (uint32_t j = 0; j < variable.unless.count; j++)
            sink += strlen(plan_text(variable.unless, j));
        for (uint32_t j = 0; j < variable.files.count; j++)
            sink += strlen(plan_text(variable.files, j));
    }
}

static void format_cpus(const struct plan_rank *entry) {
    struct index_set cpus;
    char short_list[16];
    index_set_assign(&cpus, entry->cpus);
    read_text(index_set_format(&cpus, short_list, sizeof short_list));
}

static void read_file(const struct plan_file *file) {
    struct plan_rank entry;
    uint32_t rank;
    for (uint32_t level = 0; level <= plan_file_levels(file); level++)
        read_text(plan_file_level_name(file, level));
    for (uint32_t host = 0; host <= plan_file_hosts(file); host++) {
        read_text(plan_file_host_name(file, host));
        for (uint32_t local = 0; plan_file_local_rank(file, host, local, &rank); local++)
            plan_file_rank(file, rank, &entry);
    }
    for (rank = 0; rank <= plan_file_ranks(file); rank++)
        if (plan_file_rank(file, rank, &entry))
            read_rank(file, &entry);
    if (plan_file_rank(file, 0, &entry))
        format_cpus(&entry);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    int descriptor = memfd_create("ranks.bin", 0);
    assert(write(descriptor, data, size) == (ssize_t)size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    const char *problem = NULL;
    struct plan_file *file = plan_file_open(path, &problem);
    assert(!file != !problem);
    if (file)
        read_file(file);
    plan_file_close(file);
    close(descriptor);
    return 0;
}
