"""The batch allocation that this process runs in, from its scheduler's environment variables."""

import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from topomap.base.errors import TopomapError, quoted
from topomap.base.files import StrPath
from topomap.base.limits import MAX_HOSTS
from topomap.system.hostlist import expand_hostlist
from topomap.system.process import Command, capture

_REPEATED = re.compile(r"([0-9]{1,9})(?:\(x([0-9]{1,9})\))?")
_HINT = "unset it, or run inside a real allocation"


@dataclass(frozen=True)
class Allocation:
    """What the job asked for is None where it did not say.

    `slots` is the number of ranks on each host. `cpus_per_rank` counts what the scheduler calls CPUs, which are
    hardware threads on most machines that have them.
    """

    scheduler: Literal["slurm", "pbs", "lsf", "flux"]
    job_id: str
    hosts: tuple[str, ...]
    slots: tuple[int, ...] | None = None
    ranks: int | None = None
    ranks_per_node: int | None = None
    cpus_per_rank: int | None = None
    gpus_per_rank: int | None = None


def current_allocation() -> Allocation | None:
    """Flux comes first, because it is often started inside another scheduler's job."""
    return _flux() or _slurm() or _pbs() or _lsf()


def expand_job_id(path: StrPath) -> Path:
    """Replaces `%j` with the job's id, or outside a job with this process's. `%%` is a per cent sign."""
    text = os.fspath(path)
    if "%j" not in text:
        return Path(text)
    allocation = current_allocation()
    job_id = re.sub(r"[^\w.-]", "_", allocation.job_id if allocation and allocation.job_id else str(os.getpid()))
    return Path(re.sub("%[j%]", lambda code: job_id if code[0] == "%j" else "%", text))


def _slurm() -> Allocation | None:
    hosts = tuple(expand_hostlist(_first("SLURM_JOB_NODELIST", "SLURM_NODELIST")))
    if not hosts:
        return None
    per_node = _count("SLURM_NTASKS_PER_NODE")
    ranks = _count("SLURM_NTASKS") or _count("SLURM_NPROCS") or (per_node and per_node * len(hosts))
    # Without a task count Slurm fills this variable with CPUs, and inside a step it describes only that step.
    slots = _repeated_counts("SLURM_TASKS_PER_NODE") if ranks else ()
    return Allocation(
        "slurm",
        _first("SLURM_JOB_ID", "SLURM_JOBID"),
        hosts,
        slots=slots if len(slots) == len(hosts) and sum(slots) == ranks else None,
        ranks=ranks,
        ranks_per_node=per_node,
        cpus_per_rank=_count("SLURM_CPUS_PER_TASK"),
        gpus_per_rank=_count("SLURM_GPUS_PER_TASK"),
    )


def _pbs() -> Allocation | None:
    path = _first("PBS_NODEFILE")
    if not path:
        return None
    try:
        slots = Counter(Path(path).read_text(errors="replace").split())
    except OSError as error:
        raise TopomapError(f"cannot read PBS_NODEFILE: {error.strerror}", hint=_HINT, path=path) from error
    return _from_slots("pbs", _first("PBS_JOBID"), slots)


def _lsf() -> Allocation | None:
    words = _first("LSB_MCPU_HOSTS").split()
    if len(words) % 2 or not all(count.isdecimal() and len(count) < 10 for count in words[1::2]):
        raise TopomapError(f"LSB_MCPU_HOSTS is {quoted(' '.join(words))}, not pairs of host and count", hint=_HINT)
    slots: Counter[str] = Counter()
    for host, count in zip(words[::2], words[1::2], strict=True):
        slots[host] += int(count)
    return _from_slots("lsf", _first("LSB_JOBID"), slots)


def _from_slots(scheduler: Literal["pbs", "lsf"], job_id: str, slots: Counter[str]) -> Allocation | None:
    """A list that names each host once, as `select=N` alone gives, says nothing about ranks."""
    if not slots:
        return None
    if slots.total() == len(slots):
        return Allocation(scheduler, job_id, tuple(slots))
    return Allocation(scheduler, job_id, tuple(slots), slots=tuple(slots.values()), ranks=slots.total())


def _flux() -> Allocation | None:
    """The system's own instance, which has no job id, is the whole cluster and no allocation."""
    if not _first("FLUX_URI"):
        return None
    job_id, hosts = (capture(Command(("flux", "getattr", name)), timeout_s=30) for name in ("jobid", "hostlist"))
    if hosts.returncode or (job_id.returncode and not _first("SLURM_JOB_ID")):
        return None
    return Allocation("flux", job_id.stdout.strip() or _first("SLURM_JOB_ID"), tuple(expand_hostlist(hosts.stdout)))


def _first(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def _count(name: str) -> int | None:
    """Takes `4`, `4(x2)`, and `a100:4` for GPUs of one type."""
    text = _first(name)
    if not text:
        return None
    if match := _REPEATED.fullmatch(text.rpartition(":")[2]):
        return int(match[1]) or None
    raise TopomapError(f"{name} is {quoted(text)}, which is not a count", hint=_HINT)


def _repeated_counts(name: str) -> tuple[int, ...]:
    """Slurm's `2(x3),1`."""
    counts: list[int] = []
    for part in filter(None, _first(name).split(",")):
        match = _REPEATED.fullmatch(part)
        if not match or len(counts) + int(match[2] or 1) > MAX_HOSTS:
            raise TopomapError(f"{name} is {quoted(_first(name))}, not a list of counts like 2(x3),1", hint=_HINT)
        counts += [int(match[1])] * int(match[2] or 1)
    return tuple(counts)
