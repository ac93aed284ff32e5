/* libtopomap tells a rank what a topomap plan gives it. It needs no MPI library, and may be used before MPI_Init.
 *
 *     cc app.c $(pkg-config --cflags --libs topomap)
 *
 * Ranks are those of MPI_COMM_WORLD. CPUs and NUMA nodes have the kernel's numbers. Text that is returned stays
 * valid until topomap_close. Nothing here prints, and a handle may be used by several threads at once. */
#ifndef TOPOMAP_H
#define TOPOMAP_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One rank's view of one plan. */
struct topomap;

/* Opens the calling process's own view, in a job that `topomap run` or a plan's launch.sh started.
 * Returns NULL with errno ENOENT if the job runs under no plan, and otherwise fails as topomap_open_rank does. */
struct topomap *topomap_open(void);

/* Opens any rank's view. `plan` is a plan's folder or the ranks.bin in it, or NULL for the plan of the running job.
 * Returns NULL with errno ERANGE if the plan has no such rank, EBADMSG if the file is damaged or from another
 * version of topomap, ENOMEM, or an error of open(2). */
struct topomap *topomap_open_rank(const char *plan, int rank);

/* Frees the handle. Buffers from topomap_alloc_near_card outlive it.
 * NULL is allowed here, and in no other function. It cannot fail. */
void topomap_close(struct topomap *map);

/* The rank that the handle describes, and the number of ranks in the plan.
 * They cannot fail. */
int topomap_rank(const struct topomap *map);
int topomap_size(const struct topomap *map);

/* The rank's CPUs; those set aside for its progress thread, if any; and the NUMA nodes that it is meant to use.
 * Each stores at most `capacity` numbers in ascending order, and returns how many there are, which may be more.
 * With a capacity of 0 the array may be NULL. They cannot fail. */
int topomap_cpus(const struct topomap *map, int *cpus, int capacity);
int topomap_progress_cpus(const struct topomap *map, int *cpus, int capacity);
int topomap_memory_nodes(const struct topomap *map, int *nodes, int capacity);

/* The rank that should use the network for this rank's host: its lowest rank next to a NIC, or else its lowest.
 * The site leader is the lowest leader of the hosts at one location. Locations are the parts that the outermost level
 * of switches joins; a plan without a fabric has one. They cannot fail. */
int topomap_node_leader(const struct topomap *map);
int topomap_site_leader(const struct topomap *map);

/* Names the levels of the plan's machine, from 0 inwards: "site", perhaps "switch", "host", and then those of
 * "package", "numa", "l3", "core" and the like at which the ranks of a host part.
 * Returns NULL with errno ERANGE past the last level. */
const char *topomap_level_name(const struct topomap *map, int level);

/* A color for MPI_Comm_split: equal for the ranks that share a part at the named level, and different for all others,
 * across the whole job. Colors are not consecutive. "site" and "host" are levels of every plan.
 * Returns -1 with errno ENOENT if the plan has no such level. */
int topomap_color(const struct topomap *map, const char *level);

/* The number of NICs that the rank is to use, which may be 0. They count from 0, best first.
 * It cannot fail. */
int topomap_card_count(const struct topomap *map);

/* A NIC's name is its RDMA device's, such as "mlx5_0", if it has one, and otherwise its interface's.
 * Its interface is one such as "ib0", or "" if it has none.
 * Both return NULL with errno ERANGE if there is no such NIC. */
const char *topomap_card_name(const struct topomap *map, int card);
const char *topomap_card_interface(const struct topomap *map, int card);

/* The part of a large message that should take this NIC. A rank's weights add up to 1.
 * Returns -1 with errno ERANGE if there is no such NIC. */
double topomap_card_weight(const struct topomap *map, int card);

/* Binds the calling thread to the rank's own CPUs that are next to the NIC. If it has none there, binds it to all of
 * the job's CPUs next to the NIC, on which other ranks may be running.
 * Returns 0, or -1 with errno ERANGE if there is no such NIC, ENODATA if the plan knows no usable CPU next to it,
 * or an error of sched_setaffinity(2). */
int topomap_bind_near_card(const struct topomap *map, int card);

/* Maps zeroed, page-aligned memory. Whichever thread first writes to a page, it comes from the NUMA node next to
 * the NIC for as long as that has room.
 * Returns NULL with errno ERANGE if there is no such NIC, ENODATA if the plan knows no usable memory next to it,
 * or an error of mmap(2) or mbind(2), such as EINVAL for a size of 0. */
void *topomap_alloc_near_card(const struct topomap *map, int card, size_t bytes);

/* Unmaps a buffer from topomap_alloc_near_card; `bytes` is the size that was asked for.
 * NULL is ignored. It cannot fail. */
void topomap_free(void *buffer, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
