"""How much better than a plan any other could be at most."""

import numpy as np

from topomap.place.engines import binding
from topomap.place.network import native
from topomap.place.problem import Problem


def lower_bound(problem: Problem) -> float:
    """A cost that no placement beats. It is reached when separate cliques each fit into the machine's tightest part."""
    bound = np.zeros(1)
    native.call("lower_bound", binding.graph_argument(problem.graph), native.machine_struct(problem.tree), bound)
    return float(bound[0])
