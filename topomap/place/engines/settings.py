"""What every engine is told besides the problem."""

import os
from dataclasses import dataclass
from typing import Literal, get_args

from topomap.base.errors import Progress, no_progress

Effort = Literal["fast", "default", "best"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)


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
