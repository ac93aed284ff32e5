/* Large counts for a library that has only ordinary ones. mpi4py calls a `_c` function whenever its symbol exists, and
 * with the interposer loaded it always does. */
#pragma once

#include <stdint.h>

/* Starts zeroed. `error` is an MPI error code once a count has not fitted or memory has run out. */
struct narrowing {
    int error;
    struct narrow_array *arrays;
};

int narrow_count(struct narrowing *narrowing, int64_t count);

/* A copy of `counts`, or NULL if that is NULL. */
const int *narrow_array(struct narrowing *narrowing, const int64_t *counts, int length);

/* Frees the copies, or keeps them for as long as the new request at `request` may need them. */
void narrowing_end(struct narrowing *narrowing, const void *request);
