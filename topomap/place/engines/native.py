"""topomap's own matcher, which native/match implements."""

from collections.abc import Sequence

import numpy as np

from topomap.base.values import Int32s
from topomap.model.tree import tree_struct
from topomap.place.engines.problem import EFFORTS, Problem, Settings
from topomap.system import matcher


def solve(problem: Problem, settings: Settings) -> Int32s:
    """Never costs more than ranks in order. A vertex with a matrix of costs counts with their mean."""
    slot = np.empty(problem.flows.ranks, np.int32)
    inputs = problem.flows.as_struct(), tree_struct(problem.tree), problem.within
    search("match", inputs, [slot], settings, "Matching")
    return slot


def search(function: str, inputs: Sequence[object], outputs: Sequence[object], settings: Settings, task: str) -> None:
    """Runs a search under `settings`, and shows its progress as `task`."""
    options = matcher.search_options(
        EFFORTS.index(settings.effort), settings.threads, settings.seed, settings.time_limit_s
    )
    matcher.search(function, inputs, options, outputs, lambda done: settings.progress(task, done))
