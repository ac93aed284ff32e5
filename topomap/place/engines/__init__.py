"""Engines give each rank of a `Problem` a slot."""

from topomap.place.engines.problem import EFFORTS

__all__ = ["EFFORTS", "ENGINES"]

# Each module defines `solve(problem: Problem, settings: Settings) -> Int32s`, and is imported only when chosen.
ENGINES = {
    "native": "topomap.place.engines.native",
    "scotch": "topomap.place.engines.scotch",
    "treematch": "topomap.place.engines.treematch",
}
