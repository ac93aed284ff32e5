"""Writes `ranks.bin`, in which each rank finds its own entry without reading the rest.

native/plan/plan_file.c declares the records; the functions here list their fields in the same order.
"""

import os
import struct
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import numpy.typing as npt

from topomap.base.errors import TopomapError, quoted
from topomap.base.indexes import Indexes
from topomap.launch.environment import GpuList, gpu_list, planned_variables
from topomap.launch.job import Job, RankResources
from topomap.launch.options import LaunchOptions
from topomap.model.groups import locations, parts_at
from topomap.system.environment import Action, Variable
from topomap.system.mpi.settings import settings_files
from topomap.system.nic import Nic

RANKS_FILE = "ranks.bin"

_MAGIC = b"topomap\n"
_VERSION = 2
_HEADER = struct.Struct("<8s8I")
_WORD_BYTES = 4
_POLICIES = ("local", "preferred", "bind")
_ACTIONS = get_args(Action)

_Span = tuple[int, int]
"""A position in words, and a count of records."""


class _Words:
    """The file so far. Equal pieces are stored once."""

    def __init__(self) -> None:
        self.data = bytearray(_HEADER.size)
        self.conditions: dict[tuple[str, ...], tuple[int, ...]] = {}
        self._positions: dict[bytes, int] = {}

    def _add(self, piece: bytes) -> int:
        if piece not in self._positions:
            self._positions[piece] = len(self.data) // _WORD_BYTES
            self.data += piece
        return self._positions[piece]

    def text(self, text: str) -> int:
        if "\0" in text:
            raise TopomapError(
                f"{quoted(text)} has a zero byte, which no name can have", hint="check where it came from"
            )
        encoded = os.fsencode(text)
        return self._add(encoded + bytes(_WORD_BYTES - len(encoded) % _WORD_BYTES))

    def span(self, records: Sequence[int] | Sequence[Sequence[int]] | npt.NDArray[Any]) -> _Span:
        return self._add(np.array(records, "<u4").tobytes()), len(records)


def rank_table(job: Job, options: LaunchOptions) -> bytes:
    words = _Words()
    records = [
        _resources(words, resources, gpu_list(resources, options.gpu_visibility), variables)
        for resources, variables in zip(job.resources, planned_variables(job, options), strict=True)
    ]
    colours = parts_at(job.plan.tree, job.plan.slot, range(len(job.plan.tree.levels)))
    local_rank = np.empty(job.ranks, np.int32)
    for ranks in job.ranks_by_host:
        local_rank[ranks] = np.arange(len(ranks))
    spans = (
        *words.span(np.column_stack([job.host, local_rank, np.array(records)[job.resource_index], colours])),
        *words.span(_hosts(words, job)),
        *words.span([words.text(level) for level in job.plan.tree.levels]),
    )
    words.data += bytes(_WORD_BYTES)
    _HEADER.pack_into(words.data, 0, _MAGIC, _VERSION, len(words.data) // _WORD_BYTES, *spans)
    return bytes(words.data)


def _hosts(words: _Words, job: Job) -> list[tuple[int, ...]]:
    """A host's leader is its lowest rank that is next to its own first NIC, or else its lowest rank.

    A location's is the lowest leader of its hosts. A machine without locations is one location.
    """
    near = np.array([_next_to_nic(resources) for resources in job.resources])[job.resource_index]
    leaders = np.array([ranks[near[ranks].argmax()] for ranks in job.ranks_by_host], np.int32)
    location = locations(job.plan.tree)[job.plan.slot[leaders]]
    lowest = np.full(location.max() + 1, job.ranks, np.int32)
    np.minimum.at(lowest, location, leaders)
    rows = zip(job.names, leaders, lowest[location], job.ranks_by_host, strict=True)
    return [(words.text(name if job.named else ""), own, far, *words.span(ranks)) for name, own, far, ranks in rows]


def _next_to_nic(resources: RankResources) -> bool:
    return any(not set(nic.near_cpus).isdisjoint(resources.binding.cpus) for nic in resources.nics[:1])


def _resources(words: _Words, resources: RankResources, gpus: GpuList, variables: list[Variable]) -> int:
    binding = resources.binding
    nics = [_nic(words, resources, *weighted) for weighted in zip(resources.nics, resources.nic_weights, strict=True)]
    changes = [_variable(words, variable) for variable in variables]
    record = (
        *words.span(binding.cpus),
        *words.span(binding.progress_cpus),
        *words.span(binding.mems),
        _POLICIES.index(binding.memory_policy),
        *words.span([gpu.index for gpu in resources.gpus]),
        *words.span(gpus.visible),
        *words.span(gpus.allowed),
        words.text(gpus.variable),
        *words.span(nics),
        *words.span(changes),
    )
    return words.span(record)[0]


def _variable(words: _Words, variable: Variable) -> tuple[int, ...]:
    if variable.unless not in words.conditions:
        lists = variable.unless, settings_files(variable.yields_to)
        spans = [words.span([words.text(entry) for entry in entries]) for entries in lists]
        words.conditions[variable.unless] = (*spans[0], *spans[1])
    change = words.text(variable.name), words.text(variable.value), _ACTIONS.index(variable.action)
    return (*change, *words.conditions[variable.unless])


def _nic(words: _Words, resources: RankResources, nic: Nic, weight: float) -> tuple[int, ...]:
    near = set(nic.near_cpus)
    local = [
        memory for memory in resources.node.memories if memory.kind != "gpu" and not near.isdisjoint(memory.near_cpus)
    ]
    ordinary = [memory for memory in local if memory.kind == "dram"] or local
    return (
        words.text(nic.name),
        words.text(nic.interface),
        int.from_bytes(struct.pack("<f", weight), "little"),
        *words.span(_within(near, resources.allowed.cpus)),
        *words.span(_within({memory.os_index for memory in ordinary}, resources.allowed.memories)),
    )


def _within(indexes: set[int], allowed: Indexes | None) -> list[int]:
    return sorted(indexes if allowed is None else indexes.intersection(allowed))
