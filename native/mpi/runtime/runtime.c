/* Turns on the parts that topomap/launch/runtime.py asks for, from MPI_Init to MPI_Finalize. */
#include <stdlib.h>

#include "mpi/interposer/wrapper.h"
#include "mpi/runtime/choice.h"
#include "mpi/runtime/parts.h"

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
    if (wanted.hierarchical)
        choices_open(wanted.floats, wanted.always);
    if (wanted.progress)
        progress_start();
}

static bool needs_threads(void) {
    return wanted.progress && mpi_abi.family != MPI_FAMILY_UNKNOWN;
}

static int init_thread(int *argc, void *argv, int required, int *provided) {
    int error = next_tool.Init_thread(argc, argv, needs_threads() ? mpi_abi.thread_multiple : required, provided);
    if (!error)
        start();
    return error;
}

static int init(int *argc, void *argv) {
    int provided = 0;
    if (needs_threads())
        return init_thread(argc, argv, mpi_abi.thread_multiple, &provided);
    int error = next_tool.Init(argc, argv);
    if (!error)
        start();
    return error;
}

static int finalize(void) {
    if (job.plan) {
        progress_stop();
        choices_close();
        if (wanted.reorder)
            topologies_report();
        job_close();
    }
    return next_tool.Finalize();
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
        topologies_install();
}
