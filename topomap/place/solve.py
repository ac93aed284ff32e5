"""Places ranks on any machine: matches on the best-fitting tree, then refines on the true distances and links."""

import dataclasses
import importlib
import time
from typing import Any

from topomap.base.values import Int32s
from topomap.model.links import LinkSet
from topomap.model.network import Network
from topomap.model.tree import machine_struct
from topomap.place.engines import ENGINES
from topomap.place.engines.approximation import FittedProblem
from topomap.place.engines.native import search
from topomap.place.engines.problem import Problem, Settings

# Of a time limit, when refinement follows.
_MATCHING_SHARE = 0.7


def solve(
    problem: Problem, *, network: Network | None = None, host_of_slot: Int32s | None = None, **fields: Any
) -> Int32s:
    """The slot of each rank. `host_of_slot` indexes `network.names`, and the other keywords are those of `Settings`.

    The native engine never costs more than ranks in order, and may spend 3% of its cost to relieve the busiest link.
    The other engines are there to be compared with, so they get the fitted tree and no refinement.
    """
    started, settings = time.monotonic(), Settings(**fields)
    limit_s = settings.time_limit_s
    fitted = FittedProblem(problem) if problem.tree.matrices else None
    several_hosts = network is not None and len(network.names) > 1
    refining = settings.engine == "native" and (fitted is not None or several_hosts)
    if refining and limit_s:
        fields["time_limit_s"] = limit_s * _MATCHING_SHARE
    slot = fitted.given_slot[match(fitted.plain, **fields)] if fitted else match(problem, **fields)
    if not refining:
        return slot
    if limit_s:
        # A limit of 0 would mean none. Even when time is up, refinement must compare with ranks in order.
        settings = dataclasses.replace(settings, time_limit_s=max(limit_s - (time.monotonic() - started), 1e-9))
    inputs = (
        problem.flows.as_struct(),
        machine_struct(problem.tree, fitted.clusters if fitted else None),
        LinkSet(problem.tree, network, host_of_slot).as_struct(),
        problem.within,
    )
    search("network_refine", inputs, [slot], settings, "Refining")
    return slot


def match(problem: Problem, **fields: Any) -> Int32s:
    """The slot of each rank. The keywords are the fields of `Settings`."""
    settings = Settings(**fields)
    slot: Int32s = importlib.import_module(ENGINES[settings.engine]).solve(problem, settings)
    return slot
