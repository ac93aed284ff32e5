"""`AllowedCpuset`: the CPUs, NUMA nodes and GPUs of a host that a job may use."""

import ctypes
import dataclasses
import os

from topomap.base.errors import notice, quoted
from topomap.base.indexes import Indexes, check_indexes
from topomap.machine.node import Gpu, Memory, Node
from topomap.system.native import native_library

VISIBLE_LISTS = {"nvidia": "CUDA_VISIBLE_DEVICES", "amd": "ROCR_VISIBLE_DEVICES", "intel": "ZE_AFFINITY_MASK"}
"""One variable per vendor: HIP and CUDA_VISIBLE_DEVICES index what ROCr has left, so two lists can leave no GPU."""

# What users and schedulers write for a job that is to have none.
_NO_GPUS = ("", "-1", "NoDevFiles")


@dataclasses.dataclass(frozen=True)
class AllowedCpuset:
    """What a job gets of a host, in OS indexes; None is everything that the node type has.

    `cgroup_cpus` decides hwloc's logical numbering, and so Open MPI's. `cpus` are those that ranks may use, which an
    affinity mask can narrow further without renumbering anything. `gpus` are `Gpu.index` values.
    """

    cgroup_cpus: Indexes | None = None
    cpus: Indexes | None = None
    memories: Indexes | None = None
    gpus: Indexes | None = None

    def usable_cpus(self, node: Node) -> Indexes:
        return node.cpus if self.cpus is None else self.cpus

    def usable_memories(self, node: Node) -> tuple[Memory, ...]:
        return tuple(memory for memory in node.memories if self.memories is None or memory.os_index in self.memories)

    def usable_gpus(self, node: Node) -> tuple[Gpu, ...]:
        return tuple(gpu for gpu in node.gpus if self.gpus is None or gpu.index in self.gpus)

    def check(self) -> None:
        for indexes in vars(self).values():
            check_indexes("a host's allowed cpuset", indexes or ())


def pretending_variable() -> str | None:
    """The variable, if one is set, that makes hwloc describe another machine than this one."""
    return next((name for name in ("HWLOC_XMLFILE", "HWLOC_SYNTHETIC") if name in os.environ), None)


def within_affinity(node: Node, allowed: AllowedCpuset, affinity: set[int]) -> AllowedCpuset:
    """Narrows the usable CPUs to a process's affinity mask, which hwloc's allowed set knows nothing of."""
    usable = allowed.usable_cpus(node)
    narrowed = tuple(cpu for cpu in usable if cpu in affinity)
    # The mask says nothing about a pretended node, unless it is this machine's own XML, which sites keep for speed.
    is_own = os.environ.get("HWLOC_THISSYSTEM") == "1" and len(node.cpus) == os.cpu_count()
    pretended = pretending_variable() and not is_own
    return allowed if pretended or narrowed == usable else dataclasses.replace(allowed, cpus=narrowed)


def within_job_gpus(node: Node, allowed: AllowedCpuset) -> AllowedCpuset:
    """Narrows the usable GPUs to those that this process has, by the rules of native/gpus/job_gpus.h.

    The PCI tree shows them all, even inside a device cgroup.
    """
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
