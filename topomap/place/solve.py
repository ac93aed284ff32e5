"""Gives each rank a slot: matches on a tree, then refines on the true distances and links."""

import dataclasses
import pkgutil
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from topomap.base.values import Int32s
from topomap.model.target import Target
from topomap.model.tree import machine_struct, tree_struct
from topomap.place.engines import ENGINES
from topomap.place.engines.approximation import Approximation
from topomap.place.engines.problem import EFFORTS, Problem, Settings
from topomap.system import matcher
from topomap.trace.flows import Flows

# Of a time limit, when refinement follows.
_MATCHING_SHARE = 0.7


def solve(flows: Flows, target: Target, within: Int32s | None = None, **fields: Any) -> Int32s:
    """The slot of each rank. `within` is as in `Problem`, and the keywords are the fields of `Settings`.

    The native engine never costs more than ranks in order, and may spend 3% of its cost on congestion refinement.
    The other engines are there to be compared with, so they get the approximating tree and no refinement.
    """
    started, settings = time.monotonic(), Settings(**fields)
    limit_s, problem = settings.time_limit_s, Problem(flows, target.usable_tree, within)
    approximation = Approximation(problem) if problem.tree.matrices else None
    refining = settings.engine == "native" and (approximation is not None or len(target.hosts.indexes) > 1)
    if refining and limit_s:
        fields["time_limit_s"] = limit_s * _MATCHING_SHARE
    slot = approximation.given_slot[match(approximation.plain, **fields)] if approximation else match(problem, **fields)
    if not refining:
        return target.usable[slot]
    if limit_s:
        # A limit of 0 would mean none. Even when time is up, refinement must compare with ranks in order.
        settings = dataclasses.replace(settings, time_limit_s=max(limit_s - (time.monotonic() - started), 1e-9))
    machine = machine_struct(target.tree, approximation.clusters if approximation else None)
    inputs = flows.as_struct(), machine, target.links.as_struct(), problem.within
    _search("network_refine", inputs, [slot], settings, "Refining")
    return slot


def match(problem: Problem, **fields: Any) -> Int32s:
    """The slot of each rank. The keywords are the fields of `Settings`."""
    settings = Settings(**fields)
    slot: Int32s = pkgutil.resolve_name(ENGINES[settings.engine])(problem, settings)
    return slot


def match_natively(problem: Problem, settings: Settings) -> Int32s:
    """topomap's own engine. Never costs more than ranks in order. A matrix of costs counts as its mean."""
    slot = np.empty(problem.flows.ranks, np.int32)
    inputs = problem.flows.as_struct(), tree_struct(problem.tree), problem.within
    _search("match", inputs, [slot], settings, "Matching")
    return slot


def _search(function: str, inputs: Sequence[object], outputs: Sequence[object], settings: Settings, task: str) -> None:
    """Runs a search under `settings`, and shows its progress as `task`."""
    options = matcher.search_options(
        EFFORTS.index(settings.effort), settings.threads, settings.seed, settings.time_limit_s
    )
    matcher.search(function, inputs, options, outputs, lambda done: settings.progress(task, done))
