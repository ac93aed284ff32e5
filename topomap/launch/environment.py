"""The environment variables through which OpenMP, MPI libraries and GPU runtimes learn a rank's share."""

from dataclasses import dataclass

from topomap.base.errors import TopomapError, notice
from topomap.base.indexes import Indexes, runs
from topomap.base.units import counted
from topomap.launch.job import Job, RankResources
from topomap.launch.job_shape import exported_threads
from topomap.launch.options import GpuVisibility, LaunchOptions
from topomap.launch.settings_nics import nic_variables
from topomap.machine.job_gpus import VISIBLE_LISTS, addresses
from topomap.system.environment import Variable

_WITHOUT_MVAPICH_BINDING = [
    Variable(name, "0", reason="MVAPICH would bind the rank again in MPI_Init")
    for name in ("MV2_ENABLE_AFFINITY", "MVP_ENABLE_AFFINITY")
]


def share_variables(job: Job, options: LaunchOptions) -> list[list[Variable]]:
    """For each of `job.resources`, in the order in which they are applied."""
    found = []
    for share, of_nics in zip(job.resources, nic_variables(job, options), strict=True):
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


def thread_count(job: Job, share: RankResources, options: LaunchOptions) -> int | None:
    """What OMP_NUM_THREADS becomes in a rank that inherits none.

    Only a count that the user stated is set, since a program that is given its own, as GROMACS is, stops at another.
    """
    count = job.plan.options.threads_per_rank if options.threads is None else options.threads
    return count or (len(share.binding.places) if options.pin_threads else None)


def thread_variables(job: Job, share: RankResources, options: LaunchOptions) -> list[Variable]:
    count = thread_count(job, share, options) if options.set_variables or options.pin_threads else None
    variables = (
        [Variable("OMP_NUM_THREADS", str(count), "default", "the thread count that you asked for")] if count else []
    )
    if not options.pin_threads:
        return variables
    reason, overriding = "--pin-threads gives each thread a core", "it would win over OMP_PLACES"
    return [
        *variables,
        Variable("OMP_PLACES", ",".join(map(_place, share.binding.places)), reason=reason),
        Variable("OMP_PROC_BIND", "close", reason=reason),
        Variable("GOMP_CPU_AFFINITY", action="unset", reason=overriding),
        Variable("KMP_AFFINITY", action="unset", reason=overriding),
    ]


def check_exported_threads(job: Job) -> None:
    """OMP_NUM_THREADS is left as the user exported it, so the plan has to suit it."""
    threads = exported_threads()
    if threads is None:
        return
    if threads > (cpus := min(len(share.binding.cpus) for share in job.resources)):
        raise TopomapError(
            f"OMP_NUM_THREADS is {threads}, and the plan gives a rank {counted(cpus, 'CPU')}",
            hint=f"place again with --threads-per-rank {threads}, or lower OMP_NUM_THREADS",
        )
    if threads < (cores := min(len(share.binding.places) for share in job.resources)):
        notice(f"OMP_NUM_THREADS stays at {threads}, although each rank has {cores} cores")


def _place(cpus: Indexes) -> str:
    """OpenMP writes a range as its start and length."""
    ranges = (f"{first}:{last - first + 1}" if last > first else str(first) for first, last in runs(cpus))
    return "{" + ",".join(ranges) + "}"


_PCI_ORDER = "The runtime then counts whole GPUs in PCI order, as the plan does"
_GPU_VARIABLES = {
    "nvidia": [Variable("CUDA_DEVICE_ORDER", "PCI_BUS_ID", reason=_PCI_ORDER)],
    "amd": [
        Variable(name, action="unset", reason="It would index what ROCR_VISIBLE_DEVICES leaves")
        for name in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
    ],
    "intel": [
        Variable("ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1", reason=_PCI_ORDER),
        Variable("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE", reason=_PCI_ORDER),
    ],
}
_LISTED = {
    "auto": "lists the rank's own GPUs if the job asks for GPUs by task, and otherwise all by local rank",
    "own": "lists only the rank's own GPUs",
    "by-rank": "lists all of the job's GPUs, in the order of their local ranks",
    "all": "lists all of the job's GPUs, the rank's own first",
    "untouched": "stays as the job has it",
}


@dataclass(frozen=True)
class GpuList:
    """The wrapper sets `variable` to `visible`, as the job names them. `allowed` are the GPUs it was planned with.

    Where the list depends on the job or on the host's other ranks, native/exec/gpus.c makes it. `visible` then holds
    the GPUs that are as near as the rank's own.
    """

    variable: str = ""
    visible: tuple[int, ...] = ()
    allowed: Indexes = ()


def gpu_list(share: RankResources, visibility: GpuVisibility) -> GpuList:
    if not share.binding.gpus:
        return GpuList()
    own = tuple(gpu.index for gpu in share.gpus)
    allowed = [gpu for gpu in share.node.gpus if share.allowed.gpus is None or gpu.index in share.allowed.gpus]
    others = [gpu for gpu in allowed if gpu.index not in own and visibility != "own"]
    shown = (gpu.index for gpu in others if visibility == "all" or gpu.near_cpus == share.gpus[0].near_cpus)
    return GpuList(VISIBLE_LISTS[share.gpus[0].vendor], (*own, *shown), tuple(gpu.index for gpu in allowed))


def gpu_variables(share: RankResources, visibility: GpuVisibility) -> list[Variable]:
    if not share.binding.gpus:
        return []
    vendor = share.gpus[0].vendor
    return [
        Variable(
            "TOPOMAP_GPUS", ",".join(str(gpu.index) for gpu in share.gpus), reason="The rank's GPUs, in PCI order"
        ),
        Variable("TOPOMAP_GPU_ADDRESSES", addresses(share.node), reason="By these the job's GPUs are recognised"),
        Variable("TOPOMAP_GPU_VISIBILITY", visibility, reason=f"{VISIBLE_LISTS[vendor]} {_LISTED[visibility]}"),
        *(() if visibility == "untouched" else _GPU_VARIABLES[vendor]),
    ]
