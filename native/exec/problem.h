/* What kept a rank from its place. */
#ifndef TOPOMAP_EXEC_PROBLEM_H
#define TOPOMAP_EXEC_PROBLEM_H

#include <stdbool.h>

struct problem {
    char text[1024];
};

/* Records the problem and returns false, for `return fail(...)`. */
__attribute__((format(printf, 2, 3))) bool fail(struct problem *problem, const char *format, ...);

#endif
