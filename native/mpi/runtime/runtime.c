/* Turns on the features that topomap/launch/runtime.py asks for, from MPI_Init to MPI_Finalize. */
#include <stdlib.h>

#include "mpi/interposer/interposer.h"
#include "mpi/interposer/part.h"
#include "mpi/runtime/choice.h"
#include "mpi/runtime/exactness.h"
#include "mpi/runtime/hooks.h"

static struct {
    bool hierarchical, floats, always, reorder, progress;
} wanted;

static bool prepare(void) {
    const char *features = getenv("TOPOMAP_RUNTIME");
    if (!features || !features[0])
        return false;
    if (mpi_abi.family == MPI_FAMILY_UNKNOWN) {
        warn_once("runtime", "this MPI library has none of the interfaces of Open MPI, MPICH and MPI 5, so the "
                             "runtime stays off");
        return false;
    }
    wanted.hierarchical = strstr(features, "hierarchical");
    wanted.floats = strstr(features, "floats");
    wanted.always = strstr(features, "always");
    wanted.reorder = strstr(features, "reorder");
    wanted.progress = strstr(features, "progress");
    if (wanted.hierarchical)
        collectives_install();
    if (wanted.reorder)
        topologies_install(strstr(features, "halos"));
    if (wanted.progress) {
        thread_level_install();
        progress_install();
    }
    return true;
}

static void start(void) {
    if (!job_open())
        return;
    exactness_prepare();
    if (wanted.hierarchical)
        choices_open(wanted.floats, wanted.always);
    if (wanted.progress)
        progress_start();
}

static void stop(void) {
    if (!job.plan)
        return;
    progress_stop();
    choices_close();
    if (wanted.reorder)
        topologies_report();
    job_close();
}

const struct part runtime_part = {prepare, start, stop};
