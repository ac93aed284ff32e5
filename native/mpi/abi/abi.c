#include "mpi/abi/abi.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>

struct mpi_constants mpi_abi;
struct mpi_functions pmpi;

static void *library;

void *mpi_next_symbol(const char *symbol) {
    void *address = dlsym(RTLD_NEXT, symbol);
    return address || !library ? address : dlsym(library, symbol);
}

void *mpi_next_function(const char *name, const char *extension_name) {
    void *address = mpi_next_symbol(name);
    return address ? address : mpi_next_symbol(extension_name);
}

/* A program may hold its own copy of a library's variable, which the library then uses too. */
static void *variable_address(const char *symbol) {
    void *address = dlsym(RTLD_DEFAULT, symbol);
    return address ? address : dlsym(library, symbol);
}

/* By symbol and not by file name: vendors rename the file, and MPICH builds two interfaces from one source. */
static enum mpi_family detect_family(void) {
    if (!library)
        return MPI_FAMILY_UNKNOWN;
    int major = 0;
    int minor = 0;
    if (pmpi.Abi_get_version && pmpi.Abi_get_version(&major, &minor) == 0 && major > 0)
        return major == 1 ? MPI_FAMILY_STANDARD : MPI_FAMILY_UNKNOWN;
    if (dlsym(library, "ompi_mpi_comm_self"))
        return MPI_FAMILY_OPEN_MPI;
    return dlsym(library, "MPIR_Dup_fn") ? MPI_FAMILY_MPICH : MPI_FAMILY_UNKNOWN;
}

static void fill_tables(void) {
#define RESOLVE(name) *(void **)&pmpi.name = mpi_next_function("PMPI_" #name, "PMPIX_" #name);
    FOR_EACH_MPI_FUNCTION(RESOLVE)
#undef RESOLVE
    mpi_abi = mpi_constants_of(detect_family(), variable_address);
    dlerror(); /* A failed look-up must not show up as the program's own error. */
}

const char *mpi_open(const char *path) {
    /* Open MPI's plugins expect the library's symbols to be global. */
    library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    if (!library)
        return dlerror();
    fill_tables();
    return mpi_abi.family == MPI_FAMILY_UNKNOWN ? "it has none of the interfaces of Open MPI, MPICH and MPI 5" : NULL;
}

struct object_query {
    int to_skip;
    char path[PATH_MAX];
};

static int copy_object_path(struct dl_phdr_info *object, size_t size, void *data) {
    (void)size;
    struct object_query *query = data;
    if (query->to_skip-- > 0)
        return 0;
    snprintf(query->path, sizeof query->path, "%s", object->dlpi_name);
    return 1;
}

/* The library itself, and not an object that depends on it: a look-up through the program would find the interposer's
 * own wrapper for each function that the library lacks. */
static void *library_behind(void *object) {
    Dl_info landmark;
    const void *address = dlsym(object, MPI_LANDMARK);
    return address && dladdr(address, &landmark) ? dlopen(landmark.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

static void *find_loaded_library(void) {
    /* One object per pass, since dlopen inside dl_iterate_phdr would take the loader's locks in the wrong order. */
    for (int index = 0;; index++) {
        struct object_query query = {.to_skip = index};
        if (!dl_iterate_phdr(copy_object_path, &query))
            return NULL;
        void *object = dlopen(query.path[0] ? query.path : NULL, RTLD_LAZY | RTLD_NOLOAD);
        if (!object)
            continue;
        void *found = library_behind(object);
        dlclose(object);
        if (found)
            return found;
    }
}

void mpi_attach(void) {
    library = find_loaded_library();
    fill_tables();
}
