/* A rank's NICs, and threads and buffers next to them. */
#include <errno.h>
#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libtopomap/handle.h"
#include "plan/placement.h"

static bool find_nic(const struct topomap *map, int position, struct plan_nic *nic) {
    if ((uint32_t)position >= map->entry.nic_count) {
        errno = ERANGE;
        return false;
    }
    *nic = plan_rank_nic(&map->entry, position);
    return true;
}

int topomap_card_count(const struct topomap *map) {
    return (int)map->entry.nic_count;
}

const char *topomap_card_name(const struct topomap *map, int card) {
    struct plan_nic found;
    return find_nic(map, card, &found) ? found.name : NULL;
}

const char *topomap_card_interface(const struct topomap *map, int card) {
    struct plan_nic found;
    return find_nic(map, card, &found) ? found.interface : NULL;
}

double topomap_card_weight(const struct topomap *map, int card) {
    struct plan_nic found;
    return find_nic(map, card, &found) ? found.weight : -1;
}

/* Those of `near` that are also the rank's own, or all of them if none is. */
static bool choose_near(struct plan_indexes near, struct plan_indexes own, struct index_set *chosen) {
    if (near.count == 0) {
        errno = ENODATA;
        return false;
    }
    struct index_set common;
    index_set_assign(chosen, near);
    index_set_assign(&common, own);
    unsigned long any = 0;
    for (size_t i = 0; i < sizeof common.words / sizeof *common.words; i++)
        any |= common.words[i] &= chosen->words[i];
    if (any)
        *chosen = common;
    return true;
}

int topomap_bind_near_card(const struct topomap *map, int card) {
    struct plan_nic found;
    struct index_set cpus;
    bool bound = find_nic(map, card, &found) && choose_near(found.near_cpus, map->entry.cpus, &cpus) &&
                 placement_set_cpus(&cpus);
    return bound ? 0 : -1;
}

/* Given several NUMA nodes, the kernel prefers the first. One without NUMA has only memory that is near. */
static bool prefer_nodes(void *buffer, size_t bytes, const struct index_set *nodes, uint32_t last_node) {
    unsigned long mask_bits = last_node + 2UL; /* The kernel reads one bit fewer than it is told. */
    return syscall(SYS_mbind, buffer, bytes, MPOL_PREFERRED, nodes->words, mask_bits, 0U) == 0 || errno == ENOSYS;
}

void *topomap_alloc_near_card(const struct topomap *map, int card, size_t bytes) {
    struct plan_nic found;
    struct index_set nodes;
    if (!find_nic(map, card, &found) || !choose_near(found.near_mems, map->entry.mems, &nodes))
        return NULL;
    void *buffer = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer == MAP_FAILED)
        return NULL;
    if (prefer_nodes(buffer, bytes, &nodes, found.near_mems.values[found.near_mems.count - 1]))
        return buffer;
    int error = errno;
    munmap(buffer, bytes);
    errno = error;
    return NULL;
}

void topomap_free(void *buffer, size_t bytes) {
    if (buffer)
        munmap(buffer, bytes);
}
