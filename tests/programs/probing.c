/* Prints which MPI functions it can find, in each way that programs look. It need not be linked with MPI.
 * With -DLIBRARY it is a library that looks from its constructor. Otherwise `probing [LIBRARY...]` looks, and does so
 * again after loading each LIBRARY, which it then unloads. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

// clang-format off
#define NAMES(X) \
    X(MPI_Init) X(PMPI_Send) X(MPI_Isendrecv) X(PMPI_Isendrecv) X(MPI_Send_c) X(MPI_Bcast_init) X(MPIX_Bcast_init) \
    X(MPI_Session_init) X(MPI_Psend_init_c) X(MPI_Request_get_status_all)
// clang-format on

#define DECLARE(name) void name(void) __attribute__((weak));
NAMES(DECLARE)

#define ENTRY(name) {#name, name},
static const struct {
    const char *name;
    void (*volatile function)(void);
} table[] = {NAMES(ENTRY)};

static void look(void *library) {
    int index = 0;
#define LOOK(name)                                                                                                     \
    printf("%s weak %d table %d global %d next %d handle %d\n", #name, !!name, !!table[index++].function,              \
           !!dlsym(RTLD_DEFAULT, #name), !!dlsym(RTLD_NEXT, #name), library && dlsym(library, #name));
    NAMES(LOOK)
}

#ifdef LIBRARY
__attribute__((constructor)) static void begin(void) {
    look(NULL);
}
#else
int main(int argc, char **argv) {
    look(NULL);
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW | RTLD_GLOBAL);
        if (!library)
            return puts(dlerror());
        look(library);
        dlclose(library);
    }
    return 0;
}
#endif
