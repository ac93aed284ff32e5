"""Judges orders of the ranks on a finished plan's slots: the plan's own, the default one, and a user's."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Iterable, Mapping, Set

import numpy as np

from topomap.base.arguments import checked
from topomap.base.errors import TopomapError
from topomap.model.links import LinkLoads
from topomap.model.target import Score
from topomap.place.plan import Outcome, Plan, check_same_job
from topomap.place.prediction import predict_order
from topomap.trace.flows import flows_of
from topomap.trace.traffic import Traffic


@checked
def score(traffic: Traffic, plan: Plan) -> Score:
    """What the traffic costs in the plan's order. Scores compare only between orders on the slots of one plan."""
    check_same_job(traffic, plan)
    return plan.target.score(flows_of(traffic, plan.options.collectives), plan.slot)


@checked
def reorder(plan: Plan, slot: Iterable[int]) -> Plan:
    """The plan with rank r in slot `slot[r]`. A slot keeps its host, CPUs, memory and devices."""
    slots = np.array(list(slot), object)
    free = np.arange(len(plan.tree.leaves), dtype=np.int32) if plan.cluster.abstract else plan.slot
    hint = "give each rank, in order, a different one of the numbers in `plan.slot`"
    if isinstance(slot, Mapping | Set):
        raise TopomapError(f"`slot` must be a list or an array, not {type(slot).__name__}", hint=hint)
    if slots.shape != (plan.ranks,):
        raise TopomapError(f"the plan has {plan.ranks:,} ranks, and `slot` has the shape {slots.shape}", hint=hint)
    # The rank that had each slot, or on an abstract machine the slot itself.
    holders = dict(zip(free.tolist(), range(len(free)), strict=True))
    source = np.empty(plan.ranks, np.int64)
    for rank, number in enumerate(slots):
        if not isinstance(number, Hashable) or number not in holders:
            raise TopomapError(f"rank {rank} cannot have slot {number}, which is taken or does not exist", hint=hint)
        source[rank] = holders.pop(number)
    bound = source[: len(plan.host)]
    return dataclasses.replace(
        plan,
        slot=free[source],
        host=plan.host[bound],
        binding=plan.binding[bound],
        outcome=None,
        origin=plan.origin | {"order": "given in Python"},
    )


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
