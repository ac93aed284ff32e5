"""A plan in words: the verdict first."""

import numpy as np

from topomap.base.indexes import format_list
from topomap.base.summary import Grid, Summary
from topomap.base.units import counted, format_bytes
from topomap.place.plan import WORTHWHILE_GAIN, Baseline, Estimate, Outcome, Plan, Prediction, Score, weighted_nics

_SAMPLE_RANKS = 8
# The lower bound is loose on most traffic, and a wide margin would read as a promise of more.
_WIDEST_MARGIN_SHOWN = 0.25
_BASELINES = {"traced": "the traced placement", "default": "the default order", "rankfile": "your rankfile"}
_BOUNDARIES = {
    "switch": "switches",
    "host": "hosts",
    "group": "CPU groups",
    "package": "packages",
    "die": "dies",
    "numa": "NUMA nodes",
    "l3": "L3 caches",
    "l2": "L2 caches",
    "core": "cores",
    "thread": "hardware threads",
    "shared": "ranks on one core",
    "slot": "slots",
}


def boundary_name(level: str) -> str:
    """What lies on either side of a level of the slot tree."""
    return _BOUNDARIES.get(level, f"parts of {level}")


def reference(outcome: Outcome) -> Score:
    """What the plan is judged against: the user's rankfile, else the default order."""
    return outcome.baseline.score if outcome.baseline else outcome.default


def gain(outcome: Outcome) -> float:
    """The fraction of the reference's cost that the plan saves. Pins or a rankfile can make it negative."""
    cost = reference(outcome).cost
    return 1 - outcome.plan.cost / cost if cost else 0


def beats_rankfile(outcome: Outcome) -> bool:
    """A cheaper plan is no gain if its communication should take longer."""
    slower = outcome.prediction is not None and outcome.prediction.communication_speedup.expected < 1 - 1e-6
    return gain(outcome) >= WORTHWHILE_GAIN and not slower


def gain_over_traced(outcome: Outcome) -> float:
    """How much faster than it was traced the run should be, or else its communication. 0 if that is unknown."""
    prediction = outcome.prediction
    if prediction is None or prediction.baseline != "traced":
        return 0
    return (prediction.speedup or prediction.communication_speedup).expected - 1


def verdict(plan: Plan) -> str:
    if plan.outcome is None:
        return "There is no traffic to plan for, so the ranks stay in order."
    if plan.outcome.baseline:
        return _against_rankfile(plan, plan.outcome, plan.outcome.baseline)
    saved = gain(plan.outcome)
    binds = "" if plan.cluster.abstract else " The plan still binds each rank to its cores, memory and NIC."
    if saved < -1e-6:
        return f"With its pinned ranks the plan costs {-saved:.1%} more than the default order."
    if saved >= WORTHWHILE_GAIN:
        return f"The plan cuts the cost of communication by {saved:.0%} against the default order."
    alike = "The plan costs about as much as the default order"
    if abs(over_traced := gain_over_traced(plan.outcome)) >= WORTHWHILE_GAIN:
        return f"{alike}, but should be {'faster' if over_traced > 0 else 'slower'} than the traced placement."
    if plan.outcome.fixed_route_gain:
        return (
            f"{alike}. It gains only if the network's routes are fixed: "
            f"then its order of hosts takes up to {plan.outcome.fixed_route_gain:.0%} off the busiest link."
        )
    if saved < 1e-6:
        return "Nothing to gain: no better order was found, so keep the default order." + binds
    return f"Next to nothing to gain: the plan costs {saved:.2%} less. You may keep the default order." + binds


def _against_rankfile(plan: Plan, outcome: Outcome, baseline: Baseline) -> str:
    saved, rankfile, hosts = gain(outcome), f"your rankfile {baseline.source}", len(np.unique(plan.host))
    if beats_rankfile(outcome):
        said = f"The plan cuts the cost of communication by {saved:.0%} against {rankfile}."
    elif saved >= WORTHWHILE_GAIN:
        said = f"Keep {rankfile}: the plan costs less, but its communication should take longer."
    elif saved > -WORTHWHILE_GAIN:
        said = f"Nothing to gain: {rankfile} is as good as the plan, so keep it."
    else:
        said = f"Keep {rankfile}: it is better than the plan, whose communication costs {-saved:.0%} more."
    if hosts != baseline.hosts:
        return f"{said} The rankfile uses {counted(baseline.hosts, 'host')} and the plan {hosts:,}."
    if baseline.kept and abs(saved) >= WORTHWHILE_GAIN:
        return f"{said} The plan keeps its order on other CPUs. The cost does not count memory bandwidth."
    return said + " The plan keeps its order." * baseline.kept


def summarise_outcome(plan: Plan) -> Summary:
    """What `place` prints."""
    summary: Summary = [verdict(plan), describe_shape(plan)]
    if outcome := plan.outcome:
        summary += [_crossings(outcome), *_room_left(outcome)]
        if outcome.prediction:
            summary += summarise_prediction(outcome.prediction)
    return summary


def _room_left(outcome: Outcome) -> Summary:
    if not (outcome.plan.cost and outcome.lower_bound):
        return []
    margin = 1 - outcome.lower_bound / outcome.plan.cost
    if margin > _WIDEST_MARGIN_SHOWN:
        return []
    if margin < 1e-6:
        return ["No order on these slots costs less."]
    return [f"Any other order on these slots would save at most a further {max(margin, 0.001):.1%}."]


def summarise_prediction(prediction: Prediction) -> Summary:
    against = _BASELINES[prediction.baseline]
    communication = f"communication {_times_as_fast(prediction.communication_speedup)}"
    if (run := prediction.speedup) is None:
        lines = [f"Predicted against {against}: {communication}."]
    else:
        lines = [f"Predicted against {against}: the whole run {_times_as_fast(run)}, and {communication}."]
        if run.high < 1 + WORTHWHILE_GAIN:
            lines.append("Reordering will not make this run noticeably faster.")
        elif run.low < 1 + WORTHWHILE_GAIN:
            lines.append("The gain may be too small to notice; `topomap compare` measures it.")
    if (run or prediction.communication_speedup).expected < 1 - WORTHWHILE_GAIN:
        lines.append("The plan may be slower: check it with `topomap compare` before you use it.")
    return ["\n".join([*lines, *(f"  - {assumption}" for assumption in prediction.assumptions)])]


def _times_as_fast(estimate: Estimate) -> str:
    expected, low, high = (f"{value:.2f}" for value in (estimate.expected, estimate.low, estimate.high))
    return f"{expected} times as fast" + (f" ({low} to {high})" if low != high else "")


def summarise_plan(plan: Plan) -> Summary:
    return [
        *summarise_outcome(plan),
        _first_ranks(plan),
        Grid("Made from", ("input", "source"), tuple(plan.origin.items()), 2),
    ]


def describe_shape(plan: Plan) -> str:
    ranks = counted(plan.ranks, "rank")
    if plan.cluster.abstract:
        return f"{ranks} on {counted(len(plan.tree.leaves), 'slot')} of an abstract machine."
    loads = np.bincount(plan.host)
    loads = loads[loads > 0]
    each = str(loads[0]) if loads.min() == loads.max() else f"{loads.min()} to {loads.max()}"
    first = plan.bindings[plan.binding[0]]
    cores = {plan.cluster.types[plan.cluster.hosts[plan.host[0]].type].core_of[cpu] for cpu in first.cpus}
    share = counted(len(first.places), "core" if len(cores) == len(first.places) else "hardware thread")
    return f"{ranks} on {counted(len(loads), 'host')}, {each} a host, with {share} a rank."


def _crossings(outcome: Outcome) -> Grid:
    columns: dict[str, Score | None] = {
        "rankfile": outcome.baseline.score if outcome.baseline else None,
        "default": outcome.default,
        "round-robin": outcome.round_robin,
        "plan": outcome.plan,
    }
    scores = {name: score for name, score in columns.items() if score is not None}
    rows = [
        (boundary_name(level), *(format_bytes(score.crossing_bytes.get(level, 0)) for score in scores.values()))
        for level in outcome.plan.crossing_bytes | reference(outcome).crossing_bytes
        if any(score.crossing_bytes.get(level) for score in scores.values())
    ]
    if outcome.default.busiest_link:
        rows.append(("on the busiest link", *(format_bytes(score.busiest_link_bytes) for score in scores.values())))
    rows.append(("relative cost", *(f"{score.cost / (reference(outcome).cost or 1):.3f}" for score in scores.values())))
    return Grid("Bytes by the outermost boundary that they cross", ("between", *scores), tuple(rows))


def _first_ranks(plan: Plan) -> Grid:
    ranks = range(min(plan.ranks, _SAMPLE_RANKS))
    title = "Ranks" if len(ranks) == plan.ranks else "The first ranks (`topomap show PLAN --csv` lists them all)"
    if plan.cluster.abstract:
        return Grid(title, ("rank", "slot"), tuple((str(rank), str(plan.slot[rank])) for rank in ranks))
    rows = []
    for rank in ranks:
        host, binding = plan.cluster.hosts[plan.host[rank]], plan.bindings[plan.binding[rank]]
        devices = [",".join(names) or "-" for names in (weighted_nics(binding), binding.gpus)]
        rows.append((str(rank), host.name, format_list(binding.cpus), format_list(binding.mems), *devices))
    return Grid(title, ("rank", "host", "CPUs", "memory", "NICs", "GPUs"), tuple(rows), labels=6)
