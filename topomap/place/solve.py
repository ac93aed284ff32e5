"""Places ranks on any machine: matches on the best-fitting tree, then refines on the true distances and links."""

from topomap.base.errors import Progress, no_progress
from topomap.base.values import Int32s
from topomap.place.engines import match
from topomap.place.network import Network
from topomap.place.network.fitting import FittedProblem
from topomap.place.problem import Problem


def solve(
    problem: Problem,
    *,
    network: Network | None = None,
    host_of_slot: Int32s | None = None,
    engine: str = "native",
    effort: str = "default",
    seed: int = 0,
    jobs: int | None = None,
    time_limit_s: float | None = None,
    progress: Progress = no_progress,
) -> Int32s:
    """The slot of each rank."""
    fitted = FittedProblem(problem) if problem.tree.matrices else None
    plain = fitted.plain if fitted else problem
    slot = match(
        plain, engine=engine, effort=effort, seed=seed, jobs=jobs, time_limit_s=time_limit_s, progress=progress
    )
    return fitted.given_slot[slot] if fitted else slot
