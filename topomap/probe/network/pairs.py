"""Measures pairs of hosts over one rail."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from topomap.base.errors import Progress
from topomap.machine.probed import Route
from topomap.probe.channel import DIRECTIONS
from topomap.probe.native import Samples, Unmeasurable
from topomap.probe.network.infer import held_back
from topomap.probe.network.rails import Rail
from topomap.probe.network.rounds import Round, partner_in
from topomap.probe.network.world import World

_MOST_RETESTS = 16


@dataclass(frozen=True)
class Effort:
    """The number of latency samples at each of three moments, and the most streams in each direction."""

    latency_samples: int
    most_streams: int


@dataclass(frozen=True)
class _Result:
    """Taken by the lower rank."""

    low: int
    high: int
    alone: bool
    first_message_s: float
    latency: Samples
    send: Samples
    receive: Samples


def measure_route(
    world: World, rail: Rail, rounds: list[Round], effort: Effort, hosts: list[str], progress: Progress
) -> tuple[Route, list[float]]:
    """The route and the CPU share of each sample, which are empty but on the root. Unmeasurable is raised on all ranks.

    Disjoint pairs can still share an uplink, so the slowest of those that seem to have done so are repeated alone.
    """

    def run(chosen: list[Round], task: str) -> dict[tuple[int, int], _Result]:
        own = _run_rounds(world, rail, chosen, effort, hosts, lambda done: progress(task, done))
        return {(result.low, result.high): result for results in world.gather(own, list[_Result]) for result in results}

    results = run(rounds, f"network, {rail.name}")
    retests = world.decide(lambda: _retests(_route(rail, results), world.size), list[Round])
    results |= run(retests, f"network, {rail.name}, pairs alone")
    taken = [samples for result in results.values() for samples in (result.latency, result.send, result.receive)]
    return _route(rail, results), [share for samples in taken for share in samples.cpu_share]


def _run_rounds(
    world: World, rail: Rail, rounds: list[Round], effort: Effort, hosts: list[str], tick: Callable[[float], None]
) -> list[_Result]:
    results = []
    for number, pairs in enumerate(rounds):
        tick(number / len(rounds))
        peer, failure = partner_in(pairs, world.rank), None
        try:
            if peer is not None and (result := _measure_pair(world.rank, peer, rail, effort, alone=len(pairs) == 1)):
                results.append(result)
        except Unmeasurable as reason:
            failure = str(reason) and f"between {hosts[world.rank]} and {hosts[peer or 0]}, {reason}"
        if world.largest(failure is not None):
            raise Unmeasurable(next(filter(None, world.gather(failure or "", str)), ""))
    return results


def _measure_pair(rank: int, peer: int, rail: Rail, effort: Effort, *, alone: bool) -> _Result | None:
    with rail.connect(peer) as (channel, connecting_s):
        if peer < rank:
            channel.serve()
            return None
        first_message_s = connecting_s + (channel.round_trips(1) if rail.transport != "mpi" else 0)
        # Latency is sampled around the streams, so that one spell of other work cannot spoil all of it.
        latencies, streams = [channel.latency_ns(effort.latency_samples)], []
        for direction in DIRECTIONS:
            streams.append(channel.bandwidth(direction, min(Samples.joined(latencies).values), effort.most_streams))
            latencies.append(channel.latency_ns(effort.latency_samples))
        channel.dismiss()
    return _Result(rank, peer, alone, first_message_s, Samples.joined(latencies), *streams)


def _route(rail: Rail, results: dict[tuple[int, int], _Result]) -> Route:
    """Each pair gives a row for either direction."""
    rows = [row for r in results.values() for row in ((r.low, r.high, r.send, r), (r.high, r.low, r.receive, r))]
    streams = np.full((len(rows), max((len(rate.values) for _, _, rate, _ in rows), default=0)), np.nan)
    for padded, (_, _, rate, _) in zip(streams, rows, strict=True):
        padded[: len(rate.values)] = rate.values
    return Route(
        rail.name,
        rail.transport,
        src=np.array([src for src, _, _, _ in rows], np.int32),
        dst=np.array([dst for _, dst, _, _ in rows], np.int32),
        alone=np.array([result.alone for *_, result in rows], np.bool_),
        first_message_ns=np.array([result.first_message_s * 1e9 for *_, result in rows]),
        latency_samples_ns=np.array([result.latency.values for *_, result in rows]),
        bandwidth_samples_bytes_per_s=streams,
    )


def _retests(route: Route, hosts: int) -> list[Round]:
    suspects = np.flatnonzero(held_back(route, hosts))
    slowest = suspects[np.argsort(route.bandwidth_bytes_per_s[suspects])]
    ends = zip(route.src[slowest].tolist(), route.dst[slowest].tolist(), strict=True)
    return [[pair] for pair in dict.fromkeys((min(pair), max(pair)) for pair in ends)][:_MOST_RETESTS]
