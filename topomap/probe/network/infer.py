"""From figures between hosts to the switches between them."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from topomap.base.values import Bools, Floats
from topomap.machine.fit import fit_tree
from topomap.machine.probed import Route

# Rates below this share of what the same hosts reach elsewhere were held back by something between them.
_HELD_BACK = 0.8
SLOW = 0.7
"""Below this share of its like, a host or link is reported."""

# How much dearer it must be between groups than within them for a switch to be believed. A hop on InfiniBand adds
# about a fifth to the latency; rates vary more for reasons of their own.
_LATENCY_CONTRAST = 1.12
_BANDWIDTH_CONTRAST = 1.5
# The share of pairs that may contradict a split.
_STRAYS = 0.1

Hosts = npt.NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Figures:
    """Full matrices from row to column, with NaN on the diagonal. `known` marks the pairs that were measured."""

    latency_ns: Floats
    bandwidth_bytes_per_s: Floats
    known: Bools
    latency_noise: float = 0

    @classmethod
    def of(cls, route: Route, hosts: int) -> "Figures":
        """A rate that was held back while other pairs ran says nothing of this pair alone, and counts as unknown."""
        rates = route.matrix(np.where(held_back(route, hosts), np.nan, route.bandwidth_bytes_per_s), hosts)
        low, middle = np.quantile(route.latency_samples_ns, (0, 0.25), axis=1)
        latency_ns = _completed(route.matrix(route.latency_ns, hosts))
        return cls(latency_ns, 1 / _completed(1 / rates), ~np.isnan(rates), float(np.median(middle / low)) - 1)

    @functools.cached_property
    def best_bytes_per_s(self) -> Floats:
        """What each host reaches with its best partner, in its slower direction."""
        rates = self.bandwidth_bytes_per_s
        return np.asarray(np.minimum(np.nanmax(rates, axis=0), np.nanmax(rates, axis=1)))

    @functools.cached_property
    def slow_hosts(self) -> Bools:
        return np.asarray(self.best_bytes_per_s < SLOW * np.median(self.best_bytes_per_s))


@dataclass(eq=False)
class Switch:
    """`latency_ns` is between two hosts whose paths part here."""

    hosts: list[int]
    switches: list["Switch"]
    latency_ns: float
    name: str = ""

    def walk(self) -> Iterator["Switch"]:
        """Each after those below it."""
        for switch in self.switches:
            yield from switch.walk()
        yield self

    def below(self) -> list[int]:
        return sorted(host for switch in self.walk() for host in switch.hosts)


def held_back(route: Route, hosts: int) -> Bools:
    """The rows that ran beside other pairs, and were slower than both their hosts are with some other partner.

    Sending and receiving are kept apart, since a card can be slow in only one of them.
    """
    rates, sending, receiving = route.bandwidth_bytes_per_s, np.zeros(hosts), np.zeros(hosts)
    np.maximum.at(sending, route.src, rates)
    np.maximum.at(receiving, route.dst, rates)
    return ~route.alone & (rates < _HELD_BACK * np.minimum(sending[route.src], receiving[route.dst]))


def infer_switches(figures: Figures) -> Switch:
    """Returns the top switch.

    A slow host looks far from everything, so it joins the nearest of the hosts that it reaches best. Slow hosts that
    reach each other much better than the rest have a switch of their own, and are sorted like any others.
    """
    reach = np.nan_to_num(np.fmax(figures.bandwidth_bytes_per_s, figures.bandwidth_bytes_per_s.T))
    well_reached = reach * _BANDWIDTH_CONTRAST >= reach.max(axis=1, keepdims=True)
    joining = figures.slow_hosts & well_reached[:, ~figures.slow_hosts].any(axis=1)
    sound, slow = np.flatnonzero(~joining), np.flatnonzero(joining)
    top = _switch_over(sound, figures)
    holder = {host: switch for switch in top.walk() for host in switch.hosts}
    for host in slow.tolist():
        partners = sound[well_reached[host, sound]]
        holder[int(partners[np.argmin(figures.latency_ns[host, partners])])].hosts.append(host)
    for number, switch in enumerate(top.walk()):
        switch.name = f"switch{number}"
    return top


def _completed(costs: Floats) -> Floats:
    """Fills each gap as a tree would: with the dearest step on the cheapest chain of measured pairs."""
    from scipy.cluster.hierarchy import cophenet, linkage
    from scipy.spatial.distance import squareform

    either = np.nan_to_num(np.fmin(costs, costs.T), nan=float(np.nanmax(costs)))
    chained = squareform(cophenet(linkage(squareform(either, checks=False), "single")))
    np.fill_diagonal(chained, np.nan)
    return np.where(np.isnan(costs), chained, costs)


def _switch_over(hosts: Hosts, figures: Figures, outside_ns: float = np.inf) -> Switch:
    """`outside_ns` is the latency through the switch above. Hosts below it that seem further apart were disturbed."""
    among = np.ix_(hosts, hosts)
    latency_ns = figures.latency_ns[among]
    # Of the two figures, the one that divides these hosts more sharply goes first.
    _, groups = max(
        _split(np.minimum(latency_ns, outside_ns), _LATENCY_CONTRAST + 2 * figures.latency_noise),
        _split(1 / figures.bandwidth_bytes_per_s[among], _BANDWIDTH_CONTRAST),
        key=lambda split: split[0],
    )
    apart = _apart(groups)
    across_ns = float(np.median(latency_ns[apart])) if apart.any() else 0.0
    inner = [hosts[sorted(group)] for group in sorted(groups, key=min) if len(group) > 1]
    return Switch(
        hosts=[int(hosts[group[0]]) for group in groups if len(group) == 1],
        switches=[_switch_over(group, figures, across_ns) for group in inner],
        latency_ns=across_ns,
    )


def _split(costs: Floats, least_contrast: float) -> tuple[float, list[list[int]]]:
    """The top groups of the best-fitting tree and their contrast or, if it is too low, each host alone and 0."""
    fit = fit_tree(np.nan_to_num(costs), tolerance=1 - 1 / least_contrast)
    members = fit.members()
    groups = [members[child] for child in fit.children()[-1]]
    if len(groups) < len(costs):
        apart = _apart(groups)
        contrast = float(np.quantile(costs[apart], _STRAYS) / np.nanquantile(costs[~apart], 1 - _STRAYS))
        if contrast >= least_contrast:
            return contrast, groups
    return 0, [[host] for host in range(len(costs))]


def _apart(groups: Sequence[list[int]]) -> Bools:
    label = np.empty(sum(map(len, groups)), np.intp)
    for number, group in enumerate(groups):
        label[group] = number
    return np.asarray(label[:, np.newaxis] != label)
