"""Tells GPU runtimes which GPUs a rank uses."""

from dataclasses import dataclass

from topomap.base.indexes import Indexes
from topomap.launch.job import Share
from topomap.launch.options import GpuVisibility
from topomap.launch.variables import Variable
from topomap.machine.job_gpus import VISIBLE_LISTS, addresses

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


def gpu_list(share: Share, visibility: GpuVisibility) -> GpuList:
    if not share.binding.gpus:
        return GpuList()
    own = tuple(gpu.index for gpu in share.gpus)
    allowed = [gpu for gpu in share.node.gpus if share.allowed.gpus is None or gpu.index in share.allowed.gpus]
    others = [gpu for gpu in allowed if gpu.index not in own and visibility != "own"]
    shown = (gpu.index for gpu in others if visibility == "all" or gpu.near_cpus == share.gpus[0].near_cpus)
    return GpuList(VISIBLE_LISTS[share.gpus[0].vendor], (*own, *shown), tuple(gpu.index for gpu in allowed))


def gpu_variables(share: Share, visibility: GpuVisibility) -> list[Variable]:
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
