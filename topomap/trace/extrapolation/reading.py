"""How well a set of rules describes one trace on one grid, and what the pairs of each rule carry there."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from topomap.base.values import Floats
from topomap.trace.extrapolation.groups import Calls, GroupRule
from topomap.trace.extrapolation.partners import Everybody, Partners, RankGrid
from topomap.trace.extrapolation.sample import Sample

# Rules describe a trace if they miss no more than this share of its bytes: set-up and output have no rule.
MAX_STRAY = 0.03
# Nor may pairs depart from their rule's mean by more than this, on average. Parts that differ by a row of cells or a
# plane of atoms stay below it, and a balancer's parts do not.
MAX_UNEVEN = 0.1
# The many small blocks of an all-to-all scatter more, and that averages out between any two hosts.
_SCATTER_WEIGHT = 0.3
_FEW_KINDS = 3
_MAX_ROUNDS = 60
_SETTLED = 1e-3

Weights = dict[Partners, Floats]
"""What one pair carries, on each level of each rule. A rule that has no pairs on the grid has no levels."""


class Incidence:
    """The rows of a sample that each level of each rule covers."""

    def __init__(self, sample: Sample, grid: RankGrid, rules: Sequence[Partners]) -> None:
        rows = [[sample.rows_of(links) for links in rule.levels_if_any(grid)] for rule in rules]
        self._rules, self._ends = rules, np.cumsum([len(own) for own in rows], dtype=int)
        self.counts = np.array([len(level) for own in rows for level in own], np.int64)
        self.row = np.concatenate([np.empty(0, np.int64), *(level for own in rows for level in own)])
        self.level = np.repeat(np.arange(len(self.counts)), self.counts)
        self._rows = len(sample.src) + 1

    def expected(self, weights: Floats) -> Floats:
        """By row. The last one stands for all pairs that the trace lacks."""
        return np.bincount(self.row, weights[self.level], self._rows).astype(float)

    def fit(self, values: Floats, start: Weights | None = None) -> Floats:
        """The weight of each level, by expectation-maximisation.

        Two rules may have the same pairs, as left and right do on a periodic side of 2. They share what those carry
        in the proportion of `start`, or else equally.
        """
        weights = np.ones(len(self.counts))
        if start:
            for rule, own in self.by_rule(weights).items():
                own[:] = start[rule].max(initial=1)
        observed = np.r_[values, 0]
        for _ in range(_MAX_ROUNDS):
            expected = self.expected(weights)
            ratio = observed / np.where(expected > 0, expected, 1)
            factor = np.bincount(self.level, ratio[self.row], len(weights)) / self.counts
            weights *= factor
            if np.abs(factor - 1)[weights > 0].max(initial=0) < _SETTLED:
                break
        return weights

    def by_rule(self, by_level: Floats) -> Weights:
        return dict(zip(self._rules, np.split(by_level, self._ends)[:-1], strict=True))


@dataclass(frozen=True, eq=False)
class Reading:
    """`stray` is the share of the trace's bytes that no rule has, or that the rules expect on pairs that are silent.

    `uneven` is the share by which the other pairs depart from their rules. `shares` has each rule's part of the bytes.
    """

    sample: Sample
    grid: RankGrid
    bytes: Weights
    calls: Mapping[GroupRule, Calls]
    shares: Mapping[Partners | GroupRule, float]
    stray: float
    uneven: float
    incidence: Incidence

    @property
    def holds(self) -> bool:
        kinds = {rule.name(self.grid) for rule in self.bytes if self.shares[rule] >= 0.001}
        # With enough rules, any traffic of a few ranks is matched, though never exactly.
        allowed = MAX_UNEVEN if len(kinds) <= _FEW_KINDS else MAX_UNEVEN / 3
        return self.stray <= MAX_STRAY and self.uneven <= allowed

    @property
    def misfit(self) -> float:
        return self.stray + self.uneven

    @property
    def complexity(self) -> float:
        return len(self.grid.split(self.grid.axes)) / 2 + sum(rule.complexity for rule in self.bytes)

    @functools.cached_property
    def messages(self) -> Weights | None:
        counts = self.sample.messages
        return None if counts is None else self.incidence.by_rule(self.incidence.fit(counts))

    def unsuited(self, grid: RankGrid) -> list[Partners]:
        """The rules that have no meaning on another grid, if they are too heavy to be left out."""
        lost = [rule for rule in self.bytes if not rule.suits(grid)]
        return lost if sum(self.shares[rule] for rule in lost) > MAX_STRAY else []

    def describe(self) -> list[str]:
        """The rules that have a visible part of the bytes, heaviest first."""
        by_name: dict[str, float] = {}
        for rule, share in self.shares.items():
            by_name[rule.name(self.grid)] = by_name.get(rule.name(self.grid), 0) + share
        return [name for name, share in sorted(by_name.items(), key=lambda item: -item[1]) if share >= 0.001]


def read(
    sample: Sample,
    grid: RankGrid,
    rules: Sequence[Partners],
    calls: Mapping[GroupRule, Calls],
    start: Weights | None = None,
) -> Reading:
    incidence = Incidence(sample, grid, rules)
    weights = incidence.fit(sample.bytes, start)
    by_rule, totals = incidence.by_rule(weights), incidence.by_rule(weights * incidence.counts)
    expected = incidence.expected(weights)
    scattering = np.concatenate([[], *(own * isinstance(rule, Everybody) for rule, own in by_rule.items())])
    scatters = incidence.expected(scattering) > expected / 2
    departure = np.abs(expected - np.r_[sample.bytes, 0])
    silent = np.arange(len(expected)) == len(sample.bytes)
    stray = (expected == 0) | (silent & ~scatters)
    uneven = departure[~stray] @ np.where(scatters, _SCATTER_WEIGHT, 1)[~stray]
    uneven += sum(each.uneven_bytes for each in calls.values())
    other_calls = sample.collective_bytes.sum() - sum(each.delivered_bytes for each in calls.values())
    total = sample.total_bytes
    shares: dict[Partners | GroupRule, float] = {rule: float(own.sum()) / total for rule, own in totals.items()}
    shares |= {rule: each.delivered_bytes / total for rule, each in calls.items()}
    stray_share = float(departure[stray].sum() + max(other_calls, 0)) / total
    return Reading(sample, grid, by_rule, calls, shares, stray_share, float(uneven) / total, incidence)
