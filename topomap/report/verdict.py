"""The top of the report: whether placement is worth it, and the few figures that say why."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

from topomap.base.summary import Summary
from topomap.base.units import format_bytes, format_seconds, format_size
from topomap.place.comparison import Comparison
from topomap.place.plan import WORTHWHILE_GAIN, Outcome
from topomap.report.analysis import overall_name
from topomap.report.plan_summary import (
    beats_rankfile,
    boundary_name,
    gain,
    gain_over_traced,
    reference,
    summarise_prediction,
    verdict,
)
from topomap.trace.analysis.overview import Analysis

Answer = Literal["gain", "keep", "open"]

_NOTICEABLE = 1 + WORTHWHILE_GAIN
_NEXT_STEP = "`topomap place` makes a plan for your machine, and `topomap report --plan` then shows what it gains."
# With a larger share of its bytes in an even all-to-all, a job has too little left for an order to change.
_NEARLY_ALL = 1 - WORTHWHILE_GAIN


@dataclass(frozen=True)
class KeyFigure:
    name: str
    value: str
    note: str = ""


@dataclass(frozen=True)
class Verdict:
    answer: Answer
    headline: str
    reasons: Summary


def without_plan(analysis: Analysis, ranks: int) -> Verdict:
    pattern, balance = analysis.pattern, analysis.balance
    if pattern.kind == "none":
        return Verdict("keep", "Keep the default order", ["No bytes pass between the ranks."])
    if balance and balance.mpi_share < WORTHWHILE_GAIN:
        reason = f"The ranks spend {balance.mpi_share:.1%} of their time in MPI, so faster messages can gain little."
        return Verdict("keep", "Keep the default order", [reason])
    if pattern.kind == "all-to-all" and pattern.shape == (ranks,) and pattern.share > _NEARLY_ALL:
        reason = "Every rank sends about as much to every other, so all orders cost about the same."
        return Verdict("keep", "Reordering is unlikely to help", [reason, _NEXT_STEP])
    return Verdict("open", "Placement may help: make a plan to find out", [_NEXT_STEP])


def of_plan(comparison: Comparison) -> Verdict:
    return Verdict(*_judge(comparison.outcome), _reasons(comparison))


def _judge(outcome: Outcome) -> tuple[Answer, str]:
    """docs/analysis.md has these rules as a table."""
    saved, prediction, over_traced = gain(outcome), outcome.prediction, gain_over_traced(outcome)
    run = prediction.speedup if prediction else None
    if outcome.baseline:
        if beats_rankfile(outcome):
            return "gain", f"The plan cuts the cost of communication by {saved:.0%} against your rankfile"
        return "keep", "Keep your rankfile"
    if over_traced <= -WORTHWHILE_GAIN:
        return "keep", "The plan may make this run slower"
    if run and over_traced >= WORTHWHILE_GAIN:
        advice = "Use the plan" if run.low >= _NOTICEABLE else "Try the plan"
        return "gain", f"{advice}: the job should run about {run.expected:.2f} times as fast"
    if saved < WORTHWHILE_GAIN:
        if over_traced >= WORTHWHILE_GAIN:
            return "gain", f"Try the plan: communication should be about {1 + over_traced:.2f} times as fast"
        if outcome.fixed_route_gain:
            return "open", "The plan helps only if the network's routes are fixed"
        return "keep", "Keep the default order"
    if run and run.high < _NOTICEABLE:
        return "keep", "The plan will not make this run noticeably faster"
    if run or (prediction and prediction.communication_speedup.expected < _NOTICEABLE):
        return "open", "The gain may be too small to notice"
    return "gain", f"The plan cuts the cost of communication by {saved:.0%}"


def _reasons(comparison: Comparison) -> Summary:
    outcome = comparison.outcome
    saved, prediction = gain(outcome), outcome.prediction
    reasons: Summary = []
    if not comparison.made_for_this:
        origin = "for other traffic" if comparison.plan.outcome else "without traffic"
        reasons.append(f"The plan was made {origin}. All figures here are for this trace.")
    if saved < -1e-6 and not comparison.made_for_this:
        reasons.append(f"It costs {-saved:.1%} more than the default order.")
    elif outcome.baseline or (prediction and prediction.speedup) or saved < WORTHWHILE_GAIN:
        reasons.append(verdict(dataclasses.replace(comparison.plan, outcome=outcome)))
    return reasons + (summarise_prediction(prediction) if prediction else [])


def key_figures(analysis: Analysis, outcome: Outcome | None) -> list[KeyFigure]:
    pattern = analysis.pattern
    explained = f"{pattern.share:.0%} of the bytes" * bool(pattern.share)
    figures = [KeyFigure("Pattern", overall_name(analysis), explained)]
    if balance := analysis.balance:
        figures.append(KeyFigure("Time in MPI", f"{balance.mpi_share:.0%}", f"of {format_seconds(balance.wall_s)}"))
    if outcome is None:
        median = analysis.character.median_message_bytes
        return figures + ([] if median is None else [KeyFigure("Median message", format_size(median))])
    before, after = reference(outcome), outcome.plan
    against = "your rankfile" if outcome.baseline else "the default order"
    if crossed := [level for level, size in before.crossing_bytes.items() if size]:
        # Whatever passes between switches passes between hosts too.
        levels = ("host", "switch") if crossed[0] in ("host", "switch") else crossed[:1]
        sums = (sum(score.crossing_bytes.get(level, 0) for level in levels) for score in (before, after))
        figures.append(_change(f"Between {boundary_name(levels[0])}", against, *sums))
    if before.busiest_link:
        figures.append(_change("On the busiest link", against, before.busiest_link_bytes, after.busiest_link_bytes))
    return figures


def _change(name: str, against: str, before_bytes: float, after_bytes: float) -> KeyFigure:
    change = after_bytes / before_bytes - 1
    if abs(change) < 0.005:
        return KeyFigure(name, format_bytes(after_bytes), f"as in {against}")
    note = f"{abs(change):.0%} {'more' if change > 0 else 'less'} than {format_bytes(before_bytes)}"
    return KeyFigure(name, format_bytes(after_bytes), note)
