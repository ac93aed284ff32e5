"""topomap's own matcher, which native/match implements."""

import numpy as np

from topomap.base.values import Int32s
from topomap.place import libmatch
from topomap.place.engines.settings import Settings
from topomap.place.problem import Problem


def solve(problem: Problem, settings: Settings) -> Int32s:
    """Never costs more than ranks in order. A vertex with a matrix of costs counts with their mean."""
    slot = np.empty(problem.flows.ranks, np.int32)
    inputs = problem.flows.as_struct(), libmatch.tree_struct(problem.tree), problem.within
    libmatch.search("match", inputs, [slot], settings, "Matching")
    return slot
