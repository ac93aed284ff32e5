/* Two parts that only the tests build into the interposer. `reversal` gives the program a world in reverse order.
 * `witness` changes nothing. On the launcher's rank 0, each hook says which of the other parts are at work. */
#include <stdio.h>
#include <unistd.h>

#include "mpi/abi/queries.h"
#include "mpi/interposer/part.h"
#include "mpi/interposer/world.h"
#include "mpi/runtime/job.h"
#include "mpi/tracer/recorder.h"

static void tell(const char *hook) {
    if (mpi_comm_rank(mpi_abi.comm_world) == 0)
        dprintf(STDOUT_FILENO, "hook %s:%s%s%s\n", hook, world_substitute ? " reversal" : "",
                job.plan ? " runtime" : "", recorder.on ? " tracer" : "");
}

static bool is_wanted(void) {
    return true;
}

static void start_reversal(void) {
    tell("start reversal");
    mpi_handle reversed = 0;
    pmpi.Comm_split(mpi_abi.comm_world, 0, -mpi_comm_rank(mpi_abi.comm_world), &reversed);
    world_substitute = reversed;
}

static void stop_reversal(void) {
    tell("stop reversal");
    mpi_handle reversed = world_substitute;
    pmpi.Comm_free(&reversed);
    world_substitute = 0;
}

static void start_witness(void) {
    tell("start witness");
}

static void stop_witness(void) {
    tell("stop witness");
}

const struct part reversal_part = {is_wanted, start_reversal, stop_reversal};
const struct part witness_part = {is_wanted, start_witness, stop_witness};
