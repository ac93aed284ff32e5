"""Engines give each rank of a `Problem` a slot."""

import importlib

from topomap.base.errors import Progress, TopomapError, no_progress, quoted
from topomap.base.values import Int32s
from topomap.place.engines.options import EFFORTS, Options, usable_cpus
from topomap.place.problem import Problem

__all__ = ["EFFORTS", "ENGINES", "match"]

# Each module defines `solve(problem: Problem, options: Options) -> Int32s`, and is imported only when chosen.
ENGINES = {
    "native": "topomap.place.engines.native",
    "scotch": "topomap.place.engines.scotch",
    "treematch": "topomap.place.engines.treematch",
}


def match(
    problem: Problem,
    *,
    engine: str = "native",
    effort: str = "default",
    seed: int = 0,
    jobs: int | None = None,
    time_limit_s: float | None = None,
    progress: Progress = no_progress,
) -> Int32s:
    """The slot of each rank. `jobs` defaults to the CPUs that this process may use, and never changes the result."""
    if engine not in ENGINES:
        raise TopomapError(f"there is no engine {quoted(engine)}", hint=f"choose one of {', '.join(ENGINES)}")
    if effort not in EFFORTS:
        raise TopomapError(f"there is no effort {quoted(effort)}", hint=f"choose one of {', '.join(EFFORTS)}")
    if jobs is not None and jobs < 1:
        raise TopomapError(f"cannot work with {jobs} jobs", hint="give 1 or more")
    if time_limit_s is not None and not time_limit_s > 0:
        raise TopomapError(f"the time limit {time_limit_s} is not positive", hint="give seconds, such as 2.5")
    options = Options(effort, seed, jobs or usable_cpus(), time_limit_s, progress)
    slot: Int32s = importlib.import_module(ENGINES[engine]).solve(problem, options)
    return slot
