/* The program's error handlers are wrapped, so that an error in the substitute is told as one in MPI_COMM_WORLD.
 *
 * A handler is called with nothing that tells it from another, so each function gets a wrapper of its own. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "mpi/world/internal.h"

/* Open MPI's numbers. Version 5 has no C++, whose number went to Fortran. */
enum { OPEN_MPI_COMM_HANDLER = 1, OPEN_MPI_LANGUAGE_C = 0, OPEN_MPI_LANGUAGE_CXX = 1 };

/* Where a function finds its communicator. */
enum passing { BY_POINTER, BY_VALUE, BY_SECOND_POINTER, BY_FORTRAN_POINTER, IN_CXX_OBJECT };

struct handler {
    void *function;
    enum passing passing;
};

enum { WRAPPERS = 64 };

static struct handler handlers[WRAPPERS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

_Thread_local bool was_error_handled;

static int fortran_substitute;
static bool open_mpi_has_cxx;

/* MPICH has the launcher end the job for a fatal error in its own world. In another communicator it may end only the
 * caller, or crash, and the job then has another status, even 0. So the substitute gets `relay` where the world gets
 * MPI_ERRORS_ARE_FATAL. */
static mpi_handle relay;

enum { MPICH_ERROR_TEXT_BYTES = 1024 };

/* Most MPI functions would wait for the lock that the failing call holds. */
static void relay_fatal_error(const void *comm, const int *code) {
    (void)comm;
    char text[MPICH_ERROR_TEXT_BYTES] = "";
    int length = 0;
    pmpi.Error_string(*code, text, &length);
    dprintf(STDERR_FILENO, "Fatal error on rank %d: %s\n", world_program_rank, text);
    pmpi.Abort(mpi_abi.comm_world, *code);
}

/* Until the program sets a handler, the substitute has none. MPICH then raises its errors on the world, but from 4.2 on
 * only if the world has been given one. The relay cannot serve here: a duplicate would inherit it, and no longer follow
 * the handler that the world gets later. */
static void give_world_its_own_handler(void) {
    mpi_handle usual = 0;
    pmpi.Comm_get_errhandler(mpi_abi.comm_world, &usual);
    pmpi.Comm_set_errhandler(mpi_abi.comm_world, usual);
    pmpi.Errhandler_free(&usual);
}

int open_mpi_fortran_handle(mpi_handle comm) {
    int (*convert)(mpi_handle) = mpi_abi.family == MPI_FAMILY_OPEN_MPI ? mpi_next_symbol("PMPI_Comm_c2f") : NULL;
    return convert ? convert(comm) : -1;
}

void errhandlers_prepare(mpi_handle substitute) {
    fortran_substitute = open_mpi_fortran_handle(substitute);
    open_mpi_has_cxx = mpi_next_symbol("ompi_mpi_errors_throw_exceptions") != NULL;
    if (mpi_abi.family != MPI_FAMILY_OPEN_MPI) {
        give_world_its_own_handler();
        pmpi.Comm_create_errhandler(relay_fatal_error, &relay);
    }
    dlerror(); /* A failed look-up must not show up as the program's own error. */
}

/* Libraries pass up to two words after the error code. */
__attribute__((noinline)) static void handle(uintptr_t first, uintptr_t second, uintptr_t third, uintptr_t fourth,
                                             int index) {
    mpi_handle world = mpi_abi.comm_world;
    int fortran_world = OPEN_MPI_FORTRAN_WORLD;
    switch (handlers[index].passing) {
    case BY_POINTER:
        first = first && is_substitute(mpi_handle_at(as_pointer(first), 0)) ? (uintptr_t)&world : first;
        break;
    case BY_VALUE:
        first = untranslate_comm(first);
        break;
    case BY_SECOND_POINTER:
        second = is_substitute(mpi_handle_at(as_pointer(second), 0)) ? (uintptr_t)&world : second;
        break;
    case BY_FORTRAN_POINTER:
        first = *(int *)as_pointer(first) == fortran_substitute ? (uintptr_t)&fortran_world : first;
        break;
    case IN_CXX_OBJECT:
        /* It was made for this call, and has the handle after the pointer to its virtual functions. */
        mpi_set_handle_at(as_pointer(first), 1, untranslate_comm(mpi_handle_at(as_pointer(first), 1)));
        break;
    }
    make_call((struct any_call){handlers[index].function, {first, second, third, fourth}});
    was_error_handled = true;
}

#define DEFINE(number)                                                                                                 \
    static void wrapper_##number(uintptr_t first, uintptr_t second, uintptr_t third, uintptr_t fourth) {               \
        handle(first, second, third, fourth, number);                                                                  \
    }
#define ADDRESS(number) wrapper_##number,

SIXTY_FOUR(DEFINE, 0)

static void *const wrappers[WRAPPERS] = {SIXTY_FOUR(ADDRESS, 0)};

/* Once the wrappers are used up, a function goes without. The substitute serves it in every call, and only compares
 * as unequal to MPI_COMM_WORLD. */
static uintptr_t wrapped(uintptr_t word, enum passing passing) {
    void *function = as_pointer(word);
    pthread_mutex_lock(&lock);
    int index = 0;
    while (index < WRAPPERS && handlers[index].function && wrappers[index] != function &&
           (handlers[index].function != function || handlers[index].passing != passing))
        index++;
    if (index < WRAPPERS && !handlers[index].function)
        handlers[index] = (struct handler){function, passing};
    pthread_mutex_unlock(&lock);
    return function && index < WRAPPERS ? (uintptr_t)wrappers[index] : word;
}

int world_set_errhandler(struct any_call call) {
    int result = 0;
    if (!succeeds(call, &result) || !is_true_world(call.words[0]))
        return result;
    bool is_relayed = relay && (call.words[1] & mpi_abi.handle_mask) == mpi_abi.errors_are_fatal;
    return (int)make_call((struct any_call){call.function, {world_substitute, is_relayed ? relay : call.words[1]}});
}

/* Communicators that are made from the substitute inherit the relay. */
int world_get_errhandler(struct any_call call) {
    int result = 0;
    void *found = as_pointer(call.words[1]);
    if (succeeds(call, &result) && relay && mpi_handle_at(found, 0) == relay) {
        pmpi.Errhandler_free(found);
        mpi_set_handle_at(found, 0, mpi_abi.errors_are_fatal);
    }
    return result;
}

/* MPICH's Fortran handles are those of C, so this serves both languages there. */
int world_create_errhandler(struct any_call call) {
    call.words[0] = wrapped(call.words[0], BY_POINTER);
    return (int)make_call(call);
}

int world_create_errhandler_with_state(struct any_call call) {
    call.words[0] = wrapped(call.words[0], BY_VALUE);
    return (int)make_call(call);
}

int world_set_mpich_cxx_dispatch(struct any_call call) {
    call.words[1] = wrapped(call.words[1], BY_SECOND_POINTER);
    return (int)make_call(call);
}

uintptr_t world_create_open_mpi_errhandler(struct any_call call) {
    enum { KIND, FUNCTION, LANGUAGE };
    int language = (int)call.words[LANGUAGE];
    bool is_cxx = open_mpi_has_cxx && language == OPEN_MPI_LANGUAGE_CXX;
    if ((int)call.words[KIND] == OPEN_MPI_COMM_HANDLER && language != OPEN_MPI_LANGUAGE_C)
        call.words[FUNCTION] = wrapped(call.words[FUNCTION], is_cxx ? IN_CXX_OBJECT : BY_FORTRAN_POINTER);
    return make_call(call);
}
