/* This rank's record: anonymous memory, shared with the collector, that grows as cells are added. */
#pragma once

#include <stdbool.h>

#include "mpi/collector/layout.h"

/* Sets recorder.header. Returns false, with errno, on failure. */
bool store_open(void);

int store_descriptor(void);

/* Adds a cell, which never moves, and sets `*index` unless that is NULL. If memory runs out the tracer gives up, and
 * the cell returned is one that nobody reads. */
struct cell *store_add(struct cell content, uint32_t *index);
