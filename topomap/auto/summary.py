"""The few lines after a run: what was done, what it gained, what limits the job, and the one next step."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from topomap.auto.decision import Decision
from topomap.base.units import counted, format_bytes, listed
from topomap.trace.analysis.limit import Limit, limit_of
from topomap.trace.history.gain import MeasuredGain
from topomap.trace.history.record import Treatment
from topomap.trace.history.store import Finished, default_history
from topomap.trace.traffic import Traffic

_LIMITS = {"binding": "its binding", "imbalance": "imbalance", "computation": "computation", "MPI": "its time in MPI"}


@dataclass(frozen=True)
class RunFacts:
    """`untraced` says why there is no `traffic`, and `next_refusal` why the next run will keep its order.

    `untried_tuning` has what --tune would change. `history` and `name` are what finds the job again.
    """

    status: int
    traffic: Traffic | None
    untraced: str
    treatment: Treatment
    decision: Decision | None
    finished: Finished
    next_refusal: str
    untried_tuning: tuple[str, ...]
    history: Path
    name: str | None


def left_alone(reason: str) -> list[str]:
    return [f"The job ran unchanged: {reason}."]


def summarise_run(facts: RunFacts) -> list[str]:
    """At most four lines, so that a caller can add one. A run that taught nothing gets one."""
    is_treated = facts.treatment.variant != "plain"
    if not is_treated and (trouble := _trouble(facts)):
        return left_alone(trouble)
    record = facts.finished.run
    limit = limit_of(facts.traffic) if facts.traffic and not (record and record.has_crashed) else None
    lines = (
        _what_was_done(facts),
        _going_back(facts) or _what_it_gained(facts),
        limit and f"The job is limited by {_LIMITS[limit.kind]}: {limit.evidence}.",
        f"Next: {next(_next_steps(facts, limit))}.",
    )
    return [line for line in lines if line]


def _trouble(facts: RunFacts) -> str:
    """Why the history learned nothing that it can plan from."""
    traffic = facts.traffic
    if traffic and traffic.timing and not facts.status:
        seen = len(set(traffic.timing.spans.rank.tolist()))
        if seen < traffic.ranks:
            return (
                f"{traffic.ranks - seen:,} of {traffic.ranks:,} ranks left no trace, so their hosts lack the preload "
                "or cannot write to the history"
            )
    return facts.finished.trouble or facts.untraced


def _what_was_done(facts: RunFacts) -> str:
    treatment, decision, traffic = facts.treatment, facts.decision, facts.traffic
    job = counted(traffic.ranks, "rank") if traffic else "the ranks"
    if traffic and traffic.binding:
        job += f" on {counted(len(traffic.binding.hosts), 'host')}"
    tuned = f" Tuned with {listed(treatment.tuning)}." if treatment.tuning else ""
    unknown = " The switches are unknown." if _lacks_switches(decision) else ""
    if not treatment.renumbered:
        return f"Traced {job}, and left their order unchanged: {treatment.reason}.{unknown}{tuned}"
    if decision is None:
        return f"Renumbered {job}.{tuned}"
    source = decision.extrapolated_from
    guessed = f", from traffic extrapolated from {listed(source)} ranks" if source else ""
    return f"Renumbered {decision.moved:,} of {job}{guessed}.{unknown}{tuned}"


def _lacks_switches(decision: Decision | None) -> bool:
    """Two hosts have one path between them, whatever lies on it."""
    return decision is not None and decision.hosts > 2 and not decision.switches_known


def _going_back(facts: RunFacts) -> str:
    """Said once, after the run that settled it."""
    job, treatment = facts.finished.job, facts.treatment
    if treatment.renumbered and treatment.objections:
        return f"Going back to the launcher's order: {treatment.objections[0]}. Check this run's results."
    if job is None:
        return ""
    ruling = job.ruling
    for refusal, was_done, undone in (
        (ruling.against_renumbering, treatment.renumbered, "to the launcher's order"),
        (ruling.against_tuning, treatment.tuning, "to the library's own settings"),
    ):
        if was_done and refusal and refusal.cause in ("failed", "slower"):
            return f"Going back {undone}: {refusal.sentence}."
    return ""


def _what_it_gained(facts: RunFacts) -> str:
    if facts.treatment.variant == "plain":
        return ""
    job, decision = facts.finished.job, facts.decision
    measured = _measured(job.gain) if job and job.gain else "No plain run did the same work, so no gain is measured."
    if not (decision and facts.treatment.renumbered):
        return measured
    return f"{measured} Communication was predicted {decision.speedup:.2f} times as fast{_fewer_bytes(decision)}."


def _measured(gain: MeasuredGain) -> str:
    basis = f"{counted(gain.runs, 'run')} against {gain.plain_runs:,} plain"
    doubt = "" if gain.is_beyond_noise else ", which may be noise"
    return f"The job takes {abs(gain.share):.0%} {'less' if gain.share >= 0 else 'more'} time ({basis}{doubt})."


def _fewer_bytes(decision: Decision) -> str:
    """The greater saving. Bytes on two different links say nothing about time, so those are not compared."""
    figures = {"between hosts": decision.between_hosts_bytes}
    if decision.is_same_link:
        figures["on the busiest link"] = decision.busiest_link_bytes
    savings = [(after / before, where, before, after) for where, (before, after) in figures.items() if after < before]
    if not savings:
        return ""
    _, where, before, after = min(savings)
    return f", with {format_bytes(after)} {where} in place of {format_bytes(before)}"


def _next_steps(facts: RunFacts, limit: Limit | None) -> Iterator[str]:
    """The most urgent first."""
    record, decision = facts.finished.run, facts.decision
    if facts.finished.trouble:
        yield f"choose another --history, since {facts.finished.trouble}"
    if record and record.ending == "failed" and facts.treatment.variant != "plain" and facts.next_refusal:
        yield "run the same line again, which will show whether it fails unchanged too"
    if decision and decision.notes:
        yield f"check the machine's description, since {decision.notes[0]}"
    if facts.decision is None and not facts.next_refusal:
        yield "run the same line again, and its ranks are renumbered if that pays on the hosts that it gets"
    if _lacks_switches(decision):
        yield "give the switches with --fabric FILE, which `topomap probe network` can measure"
    if limit and limit.kind == "binding":
        yield "give each rank CPUs of its own, with fewer ranks per node or the launcher's binding options"
    if facts.untried_tuning:
        yield f"add --tune, for {listed(facts.untried_tuning)}"
    yield f"`{_report_command(facts)}` shows where the time went"


def _report_command(facts: RunFacts) -> str:
    job = facts.finished.job
    if facts.name is None and job:
        return shlex.join(["topomap", "report", str(job.folder), "-o", "report.html"])
    history = "history" if facts.history == default_history().resolve() else str(facts.history)
    named = ["--name", facts.name] if facts.name else []
    return shlex.join(["topomap", "report", history, *named, "-o", "report.html"])
