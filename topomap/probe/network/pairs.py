"""Which pairs of hosts are measured in which round, and their measurement over one rail."""

import itertools
import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from topomap.base.errors import Progress
from topomap.base.values import Bools
from topomap.machine.probed import MPI_ROUTE, Route
from topomap.probe.channel import DIRECTIONS
from topomap.probe.native import Samples, Unmeasurable, Unreachable
from topomap.probe.network.infer import PairMeasurements, held_back, infer_switches
from topomap.probe.network.rails import Rail
from topomap.probe.network.world import World

Round = list[tuple[int, int]]
"""Pairs of ranks, the lower first, with no rank in two."""

MOST_ROUNDS = 32
# Up to here, measuring every pair alone is quicker than finding out which pairs got in each other's way.
_FEW_HOSTS = 4
_NEIGHBOUR_STEPS = (1, 2, 3, 4)

_MOST_RETESTS = 16
# Each batch of further rounds joins parts of switches, which spares the next many pairs.
_FURTHER_BATCHES, _ROUNDS_PER_BATCH = 8, 12
_FAILED, _UNREACHABLE = 1, 2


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


@dataclass(frozen=True)
class Effort:
    """The number of latency samples at each of three moments, and the most streams in each direction."""

    latency_samples: int
    most_streams: int


@dataclass(frozen=True)
class _Result:
    """What one end saw. The phases are round trips, sending, round trips, receiving and round trips.

    The lower rank takes the samples. The higher one serves it, and has only its share of the CPU in each phase.
    """

    rank: int
    peer: int
    alone: bool
    first_message_s: float
    phases: list[Samples]

    @property
    def latency(self) -> Samples:
        return Samples.joined(self.phases[::2])

    def served_by(self, far: "_Result") -> "_Result":
        """A sample is undisturbed only as far as both ends were."""
        phases = [
            Samples(own.values, tuple(share * other.cpu_share[0] for share in own.cpu_share))
            for own, other in zip(self.phases, far.phases, strict=True)
        ]
        return replace(self, phases=phases)


def measure_route(
    world: World, rail: Rail, rounds: list[Round], effort: Effort, hosts: list[str], progress: Progress
) -> tuple[Route, list[float]]:
    """The route and the CPU share of each sample, which are empty but on the root. Unmeasurable is raised on all ranks.

    Disjoint pairs can still share an uplink, so the slowest of those that seem to have done so are repeated alone.
    """

    def run(chosen: list[Round], task: str) -> dict[tuple[int, int], _Result]:
        own = _run_rounds(world, rail, chosen, effort, hosts, lambda done: progress(task, done))
        ends = {(end.rank, end.peer): end for end in itertools.chain(*world.gather(own, list[_Result]))}
        return {(low, high): end.served_by(ends[high, low]) for (low, high), end in ends.items() if low < high}

    results = run(rounds, f"network, {rail.name}")
    for _ in range(_FURTHER_BATCHES if rail.name == MPI_ROUTE and world.size > MOST_ROUNDS else 0):
        if not (further := world.decide(lambda: _further(_route(rail, results), world.size), list[Round])):
            break
        results.update(run(further, f"network, {rail.name}, further pairs"))
    retests = world.decide(lambda: _retests(_route(rail, results), world.size), list[Round])
    results |= run(retests, f"network, {rail.name}, pairs alone")
    shares = [share for result in results.values() for phase in result.phases for share in phase.cpu_share]
    return _route(rail, results), shares


def _run_rounds(
    world: World, rail: Rail, rounds: list[Round], effort: Effort, hosts: list[str], tick: Callable[[float], None]
) -> list[_Result]:
    results = []
    for number, pairs in enumerate(rounds):
        tick(number / len(rounds))
        peer, failure, gravity = partner_in(pairs, world.rank), "", 0
        try:
            if peer is not None:
                results.append(_measure_pair(world.rank, peer, rail, effort, alone=len(pairs) == 1))
        except Unmeasurable as reason:
            failure = str(reason) and f"between {hosts[world.rank]} and {hosts[peer or 0]}, {reason}"
            gravity = _UNREACHABLE if isinstance(reason, Unreachable) else _FAILED
        if gravest := world.largest(gravity):
            failure = next(filter(None, world.gather(failure * (gravity == gravest), str)), "")
            raise (Unreachable if gravest == _UNREACHABLE else Unmeasurable)(failure)
    return results


def _measure_pair(rank: int, peer: int, rail: Rail, effort: Effort, *, alone: bool) -> _Result:
    with rail.connect(peer) as (channel, connecting_s):
        if peer < rank:
            shares = [channel.serve() for _ in range(2 * len(DIRECTIONS) + 1)]
            # The far end of an RDMA transfer has no part in it.
            served = [Samples((), (1.0 if rail.transport == "verbs" else share,)) for share in shares]
            return _Result(rank, peer, alone, 0.0, served)
        first_message_s = connecting_s + (0 if rail.transport == "mpi" and connecting_s else channel.round_trips(1))
        phases: list[Samples] = []

        def end_phase(samples: Samples) -> None:
            phases.append(samples)
            channel.dismiss()

        # Latency is sampled around the streams, so that one spell of other work cannot spoil all of it.
        end_phase(channel.latency_ns(effort.latency_samples))
        for direction in DIRECTIONS:
            end_phase(channel.bandwidth(direction, min(Samples.joined(phases[::2]).values), effort.most_streams))
            end_phase(channel.latency_ns(effort.latency_samples))
    return _Result(rank, peer, alone, first_message_s, phases)


def _route(rail: Rail, results: dict[tuple[int, int], _Result]) -> Route:
    """Each pair gives a row for either direction."""
    of_row = [result for result in results.values() for _ in DIRECTIONS]
    rates = [rate for result in results.values() for rate in result.phases[1::2]]
    streams = itertools.zip_longest(*(rate.values for rate in rates), fillvalue=np.nan)
    pairs = np.array(list(results), np.int32).reshape(-1, 2)
    return Route(
        rail.name,
        rail.transport,
        src=pairs.ravel(),
        dst=pairs[:, ::-1].ravel(),
        alone=np.array([result.alone for result in of_row], np.bool_),
        first_message_ns=np.array([result.first_message_s * 1e9 for result in of_row]),
        latency_samples_ns=np.array([result.latency.values for result in of_row]),
        bandwidth_samples_bytes_per_s=np.array(list(streams)).T,
        latency_cpu_share=np.array([statistics.fmean(result.latency.cpu_share) for result in of_row]),
        bandwidth_cpu_share=np.array([statistics.fmean(rate.cpu_share) for rate in rates]),
    )


def _further(route: Route, hosts: int) -> list[Round]:
    measured = PairMeasurements.of(route, hosts)
    return further_rounds(infer_switches(measured).groups(), measured.tried, _ROUNDS_PER_BATCH)


def _retests(route: Route, hosts: int) -> list[Round]:
    suspects = np.flatnonzero(held_back(route, hosts))
    slowest = suspects[np.argsort(route.bandwidth_bytes_per_s[suspects])]
    ends = zip(route.src[slowest].tolist(), route.dst[slowest].tolist(), strict=True)
    return [[pair] for pair in dict.fromkeys((min(pair), max(pair)) for pair in ends)][:_MOST_RETESTS]
