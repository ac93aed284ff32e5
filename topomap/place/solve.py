"""Places ranks on any machine: matches on the best-fitting tree, then refines on the true distances and links."""

import time

from topomap.base.errors import Progress, no_progress
from topomap.base.values import Int32s
from topomap.place.engines import binding, match
from topomap.place.engines.options import Options, usable_cpus
from topomap.place.network import Network, native
from topomap.place.network.fitting import FittedProblem
from topomap.place.network.links import LinkSet
from topomap.place.problem import Problem

# Of a time limit, when refinement follows.
_MATCHING_SHARE = 0.7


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
    """The slot of each rank. `host_of_slot` indexes `network.names`, and the other options are those of `match`.

    The native engine never costs more than ranks in order, and may spend 3% of its cost to relieve the busiest link.
    The other engines are there to be compared with, so they get the fitted tree and no refinement.
    """
    started = time.monotonic()
    fitted = FittedProblem(problem) if problem.tree.matrices else None
    refining = engine == "native" and (fitted is not None or (network is not None and len(network.names) > 1))
    slot = match(
        fitted.plain if fitted else problem,
        engine=engine,
        effort=effort,
        seed=seed,
        jobs=jobs,
        time_limit_s=time_limit_s * _MATCHING_SHARE if refining and time_limit_s else time_limit_s,
        progress=progress,
    )
    if fitted:
        slot = fitted.given_slot[slot]
    if not refining:
        return slot
    # A limit of 0 would mean none. Even when time is up, refinement must compare with ranks in order.
    left_s = time_limit_s and max(time_limit_s - (time.monotonic() - started), 1e-9)
    options = Options(effort, seed, jobs or usable_cpus(), left_s, progress)
    inputs = (
        binding.graph_argument(problem.graph),
        native.machine_struct(problem.tree, fitted.clusters if fitted else None),
        LinkSet(problem.tree, network, host_of_slot).as_struct(),
        problem.within,
    )
    binding.run(lambda native_options: native.status_of("refine", *inputs, native_options, slot), options, "Refining")
    return slot
