#include "mpi/runtime/errors.h"

#include <pthread.h>

/* MPI_ERRORS_RETURN has no one value even within an interface, and after a handler MPICH 5 returns success. */
static _Thread_local int kept_error;

/* A communicator of the program's whose handler is set aside. */
struct trap {
    struct trap *next;
    mpi_handle comm, handler;
    pthread_t thread;
};

static struct trap *traps;
static pthread_mutex_t traps_lock = PTHREAD_MUTEX_INITIALIZER;

static void keep(void *comm, int *code, ...) {
    (void)comm;
    kept_error = kept_error ? kept_error : *code;
}

/* Another thread may be using the communicator meanwhile, and its errors are the program's. */
static void keep_own(void *comm, int *code, ...) {
    mpi_handle handle = mpi_handle_at(comm, 0);
    pthread_mutex_lock(&traps_lock);
    const struct trap *trap = traps;
    while (trap && trap->comm != handle && !pthread_equal(trap->thread, pthread_self()))
        trap = trap->next;
    bool is_own = trap && pthread_equal(trap->thread, pthread_self());
    if (trap && !is_own)
        pmpi.Comm_set_errhandler(handle, trap->handler);
    pthread_mutex_unlock(&traps_lock);
    if (is_own)
        keep(comm, code);
    else
        pmpi.Comm_call_errhandler(handle, *code);
}

static void set_handler(mpi_handle comm, void (*function)(void *, int *, ...)) {
    mpi_handle handler = 0;
    pmpi.Comm_create_errhandler((void *)function, &handler);
    pmpi.Comm_set_errhandler(comm, handler);
    pmpi.Errhandler_free(&handler);
}

int errors_take(int result) {
    int error = kept_error;
    kept_error = 0;
    return error ? error : result;
}

int errors_raise(mpi_handle comm, int result) {
    int error = errors_take(result);
    if (error)
        pmpi.Comm_call_errhandler(comm, error);
    return error;
}

static void set_trap(struct trap *trap, mpi_handle comm) {
    *trap = (struct trap){.comm = comm & mpi_abi.handle_mask, .thread = pthread_self()};
    pmpi.Comm_get_errhandler(comm, &trap->handler);
    pthread_mutex_lock(&traps_lock);
    trap->next = traps;
    traps = trap;
    pthread_mutex_unlock(&traps_lock);
    set_handler(comm, keep_own);
}

static void lift_trap(struct trap *trap) {
    pmpi.Comm_set_errhandler(trap->comm, trap->handler);
    pthread_mutex_lock(&traps_lock);
    struct trap **link = &traps;
    while (*link != trap)
        link = &(*link)->next;
    *link = trap->next;
    pthread_mutex_unlock(&traps_lock);
    pmpi.Errhandler_free(&trap->handler);
}

bool errors_split(mpi_handle comm, int colour, int key, mpi_handle *part) {
    struct trap trap;
    *part = 0;
    set_trap(&trap, comm);
    int error = errors_take(pmpi.Comm_split(comm, colour, key, part));
    lift_trap(&trap);
    if (error)
        *part = mpi_abi.comm_null;
    if (*part != mpi_abi.comm_null)
        set_handler(*part, keep);
    return !error;
}

void errors_inherit(mpi_handle comm, mpi_handle parent) {
    mpi_handle handler = 0;
    pmpi.Comm_get_errhandler(parent, &handler);
    pmpi.Comm_set_errhandler(comm, handler);
    pmpi.Errhandler_free(&handler);
}
