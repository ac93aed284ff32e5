"""Slurm, whose variables give the job's whole shape: hosts, ranks, CPUs and GPUs."""

import dataclasses
import re

from topomap.base.errors import TopomapError, quoted
from topomap.base.limits import MAX_HOSTS
from topomap.system.hostlist import expand_hostlist
from topomap.system.schedulers.scheduler import REPEATED_COUNT, UNSET_HINT, Allocation, Scheduler, count_in, variable

_GPU_REQUEST = re.compile(r"(?:gres[/:])?gpu(?::[^:=]+?)??(?:[:=]([0-9]{1,9}))?")
_GPU_BINDING = re.compile(r"(?:verbose,)?(none|closest|single|per_task|map|mask)(?::([0-9]{1,9}))?")


class Slurm(Scheduler):
    name = "slurm"
    job_id_variables = ("SLURM_JOB_ID", "SLURM_JOBID")
    host_count_variables = ("SLURM_JOB_NUM_NODES",)

    def allocation(self) -> Allocation | None:
        hosts = tuple(expand_hostlist(variable("SLURM_JOB_NODELIST", "SLURM_NODELIST")))
        if not hosts:
            return None
        per_node = count_in("SLURM_NTASKS_PER_NODE")
        ranks = count_in("SLURM_NTASKS") or count_in("SLURM_NPROCS") or (per_node and per_node * len(hosts))
        # Without a task count Slurm fills this variable with CPUs, and inside a step it describes only that step.
        capacity = _repeated_counts("SLURM_TASKS_PER_NODE") if ranks else ()
        allocation = Allocation(
            self.name,
            self.job_id(),
            hosts,
            capacity=capacity if len(capacity) == len(hosts) and sum(capacity) == ranks else None,
            ranks=ranks,
            ranks_per_node=per_node,
            cpus_per_rank=count_in("SLURM_CPUS_PER_TASK"),
            counts_ranks=True,
            orders_hosts=True,
        )
        return _with_gpus(allocation)


def _with_gpus(allocation: Allocation) -> Allocation:
    """Slurm 23.11 moved the requests for each task into the TRES variables."""
    typed = variable("SLURM_GPUS_PER_TASK").split(",")
    requests = [f"gpu:{entry}" for entry in typed if entry] or variable("SLURM_TRES_PER_TASK").split(",")
    per_task = sum(int(match[1] or 1) for entry in requests if (match := _GPU_REQUEST.fullmatch(entry))) or None
    per_gpu = count_in("SLURM_NTASKS_PER_GPU")
    implied = f"per_task:{per_task}" if per_task else "single" if per_gpu else "none"
    stated = variable("SLURM_TRES_BIND").partition("gpu:")[2] or variable("SLURM_GPU_BIND")
    binding = _GPU_BINDING.match(stated or implied)
    kind, bound = (binding[1], int(binding[2] or 1)) if binding else ("none", 1)
    counts = tuple(ranks * (per_task or 0) or -(-ranks // (per_gpu or 1)) for ranks in allocation.capacity or ())
    return dataclasses.replace(
        allocation,
        gpus_per_rank=per_task or {"per_task": bound, "single": 1, "map": 1}.get(kind, per_gpu and 1),
        gpus=counts if counts and (per_task or per_gpu) else None,
        gpu_binding=kind,
    )


def _repeated_counts(name: str) -> tuple[int, ...]:
    """Slurm's `2(x3),1`."""
    counts: list[int] = []
    for part in filter(None, variable(name).split(",")):
        match = REPEATED_COUNT.fullmatch(part)
        if not match or len(counts) + int(match[2] or 1) > MAX_HOSTS:
            raise TopomapError(
                f"{name} is {quoted(variable(name))}, not a list of counts like 2(x3),1", hint=UNSET_HINT
            )
        counts += [int(match[1])] * int(match[2] or 1)
    return tuple(counts)
