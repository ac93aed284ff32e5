"""Latency and bandwidth between two CPUs, for a sample of each class of pair or for all pairs."""

import contextlib
import dataclasses
import itertools
import statistics

from topomap.base.units import counted
from topomap.machine.probed import CorePair, NodeProbe
from topomap.machine.profile import DOUBLE_COPY, Speed
from topomap.probe import native
from topomap.probe.buffers import placed_buffer
from topomap.probe.context import ProbeContext, Stage
from topomap.probe.log import Log
from topomap.probe.native import Windows

METHOD = (
    "Latency is half the round trip of a cache line that two threads write in turn, over 64 lines. Bandwidth is that "
    "of a 256 KiB message sent to and fro through a pair of shared buffers. A level has the median of its pairs."
)

_BUDGET_S = 4
_PAIRS_PER_LEVEL = 8
_MESSAGE_BYTES = 256 << 10
# All pairs of 192 cores are 18,336, and each result has its many neighbours to bear it out.
_ALL_PAIRS_WINDOWS = Windows(3, 0.0005)

Pair = tuple[int, int]


def sampled_pairs(context: ProbeContext, most: int) -> dict[str, list[Pair]]:
    """Up to `most` pairs of usable CPUs for each level at which any part, spread over the machine."""
    cpus = [cpu for core in context.cores for cpu in core]
    # A hybrid CPU has classes that only its first cores show, and others that only its last ones do.
    anchors = sorted({end for domain in context.domains.values() for end in (domain[0], domain[-1])})
    classes: dict[str, list[Pair]] = {}
    for cpu, other in sorted({(min(pair), max(pair)) for pair in itertools.product(anchors, cpus)}):
        if cpu != other:
            classes.setdefault(context.node.parting(cpu, other), []).append((cpu, other))
    return {
        level: [pairs[(2 * i + 1) * len(pairs) // (2 * count)] for i in range(count)]
        for level, pairs in classes.items()
        for count in [min(most, len(pairs))]
    }


def schedule(context: ProbeContext) -> list[Stage]:
    pairs = _pairs(context)
    return [Stage.of(f"{counted(len(pairs), 'pair')} of CPUs", 2 * len(pairs), _windows(context, len(pairs)))]


def measure(context: ProbeContext, log: Log, probe: NodeProbe) -> NodeProbe:
    pairs = _pairs(context)
    if not pairs:
        raise native.Unmeasurable("this job may use only one CPU")
    windows = _windows(context, len(pairs))
    homes = {cpu: context.home(cpu) for cpu in set(itertools.chain(*pairs))}
    measured = []
    with contextlib.ExitStack() as stack:
        buffers = {
            (home, side): stack.enter_context(placed_buffer(context, log, home, _MESSAGE_BYTES, huge=False))
            for home in set(homes.values())
            for side in (0, 1)
        }
        for cpu, other in pairs:
            ends = buffers[homes[cpu], 0], buffers[homes[other], 1]
            latency = native.handoff_ns(cpu, other, windows)
            rate = native.copy(DOUBLE_COPY, (cpu, other), ends, _MESSAGE_BYTES, windows, cold=False)
            latency_ns = log.record("latency_ns", latency, cpu=cpu, other=other)
            bytes_per_s = log.record("bandwidth_bytes_per_s", rate, cpu=cpu, other=other)
            measured.append(CorePair(cpu, other, context.node.parting(cpu, other), latency_ns, bytes_per_s))
    return dataclasses.replace(probe.with_profile(levels=_levels(measured)), core_pairs=tuple(measured))


def _pairs(context: ProbeContext) -> list[Pair]:
    if context.options.all_pairs:
        threads = [(core[0], core[1]) for core in context.cores if len(core) > 1]
        return [*itertools.combinations(sorted(core[0] for core in context.cores), 2), *threads]
    most = 1 if context.options.quick else _PAIRS_PER_LEVEL
    return list(itertools.chain(*sampled_pairs(context, most).values()))


def _windows(context: ProbeContext, pairs: int) -> Windows:
    windows = context.windows(2 * pairs, _BUDGET_S)
    return windows if pairs * windows.total_s <= _BUDGET_S else _ALL_PAIRS_WINDOWS


def _levels(pairs: list[CorePair]) -> dict[str, Speed]:
    return {
        level: Speed(
            statistics.median(pair.latency_ns for pair in pairs if pair.level == level),
            statistics.median(pair.bandwidth_bytes_per_s for pair in pairs if pair.level == level),
        )
        for level in dict.fromkeys(pair.level for pair in pairs)
    }
