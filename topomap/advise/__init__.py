"""Library and system settings, each with its evidence. A kind of advice is one module and one line in `KINDS`."""

from collections.abc import Callable

from topomap.advise import buffers, connections, copies, eager, idle, progress, split, tcp_buffers
from topomap.advise.advice import Advice, Advisory, NoEvidence
from topomap.advise.library import Library
from topomap.advise.situation import Situation
from topomap.place.plan import Plan
from topomap.trace.traffic import Traffic

__all__ = ["KINDS", "Advice", "Advisory", "Library", "advice_for"]

KINDS: dict[str, Callable[[Situation], Advice]] = {
    "tcp-buffers": tcp_buffers.advise,
    "idle-restarts": idle.advise,
    "eager-limit": eager.advise,
    "eager-buffers": buffers.advise,
    "single-copy": copies.advise,
    "connections": connections.advise,
    "progress-thread": progress.advise,
    "ranks-and-threads": split.advise,
}


def advice_for(traffic: Traffic, plan: Plan, library: Library | None = None) -> Advisory:
    """`library` defaults to the traced one. Raises TopomapError if the plan is abstract or for another job size."""
    situation = Situation(traffic, plan, library or Library.from_title(traffic.mpi_library))
    advice, unanswered = {}, {}
    for kind, advise in KINDS.items():
        try:
            advice[kind] = advise(situation)
        except NoEvidence as reason:
            unanswered[kind] = str(reason)
    return Advisory(situation.library, advice, unanswered)
