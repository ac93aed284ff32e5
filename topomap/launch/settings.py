"""The environment variables through which OpenMP, MPI libraries and GPU runtimes learn a rank's share."""

from topomap.launch.job import Job
from topomap.launch.options import LaunchOptions
from topomap.launch.settings_gpus import gpu_variables
from topomap.launch.settings_nics import nic_variables
from topomap.launch.settings_threads import thread_variables
from topomap.launch.variables import Variable

_WITHOUT_MVAPICH_BINDING = [
    Variable(name, "0", reason="MVAPICH would bind the rank again in MPI_Init")
    for name in ("MV2_ENABLE_AFFINITY", "MVP_ENABLE_AFFINITY")
]


def share_variables(job: Job, options: LaunchOptions) -> list[list[Variable]]:
    """For each of `job.shares`, in the order in which they are applied."""
    found = []
    for share, of_nics in zip(job.shares, nic_variables(job, options), strict=True):
        of_library = [*of_nics, *(_WITHOUT_MVAPICH_BINDING if options.mpi in (None, "other", "mvapich") else ())]
        found.append(
            [
                *thread_variables(job, share, options),
                *(entry for entry in of_library if options.set_variables or entry.name.startswith("TOPOMAP_")),
                *gpu_variables(share, options.gpu_visibility),
                *options.variables,
            ]
        )
    return found
