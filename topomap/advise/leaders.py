"""Whether collectives should go through leaders, as native/mpi/runtime sends them under `--hierarchical`.

Only broadcasts and allgathers are priced. A trace does not tell the reductions of integers, which leaders make, from
those of floating-point numbers, which stay with the library.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from topomap.advise.inputs import NOTHING_CROSSES, WORTHWHILE, Advice, AdviceInputs, NoEvidence
from topomap.base.units import format_bytes, format_rate, format_seconds
from topomap.base.values import Int32s
from topomap.model.groups import locations
from topomap.trace.flows import flows_of
from topomap.trace.tables import NO_ROOT, Call, Collective, Group
from topomap.trace.traffic import Traffic

_NO = "Leaders would not pay."
_PRICED = ("bcast", "allgather")
# The runtime's own trial leaves a call to the library unless leaders are this much faster.
_CLEAR_GAIN = 0.05
# Where the links' rates are unknown, bytes that would not matter even at this rate cannot matter.
_SLOWEST_BYTES_PER_S = 12.5e6
# Pricing takes time for each host of each call, and the lighter calls change little.
_MOST_CALLS = 32
_LARGEST_BYTES = 1 << 31

_Step = tuple[str, Int32s, int, np.ndarray]
"""An operation among some ranks, with the position of its root and its bytes."""


def advise(inputs: AdviceInputs) -> Advice:
    traffic, plan = inputs.traffic, inputs.plan
    if len(inputs.job.names) == 1:
        raise NoEvidence(NOTHING_CROSSES)
    if not any(call.operation in _PRICED for call in traffic.collectives):
        raise NoEvidence("the traffic has no broadcast or allgather; `topomap trace` records them")
    led = flows_of(_through_leaders(inputs), plan.options.collectives)
    before, after = (plan.target.rate(flows, plan.slot) for flows in (inputs.flows, led))
    old_bytes, link = before.score.busiest_link_bytes, before.score.busiest_link
    share = 1 - after.link_s / before.link_s if before.link_s else 0
    figures = {"busiest_link_bytes": old_bytes, "gain_share": share}
    if share < _CLEAR_GAIN:
        return Advice(_NO, ("With leaders, the busiest link would take about as long, or longer.",), figures)

    evidence = [
        f"The {link} carries {format_bytes(old_bytes)} one way. With broadcasts and allgathers through leaders, the "
        f"busiest link needs {share:.0%} less time."
    ]
    fabric = plan.cluster.fabric
    if fabric is not None and (fabric.measured or np.isfinite(fabric.links.bandwidth_bytes_per_s).any()):
        saved_s, condition = before.link_s - after.link_s, ""
    else:
        rate = min((each.rate_bytes_per_s for own in inputs.job.resources for each in own.nics[:1]), default=0)
        rate = rate if rate and not link.startswith("link") else _SLOWEST_BYTES_PER_S
        saved_s, condition = share * old_bytes / rate, f", if that link carries {format_rate(rate)}"
    if traffic.timing is not None:
        # Whatever the other ranks spend beyond the least is waiting for a late one.
        saved_s = min(saved_s, share * float(traffic.timing.mpi_s(traffic.ranks)[:, Call.COLLECTIVE].min()))
    run = f" of a run of {format_seconds(inputs.wall_s)}" if inputs.wall_s else ""
    evidence.append(f"That saves up to {format_seconds(saved_s)}{run}{condition}.")
    figures["saved_s"] = saved_s
    if saved_s < WORTHWHILE * (inputs.wall_s or 0):
        return Advice(_NO, tuple(evidence), figures)
    commands = ("topomap run ... --hierarchical",)
    return Advice("Send collectives through leaders.", tuple(evidence), figures, commands=commands)


def _through_leaders(inputs: AdviceInputs) -> Traffic:
    """The traffic with the heaviest calls replaced by those among leaders. What stays inside hosts is left out."""
    traffic = inputs.traffic
    location = locations(inputs.plan.tree)[inputs.plan.slot]

    def weight(call: Collective) -> float:
        group = traffic.groups[call.group]
        held_bytes = float(call.bytes.mean()) * (len(group.members) if call.operation == "allgather" else 1)
        is_led = call.operation in _PRICED and not group.first_side and held_bytes < _LARGEST_BYTES * call.calls
        return held_bytes * (len(np.unique(inputs.job.host[group.members])) - 1) if is_led else 0

    weights = np.array([weight(call) for call in traffic.collectives])
    led = {index for index in np.argsort(-weights)[:_MOST_CALLS].tolist() if weights[index]}
    groups, calls = list(traffic.groups), [call for index, call in enumerate(traffic.collectives) if index not in led]
    for call in (traffic.collectives[index] for index in sorted(led)):
        for operation, members, root, sent in _steps(call, groups[call.group].members, inputs.job.host, location):
            calls.append(Collective(operation, len(groups), root, call.phase, call.calls, sent.astype(np.int64)))
            groups.append(Group(members))
    return replace(traffic, groups=tuple(groups), collectives=tuple(calls))


def _steps(call: Collective, members: Int32s, host: Int32s, location: Int32s) -> Iterator[_Step]:
    """Which rank of a host leads makes no difference to the links. `host` and `location` are by rank."""
    ranks = np.sort(members)
    _, first, counts = np.unique(host[ranks], return_index=True, return_counts=True)
    leaders, counts = ranks[np.sort(first)], counts[np.argsort(first)]
    places = [location[leaders] == each for each in dict.fromkeys(location[leaders].tolist())]
    top, block = np.array([leaders[here][0] for here in places]), call.bytes.mean(keepdims=True)
    if call.operation == "bcast":
        root = members[call.root]
        yield "bcast", top, int(np.argmax(location[top] == location[root])), block
        for here in places:
            yield "bcast", leaders[here], int(np.argmax(host[leaders[here]] == host[root])), block
    elif len(places) == 1:
        yield "allgatherv", leaders, NO_ROOT, counts * block
    else:
        yield "allgatherv", top, NO_ROOT, np.array([counts[here].sum() for here in places]) * block
        for here in places:
            yield "gatherv", leaders[here], 0, counts[here] * block
            yield "bcast", leaders[here], 0, len(members) * block
