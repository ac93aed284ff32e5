"""The environment variables through which OpenMP, network libraries and GPU runtimes learn a rank's share."""

from dataclasses import dataclass

from topomap.base.indexes import Indexes, runs
from topomap.launch.job import Job, Share
from topomap.launch.options import GpuVisibility, LaunchOptions, Variable
from topomap.launch.settings_cards import card_variables
from topomap.machine.job_gpus import VISIBLE_LISTS, addresses

# These make the runtime read one list only, and count whole GPUs in PCI order, as plans do.
_GPU_VARIABLES = {
    "nvidia": [Variable("CUDA_DEVICE_ORDER", "PCI_BUS_ID")],
    "amd": [
        Variable(name, action="unset") for name in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
    ],
    "intel": [Variable("ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1"), Variable("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE")],
}


@dataclass(frozen=True)
class GpuList:
    """The wrapper sets `variable` to `visible`, as the job names them. `allowed` are the GPUs it was planned with."""

    variable: str = ""
    visible: tuple[int, ...] = ()
    allowed: Indexes = ()


def share_variables(job: Job, options: LaunchOptions) -> list[list[Variable]]:
    """For each of `job.shares`, in the order in which they are applied."""
    cards = card_variables(job, options)
    return [
        [*_openmp(share), *of_cards, *_gpu_variables(share, options.gpu_visibility), *options.variables]
        for share, of_cards in zip(job.shares, cards, strict=True)
    ]


def gpu_list(share: Share, visibility: GpuVisibility) -> GpuList:
    if not share.binding.gpus or visibility == "untouched":
        return GpuList()
    own = tuple(gpu.index for gpu in share.gpus)
    allowed = tuple(gpu.index for gpu in share.node.gpus) if share.allowed.gpus is None else share.allowed.gpus
    others = tuple(index for index in allowed if index not in own) if visibility == "all" else ()
    return GpuList(VISIBLE_LISTS[share.gpus[0].vendor], own + others, allowed)


def _gpu_variables(share: Share, visibility: GpuVisibility) -> list[Variable]:
    if not share.binding.gpus:
        return []
    own = Variable("TOPOMAP_GPUS", ",".join(str(gpu.index) for gpu in share.gpus))
    if visibility == "untouched":
        return [own]
    return [own, Variable("TOPOMAP_GPU_ADDRESSES", addresses(share.node)), *_GPU_VARIABLES[share.gpus[0].vendor]]


def _openmp(share: Share) -> list[Variable]:
    """The vendors' own affinity variables would win over the standard ones."""
    return [
        Variable("OMP_NUM_THREADS", str(len(share.binding.places))),
        Variable("OMP_PLACES", ",".join(map(_place, share.binding.places))),
        Variable("OMP_PROC_BIND", "close"),
        Variable("GOMP_CPU_AFFINITY", action="unset"),
        Variable("KMP_AFFINITY", action="unset"),
    ]


def _place(cpus: Indexes) -> str:
    """OpenMP writes a range as its start and length."""
    return (
        "{"
        + ",".join(f"{first}:{last - first + 1}" if last > first else str(first) for first, last in runs(cpus))
        + "}"
    )
