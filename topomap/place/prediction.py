"""What a plan would gain in time, against the placement that was traced. docs/prediction.md explains the model."""

import numpy as np

from topomap.base.arguments import checked
from topomap.base.errors import TopomapError
from topomap.base.indexes import parse_list
from topomap.base.values import Int32s
from topomap.model.network import Network
from topomap.place.baseline import Placed
from topomap.place.duration import Duration, duration_of, rounds_of
from topomap.place.engines.problem import Problem
from topomap.place.plan import Estimate, Plan, Prediction, check_same_job
from topomap.place.slots.assembly import in_order, network_of
from topomap.system.hostlist import match_hosts
from topomap.trace.analysis.balance import communication_s
from topomap.trace.flows import Flows, flows_of
from topomap.trace.tables import TracedBinding
from topomap.trace.traffic import Traffic

# The part of the waiting that shrinks, by the part that the model explains. Real transfers take up to a third longer
# than the model's, so waiting that is three quarters explained is all communication.
_SHRINKING_BY_EXPLAINED = ((0, 0.5, 0.75), (0, 0.5, 1))


@checked
def predict(traffic: Traffic, plan: Plan) -> Prediction:
    """The traffic need not be that which the plan was made for, but it must have as many ranks.

    Its collectives count as they did for the plan.
    """
    if plan.cluster.abstract:
        raise TopomapError(
            "an abstract machine has costs but no speeds, so no time can be predicted",
            hint="place with --node and --hosts",
        )
    check_same_job(traffic, plan)
    return predict_flows(traffic, flows_of(traffic, plan.options.collectives), Placements(plan))


def predict_flows(
    traffic: Traffic, flows: Flows, placements: "Placements", rankfile: Placed | None = None
) -> Prediction:
    """`flows` are those of `traffic`."""
    plan = placements.plan
    traced = None if traffic.binding is None else placements.as_traced(traffic.binding)
    problem, rounds = Problem(flows, plan.tree), rounds_of(traffic)
    network, host_of_slot = placements.network, placements.host_of_slot
    after = duration_of(problem, plan.slot, network, host_of_slot, rounds)
    if rankfile is None:
        slot = in_order(host_of_slot) if traced is None else traced
        before = duration_of(problem, slot, network, host_of_slot, rounds)
    else:
        before = duration_of(rankfile.problem, rankfile.slot, rankfile.network, rankfile.host_of_slot, rounds)
        if traced is not None and not np.array_equal(np.unique(plan.host)[host_of_slot[traced]], rankfile.host):
            traced = None
    times = None if traced is None else _traced_times(traffic)
    return Prediction(
        baseline="rankfile" if rankfile else "default" if traced is None else "traced",
        baseline_communication_s=before.expected_s,
        plan_communication_s=after.expected_s,
        communication_speedup=_estimate(*(old / new if new else 1 for old, new in _variants(before, after))),
        speedup=None if times is None else _whole_run(before, after, *times),
        assumptions=tuple(_assumptions(traffic, flows, plan, as_traced=traced is not None, rankfile=bool(rankfile))),
    )


def _variants(before: Duration, after: Duration) -> list[tuple[float, float]]:
    """Both times under each way of adding up their parts, the expected one first."""
    return [
        (before.expected_s, after.expected_s),
        (before.shortest_s, after.shortest_s),
        (before.longest_s, after.longest_s),
    ]


def _estimate(expected: float, *others: float) -> Estimate:
    return Estimate(expected, min(expected, *others), max(expected, *others))


def _traced_times(traffic: Traffic) -> tuple[float, float] | None:
    """The run's wall time, and the time in MPI of the rank that had least: the others also wait for that rank."""
    if traffic.timing is None or not (wall_s := traffic.timing.wall_s(traffic.ranks)).all():
        return None
    busy_s = wall_s - communication_s(traffic.timing, traffic.ranks)
    return float(wall_s.max()), float(wall_s.max() - busy_s.max())


def _whole_run(before: Duration, after: Duration, wall_s: float, waiting_s: float) -> Estimate:
    """Only the waiting that the model explains is expected to shrink.

    At best all of it does. At worst the rest has another cause, which hides part of the gain.
    """
    speedups = []
    for old_s, new_s in _variants(before, after):
        explained = min(old_s / waiting_s, 1) if waiting_s else 0
        saved_s = waiting_s * (1 - new_s / old_s) if old_s else 0
        expected = np.interp(explained, *_SHRINKING_BY_EXPLAINED)
        speedups += [float(wall_s / (wall_s - saved_s * share)) for share in (expected, explained**2, 1)]
    return _estimate(*speedups)


def _assumptions(traffic: Traffic, flows: Flows, plan: Plan, *, as_traced: bool, rankfile: bool) -> list[str]:
    found = []
    if traffic.timing is None:
        found.append("The traffic has no timing, so only communication is predicted; `topomap trace` records time.")
    elif traffic.binding is None or _traced_times(traffic) is None:
        found.append("The trace lacks some ranks' times or hosts, so only communication is predicted.")
    elif not as_traced and rankfile:
        found.append("The trace, the rankfile and the plan differ in their hosts, so only communication is predicted.")
    elif not as_traced:
        found.append("The trace ran with other numbers of hosts or ranks a host, so only communication is predicted.")
    else:
        found.append("Computation takes as long as it did in the trace, and start-up before MPI_Init is not counted.")
    if flows.messages is None and len(flows.src):
        found.append("Message counts are unknown, so latency is left out.")
    cluster, one_host = plan.cluster, not np.ptp(plan.host)
    fabric = cluster.fabric
    if not one_host and not (fabric is not None and fabric.measured):
        found.append("Link speeds are declared or assumed; `topomap probe network` measures them.")
    if one_host and not cluster.types[cluster.hosts[plan.host[0]].type].profile.levels:
        found.append("Speeds inside the node are assumed; `topomap probe` measures them.")
    found.append("No other job loads the same links.")
    return found


class Placements:
    """For a plan on real hosts. A placement is the slot of each rank; a host is a position in `network.names`."""

    def __init__(self, plan: Plan, network: Network | None = None) -> None:
        """A caller that has the network of the plan's slots saves its being built again."""
        self.plan = plan
        used, host_of_rank = np.unique(plan.host, return_inverse=True)
        self.network = network or network_of(plan.cluster, used.tolist())
        self.host_of_slot: Int32s = np.zeros(len(plan.tree.leaves), np.int32)
        self.host_of_slot[plan.slot] = host_of_rank

    def as_traced(self, binding: TracedBinding) -> Int32s | None:
        """None if the trace ran on another number of hosts, or of ranks on each.

        Hosts go by name if the plan has them all, else in the order of their lowest ranks. Inside a host, ranks go
        by their traced CPUs.
        """
        if binding.host.min() < 0 or len(np.unique(binding.host)) != len(self.network.names):
            return None
        host = self._own_hosts(binding)[binding.host]
        if not np.array_equal(np.bincount(host), np.bincount(self.host_of_slot[self.plan.slot])):
            return None
        first_cpu = np.array([min(parse_list(cpus), default=0) for cpus in binding.cpu_lists])[binding.cpu_list]
        planned_cpu = np.array([each.cpus[0] for each in self.plan.bindings])[self.plan.binding]
        slots = self.plan.slot[np.lexsort((self.plan.slot, planned_cpu, self.host_of_slot[self.plan.slot]))]
        slot = np.empty_like(slots)
        slot[np.lexsort((first_cpu, host))] = slots
        return slot

    def _own_hosts(self, binding: TracedBinding) -> Int32s:
        named = match_hosts(binding.hosts, self.network.names)
        if None not in named:
            return np.array(named, np.int32)
        traced, lowest_rank = np.unique(binding.host, return_index=True)
        own = np.zeros(len(binding.hosts), np.int32)
        own[traced[np.argsort(lowest_rank)]] = np.arange(len(traced))
        return own
