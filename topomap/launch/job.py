"""`Job`: a plan arranged by host and by share, as launchers and the wrapper need it."""

import functools
from dataclasses import dataclass

import numpy as np

from topomap.base.errors import TopomapError
from topomap.base.indexes import Indexes
from topomap.base.values import Int32s
from topomap.machine.cluster import Allowance
from topomap.machine.node import Gpu, Node
from topomap.place.plan import Binding, Plan
from topomap.system.hostlist import launchable
from topomap.system.nic import Nic


@dataclass(frozen=True, eq=False)
class RankResources:
    """A binding on one kind of host. All ranks that have the same share get the same numbers and variables."""

    node: Node
    allowed: Allowance
    binding: Binding

    @property
    def nics(self) -> list[Nic]:
        by_name = {nic.name: nic for nic in self.node.nics}
        return [by_name[name] for name in self.binding.nics]

    @property
    def gpus(self) -> list[Gpu]:
        by_name = {gpu.name: gpu for gpu in self.node.gpus}
        return [by_name[name] for name in self.binding.gpus]


class Job:
    """Only hosts that hold a rank count, in the plan's order. `host` and `share` are arrays by rank."""

    def __init__(self, plan: Plan) -> None:
        require_hosts(plan)
        self.plan = plan
        used, host = np.unique(plan.host, return_inverse=True)
        self.host: Int32s = host.astype(np.int32)
        hosts = [plan.cluster.hosts[index] for index in used.tolist()]
        self.names = [launchable(entry.name) for entry in hosts]

        numbers: dict[tuple[int, Allowance], int] = {}
        kind = np.array([numbers.setdefault((entry.type, entry.allowed), len(numbers)) for entry in hosts], np.int64)
        kinds = [(plan.cluster.types[node_type], allowed) for node_type, allowed in numbers]
        keys, share = np.unique(kind[host] * len(plan.bindings) + plan.binding, return_inverse=True)
        self.resource_index: Int32s = share.astype(np.int32)
        pairs = (divmod(int(key), len(plan.bindings)) for key in keys)
        self.resources = [RankResources(*kinds[number], plan.bindings[binding]) for number, binding in pairs]

    @property
    def ranks(self) -> int:
        return self.plan.ranks

    @property
    def named(self) -> bool:
        return self.plan.cluster.named

    @functools.cached_property
    def ranks_by_host(self) -> list[Int32s]:
        """In ascending order, which is how every launcher numbers the ranks of a host."""
        order = np.argsort(self.host, kind="stable").astype(np.int32)
        return np.split(order, np.cumsum(np.bincount(self.host))[:-1])

    @functools.cached_property
    def cpus_by_host(self) -> list[tuple[Indexes, ...]]:
        """The CPUs of each of a host's ranks. Hosts with equal lists have the same tuple."""

        @functools.cache
        def cpus(shares: tuple[int, ...]) -> tuple[Indexes, ...]:
            return tuple(self.resources[share].binding.cpus for share in shares)

        return [cpus(tuple(self.resource_index[ranks].tolist())) for ranks in self.ranks_by_host]

    @functools.cached_property
    def common_cpus(self) -> tuple[Indexes, ...] | None:
        """The one list of CPUs by local rank that serves every host, if there is one."""
        longest = max(self.cpus_by_host, key=len)
        return longest if all(cpus == longest[: len(cpus)] for cpus in self.cpus_by_host) else None

    @functools.cached_property
    def oversubscribed(self) -> bool:
        """Whether ranks share a CPU."""
        return any(sum(map(len, cpus)) > len(set().union(*cpus)) for cpus in set(self.cpus_by_host))

    @functools.cached_property
    def runs(self) -> list[tuple[int, int]]:
        """The host and length of each stretch of consecutive ranks on one host."""
        starts = np.flatnonzero(np.diff(self.host, prepend=-1))
        return list(zip(self.host[starts].tolist(), np.diff(starts, append=self.ranks).tolist(), strict=True))

    def host_lines(self) -> str:
        """Each rank's host on a line of its own."""
        return "".join(f"{self.names[host]}\n" * count for host, count in self.runs)


def require_hosts(plan: Plan) -> None:
    if plan.cluster.abstract:
        raise TopomapError(
            "this plan is for an abstract machine, which has no hosts or CPUs to launch on",
            hint="place with --node and --hosts instead of --tree or --distances",
        )
