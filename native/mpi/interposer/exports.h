/* Makes the process find exactly the MPI functions that it would find without the interposer, and reach the interposer
 * through each of them.
 *
 * - Programs choose their calls by weak references and dlsym. So a wrapper is withdrawn from the interposer's symbol
 *   table unless the library, or something that the program started with, defines its name.
 * - RTLD_DEEPBIND, and dlsym on the library's own handle, pass over preloaded libraries. So the library's symbol table
 *   leads to wrappers too. These call the library itself, and other profiling tools are passed over as before.
 *
 * References that the loader has bound already are changed to match. dlopen and dlsym themselves are left alone. */
#pragma once

#include "mpi/abi/abi.h"

#pragma GCC visibility push(hidden)

struct exported {
    const char *name;
    size_t field; /* its offset in struct mpi_functions */
    void *wrapper;
    void *direct;   /* the wrapper that the library's symbol leads to */
    void *original; /* the library's function, or NULL */
    bool is_in_library, is_defined_at_start;
};

/* Generated, in the order of their names. */
extern struct exported exports[];
extern const size_t export_count;

/* Takes note of what has been loaded since the last call. Returns false if the system has refused a change. */
bool exports_update(void);

/* For when the library will stay loaded. Fills `library` with its own functions, and puts them into `tool` and `pmpi`
 * wherever the search for the next definition has come back to a wrapper. */
void exports_settle(struct mpi_functions *library, struct mpi_functions *tool);

/* Copies into `tool` each function of next_tool that is not the library's own. */
void exports_find_tool(struct mpi_functions *tool);

/* Whether `function` is the library's own. */
bool exports_is_original(const void *function);

#pragma GCC visibility pop
