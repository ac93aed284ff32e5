"""Which of this host's GPUs the job may use. The PCI tree shows them all, even inside a device cgroup."""

import ctypes
import dataclasses
import os

from topomap.base.errors import notice, quoted
from topomap.machine.cluster import Allowance
from topomap.machine.node import Node
from topomap.system.native import native_library

VISIBLE_LISTS = {"nvidia": "CUDA_VISIBLE_DEVICES", "amd": "ROCR_VISIBLE_DEVICES", "intel": "ZE_AFFINITY_MASK"}
"""One variable a vendor: HIP and CUDA_VISIBLE_DEVICES index what ROCr has left, so two lists can leave no GPU."""

# What users and schedulers write for a job that is to have none.
_NO_GPUS = ("", "-1", "NoDevFiles")


def within_job_gpus(node: Node, allowed: Allowance) -> Allowance:
    """Narrows the usable GPUs to those that this process has, by the rules of native/gpus/job_gpus.h."""
    if not node.gpus:
        return allowed
    has = (ctypes.c_bool * len(node.gpus))()
    variable = VISIBLE_LISTS[node.gpus[0].vendor]
    native_library("libtopomap-gpus.so").topomap_job_gpus(variable.encode(), addresses(node).encode(), len(has), has)
    usable = tuple(index for index, found in enumerate(has) if found)
    if not usable and (given := os.environ.get(variable)) not in _NO_GPUS:
        listed = "is not set" if given is None else f"is {quoted(given)}"
        notice(
            f"it cannot be told which of the node's GPUs the job has ({variable} {listed}), so plans leave them alone"
        )
    return dataclasses.replace(allowed, gpus=usable) if len(usable) < len(has) else allowed


def addresses(node: Node) -> str:
    """The PCI address of each GPU in order, or nothing if one is unknown."""
    return ",".join(gpu.pci for gpu in node.gpus) if all(gpu.pci for gpu in node.gpus) else ""
