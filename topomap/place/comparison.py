"""A plan beside the default order, under some traffic."""

import dataclasses
import functools
import math

import numpy as np

from topomap.model.links import LinkLoads
from topomap.model.target import Score
from topomap.place.plan import Outcome, Plan, check_same_job
from topomap.place.prediction import predict_order
from topomap.trace.flows import flows_of
from topomap.trace.traffic import Traffic


class Comparison:
    """Scores both orders afresh, since the traffic need not be that which the plan was made for."""

    def __init__(self, traffic: Traffic, plan: Plan) -> None:
        check_same_job(traffic, plan)
        self.traffic = traffic
        self.plan = plan
        self._orders = plan.target.default_order, plan.slot
        self._flows = flows_of(traffic, plan.options.collectives)

    @property
    def reorders(self) -> bool:
        return not np.array_equal(*self._orders)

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
        return [self.plan.target.link_loads(self._flows, order) for order in self._orders]

    @functools.cached_property
    def _scores(self) -> list[Score]:
        return [self.plan.target.score(self._flows, order) for order in self._orders]


def _alike(one: Score, other: Score) -> bool:
    return math.isclose(one.cost, other.cost, rel_tol=1e-6)
