/* A host's hardware, from sysfs. hwloc is not used: the rank may have its own, and its discovery is far slower. */
#pragma once

#include <stdint.h>

#include "mpi/renumber/description_text.h"

/* Adds a line for each core, cache, NUMA node, NIC and GPU. Hosts of one type give the same lines.
 * `root` is put before every path, and is empty but in tests. */
void describe_hardware(struct text *text, const char *root);

/* The bytes that the job may use here: the host's memory, or less under a cgroup. 0 if that is unknown. */
uint64_t memory_limit_bytes(const char *root);
