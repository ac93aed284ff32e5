/* What libtopomap's handle holds. */
#pragma once

#pragma GCC visibility push(default)
#include "libtopomap/topomap.h"
#pragma GCC visibility pop

#include "plan/plan_file.h"

struct topomap {
    struct plan_file *file;
    int rank;
    struct plan_rank entry;
};
