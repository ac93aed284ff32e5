"""What an engine is given: who talks to whom, and what that costs between any two slots."""

import pkgutil
from dataclasses import dataclass

from topomap.base.errors import Progress, no_progress
from topomap.base.values import ArrayValue, Int32s
from topomap.model.tree import SlotTree
from topomap.place.engines import ENGINES
from topomap.place.options import PlanOptions
from topomap.trace.flows import Flows, require_length


@dataclass(frozen=True, eq=False)
class Problem(ArrayValue):
    """There are at least as many slots as ranks; with more, the engine chooses which stay empty.

    If `within` is given, each rank must end below the vertex `within[rank]`, which is 0 for a free rank.
    """

    flows: Flows
    tree: SlotTree
    within: Int32s | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_length(self.flows.ranks, self.within)

    def match(self, options: PlanOptions, progress: Progress = no_progress) -> Int32s:
        """The slot of each rank. Only a time limit may make it unrepeatable; `jobs` never changes it."""
        slot: Int32s = pkgutil.resolve_name(ENGINES[options.engine])(self, options, progress)
        return slot
