"""Other placements on a finished plan's slots, so that they can be judged beside it."""

import functools

import numpy as np

from topomap.base.indexes import parse_list
from topomap.base.values import Int32s
from topomap.place.costs import card_speed
from topomap.place.devices import fastest_cards
from topomap.place.network import Network, build_network
from topomap.place.plan import Plan
from topomap.system.hostlist import match_hosts
from topomap.trace.tables import TracedBinding


class Placements:
    """For a plan on real hosts. A placement is the slot of each rank; a host is a position in `names`."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        used, host_of_rank = np.unique(plan.host, return_inverse=True)
        self.names = [plan.cluster.hosts[index].name for index in used.tolist()]
        self.host_of_slot: Int32s = np.zeros(len(plan.tree.leaves), np.int32)
        self.host_of_slot[plan.slot] = host_of_rank

    @functools.cached_property
    def network(self) -> Network:
        cluster = self.plan.cluster
        node = cluster.types[cluster.hosts[self.plan.host[0]].type]
        cards = fastest_cards(node, cluster.fabric)
        return build_network(cluster.fabric, self.names, card=card_speed(cards, cluster.fabric))

    def in_order(self) -> Int32s:
        """Ranks fill the hosts one after the other."""
        slots = np.sort(self.plan.slot)
        return slots[np.argsort(self.host_of_slot[slots], kind="stable")]

    def as_traced(self, binding: TracedBinding) -> Int32s | None:
        """None if the trace ran on another number of hosts, or of ranks on each.

        Hosts go by name if the plan has them all, else in the order of their lowest ranks. Inside a host, ranks go
        by their traced CPUs.
        """
        if binding.host.min() < 0 or len(np.unique(binding.host)) != len(self.names):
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
        named = match_hosts(binding.hosts, self.names)
        if None not in named:
            return np.array(named, np.int32)
        traced, lowest_rank = np.unique(binding.host, return_index=True)
        own = np.zeros(len(binding.hosts), np.int32)
        own[traced[np.argsort(lowest_rank)]] = np.arange(len(traced))
        return own
