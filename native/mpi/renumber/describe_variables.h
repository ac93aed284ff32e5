/* The environment that a process was started with, and which of it a wrapper may have chosen by rank. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "mpi/renumber/description_text.h"

/* `own` and `daemon` hold NAME=VALUE entries, each ending in a zero byte. `own` is as it was at exec, so what the
 * program and its libraries set later does not count. `daemon` is that of the launcher's process on this host, and is
 * empty if it cannot be read. `wrapper` is the outermost process between that one and this, or 0. */
struct ancestry {
    struct text own, daemon;
    pid_t wrapper;
};

struct ancestry ancestry_read(void);
void ancestry_release(struct ancestry *ancestry);

/* Of all variables but those that launchers set, and those that say where a process runs. Order does not count. */
uint64_t variables_digest(const struct ancestry *ancestry);

/* Adds "given NAME VALUE" or "inherited NAME VALUE", in digests, for each variable of `variables_digest`. An inherited
 * one has the same value in the launcher's process, so it belongs to the host and was not chosen by rank. */
void describe_variables(struct text *text, const struct ancestry *ancestry);

/* How many GPUs the vendors' variables show to this process, or -1 if none of them is set. */
int visible_gpus(const struct ancestry *ancestry);

/* 0 if that cannot be read. */
pid_t parent_of(pid_t process);
