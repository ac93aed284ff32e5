"""topomap's own matcher, which native/match implements."""

import numpy as np

from topomap.base.values import Int32s
from topomap.place.engines import binding
from topomap.place.engines.options import Options
from topomap.place.problem import Problem


def solve(problem: Problem, options: Options) -> Int32s:
    """Never costs more than ranks in order. A vertex with a matrix of costs counts with their mean."""
    ranks = problem.graph.ranks
    slot = np.empty(ranks, np.int32)
    graph, tree = binding.graph_argument(problem.graph), binding.tree_argument(problem.tree)
    within, result = binding.address(problem.within, ranks), binding.address(slot, ranks)
    match = binding.library().topomap_match
    binding.run(lambda native_options: match(graph, tree, within, native_options, result), options, "Matching")
    return slot
