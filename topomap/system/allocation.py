"""The batch allocation that this process runs in, from its scheduler's environment variables."""

import dataclasses
import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from topomap.base.errors import TopomapError, notice, quoted
from topomap.base.files import StrPath
from topomap.base.limits import MAX_HOSTS
from topomap.system.hostlist import expand_hostlist
from topomap.system.process import Command, capture

_REPEATED = re.compile(r"([0-9]{1,9})(?:\(x([0-9]{1,9})\))?")
_COUNT = re.compile(r"[0-9]{1,9}")
_SOCKET_AND_CORE = re.compile(r"([0-9]{1,9}),([0-9]{1,9})")
_GPU_REQUEST = re.compile(r"(?:gres[/:])?gpu(?::[^:=]+?)??(?:[:=]([0-9]{1,9}))?")
_GPU_BINDING = re.compile(r"(?:verbose,)?(none|closest|single|per_task|map|mask)(?::([0-9]{1,9}))?")
_HINT = "unset it, or run inside a real allocation"
_FILE_HINT = "run this on the job's first host, or unset the variable and name the hosts with --hosts"

# Each scheduler's variable for the job's id, and that for the index in an array job.
_JOB_IDS = {
    "SLURM_JOB_ID": "",
    "SLURM_JOBID": "",
    "PBS_JOBID": "",
    "LSB_JOBID": "LSB_JOBINDEX",
    "JOB_ID": "SGE_TASK_ID",
    "OAR_JOB_ID": "",
    "COBALT_JOBID": "",
    "LOADL_STEP_ID": "",
    "PJM_SUBJOBID": "",
    "PJM_JOBID": "",
}
# A job's number of hosts, which a scheduler may give where it lists none. HTCondor never lists them.
_HOST_COUNTS = (
    "SLURM_JOB_NUM_NODES",
    "PBS_NUM_NODES",
    "NHOSTS",
    "COBALT_JOBSIZE",
    "PJM_NODE",
    "PJM_VNODES",
    "_CONDOR_NPROCS",
    "AWS_BATCH_JOB_NUM_NODES",
)
_LAUNCHERS_HOST_FILES = (
    "HYDRA_HOST_FILE",
    "I_MPI_HYDRA_HOST_FILE",
    "OMPI_MCA_orte_default_hostfile",
    "PRTE_MCA_prte_default_hostfile",
)

Scheduler = Literal["slurm", "pbs", "lsf", "flux", "gridengine", "oar", "cobalt", "loadleveler", "pjm"]


@dataclass(frozen=True)
class Allocation:
    """What the job asked for is None where it did not say.

    `slots` is the number of ranks on each host, though outside Slurm it and `ranks` often count cores. `cpus_per_rank`
    counts what the scheduler calls CPUs, which are hardware threads on most machines that have them.

    `gpus` is the number on each host, where it follows from the host's ranks. `gpu_binding` is how `srun` would divide
    them among the ranks: none, closest, single, per_task, map or mask. `cores` has for each host the cores that the job
    is asked to keep to, as the position of a package and that of a core within it.
    """

    scheduler: Scheduler
    job_id: str
    hosts: tuple[str, ...]
    slots: tuple[int, ...] | None = None
    ranks: int | None = None
    ranks_per_node: int | None = None
    cpus_per_rank: int | None = None
    gpus_per_rank: int | None = None
    gpus: tuple[int, ...] | None = None
    gpu_binding: str = "none"
    cores: tuple[tuple[tuple[int, int], ...], ...] | None = None


def current_allocation() -> Allocation | None:
    """Flux comes first, because it is often started inside another scheduler's job."""
    readers = (_flux, _slurm, _pbs, _lsf, _grid_engine, _oar, _cobalt, _loadleveler, _pjm)
    return next(filter(None, (read() for read in readers)), None)


def check_only_this_host() -> None:
    """For a plan that falls to this machine because no allocation was found. Raises TopomapError if there are more."""
    for name in _HOST_COUNTS:
        if _first(name) not in ("", "0", "1"):
            raise TopomapError(
                f"{name} is {quoted(_first(name))}, so this job has several hosts, but no variable lists them",
                hint="name them with --hosts, and describe them with --node",
            )
    if given := next(filter(_first, _LAUNCHERS_HOST_FILES), None):
        notice(f"the plan is for this machine alone; for the hosts in {given}, pass --hosts {quoted(_first(given))}")
    elif job_id := _job_id():
        notice(f"job {quoted(job_id)} lists no hosts, so the plan is for this machine alone; --hosts names others")


def expand_job_id(path: StrPath) -> Path:
    """Replaces `%j` with the job's id, or outside a job with this process's. `%%` is a per cent sign."""
    text = os.fspath(path)
    if "%j" not in text:
        return Path(text)
    flux = _flux()
    job_id = re.sub(r"[^\w.-]", "_", (flux.job_id if flux else _job_id()) or str(os.getpid()))
    return Path(re.sub("%[j%]", lambda code: job_id if code[0] == "%j" else "%", text))


def _slurm() -> Allocation | None:
    hosts = tuple(expand_hostlist(_first("SLURM_JOB_NODELIST", "SLURM_NODELIST")))
    if not hosts:
        return None
    per_node = _count("SLURM_NTASKS_PER_NODE")
    ranks = _count("SLURM_NTASKS") or _count("SLURM_NPROCS") or (per_node and per_node * len(hosts))
    # Without a task count Slurm fills this variable with CPUs, and inside a step it describes only that step.
    slots = _repeated_counts("SLURM_TASKS_PER_NODE") if ranks else ()
    allocation = Allocation(
        "slurm",
        _job_id(),
        hosts,
        slots=slots if len(slots) == len(hosts) and sum(slots) == ranks else None,
        ranks=ranks,
        ranks_per_node=per_node,
        cpus_per_rank=_count("SLURM_CPUS_PER_TASK"),
    )
    return _with_slurm_gpus(allocation)


def _with_slurm_gpus(allocation: Allocation) -> Allocation:
    """Slurm 23.11 moved the requests for each task into the TRES variables."""
    typed = _first("SLURM_GPUS_PER_TASK").split(",")
    requests = [f"gpu:{entry}" for entry in typed if entry] or _first("SLURM_TRES_PER_TASK").split(",")
    per_task = sum(int(match[1] or 1) for entry in requests if (match := _GPU_REQUEST.fullmatch(entry))) or None
    per_gpu = _count("SLURM_NTASKS_PER_GPU")
    implied = f"per_task:{per_task}" if per_task else "single" if per_gpu else "none"
    stated = _first("SLURM_TRES_BIND").partition("gpu:")[2] or _first("SLURM_GPU_BIND")
    binding = _GPU_BINDING.match(stated or implied)
    kind, bound = (binding[1], int(binding[2] or 1)) if binding else ("none", 1)
    counts = tuple(ranks * (per_task or 0) or -(-ranks // (per_gpu or 1)) for ranks in allocation.slots or ())
    return dataclasses.replace(
        allocation,
        gpus_per_rank=per_task or {"per_task": bound, "single": 1, "map": 1}.get(kind, per_gpu and 1),
        gpus=counts if counts and (per_task or per_gpu) else None,
        gpu_binding=kind,
    )


def _pbs() -> Allocation | None:
    """Also Torque. A line is a rank or a core."""
    return _from_slots("pbs", Counter(_node_file("PBS_NODEFILE").split()))


def _lsf() -> Allocation | None:
    """LSF leaves out a list that would be too long for a variable."""
    words = _first("LSB_MCPU_HOSTS").split()
    if len(words) % 2 or not all(map(_COUNT.fullmatch, words[1::2])):
        raise TopomapError(f"LSB_MCPU_HOSTS is {quoted(' '.join(words))}, not pairs of host and count", hint=_HINT)
    slots: Counter[str] = Counter()
    for host, count in zip(words[::2], words[1::2], strict=True):
        slots[host] += int(count)
    return _from_slots("lsf", slots or Counter((_node_file("LSB_DJOB_HOSTFILE") or _first("LSB_HOSTS")).split()))


def _grid_engine() -> Allocation | None:
    """A line has a host, its slots in one queue, that queue, and under `-binding pe` the cores, as in 0,2:0,3."""
    slots: Counter[str] = Counter()
    cores: dict[str, list[tuple[int, int]]] = {}
    for number, line in enumerate(_node_file("PE_HOSTFILE").splitlines(), 1):
        match line.split():
            case []:
                continue
            case [host, count, *rest] if _COUNT.fullmatch(count):
                slots[host] += int(count)
                pairs = _SOCKET_AND_CORE.findall(" ".join(rest[1:]))
                cores.setdefault(host, []).extend((int(package), int(core)) for package, core in pairs)
            case _:
                problem = f"{quoted(line)} is not a host and its slots, as PE_HOSTFILE should have"
                raise TopomapError(problem, hint=_HINT, path=_first("PE_HOSTFILE"), line=number)
    if not (slots := +slots):
        return None
    bound = tuple(tuple(cores[host]) for host in slots) if any(cores.values()) else None
    return Allocation("gridengine", _job_id(), tuple(slots), tuple(slots.values()), slots.total(), cores=bound)


def _oar() -> Allocation | None:
    return _from_slots("oar", Counter(_node_file("OAR_NODEFILE", "OAR_NODE_FILE", "OAR_FILE_NODES").split()))


def _cobalt() -> Allocation | None:
    return _from_slots("cobalt", Counter(_node_file("COBALT_NODEFILE").split()))


def _loadleveler() -> Allocation | None:
    return _from_slots("loadleveler", Counter((_node_file("LOADL_HOSTFILE") or _first("LOADL_PROCESSOR_LIST")).split()))


def _pjm() -> Allocation | None:
    """Fujitsu's file names the nodes, and the number of ranks stands apart."""
    hosts = tuple(dict.fromkeys(_node_file("PJM_O_NODEINF").split()))
    return Allocation("pjm", _job_id(), hosts, ranks=_count("PJM_MPI_PROC")) if hosts else None


def _node_file(*names: str) -> str:
    """The text of the file that the first of these variables names, or nothing if none is set."""
    name = next((name for name in names if _first(name)), None)
    if name is None:
        return ""
    try:
        text = Path(_first(name)).read_text(errors="replace")
    except OSError as error:
        raise TopomapError(f"cannot read {name}: {error.strerror}", hint=_FILE_HINT, path=_first(name)) from error
    if not text.strip():
        raise TopomapError(f"{name} names no host", hint=_FILE_HINT, path=_first(name))
    return text


def _from_slots(scheduler: Scheduler, slots: Counter[str]) -> Allocation | None:
    """A list that names each host once, as `select=N` alone gives, says nothing about ranks."""
    if not (slots := +slots):
        return None
    if slots.total() == len(slots):
        return Allocation(scheduler, _job_id(), tuple(slots))
    return Allocation(scheduler, _job_id(), tuple(slots), slots=tuple(slots.values()), ranks=slots.total())


def _job_id() -> str:
    """With the index in an array job, where the scheduler gives all of its tasks one id."""
    for name, index_name in _JOB_IDS.items():
        # JOB_ID is too common a name to mean Grid Engine by itself.
        if _first(name) and (name != "JOB_ID" or _first("NSLOTS", "PE_HOSTFILE")):
            index = _first(index_name)
            return f"{_first(name)}.{index}" if index.isdecimal() and index != "0" else _first(name)
    return ""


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
    """Takes `4` and `4(x2)`."""
    text = _first(name)
    if not text:
        return None
    if match := _REPEATED.fullmatch(text):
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
