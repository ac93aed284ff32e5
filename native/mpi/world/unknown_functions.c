/* A library may be newer than generate/table.py, or have extensions of its own. That alone is no reason to refuse a
 * program. imports.c notices the functions that a program is linked to, and the stubs here those that it finds with
 * dlsym, as the bindings for Julia and Python's ctypes do. */
#include <stdio.h>
#include <stdlib.h>

#include "mpi/known_functions.h"
#include "mpi/world/internal.h"

enum { STUBS = 256, REASON_BYTES = 256 };

static struct {
    const char *name;
    void *function;
} unknown[STUBS];
static int unknown_count;

/* Set by a stub for the function that they all go on to. */
static _Thread_local int called;

static int by_name(const void *name, const void *other) {
    return strcmp(name, other);
}

bool is_known_function(const char *name) {
    name += name[0] == 'P';
    size_t count = sizeof known_functions / sizeof *known_functions;
    if (bsearch(name, known_functions, count, sizeof *known_functions, by_name))
        return true;
    for (size_t i = 0; i < sizeof harmless_families / sizeof *harmless_families; i++)
        if (strncasecmp(name, harmless_families[i], strlen(harmless_families[i])) == 0)
            return true;
    return false;
}

/* Like every MPI function so far, an unknown one is taken to have at most 16 parameters, and none that is a float. */
#define MORE_PARAMETERS                                                                                                \
    uintptr_t x0, uintptr_t x1, uintptr_t x2, uintptr_t x3, uintptr_t x4, uintptr_t x5, uintptr_t x6, uintptr_t x7
#define MORE_ARGUMENTS x0, x1, x2, x3, x4, x5, x6, x7

__attribute__((noinline)) static uintptr_t call_unknown(ANY_PARAMETERS, MORE_PARAMETERS) {
    int index = called;
    char reason[REASON_BYTES];
    (void)snprintf(reason, sizeof reason, "the program calls %s, which topomap does not know", unknown[index].name);
    object_that("%s", reason);
    if (world_substitute)
        stop_for(reason);
    return ((uintptr_t (*)(ANY_PARAMETERS, MORE_PARAMETERS))unknown[index].function)(ANY_ARGUMENTS, MORE_ARGUMENTS);
}

#define DEFINE(number)                                                                                                 \
    static uintptr_t stub_##number(ANY_PARAMETERS, MORE_PARAMETERS) {                                                  \
        called = number;                                                                                               \
        return call_unknown(ANY_ARGUMENTS, MORE_ARGUMENTS);                                                            \
    }
#define ADDRESS(number) stub_##number,
#define FOR_EACH_STUB(X) SIXTY_FOUR(X, 00) SIXTY_FOUR(X, 01) SIXTY_FOUR(X, 02) SIXTY_FOUR(X, 03)

FOR_EACH_STUB(DEFINE)

static void *const stubs[STUBS] = {FOR_EACH_STUB(ADDRESS)};

static bool is_public(const char *name) {
    name += name[0] == 'P';
    return strncmp(name, "MPI_", strlen("MPI_")) == 0 || strncmp(name, "MPIX_", strlen("MPIX_")) == 0;
}

static void guard(struct object *library, Elf64_Sym *symbol) {
    const char *name = library->names + symbol->st_name;
    if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || !is_public(name) || is_known_function(name))
        return;
    void *function = as_pointer(library->image->dlpi_addr + symbol->st_value);
    int index = 0;
    while (index < unknown_count && unknown[index].function != function)
        index++;
    if (index == STUBS) {
        object_that("the MPI library has too many functions that topomap does not know");
        return;
    }
    unknown_count += index == unknown_count;
    unknown[index].name = name + (name[0] == 'P');
    unknown[index].function = function;
    if (!object_store(library, &symbol->st_value, (uintptr_t)stubs[index] - library->image->dlpi_addr))
        object_that("this system does not let topomap see every MPI call");
}

void unknown_functions_guard(struct object *library) {
    object_definitions(library, guard);
    object_lock(library);
}
