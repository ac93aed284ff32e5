"""Places ranks on any machine: matches on the best-fitting tree, then refines on the true distances and links."""

import dataclasses
import importlib
import time
from typing import Any

from topomap.base.values import Int32s
from topomap.model.target import Target
from topomap.model.tree import machine_struct
from topomap.place.engines import ENGINES
from topomap.place.engines.approximation import Approximation
from topomap.place.engines.native import search
from topomap.place.engines.problem import Problem, Settings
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
    search("network_refine", inputs, [slot], settings, "Refining")
    return slot


def match(problem: Problem, **fields: Any) -> Int32s:
    """The slot of each rank. The keywords are the fields of `Settings`."""
    settings = Settings(**fields)
    slot: Int32s = importlib.import_module(ENGINES[settings.engine]).solve(problem, settings)
    return slot
