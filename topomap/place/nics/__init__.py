"""Completes the slots' bindings with their NICs, once it is known which rank has which slot."""

import dataclasses

import numpy as np

from topomap.base.values import Int32s
from topomap.place.devices import device_distance
from topomap.place.nics.nuioa import NO_NIC
from topomap.place.nics.rails import Rails
from topomap.place.plan import Binding
from topomap.place.slots import Slots
from topomap.place.slots.layout import Layout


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
