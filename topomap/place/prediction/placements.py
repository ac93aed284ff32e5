"""Other placements on a finished plan's slots, so that they can be judged beside it."""

import numpy as np

from topomap.base.indexes import parse_list
from topomap.base.values import Int32s
from topomap.place.network import Network
from topomap.place.plan import Plan
from topomap.place.slots import network_of
from topomap.system.hostlist import match_hosts
from topomap.trace.tables import TracedBinding


class Placements:
    """For a plan on real hosts. A placement is the slot of each rank; a host is a position in `network.names`."""

    def __init__(self, plan: Plan, network: Network | None = None) -> None:
        """A caller that has the network of the plan's slots saves its being built again."""
        self.plan = plan
        used, host_of_rank = np.unique(plan.host, return_inverse=True)
        self.network = network or network_of(plan.cluster, used.tolist())
        self.host_of_slot: Int32s = np.zeros(len(plan.tree.leaves), np.int32)
        self.host_of_slot[plan.slot] = host_of_rank

    def as_traced(self, binding: TracedBinding) -> Int32s | None:
        """None if the trace ran on another number of hosts, or of ranks on each.

        Hosts go by name if the plan has them all, else in the order of their lowest ranks. Inside a host, ranks go
        by their traced CPUs.
        """
        if binding.host.min() < 0 or len(np.unique(binding.host)) != len(self.network.names):
            return None
        host = self._own_hosts(binding)[binding.host]
        if not np.array_equal(np.bincount(host), np.bincount(self.host_of_slot[self.plan.slot])):
            return None
        first_cpu = np.array([min(parse_list(cpus), default=0) for cpus in binding.cpu_lists])[binding.cpu_list]
        planned_cpu = np.array([each.cpus[0] for each in self.plan.bindings])[self.plan.binding]
        slots = self.plan.slot[np.lexsort((self.plan.slot, planned_cpu, self.host_of_slot[self.plan.slot]))]
        slot = np.empty_like(slots)
        slot[np.lexsort((first_cpu, host))] = slots
        return slot

    def _own_hosts(self, binding: TracedBinding) -> Int32s:
        named = match_hosts(binding.hosts, self.network.names)
        if None not in named:
            return np.array(named, np.int32)
        traced, lowest_rank = np.unique(binding.host, return_index=True)
        own = np.zeros(len(binding.hosts), np.int32)
        own[traced[np.argsort(lowest_rank)]] = np.arange(len(traced))
        return own
