"""Open MPI's rankfile, which versions 4 and 5 have in common."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

from topomap.base.errors import notice
from topomap.base.indexes import Indexes, format_list
from topomap.launch.job import Job, RankResources

RANKFILE = "rankfile"
SEQUENCE = "hosts"


@dataclass(frozen=True)
class Rankfile:
    """With `threads`, the numbers in the text are hardware threads, and otherwise cores."""

    text: str
    threads: bool


@dataclass(frozen=True)
class _Numbering:
    """hwloc's logical indexes, which count only what the cgroup allows."""

    cores: list[Indexes]
    core_of: dict[int, int]
    thread_of: dict[int, int]

    def whole_cores(self, cpus: Indexes) -> bool:
        return sum(len(self.cores[core]) for core in {self.core_of[cpu] for cpu in cpus}) == len(cpus)


def make_rankfile(job: Job, longest_list: Callable[[str], int]) -> Rankfile | None:
    """None if a rank's list of slots has more characters than `longest_list(host)`, which the parser can take."""
    numberings = _numberings(job.resources)
    planned = [(numbering, share.binding.cpus) for numbering, share in zip(numberings, job.resources, strict=True)]
    threads = not all(numbering.whole_cores(cpus) for numbering, cpus in planned)
    slots = [
        format_list((numbering.thread_of if threads else numbering.core_of)[cpu] for cpu in cpus)
        for numbering, cpus in planned
    ]
    names = job.names if job.named else [f"+n{position}" for position in range(len(job.names))]
    limits = [longest_list(name) for name in names]
    places = list(zip(job.host.tolist(), job.resource_index.tolist(), strict=True))
    if any(len(slots[share]) > limits[host] for host, share in places):
        notice("a rank's CPUs are too scattered for Open MPI's rankfile, so there is none and topomap-exec binds them")
        return None
    unit = "hardware threads" if threads else "cores"
    header = (
        f"# Slots are logical {unit}, counted among those that the job's cgroup allows. They are not CPU numbers.\n"
    )
    lines = (f"rank {rank}={names[host]} slot={slots[share]}\n" for rank, (host, share) in enumerate(places))
    return Rankfile(header + "".join(lines), threads)


def _numberings(shares: list[RankResources]) -> list[_Numbering]:
    nodes = {id(share.node): share.node for share in shares}

    @functools.cache
    def numbering(node_id: int, cgroup_cpus: Indexes | None) -> _Numbering:
        allowed = set(nodes[node_id].cpus if cgroup_cpus is None else cgroup_cpus)
        cores = [cpus for core in nodes[node_id].cores if (cpus := tuple(c for c in core.cpus if c in allowed))]
        core_of = {cpu: position for position, cpus in enumerate(cores) for cpu in cpus}
        return _Numbering(cores, core_of, {cpu: position for position, cpu in enumerate(core_of)})

    return [numbering(id(share.node), share.allowed.cgroup_cpus) for share in shares]
