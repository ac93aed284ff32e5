"""Tells GPU runtimes which GPUs a rank uses."""

from dataclasses import dataclass

from topomap.base.indexes import Indexes
from topomap.launch.job import Share
from topomap.launch.options import GpuVisibility
from topomap.launch.variables import Variable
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


def gpu_list(share: Share, visibility: GpuVisibility) -> GpuList:
    if not share.binding.gpus or visibility == "untouched":
        return GpuList()
    own = tuple(gpu.index for gpu in share.gpus)
    allowed = tuple(gpu.index for gpu in share.node.gpus) if share.allowed.gpus is None else share.allowed.gpus
    others = tuple(index for index in allowed if index not in own) if visibility == "all" else ()
    return GpuList(VISIBLE_LISTS[share.gpus[0].vendor], own + others, allowed)


def gpu_variables(share: Share, visibility: GpuVisibility) -> list[Variable]:
    if not share.binding.gpus:
        return []
    own = Variable("TOPOMAP_GPUS", ",".join(str(gpu.index) for gpu in share.gpus))
    if visibility == "untouched":
        return [own]
    return [own, Variable("TOPOMAP_GPU_ADDRESSES", addresses(share.node)), *_GPU_VARIABLES[share.gpus[0].vendor]]
