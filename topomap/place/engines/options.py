"""What every engine is told besides the problem."""

import os
from dataclasses import dataclass

from topomap.base.errors import Progress

EFFORTS = ("fast", "default", "best")


@dataclass(frozen=True)
class Options:
    """`effort` is one of EFFORTS and `jobs` is at least 1. Only a time limit may make a result unrepeatable."""

    effort: str
    seed: int
    jobs: int
    time_limit_s: float | None
    progress: Progress


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0))
