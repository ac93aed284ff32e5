"""Which NICs each rank uses besides its nearest, and how it splits large messages over them.

A rail is the same NIC on every host. Nothing says that two rails are connected, so a rank keeps every rail of its host
and the ones that it should avoid get a weight of 0: any two ranks then have a rail in common.
"""

import dataclasses

import numpy as np

from topomap.base.values import Floats, Int32s
from topomap.model.devices import device_distance
from topomap.model.host import HostSlots
from topomap.model.target import Target
from topomap.place.nuioa import NO_NIC
from topomap.place.plan import Binding
from topomap.place.slots.assembly import Slots
from topomap.place.slots.layout import HostLayout
from topomap.system.nic import TCP_KINDS, Nic
from topomap.trace.flows import Flows

Split = tuple[tuple[str, ...], tuple[float, ...]]
"""The `nics` and `nic_weights` of a binding."""

# Traffic is all-to-all when a rank's bytes go evenly to this share of the ranks on other hosts, or to this many of
# them, as in the rows of a transpose. The 26 neighbours of a stencil count as fewer, because faces outweigh edges.
_MOST_RANKS = 0.75
_MANY_PARTNERS = 12


class Rails:
    """The splits of one plan. `host` is by rank."""

    def __init__(self, flows: Flows, target: Target, host: Int32s) -> None:
        distinct = dict.fromkeys(target.host_slots)
        near_only = any(len(slots.nics) > 1 for slots in distinct) and is_all_to_all(flows, host)
        self._weights = {slots: _weights(slots, near_only=near_only) for slots in distinct}
        self._hosts_differ = not set.intersection(*(set(map(_network, slots.nics)) for slots in distinct))

    def split(self, slots: HostSlots, position: int, first: Nic) -> Split:
        """For the slot at `position`, whose small messages take the NIC `first`."""
        weights = dict(zip((nic.name for nic in slots.nics), self._weights[slots][position].tolist(), strict=True))
        weights[first.name] = weights[first.name] or max(weights.values())
        if self._hosts_differ:  # such hosts may meet only on a slower network
            weights |= {nic.name: 0.0 for nic in slots.node.nics if nic.usable and nic.name not in weights}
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


def _weights(slots: HostSlots, *, near_only: bool) -> Floats:
    """By slot and NIC, in any unit. They go by the rates of receiving, since the receiver splits a large message."""
    closeness = slots.closeness
    # Keeping to near NICs would starve the ranks beside a slower rail.
    if near_only and len(slots.nics) == len(slots.fastest_nics):
        closeness = closeness * slots.near
    peaks = np.array([slots.peak_bytes_per_s(nic) for nic in slots.nics])
    return closeness * (peaks if peaks.all() else 1)


def bindings_with_nics(slots: Slots, nics: Int32s, rails: Rails | None) -> tuple[tuple[Binding, ...], Int32s]:
    """The distinct bindings, and which one each slot has. `nics` has each slot's first NIC."""
    known: dict[tuple[HostLayout, int, int], int] = {}
    index = np.empty(len(nics), np.int32)
    for layout, span in zip(slots.layouts, slots.target.slots_by_host, strict=True):
        index[span] = [known.setdefault((layout, *choice), len(known)) for choice in enumerate(nics[span].tolist())]
    return tuple(_with_nic(*key, rails) for key in known), index


def _with_nic(layout: HostLayout, position: int, nic: int, rails: Rails | None) -> Binding:
    binding, resources = layout.bindings[position], layout.resources
    near = binding.cpus
    if nic != NO_NIC:
        first = layout.slots.fastest_nics[nic]
        nics, weights = rails.split(layout.slots, position, first) if rails else ((first.name,), (1.0,))
        binding = dataclasses.replace(binding, nics=nics, nic_weights=weights)
        near = first.near_cpus or near
    progress_core = min(resources.progress_cores, key=lambda c: device_distance(resources.node, c, near), default=())
    return dataclasses.replace(binding, progress_cpus=progress_core)
