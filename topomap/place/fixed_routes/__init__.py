"""Of the orders of hosts that are equally good if flows spread over all routes, picks one that suits fixed routes."""

import numpy as np

from topomap.base.values import Int32s
from topomap.machine.fabric import Fabric
from topomap.place.evaluate import rate
from topomap.place.fixed_routes.fat_tree import even_out_uplinks
from topomap.place.fixed_routes.torus import turn_torus
from topomap.place.problem import Problem
from topomap.place.slots import Slots
from topomap.system.hostlist import match_hosts

# The routes are assumed and not read from the network, so a small gain is no reason to move ranks.
_MIN_GAIN = 0.1
_ROUNDING = 1e-6
# Bounds the table of bytes between them to 128 MiB.
_MAX_HOSTS_TIMES_TERMINALS = 1 << 24


def suit_fixed_routes(problem: Problem, slots: Slots, fabric: Fabric | None, slot: Int32s) -> tuple[Int32s, float]:
    """The new slot of each rank, and the fraction of the busiest link's time that this saves under fixed routes.

    Rank 0 stays where it is. Neither the cost nor the busiest link's time under spreading rises.
    """
    network, host_of_slot = slots.network, slots.host_of_slot
    if fabric is None or problem.within is not None or not network.routes.shared.any():
        return slot, 0
    if len(network.names) * network.routes.terminals > _MAX_HOSTS_TIMES_TERMINALS:
        return slot, 0
    host, position = host_of_slot[slot], np.array(match_hosts(network.names, fabric.hosts))
    search = even_out_uplinks if fabric.switches else turn_torus
    found = search(problem.flows, slots, host, position)
    if found is None or found.after_s >= found.before_s * (1 - _MIN_GAIN):
        return slot, 0

    moved = slot - slots.first_slot[host] + slots.first_slot[found.new_host[host]]
    old, new = (rate(problem, each, network=network, host_of_slot=host_of_slot) for each in (slot, moved))
    # A NIC or another link may set the pace instead.
    gain = 1 - max(found.after_s, new.link_s) / found.before_s
    harmless = new.score.cost <= old.score.cost * (1 + _ROUNDING) and new.link_s <= old.link_s * (1 + _ROUNDING)
    return (moved, gain) if harmless and gain > _MIN_GAIN else (slot, 0)
