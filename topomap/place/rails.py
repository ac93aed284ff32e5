"""Which NICs each rank uses besides its nearest, and how it splits large messages over them.

A rail is the same NIC on every host. Nothing says that two rails are connected, so a rank keeps every rail of its host
and the ones that it should avoid get a weight of 0: any two ranks then have a rail in common.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from topomap.base.values import Floats, Int32s
from topomap.machine.fabric import Fabric
from topomap.machine.node import Node
from topomap.model.costs import SAME_COST, nic_costs
from topomap.model.devices import device_distance, fastest_nics, measured_rail, nic_rate, rail_nics
from topomap.place.nuioa import NO_NIC
from topomap.place.plan import Binding
from topomap.place.slots.assembly import Slots
from topomap.place.slots.layout import Layout
from topomap.system.nic import TCP_KINDS, Nic
from topomap.trace.flows import Flows

Split = tuple[tuple[str, ...], tuple[float, ...]]
"""The `nics` and `nic_weights` of a binding."""

# Traffic is all-to-all when a rank's bytes go evenly to this share of the ranks on other hosts, or to this many of
# them, as in the rows of a transpose. The 26 neighbours of a stencil count as fewer, because faces outweigh edges.
_MOST_RANKS = 0.75
_MANY_PARTNERS = 12


class Rails:
    """The splits of one plan, whose hosts have `layouts`. `host` is by rank."""

    def __init__(self, flows: Flows, host: Int32s, layouts: Sequence[Layout], fabric: Fabric | None) -> None:
        nodes = {id(layout.resources.node): layout.resources.node for layout in layouts}
        self._nics = {key: rail_nics(node, fabric) for key, node in nodes.items()}
        several = any(len(nics) > 1 for nics in self._nics.values())
        near_only = several and is_all_to_all(flows, host)
        self._weights = {
            layout: _weights(layout, self._nics[id(layout.resources.node)], fabric, near_only=near_only)
            for layout in dict.fromkeys(layouts)
            if layout.resources.nics
        }
        kinds = [set(map(_network, nics)) for nics in self._nics.values()]
        self._hosts_differ = not set.intersection(*kinds)

    def split(self, layout: Layout, position: int, first: Nic) -> Split:
        """For the slot at `position`, whose small messages take the NIC `first`."""
        node = layout.resources.node
        nics = self._nics[id(node)]
        weights = dict(zip((nic.name for nic in nics), self._weights[layout][position].tolist(), strict=True))
        weights[first.name] = weights[first.name] or max(weights.values())
        if self._hosts_differ:  # such hosts may meet only on a slower network
            weights |= {nic.name: 0.0 for nic in node.nics if nic.usable and nic.name not in weights}
        names = sorted(weights, key=lambda name: (name != first.name, -weights[name]))
        total = sum(weights.values())
        return tuple(names), tuple(weights[name] / total for name in names)


def _network(nic: Nic) -> tuple[str, str]:
    """A fabric is known by its kind, whatever each host calls its NICs. Ethernets are many, and go by their names."""
    return nic.fabric, nic.name if nic.fabric in TCP_KINDS and not nic.named else ""


def is_all_to_all(flows: Flows, host: Int32s) -> bool:
    """Whether most bytes between hosts belong to ranks with many partners there. Unknown traffic may be anything."""
    crossing = host[flows.src] != host[flows.dst]
    ends = flows.src[crossing].astype(np.int64), flows.dst[crossing].astype(np.int64)
    keys, pair = np.unique(np.r_[ends[0], ends[1]] * flows.ranks + np.r_[ends[1], ends[0]], return_inverse=True)
    pair_bytes = np.bincount(pair, np.tile(flows.bytes[crossing], 2), len(keys))
    rank = keys // flows.ranks
    rank_bytes = np.bincount(rank, pair_bytes, flows.ranks)
    # The number of equal partners that would spread the rank's bytes as widely.
    partners = rank_bytes**2 / np.maximum(np.bincount(rank, pair_bytes**2, flows.ranks), 1)
    elsewhere = flows.ranks - np.bincount(host)[host]
    spread = partners >= np.clip(_MOST_RANKS * elsewhere, 1 / _MOST_RANKS, _MANY_PARTNERS)
    symbolic_bytes = sum(
        2 * exchange.bytes * (len(exchange.members) ** 2 - (np.bincount(host[exchange.members]) ** 2).sum())
        for exchange in flows.all_to_alls
    )
    return bool(rank_bytes[spread].sum() + symbolic_bytes >= rank_bytes[~spread].sum())


def _weights(layout: Layout, nics: Sequence[Nic], fabric: Fabric | None, *, near_only: bool) -> Floats:
    """By slot and NIC, in any unit. Keeping to near NICs would starve the ranks beside a slower rail."""
    node = layout.resources.node
    closeness = _closeness(layout, nics)
    if near_only and len(nics) == len(fastest_nics(node, fabric)):
        closeness *= closeness * SAME_COST >= closeness.max(axis=1, keepdims=True)
    peaks = np.array([_peak_bytes_per_s(node, nic, fabric) for nic in nics])
    return closeness * (peaks if peaks.all() else 1)


def _closeness(layout: Layout, nics: Sequence[Nic]) -> Floats:
    """The fraction of each NIC's best rate at which each slot receives, since the receiver splits a large message."""
    node = layout.resources.node
    homes = node.homes(node.cpus)
    closeness = np.ones((len(layout.bindings), len(nics)))
    if len(homes) < 2 or len(nics) < 2:
        return closeness
    _, costs = nic_costs(node, [home.near_cpus for home in homes], nics)
    by_home = dict(zip(homes, costs.min(axis=0) / costs, strict=True))
    for row, binding in zip(closeness, layout.bindings, strict=True):
        if own := node.homes(binding.cpus):
            row[:] = np.mean([by_home[home] for home in own], axis=0)
    return closeness


def _peak_bytes_per_s(node: Node, nic: Nic, fabric: Fabric | None) -> float:
    """From the network probe, else from the device probe, else as declared."""
    probed = [
        path.receive_bytes_per_s for path in node.profile.devices if path.device == nic.name and not path.inferred
    ]
    return max(probed) if probed and measured_rail(nic, fabric) is None else nic_rate(nic, fabric)


def bindings_with_nics(slots: Slots, nics: Int32s, rails: Rails | None) -> tuple[tuple[Binding, ...], Int32s]:
    """The distinct bindings, and which one each slot has. `nics` has each slot's first NIC."""
    known: dict[tuple[Layout, int, int], int] = {}
    index = np.empty(len(nics), np.int32)
    for host, layout in enumerate(slots.layouts):
        span = slots.of_host(host)
        index[span] = [known.setdefault((layout, *choice), len(known)) for choice in enumerate(nics[span].tolist())]
    return tuple(_with_nic(*key, rails) for key in known), index


def _with_nic(layout: Layout, position: int, nic: int, rails: Rails | None) -> Binding:
    binding, resources = layout.bindings[position], layout.resources
    near = binding.cpus
    if nic != NO_NIC:
        first = resources.nics[nic]
        nics, weights = rails.split(layout, position, first) if rails else ((first.name,), (1.0,))
        binding = dataclasses.replace(binding, nics=nics, nic_weights=weights)
        near = first.near_cpus or near
    progress_core = min(resources.progress_cores, key=lambda c: device_distance(resources.node, c, near), default=())
    return dataclasses.replace(binding, progress_cpus=progress_core)
