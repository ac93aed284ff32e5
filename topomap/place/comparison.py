"""A plan beside the default order, under some traffic."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from topomap.place.engines.problem import Problem
from topomap.place.evaluate import LinkLoads, link_loads, score
from topomap.place.levels import group_ranks, levels_of
from topomap.place.plan import Outcome, Plan, Score, check_same_job
from topomap.place.prediction import Placements, predict_flows
from topomap.trace.flows import flows_of
from topomap.trace.traffic import Traffic


def in_default_order(plan: Plan) -> Plan:
    """The ranks in order on the plan's own slots."""
    if plan.cluster.abstract:
        spread = plan.cluster.tree is not None and not plan.options.pack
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
        self.traffic = traffic
        self.plan = plan
        self._slots = in_default_order(plan).slot, plan.slot
        self._problem = Problem(flows_of(traffic, plan.options.collectives), plan.tree)
        self._placements = placements = None if plan.cluster.abstract else Placements(plan)
        self._machine: dict[str, Any] = (
            {"network": placements.network, "host_of_slot": placements.host_of_slot} if placements else {}
        )

    @property
    def reorders(self) -> bool:
        return not np.array_equal(*self._slots)

    @functools.cached_property
    def made_for_this(self) -> bool:
        own, (default, planned) = self.plan.outcome, self._scores
        return own is not None and _alike(own.plan, planned) and _alike(own.default, default)

    @functools.cached_property
    def outcome(self) -> Outcome:
        """The plan's own lower bound and baseline hold only for the traffic that it was made for."""
        default, planned = self._scores
        outcome = self.plan.outcome if self.plan.outcome and self.made_for_this else Outcome(planned, default, None)
        if self._placements is None or outcome.baseline:
            return outcome
        prediction = predict_flows(self.traffic, self._problem.flows, self._placements)
        return dataclasses.replace(outcome, prediction=prediction)

    def link_loads(self) -> list[LinkLoads]:
        """In the default order, and in the plan's."""
        return [link_loads(self._problem, slot, **self._machine) for slot in self._slots]

    @functools.cached_property
    def _scores(self) -> list[Score]:
        return [score(self._problem, slot, **self._machine) for slot in self._slots]


def _alike(one: Score, other: Score) -> bool:
    return math.isclose(one.cost, other.cost, rel_tol=1e-6)
