"""`analyse`: everything that a trace says about its program, as one value."""

from dataclasses import dataclass, replace

from topomap.base.arguments import checked
from topomap.trace.analysis.balance import Balance, balance_of
from topomap.trace.analysis.character import Character, ControlTraffic, character_of, control_traffic
from topomap.trace.analysis.functions import FunctionTotal, function_totals
from topomap.trace.analysis.patterns import Pattern, pattern_of
from topomap.trace.analysis.phases import EXCHANGES, stretches_of
from topomap.trace.collectives import expand_collectives
from topomap.trace.flows import Flows, flows_of
from topomap.trace.traffic import Traffic

_MAX_PHASES = 12


@dataclass(frozen=True)
class Phase:
    """One that the program marked has a `name`. One that was found in the timeline has `time_s`, from and to."""

    name: str | None
    time_s: tuple[float, float] | None
    bytes: float
    pattern: Pattern


@dataclass(frozen=True)
class Analysis:
    """`phases` is empty if the run has only one, and holds the 12 heaviest at most. `balance` needs timing.

    `functions` has the MPI functions from the most time to the least, if the trace has time by function.
    `extrapolated` is true if the traffic was.
    """

    pattern: Pattern
    phases: tuple[Phase, ...]
    character: Character
    balance: Balance | None
    control: ControlTraffic
    functions: tuple[FunctionTotal, ...] = ()
    extrapolated: bool = False

    @property
    def differs_by_phase(self) -> bool:
        """The whole run has no pattern, but some of its phases do."""
        return self.pattern.kind == "irregular" and any(phase.pattern.share for phase in self.phases)


@checked
def analyse(traffic: Traffic) -> Analysis:
    """The pattern, phases, character, balance, control traffic and MPI functions of a trace."""
    return Analysis(
        pattern_of(_as_asked_for(traffic)),
        _phases(traffic),
        character_of(traffic),
        balance_of(traffic),
        control_traffic(traffic),
        function_totals(traffic),
        bool(traffic.extrapolated_from),
    )


def _as_asked_for(traffic: Traffic) -> Flows:
    """An all-to-all keeps its shape here, although a library sends small ones by way of other ranks."""
    exchanges = tuple(call for call in traffic.collectives if call.operation in EXCHANGES)
    if not exchanges:
        return flows_of(traffic)
    others = tuple(call for call in traffic.collectives if call.operation not in EXCHANGES)
    listed, _ = expand_collectives(replace(traffic, collectives=others), onto=traffic.pairs)
    return flows_of(replace(traffic, pairs=listed, collectives=exchanges, sizes=None), "direct")


def _phases(traffic: Traffic) -> tuple[Phase, ...]:
    spans: list[tuple[str | None, tuple[float, float] | None]] = [(name, None) for name in traffic.phases]
    if len(spans) == 1:
        spans = [(None, time_s) for time_s in stretches_of(traffic)]
    if len(spans) < 2:
        return ()
    phases = []
    for name, time_s in spans:
        flows = _as_asked_for(traffic.select(phase=name, time_s=time_s))
        phases.append(Phase(name, time_s, flows.total_bytes, pattern_of(flows)))
    heaviest = sorted(phases, key=lambda phase: -phase.bytes)[:_MAX_PHASES]
    return tuple(phase for phase in phases if phase in heaviest)
