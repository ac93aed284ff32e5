#include "mpi/runtime/holds.h"

#include <pthread.h>
#include <stdlib.h>

#include "mpi/interposer/interposer.h"
#include "mpi/runtime/job.h"

struct postponed {
    struct postponed *next;
    int (*free_handle)(void *);
    mpi_handle handle;
};

/* On the heap, since an error handler may throw through the call that holds it. */
struct hold {
    struct hold *next;
    mpi_handle handles[HELD_HANDLES];
    struct postponed *frees;
};

static struct hold *holds;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

struct hold *hold_handles(const mpi_handle handles[HELD_HANDLES]) {
    struct hold *hold = job_allocate(1, sizeof *hold);
    for (int i = 0; i < HELD_HANDLES; i++)
        hold->handles[i] = handles[i] & mpi_abi.handle_mask;
    pthread_mutex_lock(&lock);
    hold->next = holds;
    holds = hold;
    pthread_mutex_unlock(&lock);
    return hold;
}

static struct hold *holder_of(mpi_handle handle) {
    for (struct hold *hold = holds; hold; hold = hold->next)
        for (int i = 0; i < HELD_HANDLES; i++)
            if (hold->handles[i] == handle)
                return hold;
    return NULL;
}

static int free_unless_held(int (*free_handle)(void *), void *freed, mpi_handle null) {
    mpi_handle handle = freed ? mpi_handle_at(freed, 0) : 0;
    pthread_mutex_lock(&lock);
    struct hold *hold = handle && handle != null ? holder_of(handle) : NULL;
    if (hold) {
        struct postponed *later = job_allocate(1, sizeof *later);
        *later = (struct postponed){hold->frees, free_handle, handle};
        hold->frees = later;
    }
    pthread_mutex_unlock(&lock);
    if (!hold)
        return free_handle(freed);
    mpi_set_handle_at(freed, 0, null);
    return 0;
}

void hold_release(struct hold *hold) {
    pthread_mutex_lock(&lock);
    struct hold **link = &holds;
    while (*link != hold)
        link = &(*link)->next;
    *link = hold->next;
    pthread_mutex_unlock(&lock);
    while (hold->frees) {
        struct postponed *later = hold->frees;
        hold->frees = later->next;
        free_unless_held(later->free_handle, &later->handle, 0);
        free(later);
    }
    free(hold);
}

static int type_free(const struct mpi_functions *next, void *freed) {
    return free_unless_held(next->Type_free, freed, mpi_abi.type_null);
}

static int op_free(const struct mpi_functions *next, void *freed) {
    return free_unless_held(next->Op_free, freed, mpi_abi.op_null);
}

static int comm_free(const struct mpi_functions *next, void *freed) {
    return free_unless_held(next->Comm_free, freed, mpi_abi.comm_null);
}

void holds_install(void) {
    mpi_overrides.Type_free = type_free;
    mpi_overrides.Op_free = op_free;
    mpi_overrides.Comm_free = comm_free;
}
