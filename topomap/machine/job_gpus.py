"""Which of this host's GPUs the job may use. The PCI tree shows them all, even inside a device cgroup."""

import dataclasses
import os

from topomap.base.indexes import Indexes
from topomap.machine.cluster import Allowance
from topomap.machine.node import Node

# In the order in which native/exec/environment.c looks for them.
_VISIBLE_LISTS = {
    "nvidia": ("CUDA_VISIBLE_DEVICES",),
    "amd": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "intel": ("ZE_AFFINITY_MASK",),
}
# These count over the whole node, also where a device cgroup renumbers the visible ones from 0.
_SLURM_LISTS = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS")


def within_job_gpus(node: Node, allowed: Allowance) -> Allowance:
    """Narrows the usable GPUs to those that this process's environment names."""
    if not node.gpus:
        return allowed
    visible, granted = _first_list(_VISIBLE_LISTS[node.gpus[0].vendor]), _first_list(_SLURM_LISTS)
    is_renumbered = visible == tuple(range(len(granted)))
    usable = granted if is_renumbered or not visible else visible
    is_part = usable and set(usable) < {gpu.index for gpu in node.gpus}
    return dataclasses.replace(allowed, gpus=usable) if is_part else allowed


def _first_list(variables: tuple[str, ...]) -> Indexes:
    """Empty unless the first variable that is set holds numbers: a UUID does not say where its GPU is."""
    text = next((os.environ[name] for name in variables if name in os.environ), "")
    names = text.replace(",", " ").split()
    return tuple(sorted(set(map(int, names)))) if all(name.isdecimal() for name in names) else ()
