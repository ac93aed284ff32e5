"""Whether a plan is worth using. docs/analysis.md has these rules as a table, and `report` puts them into words."""

from dataclasses import dataclass
from typing import Literal

from topomap.model.target import Score
from topomap.place.plan import WORTHWHILE_GAIN, Outcome
from topomap.trace.analysis.overview import Analysis

Finding = Literal[
    "faster",  # cheaper, and its communication should take less time
    "cheaper",
    "costlier",
    # These five cost about as much as the default order.
    "faster-than-traced",
    "slower-than-traced",
    "fixed-routes",
    "equal",
    "nearly-equal",
    # These say why a rankfile is not beaten.
    "rankfile-faster",
    "rankfile-equal",
    "rankfile-cheaper",
]
Caveat = Literal["not-noticeable", "too-small", "slower"]
Recommendation = Literal[
    "use",
    "try",
    "try-untimed",  # only communication is predicted, and it gains only against the traced placement
    "as-found",  # the finding is a gain, and nothing is known against it
    "fixed-routes",
    "keep-default",
    "keep-rankfile",
    Caveat,
]
Prospect = Literal["no-traffic", "little-mpi", "even-all-to-all", "may-help"]

_NOTICEABLE = 1 + WORTHWHILE_GAIN
_ROUNDING = 1e-6
# The lower bound is loose on most traffic, and a wide margin would read as a promise of more.
_WIDEST_MARGIN = 0.25


@dataclass(frozen=True)
class Verdict:
    """`finding` compares the plan with its `reference`; a "faster" plan is cheaper too. `recommendation` says what to
    do, by the predicted time of the whole run where that is known. `caveats` are what the prediction leaves in doubt.

    `gain` is the fraction of the reference's cost that the plan saves; pins or a rankfile can make it negative.
    `time_saved` is the fraction of the communication's time that it is predicted to save, and 0 without a prediction.
    `speedup` is the predicted one of the whole run, else of its communication, else 1.
    `margin` is the most that another order on the same slots could save of the plan's cost, or None if it may be much.
    """

    finding: Finding
    recommendation: Recommendation
    caveats: tuple[Caveat, ...]
    gain: float
    time_saved: float
    speedup: float
    margin: float | None


def reference(outcome: Outcome) -> Score:
    """What the plan is judged against: the user's rankfile, else the default order."""
    return outcome.baseline.score if outcome.baseline else outcome.default


def judge(outcome: Outcome) -> Verdict:
    cost = reference(outcome).cost
    gain = 1 - outcome.plan.cost / cost if cost else 0
    finding = _against_rankfile(outcome, gain) if outcome.baseline else _against_default(outcome, gain)
    recommendation = _recommend(outcome, finding, gain)
    time_saved = 1 - 1 / speedup if (speedup := _communication_speedup(outcome)) else 0
    return Verdict(finding, recommendation, _caveats(outcome), gain, time_saved, _speedup(outcome), _margin(outcome))


def judge_traffic(analysis: Analysis, ranks: int) -> Prospect:
    """What reordering could do for a job that has no plan yet."""
    pattern, balance = analysis.pattern, analysis.balance
    if pattern.kind == "none":
        return "no-traffic"
    if balance and balance.mpi_share < WORTHWHILE_GAIN:
        return "little-mpi"
    # No order changes the cost of an even all-to-all, so only the other bytes can gain.
    if pattern.kind == "all-to-all" and pattern.shape == (ranks,) and pattern.share > 1 - WORTHWHILE_GAIN:
        return "even-all-to-all"
    return "may-help"


def _against_default(outcome: Outcome, gain: float) -> Finding:
    if gain < -_ROUNDING:
        return "costlier"
    if gain >= WORTHWHILE_GAIN:
        return "faster" if _communication_speedup(outcome) >= _NOTICEABLE else "cheaper"
    if abs(over_traced := _gain_over_traced(outcome)) >= WORTHWHILE_GAIN:
        return "faster-than-traced" if over_traced > 0 else "slower-than-traced"
    if outcome.fixed_route_gain:
        return "fixed-routes"
    return "equal" if gain < _ROUNDING else "nearly-equal"


def _against_rankfile(outcome: Outcome, gain: float) -> Finding:
    """A cheaper plan is no gain if its communication should take longer."""
    if gain < WORTHWHILE_GAIN:
        return "rankfile-equal" if gain > -WORTHWHILE_GAIN else "rankfile-cheaper"
    speedup = _communication_speedup(outcome)
    return "rankfile-faster" if speedup < 1 - _ROUNDING else "faster" if speedup >= _NOTICEABLE else "cheaper"


def _recommend(outcome: Outcome, finding: Finding, gain: float) -> Recommendation:
    if outcome.baseline:
        return "as-found" if finding in ("faster", "cheaper") else "keep-rankfile"
    prediction, over_traced = outcome.prediction, _gain_over_traced(outcome)
    run = prediction.speedup if prediction else None
    if over_traced <= -WORTHWHILE_GAIN:
        return "slower"
    if run and over_traced >= WORTHWHILE_GAIN:
        return "use" if run.low >= _NOTICEABLE else "try"
    if gain < WORTHWHILE_GAIN:
        if over_traced >= WORTHWHILE_GAIN:
            return "try-untimed"
        return "fixed-routes" if outcome.fixed_route_gain else "keep-default"
    if run and run.high < _NOTICEABLE:
        return "not-noticeable"
    return "too-small" if run or (prediction and finding != "faster") else "as-found"


def _caveats(outcome: Outcome) -> tuple[Caveat, ...]:
    run = outcome.prediction and outcome.prediction.speedup
    caveats: list[Caveat] = []
    if run and run.low < _NOTICEABLE:
        caveats.append("not-noticeable" if run.high < _NOTICEABLE else "too-small")
    if _speedup(outcome) < 1 - WORTHWHILE_GAIN:
        caveats.append("slower")
    return tuple(caveats)


def _margin(outcome: Outcome) -> float | None:
    if not (outcome.plan.cost and outcome.lower_bound):
        return None
    margin = 1 - outcome.lower_bound / outcome.plan.cost
    return None if margin > _WIDEST_MARGIN else 0 if margin < _ROUNDING else margin


def _communication_speedup(outcome: Outcome) -> float:
    return outcome.prediction.communication_speedup.expected if outcome.prediction else 1


def _speedup(outcome: Outcome) -> float:
    run = outcome.prediction and outcome.prediction.speedup
    return run.expected if run else _communication_speedup(outcome)


def _gain_over_traced(outcome: Outcome) -> float:
    """0 unless the prediction is against the traced placement."""
    return _speedup(outcome) - 1 if outcome.prediction and outcome.prediction.baseline == "traced" else 0
