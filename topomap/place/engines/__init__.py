"""Engines give each rank of a `Problem` a slot."""

import importlib
from typing import Any

from topomap.base.values import Int32s
from topomap.place.engines.settings import EFFORTS, Settings
from topomap.place.problem import Problem

__all__ = ["EFFORTS", "ENGINES", "match"]

# Each module defines `solve(problem: Problem, settings: Settings) -> Int32s`, and is imported only when chosen.
ENGINES = {
    "native": "topomap.place.engines.native",
    "scotch": "topomap.place.engines.scotch",
    "treematch": "topomap.place.engines.treematch",
}


def match(problem: Problem, **fields: Any) -> Int32s:
    """The slot of each rank. The keywords are the fields of `Settings`."""
    settings = Settings(**fields)
    slot: Int32s = importlib.import_module(ENGINES[settings.engine]).solve(problem, settings)
    return slot
