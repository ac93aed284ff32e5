#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "mpi/interposer/node_socket.h"
#include "mpi/interposer/wrapper.h"

struct mpi_functions mpi_overrides;
struct mpi_functions next_tool;
_Thread_local bool inside_mpi;

static void attach(void) {
    mpi_attach();
#define RESOLVE(name) *(void **)&next_tool.name = mpi_next_function("MPI_" #name, "MPIX_" #name);
    FOR_EACH_MPI_FUNCTION(RESOLVE)
#undef RESOLVE
}

void interposer_attach(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, attach);
}

void interposer_ignore_thread(void) {
    inside_mpi = true;
}

void warn_once(const char *topic, const char *format, ...) {
    /* The socket stays open, so that its name is taken for as long as this rank lives. */
    if (node_socket_claim(topic) < 0 && errno == EADDRINUSE)
        return;
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "topomap: %s\n", message);
}
