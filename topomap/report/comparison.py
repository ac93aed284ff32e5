"""A plan beside the default order, under some traffic."""

import dataclasses
import functools
import math

import numpy as np

from topomap.base.errors import TopomapError
from topomap.base.values import Int32s
from topomap.place.costs import card_speed
from topomap.place.devices import fabric_cards
from topomap.place.evaluate import LinkLoads, link_loads, score
from topomap.place.graph import graph_of
from topomap.place.levels import group_ranks, levels_of
from topomap.place.network import Network, build_network
from topomap.place.plan import Outcome, Plan, Score
from topomap.place.problem import Problem
from topomap.trace.traffic import Traffic


def check_same_job(traffic: Traffic, plan: Plan) -> None:
    if traffic.ranks != plan.ranks:
        raise TopomapError(
            f"the plan is for {plan.ranks:,} ranks, and the traffic is of {traffic.ranks:,}",
            hint="make a plan for this traffic with `topomap place`",
        )


def in_default_order(plan: Plan) -> Plan:
    """The ranks in order on the plan's own slots."""
    if plan.cluster.abstract:
        spread = plan.cluster.tree is not None and "--pack" not in plan.origin.get("options", "").split()
        slot = np.sort(plan.slot) if spread else np.arange(plan.ranks, dtype=np.int32)
        return dataclasses.replace(plan, slot=slot, outcome=None)
    order = np.lexsort((plan.slot, plan.host))
    return dataclasses.replace(
        plan, slot=plan.slot[order], host=plan.host[order], binding=plan.binding[order], outcome=None
    )


def main_level(plan: Plan) -> str:
    """The level that pictures mark: hosts, or else the outermost level at which the ranks part."""
    levels = [level for level in levels_of(plan) if level != "switch"]
    return next((level for level in levels if len(group_ranks(plan, level).names) > 1), levels[0])


class Comparison:
    def __init__(self, traffic: Traffic, plan: Plan) -> None:
        check_same_job(traffic, plan)
        self.plan = plan
        self.default = in_default_order(plan)
        self._problem = Problem(graph_of(traffic), plan.tree)
        self._network, self._host_of_slot = _network_of(plan)

    @functools.cached_property
    def outcome(self) -> Outcome:
        """The plan's own if it was made for this traffic, since that has a lower bound too."""
        found, own = Outcome(self._score(self.plan), self._score(self.default), None), self.plan.outcome
        return own if own and _alike(own.plan, found.plan) and _alike(own.default, found.default) else found

    @property
    def made_for_this(self) -> bool:
        return self.outcome is self.plan.outcome

    def link_loads(self) -> tuple[LinkLoads, LinkLoads]:
        """In the default order, and in the plan's."""
        before, after = (
            link_loads(self._problem, plan.slot, network=self._network, host_of_slot=self._host_of_slot)
            for plan in (self.default, self.plan)
        )
        return before, after

    def _score(self, plan: Plan) -> Score:
        return score(self._problem, plan.slot, network=self._network, host_of_slot=self._host_of_slot)


def _alike(one: Score, other: Score) -> bool:
    return math.isclose(one.cost, other.cost, rel_tol=1e-6)


def _network_of(plan: Plan) -> tuple[Network, Int32s] | tuple[None, None]:
    """The network between the hosts that hold ranks, and the position of each slot's host in it."""
    cluster = plan.cluster
    if cluster.abstract:
        return None, None
    used, host_of_slot = np.unique(plan.host[np.argsort(plan.slot)], return_inverse=True)
    hosts = [cluster.hosts[index] for index in used.tolist()]
    card = card_speed(fabric_cards(cluster.types[hosts[0].type], cluster.fabric), cluster.fabric)
    return build_network(cluster.fabric, [host.name for host in hosts], card=card), host_of_slot.astype(np.int32)
