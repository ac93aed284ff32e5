"""From traffic and a cluster to a plan: slots first, then who gets which, then NICs."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from topomap.base.errors import Progress, TopomapError, no_progress, notice, quoted
from topomap.base.values import Int32s
from topomap.machine.cluster import AbstractTree, Cluster
from topomap.model.costs import describe_sources
from topomap.model.tree import even_tree, pruned, tree_of_distances
from topomap.place.baseline import Placed, host_of_rank, on_own_cpus
from topomap.place.duration import duration_of, rounds_of
from topomap.place.engines.problem import Problem, Settings
from topomap.place.evaluate import Rating, lower_bound, rate, score
from topomap.place.fixed_routes import suit_fixed_routes
from topomap.place.nuioa import settle_nics
from topomap.place.options import Options, flag_of
from topomap.place.plan import WORTHWHILE_GAIN, Baseline, Outcome, Plan
from topomap.place.prediction import Placements, predict_flows
from topomap.place.rails import Rails, bindings_with_nics
from topomap.place.rankfile import Rankfile, read_rankfile
from topomap.place.slots import abstract
from topomap.place.slots.assembly import Slots, in_order, make_slots
from topomap.place.slots.pins import pinned_hosts, vertex_limits
from topomap.place.slots.resources import with_device_nodes
from topomap.place.slots.symmetry import Symmetry
from topomap.place.solve import solve
from topomap.system.background import side_by_side
from topomap.trace.flows import Flows, flows_of
from topomap.trace.traffic import Traffic

# Costs closer than this differ only by the order in which they were added up.
_ROUNDING = 1e-9
# Predicted times are typically a tenth off.
_CLEARLY_LONGER = 1.1

_OPTIONS_WITHOUT_HOSTS = {"pack", "collectives", "effort", "engine", "seed", "jobs", "time_limit"}


def place(traffic: Traffic | int, cluster: Cluster, options: Options, progress: Progress = no_progress) -> Plan:
    """With a number of ranks for `traffic`, they stay in order and get CPUs, memory and devices."""
    if isinstance(traffic, int):
        traffic = Traffic.from_pairs([], [], [], ranks=traffic)
    if traffic.partial:
        notice(
            "the trace is partial: it lacks the end of the job or some ranks, and what is missing is not planned for"
        )
    flows = flows_of(traffic, options.collectives)
    if cluster.abstract:
        plan = _on_abstract_machine(flows, cluster, options, progress)
    else:
        plan = _on_hosts(traffic, flows, with_device_nodes(cluster, options), options, progress)
    stored = dataclasses.replace(options, jobs=None)  # the same plan comes of any number of threads
    origin = {
        "traffic": traffic.source or ("none" if _silent(flows) else "given in memory"),
        "machine": cluster.source,
        "costs": "given" if cluster.abstract else describe_sources(cluster.types, cluster.fabric),
        "options": stored.as_flags(),
    }
    origin = {name: text for name, text in origin.items() if text}
    return dataclasses.replace(plan, origin=origin, traced_line=traffic.launch_line, options=stored)


def _silent(flows: Flows) -> bool:
    return not len(flows.src) and not flows.all_to_alls


def _solve(problem: Problem, options: Options, progress: Progress, slots: Slots | None = None) -> Int32s:
    return solve(
        problem,
        network=None if slots is None else slots.network,
        host_of_slot=None if slots is None else slots.host_of_slot,
        engine=options.engine,
        effort=options.effort,
        seed=options.seed,
        jobs=options.jobs,
        time_limit_s=options.time_limit,
        progress=progress,
    )


def _on_hosts(traffic: Traffic, flows: Flows, cluster: Cluster, options: Options, progress: Progress) -> Plan:
    pins = pinned_hosts(cluster, flows.ranks, options)
    given = _rankfile(flows, cluster, options)
    slots = make_slots(cluster, flows.ranks, options, set(pins.values()))
    problem = Problem(flows, slots.tree, vertex_limits(cluster, slots, pins, options.within_nodes))
    rated = functools.partial(rate, problem, network=slots.network, host_of_slot=slots.host_of_slot)
    own = on_own_cpus(*given, flows, cluster, slots, options) if given else None

    default_slot = in_order(slots.host_of_slot)
    default = rated(default_slot)
    allowed = all(slots.hosts[slots.host_of_slot[default_slot[rank]]] == host for rank, host in pins.items())
    slot = default_slot if allowed and _silent(flows) else _solve(problem, options, progress, slots)
    found = rated(slot)
    keep_order = allowed and (
        not _improves(found, default)
        or (options.engine == "native" and _harms(traffic, problem, slots, found, default))
    )
    if keep_order:
        slot = default_slot
    elif problem.within is None:
        slot = Symmetry(slots.tree).bring(slot, rank=0, vertex=int(slots.vertex[0]))
    kept = _order_to_keep(traffic, problem, slots, own, slot) if own else None
    if kept is not None:
        slot, keep_order = kept, True
    fixed_route_gain = 0.0
    if options.engine == "native" and kept is None:
        slot, fixed_route_gain = suit_fixed_routes(problem, slots, cluster.fabric, slot)
    slot, nic = settle_nics(problem, slots, slot, reluctant=keep_order)

    host = slots.host_of_slot[slot]
    several_rails = len(slots.layouts) > 1 and not options.one_card
    rails = Rails(flows, host, slots.layouts, cluster.fabric) if several_rails else None
    bindings, binding_of_slot = bindings_with_nics(slots, nic, rails)
    plan = Plan(cluster, slots.tree, slot, slots.hosts[host], binding_of_slot[slot], bindings)
    if _silent(flows):
        return plan
    prediction = predict_flows(traffic, flows, Placements(plan, slots.network), own)
    scores = rated(slot).score, default.score, rated(slots.round_robin()).score
    baseline = Baseline(own.source, own.score, len(own.network.names), kept is not None) if own else None
    outcome = Outcome(*scores, lower_bound(problem), prediction, fixed_route_gain, baseline)
    return dataclasses.replace(plan, outcome=outcome)


def _rankfile(flows: Flows, cluster: Cluster, options: Options) -> tuple[Rankfile, Int32s] | None:
    """With the host of each rank. It is read first, since hosts that are missing also leave too few slots."""
    if options.baseline is None:
        return None
    if _silent(flows):
        raise TopomapError(
            "there is no traffic to score the rankfile by", hint="give TRAFFIC or --grid, or leave out --baseline"
        )
    rankfile = read_rankfile(options.baseline)
    return rankfile, host_of_rank(rankfile, flows.ranks, cluster)


def _order_to_keep(traffic: Traffic, problem: Problem, slots: Slots, own: Placed, slot: Int32s) -> Int32s | None:
    """The rankfile's order on the plan's slots, unless it does not fit them or `slot` is cheaper and no slower."""
    order = own.order_on(slots)
    if order is None:
        return None
    if problem.within is not None:
        limited = problem.within != 0
        if not np.array_equal(slots.vertex[slots.host_of_slot[order]][limited], problem.within[limited]):
            return None
    network, host_of_slot, rounds = slots.network, slots.host_of_slot, rounds_of(traffic)
    found, given = (score(problem, each, network=network, host_of_slot=host_of_slot).cost for each in (slot, order))
    found_s, given_s = (duration_of(problem, each, network, host_of_slot, rounds).expected_s for each in (slot, order))
    return None if found < given * (1 - WORTHWHILE_GAIN) and found_s <= given_s * (1 + _ROUNDING) else order


def _improves(found: Rating, default: Rating) -> bool:
    """A slight cut in cost does not make up for more load on the busiest link, which sets the pace."""
    if found.score.cost >= default.score.cost * (1 - _ROUNDING):
        return False
    worthwhile = found.score.cost < default.score.cost * (1 - WORTHWHILE_GAIN)
    return worthwhile or found.link_s <= default.link_s * (1 + _ROUNDING)


def _harms(traffic: Traffic, problem: Problem, slots: Slots, found: Rating, default: Rating) -> bool:
    """No cut in cost makes up for one link that takes longer than all communication does in the default order."""
    if found.link_s <= default.link_s * _CLEARLY_LONGER:
        return False
    default_slot = in_order(slots.host_of_slot)
    default_s = duration_of(problem, default_slot, slots.network, slots.host_of_slot, rounds_of(traffic)).expected_s
    if found.link_s <= default_s * _CLEARLY_LONGER:
        return False
    notice(
        f"the default order is kept: the best other order costs {1 - found.score.cost / default.score.cost:.0%} less, "
        f"but its busiest link would make communication take {found.link_s / default_s:.1f} times as long"
    )
    return True


def _on_abstract_machine(flows: Flows, cluster: Cluster, options: Options, progress: Progress) -> Plan:
    for name in options.given().keys() - _OPTIONS_WITHOUT_HOSTS:
        raise TopomapError(
            f"{quoted(flag_of(name))} needs hosts and CPUs, which --tree and --distances do not have",
            hint="leave it out, or describe real nodes with --node",
        )
    shape: AbstractTree | None = cluster.tree
    tree = even_tree(shape) if shape else tree_of_distances(np.asarray(cluster.distances))
    if flows.ranks > len(tree.leaves):
        raise TopomapError(
            f"rank {len(tree.leaves)} has no slot: the machine has {len(tree.leaves):,} for {flows.ranks:,} ranks",
            hint="describe a larger machine",
        )
    whole = problem = Problem(flows, tree)
    usable = np.arange(len(tree.leaves), dtype=np.int32)
    if shape and not options.pack and flows.ranks < len(usable):
        usable = abstract.spread_slots(shape, flows.ranks)
        problem = Problem(flows, pruned(tree, usable))

    slot, outcome = usable[: flows.ranks], None
    if not _silent(flows):
        solved = usable[_solve(problem, options, progress)]
        orders = [slot, solved, abstract.dealt(shape, slot)] if shape else [slot, solved]
        works: list[Callable[[], Any]] = [functools.partial(lower_bound, problem)]
        works += [functools.partial(score, whole, order) for order in orders]
        bound, default, found, *dealt = side_by_side(works, Settings(jobs=options.jobs).threads)
        slot, found = (solved, found) if found.cost < default.cost * (1 - _ROUNDING) else (slot, default)
        outcome = Outcome(found, default, dealt[0] if dealt else None, bound)
    nothing = np.empty(0, np.int32)
    return Plan(cluster, tree, slot, nothing, nothing, (), outcome)
