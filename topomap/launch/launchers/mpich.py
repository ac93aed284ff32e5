"""MPICH's Hydra.

Its host file names each host once, because a host that comes back counts as another node and loses shared memory.
"""

import functools
from pathlib import Path

import numpy as np

from topomap.base.indexes import Indexes, format_list
from topomap.launch.job import Job
from topomap.launch.launchers.expression import MAX_ARGUMENT_BYTES, Inexpressible, LaunchCommand
from topomap.system.launchers.detect import Launcher
from topomap.system.process import Command

_HOSTFILE = "hostfile"
# Hydra reads a line into 16 KiB.
_BINDING_CHARACTERS = 15_000
_REMEDY = "place with --within-nodes, which keeps each rank's host, or launch with --launcher slurm"


def has_rank_map(launcher: Launcher) -> bool:
    """From 4.1 to 5.0.1, `-rankmap` is accepted and told to the library, but the ranks start in blocks regardless."""
    return not launcher.older_than(5, 0, 2)


def express(job: Job, launcher: Launcher, folder: Path) -> LaunchCommand:
    command = Command((launcher.program, "-n", str(job.ranks), "-f", str(folder / _HOSTFILE)))
    blocks = _repeating_blocks(job)
    # Inside a Slurm job only a file in the allocation's order is obeyed, and the rank map allows that.
    if blocks is None or (blocks != sorted(blocks) and has_rank_map(launcher)):
        blocks = [(host, len(ranks)) for host, ranks in enumerate(job.ranks_by_host)]
        command = command.then("-rankmap", _rank_map(job, launcher))
    binding = functools.cache(functools.partial(_binding, ranges=not launcher.older_than(4, 0)))
    bindings = list(map(binding, job.cpus_by_host))
    binds = max(map(len, bindings)) <= _BINDING_CHARACTERS
    lines = [f"{job.names[host]}:{count}{bindings[host] if binds else ''}\n" for host, count in blocks]
    return LaunchCommand(
        {_HOSTFILE: "".join(lines)}, command if binds else command.then("-bind-to", "none"), "hydra", binds
    )


def _repeating_blocks(job: Job) -> list[tuple[int, int]] | None:
    """Hosts and counts that give the job's order when Hydra goes round them, if there are such."""
    blocks = job.runs[: len(job.names)]
    hosts, counts = zip(*blocks, strict=True)
    repeats = len(set(hosts)) == len(hosts) and np.array_equal(np.resize(np.repeat(hosts, counts), job.ranks), job.host)
    return blocks if repeats else None


def _rank_map(job: Job, launcher: Launcher) -> str:
    if not has_rank_map(launcher):
        raise Inexpressible(
            f"{launcher.title} can deal ranks to hosts only in repeating blocks, and this plan has another order",
            hint=f"put the mpiexec of MPICH 5.0.2 or later on PATH, which also starts older programs; or {_REMEDY}",
        )
    by_rank = ",".join(map(str, job.host.tolist()))
    by_run = "(vector," + ",".join(f"({host},1,{count})" for host, count in job.runs) + ")"
    shortest = min(by_rank, by_run, key=len)
    if len(shortest) > MAX_ARGUMENT_BYTES:
        raise Inexpressible(
            f"this plan's rank map has {len(shortest):,} characters, more than Linux passes to mpiexec", hint=_REMEDY
        )
    return shortest


def _binding(cpus_by_local_rank: tuple[Indexes, ...], *, ranges: bool) -> str:
    """A comma separates ranks here, and a plus joins CPUs. MPICH 3 takes a range for its first CPU alone."""
    lists = (format_list(cpus, "+") if ranges else "+".join(map(str, cpus)) for cpus in cpus_by_local_rank)
    return " binding=user:" + ",".join(lists)
