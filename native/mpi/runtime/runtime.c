/* Turns on the parts that topomap/launch/runtime.py asks for, from MPI_Init to MPI_Finalize. */
#include <dlfcn.h>
#include <stdlib.h>

#include "guest/guest.h"
#include "mpi/interposer/exports.h"
#include "mpi/interposer/interposer.h"
#include "mpi/runtime/choice.h"
#include "mpi/runtime/exactness.h"
#include "mpi/runtime/hooks.h"

static struct {
    bool hierarchical, floats, always, reorder, progress;
} wanted;

static void start(void) {
    if (mpi_abi.family == MPI_FAMILY_UNKNOWN) {
        warn_once("runtime", "this MPI library has none of the interfaces of Open MPI, MPICH and MPI 5, so the "
                             "runtime stays off");
        return;
    }
    if (!job_open())
        return;
    exactness_prepare();
    if (wanted.hierarchical)
        choices_open(wanted.floats, wanted.always);
    if (wanted.progress)
        progress_start();
}

static bool needs_threads(void) {
    return wanted.progress && mpi_abi.family != MPI_FAMILY_UNKNOWN;
}

static int init_thread(const struct mpi_functions *next, int *argc, void *argv, int required, int *provided) {
    int error = next->Init_thread(argc, argv, needs_threads() ? mpi_abi.thread_multiple : required, provided);
    if (!error)
        start();
    return error;
}

static int init_with_threads(int *argc, void *argv) {
    int provided = 0;
    return mpi_library.Init_thread(argc, argv, mpi_abi.thread_multiple, &provided);
}

/* A tool that wraps MPI_Init must get that call, so the library's is replaced beneath it. */
static void give_init_threads(void) {
    struct mpi_functions *tables[] = {&next_tool, &pmpi, &mpi_library};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        if (exports_is_original((void *)tables[i]->Init))
            tables[i]->Init = init_with_threads;
}

/* The guard comes after all tools, and takes either call. */
static bool belongs_to_tool(const void *function) {
    Dl_info owner;
    return !exports_is_original(function) && !(dladdr(function, &owner) && strstr(owner.dli_fname, GUARD_LIBRARY));
}

static int init(const struct mpi_functions *next, int *argc, void *argv) {
    int provided = 0;
    if (needs_threads() && !belongs_to_tool((void *)next->Init))
        return init_thread(next, argc, argv, mpi_abi.thread_multiple, &provided);
    if (needs_threads())
        give_init_threads();
    int error = next->Init(argc, argv);
    if (!error)
        start();
    return error;
}

static int finalize(const struct mpi_functions *next) {
    if (job.plan) {
        progress_stop();
        choices_close();
        if (wanted.reorder)
            topologies_report();
        job_close();
    }
    return next->Finalize();
}

__attribute__((constructor)) static void install(void) {
    const char *parts = getenv("TOPOMAP_RUNTIME");
    if (!parts || !parts[0])
        return;
    wanted.hierarchical = strstr(parts, "hierarchical");
    wanted.floats = strstr(parts, "floats");
    wanted.always = strstr(parts, "always");
    wanted.reorder = strstr(parts, "reorder");
    wanted.progress = strstr(parts, "progress");
    mpi_overrides.Init = init;
    mpi_overrides.Init_thread = init_thread;
    mpi_overrides.Finalize = finalize;
    if (wanted.hierarchical)
        collectives_install();
    if (wanted.reorder)
        topologies_install(strstr(parts, "halos"));
    if (wanted.progress)
        progress_install();
}
