"""The ways in which an MPI moves a large message inside a node, by size and by class of pair."""

import itertools

from topomap.base.units import counted
from topomap.machine.probed import NodeProbe
from topomap.machine.profile import COPY_METHODS, CopyCurve
from topomap.probe import native
from topomap.probe.buffers import placed_buffer
from topomap.probe.context import ProbeContext, Stage
from topomap.probe.cores import Pair, sampled_pairs
from topomap.probe.log import Log
from topomap.probe.native import Unmeasurable, Windows

METHOD = (
    "Two threads send a message to and fro, each from a buffer in its own memory: through a pair of 64 KiB shared "
    "buffers, by process_vm_readv, or by vmsplice into a pipe. Hot messages reuse one place; cold ones move through "
    "buffers that together hold four times the caches. The methods take turns at each size."
)

_BUDGET_PER_LEVEL_S = 2
_SIZES_BYTES = tuple(1 << power for power in range(12, 23))
_CACHE_MULTIPLE = 2
# Ordinary pages take about this many times longer to make and check than huge ones.
_SMALL_PAGE_COST = 2


def schedule(context: ProbeContext) -> list[Stage]:
    pairs = _pairs(context)
    pool_bytes = sum(_pool_bytes(context, cpu) for pair in pairs.values() for cpu in pair)
    title = f"{len(_sizes(context))} sizes, hot and cold, at {counted(len(pairs), 'level')}"
    return [Stage.allocating(_SMALL_PAGE_COST * pool_bytes), Stage.of(title, _measurements(context), _windows(context))]


def measure(context: ProbeContext, log: Log, probe: NodeProbe) -> NodeProbe:
    pairs = _pairs(context)
    if not pairs:
        raise Unmeasurable("this job may use only one CPU")
    forbidden = {method: reason for method in COPY_METHODS if (reason := native.copy_refusal(method))}
    for method, reason in forbidden.items():
        log.note(f"this system forbids the copy method {method} ({reason})")
    methods = [method for method in COPY_METHODS if method not in forbidden]
    curves = [curve for level, pair in pairs.items() for curve in _curves(context, log, level, pair, methods)]
    return probe.with_profile(copies=tuple(curves), forbidden_copies=forbidden)


def _curves(context: ProbeContext, log: Log, level: str, pair: Pair, methods: list[str]) -> list[CopyCurve]:
    windows, sizes = _windows(context), _sizes(context)
    near, far = (placed_buffer(context, log, context.home(cpu), _pool_bytes(context, cpu), huge=False) for cpu in pair)
    rates: dict[tuple[str, bool], list[float]] = {}
    with near as mine, far as theirs:
        for cold, size, method in itertools.product((False, True), sizes, methods):
            samples = native.copy(method, pair, (mine, theirs), size, windows, cold=cold)
            where = {"method": method, "level": level, "buffers": "cold" if cold else "hot"}
            rate = log.record("bytes_per_s", samples, **where, size_bytes=size, cpu=pair[0], other=pair[1])
            rates.setdefault((method, cold), []).append(rate)
    return [CopyCurve(method, level, cold, sizes, tuple(curve)) for (method, cold), curve in rates.items()]


def _pairs(context: ProbeContext) -> dict[str, Pair]:
    return {level: pairs[0] for level, pairs in sampled_pairs(context, 1).items()}


def _sizes(context: ProbeContext) -> tuple[int, ...]:
    return _SIZES_BYTES[:: 4 if context.options.quick else 1]


def _pool_bytes(context: ProbeContext, cpu: int) -> int:
    largest = _SIZES_BYTES[-1]
    return (_CACHE_MULTIPLE * context.cache_bytes((cpu,)) // largest + 1) * largest


def _measurements(context: ProbeContext) -> int:
    return len(_pairs(context)) * len(COPY_METHODS) * len(_sizes(context)) * 2


def _windows(context: ProbeContext) -> Windows:
    return context.windows(_measurements(context), _BUDGET_PER_LEVEL_S * len(_pairs(context)))
