"""Messages between two CPUs: their latency and bandwidth, and the ways in which an MPI copies a large one."""

import contextlib
import dataclasses
import itertools

from topomap.base.units import counted
from topomap.machine.probe_folder import median_speeds
from topomap.machine.probed import CorePair, NodeProbe
from topomap.machine.profile import COPY_METHODS, DOUBLE_COPY, CopyCurve, Speed
from topomap.probe import native
from topomap.probe.buffers import placed_buffer
from topomap.probe.context import ProbeContext, Stage
from topomap.probe.log import Log
from topomap.probe.native import Unmeasurable, Windows

_BUDGET_S = 4
_PAIRS_PER_LEVEL = 8
_MESSAGE_BYTES = 256 << 10
# All pairs of 192 cores are 18,336, and each result has its many neighbours to bear it out.
_ALL_PAIRS_WINDOWS = Windows(3, 0.0005)

_COPY_BUDGET_PER_LEVEL_S = 2
_COPY_SIZES_BYTES = tuple(1 << power for power in range(12, 23))
_CACHE_MULTIPLE = 2
# Ordinary pages take about this many times longer to make and check than huge ones.
_SMALL_PAGE_COST = 2
_NO_PAIR = "this job may use only one CPU"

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


class CoreMeter:
    """Measures a sample of each class of pair, or all pairs."""

    METHOD = (
        "Latency is half the round trip of a cache line that two threads write in turn, over 64 lines. Bandwidth is "
        "that of a 256 KiB message sent to and fro through a pair of shared buffers. A level has the median of its "
        "pairs."
    )

    def __init__(self, context: ProbeContext, log: Log) -> None:
        self._context, self._log = context, log
        if context.options.all_pairs:
            threads = [(core[0], core[1]) for core in context.cores if len(core) > 1]
            self._pairs = [*itertools.combinations(sorted(core[0] for core in context.cores), 2), *threads]
        else:
            most = 1 if context.options.quick else _PAIRS_PER_LEVEL
            self._pairs = list(itertools.chain(*sampled_pairs(context, most).values()))
        windows = context.windows(2 * len(self._pairs), _BUDGET_S)
        self._windows = windows if len(self._pairs) * windows.total_s <= _BUDGET_S else _ALL_PAIRS_WINDOWS

    def schedule(self) -> list[Stage]:
        return [Stage.of(f"{counted(len(self._pairs), 'pair')} of CPUs", 2 * len(self._pairs), self._windows)]

    def measure(self, probe: NodeProbe) -> NodeProbe:
        context, log = self._context, self._log
        if not self._pairs:
            raise Unmeasurable(_NO_PAIR)
        homes = {cpu: context.home(cpu) for cpu in set(itertools.chain(*self._pairs))}
        measured = []
        with contextlib.ExitStack() as stack:
            buffers = {
                (home, side): stack.enter_context(placed_buffer(context, log, home, _MESSAGE_BYTES, huge=False))
                for home in set(homes.values())
                for side in (0, 1)
            }
            for cpu, other in self._pairs:
                ends = buffers[homes[cpu], 0], buffers[homes[other], 1]
                latency = native.handoff_ns(cpu, other, self._windows)
                rate = native.copy(DOUBLE_COPY, (cpu, other), ends, _MESSAGE_BYTES, self._windows, cold=False)
                latency_ns = log.record("latency_ns", latency, cpu=cpu, other=other)
                bytes_per_s = log.record("bandwidth_bytes_per_s", rate, cpu=cpu, other=other)
                measured.append(CorePair(cpu, other, context.node.parting(cpu, other), latency_ns, bytes_per_s))
        levels = median_speeds((pair.level, Speed(pair.latency_ns, pair.bandwidth_bytes_per_s)) for pair in measured)
        return dataclasses.replace(probe.with_profile(levels=levels), core_pairs=tuple(measured))


class CopyMeter:
    """Measures each copy method by size, on one pair of each class."""

    METHOD = (
        "Two threads send a message to and fro, each from a buffer in its own memory: through a pair of 64 KiB shared "
        "buffers, by process_vm_readv, or by vmsplice into a pipe. Hot messages reuse one place; cold ones move "
        "through buffers that together hold four times the caches. The methods take turns at each size."
    )

    def __init__(self, context: ProbeContext, log: Log) -> None:
        self._context, self._log = context, log
        self._pairs = {level: pairs[0] for level, pairs in sampled_pairs(context, 1).items()}
        self._sizes = _COPY_SIZES_BYTES[:: 4 if context.options.quick else 1]
        self._measurements = len(self._pairs) * len(COPY_METHODS) * len(self._sizes) * 2
        self._windows = context.windows(self._measurements, _COPY_BUDGET_PER_LEVEL_S * len(self._pairs))

    def schedule(self) -> list[Stage]:
        pool_bytes = sum(self._pool_bytes(cpu) for pair in self._pairs.values() for cpu in pair)
        title = f"{len(self._sizes)} sizes, hot and cold, at {counted(len(self._pairs), 'level')}"
        return [Stage.allocating(_SMALL_PAGE_COST * pool_bytes), Stage.of(title, self._measurements, self._windows)]

    def measure(self, probe: NodeProbe) -> NodeProbe:
        if not self._pairs:
            raise Unmeasurable(_NO_PAIR)
        forbidden = {method: reason for method in COPY_METHODS if (reason := native.copy_refusal(method))}
        for method, reason in forbidden.items():
            self._log.note(f"this system forbids the copy method {method} ({reason})")
        methods = [method for method in COPY_METHODS if method not in forbidden]
        curves = [curve for level, pair in self._pairs.items() for curve in self._curves(level, pair, methods)]
        return probe.with_profile(copies=tuple(curves), forbidden_copies=forbidden)

    def _curves(self, level: str, pair: Pair, methods: list[str]) -> list[CopyCurve]:
        context, log = self._context, self._log
        near, far = (placed_buffer(context, log, context.home(cpu), self._pool_bytes(cpu), huge=False) for cpu in pair)
        rates: dict[tuple[str, bool], list[float]] = {}
        with near as mine, far as theirs:
            for cold, size, method in itertools.product((False, True), self._sizes, methods):
                samples = native.copy(method, pair, (mine, theirs), size, self._windows, cold=cold)
                where = {"method": method, "level": level, "buffers": "cold" if cold else "hot"}
                rate = log.record("bytes_per_s", samples, **where, size_bytes=size, cpu=pair[0], other=pair[1])
                rates.setdefault((method, cold), []).append(rate)
        return [CopyCurve(method, level, cold, self._sizes, tuple(curve)) for (method, cold), curve in rates.items()]

    def _pool_bytes(self, cpu: int) -> int:
        largest = _COPY_SIZES_BYTES[-1]
        return (_CACHE_MULTIPLE * self._context.cache_bytes((cpu,)) // largest + 1) * largest
