"""What an engine is given: who talks to whom, what that costs between any two slots, and how hard to search."""

import os
from dataclasses import dataclass
from typing import Literal, get_args

from topomap.base.errors import Progress, no_progress
from topomap.base.values import ArrayValue, Int32s
from topomap.model.tree import SlotTree
from topomap.trace.flows import Flows, require_length

Effort = Literal["fast", "default", "best"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)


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


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Only a time limit may make a result unrepeatable; `jobs` never changes it."""

    engine: str = "native"
    effort: Effort = "default"
    seed: int = 0
    jobs: int | None = None
    time_limit_s: float | None = None
    progress: Progress = no_progress

    @property
    def threads(self) -> int:
        return self.jobs or len(os.sched_getaffinity(0))
