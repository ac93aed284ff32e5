#include "plan/placement.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel's own numbers; older headers lack the newer ones. */
enum { MODE_DEFAULT = 0, MODE_PREFERRED = 1, MODE_BIND = 2, MODE_LOCAL = 4, MODE_PREFERRED_MANY = 5 };
static const unsigned long MODE_BITS = 0xff, ASK_NODE = 1, ASK_ADDRESS = 2, ASK_ALLOWED = 4;

/* The kernel refuses a mask longer than a page, and has at most 1,024 NUMA nodes. */
#define NODE_BITS 4096UL

void index_set_assign(struct index_set *set, struct plan_indexes indexes) {
    memset(set, 0, sizeof *set);
    for (uint32_t i = 0; i < indexes.count; i++)
        set->words[indexes.values[i] / INDEX_SET_WORD_BITS] |= 1UL << indexes.values[i] % INDEX_SET_WORD_BITS;
}

bool index_set_has(const struct index_set *set, uint32_t index) {
    return index < PLAN_INDEX_LIMIT && (set->words[index / INDEX_SET_WORD_BITS] >> index % INDEX_SET_WORD_BITS & 1U);
}

const char *index_set_format(const struct index_set *set, char *text, size_t size) {
    size_t length = 0;
    text[0] = '\0';
    for (uint32_t index = 0; index < PLAN_INDEX_LIMIT && length < size; index++) {
        if (!set->words[index / INDEX_SET_WORD_BITS]) /* as nearly all are, and each rank's start comes through here */
            index += INDEX_SET_WORD_BITS - 1;
        if (!index_set_has(set, index))
            continue;
        if (index == 0 || !index_set_has(set, index - 1))
            length += snprintf(text + length, size - length, "%s%u", length ? "," : "", index);
        else if (!index_set_has(set, index + 1))
            length += snprintf(text + length, size - length, "-%u", index);
    }
    return text;
}

bool placement_get_cpus(struct index_set *cpus) {
    memset(cpus, 0, sizeof *cpus);
    return sched_getaffinity(0, sizeof cpus->words, (cpu_set_t *)cpus->words) == 0;
}

bool placement_set_cpus(const struct index_set *cpus) {
    return sched_setaffinity(0, sizeof cpus->words, (const cpu_set_t *)cpus->words) == 0;
}

static int count_nodes(const struct index_set *nodes) {
    int count = 0;
    for (size_t i = 0; i < NODE_BITS / INDEX_SET_WORD_BITS; i++)
        count += __builtin_popcountl(nodes->words[i]);
    return count;
}

void placement_get_memory(int *policy, struct index_set *nodes) {
    int mode = MODE_DEFAULT;
    memset(nodes, 0, sizeof *nodes);
    syscall(SYS_get_mempolicy, &mode, nodes->words, NODE_BITS, NULL, 0UL);
    switch ((unsigned)mode & MODE_BITS) {
    case MODE_DEFAULT:
    case MODE_LOCAL:
        *policy = PLAN_MEMORY_LOCAL;
        break;
    case MODE_PREFERRED: /* Before Linux 5.14, preferring no NUMA node is how local allocation reads back. */
    case MODE_PREFERRED_MANY:
        *policy = count_nodes(nodes) ? PLAN_MEMORY_PREFERRED : PLAN_MEMORY_LOCAL;
        break;
    case MODE_BIND:
        *policy = PLAN_MEMORY_BIND;
        break;
    default:
        *policy = -1;
    }
}

/* Compute nodes with a bare image have no libnuma, and get the system call that it would make. */
static long set_policy(int mode, const unsigned long *nodes, unsigned long bits) {
    void *libnuma = dlopen("libnuma.so.1", RTLD_LAZY | RTLD_LOCAL);
    long (*set_mempolicy)(int, const unsigned long *, unsigned long) = libnuma ? dlsym(libnuma, "set_mempolicy") : NULL;
    return set_mempolicy ? set_mempolicy(mode, nodes, bits) : syscall(SYS_set_mempolicy, mode, nodes, bits);
}

bool placement_set_memory(enum plan_memory_policy policy, const struct index_set *nodes) {
    if (policy == PLAN_MEMORY_LOCAL)
        return set_policy(MODE_DEFAULT, NULL, 0) == 0;
    int preferred = count_nodes(nodes) > 1 ? MODE_PREFERRED_MANY : MODE_PREFERRED;
    return set_policy(policy == PLAN_MEMORY_BIND ? MODE_BIND : preferred, nodes->words, NODE_BITS) == 0;
}

bool placement_allowed_memory(struct index_set *nodes) {
    memset(nodes, 0, sizeof *nodes);
    return syscall(SYS_get_mempolicy, NULL, nodes->words, NODE_BITS, NULL, ASK_ALLOWED) == 0;
}

int placement_page_node(void *address) {
    int node = -1;
    syscall(SYS_get_mempolicy, &node, NULL, 0UL, address, ASK_NODE | ASK_ADDRESS);
    return node;
}
