"""A plan beside the default order, under some traffic."""

import dataclasses
import functools
import math

import numpy as np

from topomap.model.groups import group_ranks, levels_of
from topomap.model.links import LinkLoads
from topomap.model.target import Score
from topomap.place.plan import Outcome, Plan, check_same_job
from topomap.place.prediction import predict_order
from topomap.trace.flows import flows_of
from topomap.trace.traffic import Traffic


def in_default_order(plan: Plan) -> Plan:
    """The ranks in order on the plan's own slots."""
    slot = plan.target.default_order
    if plan.cluster.abstract:
        return dataclasses.replace(plan, slot=slot, outcome=None)
    holder = np.argsort(plan.slot)[np.searchsorted(plan.target.usable, slot)]
    return dataclasses.replace(plan, slot=slot, host=plan.host[holder], binding=plan.binding[holder], outcome=None)


def main_level(plan: Plan) -> str:
    """The level that pictures mark: hosts, or else the outermost level at which the ranks part."""
    levels = [level for level in levels_of(plan.target) if level != "switch"]
    return next((level for level in levels if len(group_ranks(plan.target, plan.slot, level).names) > 1), levels[0])


class Comparison:
    def __init__(self, traffic: Traffic, plan: Plan) -> None:
        check_same_job(traffic, plan)
        self.traffic = traffic
        self.plan = plan
        self._slots = plan.target.default_order, plan.slot
        self._flows = flows_of(traffic, plan.options.collectives)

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
        if self.plan.cluster.abstract or outcome.baseline:
            return outcome
        prediction = predict_order(self.traffic, self._flows, self.plan.target, self.plan.slot)
        return dataclasses.replace(outcome, prediction=prediction)

    def link_loads(self) -> list[LinkLoads]:
        """In the default order, and in the plan's."""
        return [self.plan.target.link_loads(self._flows, slot) for slot in self._slots]

    @functools.cached_property
    def _scores(self) -> list[Score]:
        return [self.plan.target.score(self._flows, slot) for slot in self._slots]


def _alike(one: Score, other: Score) -> bool:
    return math.isclose(one.cost, other.cost, rel_tol=1e-6)
