"""Which hosts are measured against which, and when."""

import itertools
import random

import numpy as np

from topomap.base.values import Bools

Round = list[tuple[int, int]]
"""Pairs of ranks, the lower first, with no rank in two."""

MOST_ROUNDS = 32
# Up to here, measuring every pair alone is quicker than finding out which pairs got in each other's way.
_FEW_HOSTS = 4
_NEIGHBOUR_STEPS = (1, 2, 3, 4)


def plan_rounds(hosts: int) -> list[Round]:
    """All pairs if that takes at most MOST_ROUNDS, and otherwise a sample that is the same on every rank."""
    if hosts <= _FEW_HOSTS:
        return [[pair] for pair in itertools.combinations(range(hosts), 2)]
    return _all_pairs(hosts) if hosts <= MOST_ROUNDS else _sample(hosts)


def further_rounds(groups: list[list[int]], measured: Bools, most: int) -> list[Round]:
    """Joins the groups of hosts between which no pair is `measured`: they may be parts of one switch."""
    label, unmet = np.empty(len(measured), np.intp), unmet_groups(groups, measured)
    for number, group in enumerate(groups):
        label[group] = number
    shuffler, rounds = np.random.default_rng(len(groups)), list[Round]()
    while unmet.any() and len(rounds) < most:
        order, pairs = shuffler.permutation(len(label)), []
        free, labels = np.ones(len(order), bool), label[order]
        for at in range(len(order)):
            if free[at] and (partners := free & unmet[labels[at], labels]).any():
                other = partners.argmax()
                free[[at, other]] = unmet[labels[[at, other]], labels[[other, at]]] = False
                pairs.append((int(min(order[[at, other]])), int(max(order[[at, other]]))))
        rounds.append(sorted(pairs))
    return rounds


def unmet_groups(groups: list[list[int]], measured: Bools) -> Bools:
    """For each two groups, whether no pair of their hosts is `measured`."""
    rows = np.array([measured[group].any(axis=0) for group in groups])
    unmet = ~np.array([rows[:, group].any(axis=1) for group in groups])
    np.fill_diagonal(unmet, False)
    return unmet


def partner_in(pairs: Round, rank: int) -> int | None:
    return next((low + high - rank for low, high in pairs if rank in (low, high)), None)


def _all_pairs(hosts: int) -> list[Round]:
    """A round-robin tournament: among an odd number, those meet whose sum is the round's, and one is left over."""
    odd = hosts - 1 + hosts % 2
    rounds = []
    for total in range(odd):
        opponents = [(host, (total - host) % odd) for host in range(odd)]
        left_over = [(host, odd) for host, other in opponents if host == other and odd < hosts]
        rounds.append([(host, other) for host, other in opponents if host < other] + left_over)
    return rounds


def _sample(hosts: int) -> list[Round]:
    """Near ranks tend to share a switch, which a random pair seldom does, so they are all measured."""
    rounds = [
        [(host, host + step) for host in range(hosts - step) if host // step % 2 == parity]
        for step in _NEIGHBOUR_STEPS
        for parity in (0, 1)
    ]
    seen = set(itertools.chain(*rounds))
    shuffler = random.Random(hosts)
    while len(rounds) < MOST_ROUNDS:
        order = shuffler.sample(range(hosts), hosts)
        fresh = {(min(pair), max(pair)) for pair in zip(order[::2], order[1::2], strict=False)} - seen
        seen |= fresh
        rounds.append(sorted(fresh))
    return rounds
