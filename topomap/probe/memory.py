"""Latency and bandwidth from each NUMA node's CPUs to the memory of each, and a size sweep that shows the caches."""

import dataclasses
import functools
from collections.abc import Sequence

from topomap.machine.node import Memory
from topomap.machine.probed import NodeProbe, SweepPoint
from topomap.machine.profile import MemoryPath
from topomap.probe import native
from topomap.probe.buffers import placed_buffer
from topomap.probe.context import ProbeContext, Stage
from topomap.probe.log import Log
from topomap.probe.native import Buffer, Samples, Unmeasurable, Windows

_BUDGET_S = 18
# Four times would do for a cache that evicts its oldest line; many keep part of a stream instead.
_CACHE_MULTIPLE, _QUICK_CACHE_MULTIPLE = 8, 4
_SMALLEST_SWEEP_POWER = 13
_LINK_BYTES_PER_S = 3e9
_MIB = 1 << 20
_DIRECTIONS = ("read", "write")


class MemoryMeter:
    METHOD = (
        "Latency is the time of a load in one random cycle through the cache lines of a buffer on huge pages. "
        "Bandwidth is that of the fastest kernel in a race, and counts only the bytes asked for, not those that a "
        "write fetches first. Buffers hold eight times the caches of the CPUs that use them, or four with --quick. "
        "Saturated rates add up one thread on each core of the domain; loaded ones are one thread's while the other "
        "cores read the same memory."
    )

    def __init__(self, context: ProbeContext, log: Log) -> None:
        self._context, self._log = context, log
        self._buffer = functools.partial(placed_buffer, context, log, huge=True)
        self._fastest: dict[tuple[str, bool], str] = {}
        domains = list(context.domains.values())
        self._measurements = len(context.memories) * sum(7 if len(cpus) > 1 else 3 for cpus in domains)
        self._windows = context.windows(self._measurements, _BUDGET_S)
        # One CPU and, if it has more, the largest domain. The first CPU of a domain takes most interrupts.
        largest = max(domains, key=len)
        self._crowds = [largest[-1:], largest] if len(largest) > 1 else [largest]
        self._chain_bytes = self._bytes_for([cpus[-1:] for cpus in domains])
        self._stream_bytes = self._bytes_for(domains)
        powers = range(_SMALLEST_SWEEP_POWER, (self._chain_bytes // 2).bit_length(), 4 if context.options.quick else 1)
        self._sweep_sizes = [1 << power for power in powers]

    def _bytes_for(self, teams: list[tuple[int, ...]]) -> int:
        multiple = _QUICK_CACHE_MULTIPLE if self._context.options.quick else _CACHE_MULTIPLE
        return -(-max(map(self._context.cache_bytes, teams)) // _MIB) * _MIB * multiple

    def schedule(self) -> list[Stage]:
        memories, kernels = len(self._context.memories), sum(map(len, map(native.kernels, _DIRECTIONS)))
        linked_bytes = memories * self._chain_bytes + sum(self._sweep_sizes)
        return [
            Stage.allocating(memories * (self._chain_bytes + self._stream_bytes) + self._stream_bytes),
            Stage("linking random cycles", 0, linked_bytes / _LINK_BYTES_PER_S),
            Stage.of("racing the kernels", len(self._crowds) * kernels, self._windows),
            Stage.of("sweeping sizes", 2 * len(self._sweep_sizes), self._windows),
            Stage.of(f"{len(self._context.domains)} × {memories} matrices", self._measurements, self._windows),
        ]

    def measure(self, probe: NodeProbe) -> NodeProbe:
        sweep = self._race_and_sweep()
        paths: list[MemoryPath] = []
        for memory in self._context.memories:
            try:
                paths += self._paths_to(memory)
            except Unmeasurable as reason:
                self._log.note(f"NUMA node {memory.os_index} was left out: {reason}")
        paths.sort(key=lambda path: (path.cpu_node, path.memory_node))
        return dataclasses.replace(probe.with_profile(memory=tuple(paths)), sweep=sweep)

    def _race_and_sweep(self) -> tuple[SweepPoint, ...]:
        """One thread and many can have different fastest kernels, so there is a race for each."""
        cpu = self._crowds[0][0]
        with self._buffer(self._context.home(cpu), self._stream_bytes) as buffer:
            for cpus in self._crowds:
                for direction in _DIRECTIONS:
                    self._fastest[direction, len(cpus) > 1] = self._race(direction, cpus, buffer)
            sizes = [size for size in self._sweep_sizes if size <= buffer.bytes]
            return tuple(self._sweep_point(cpu, buffer.head(size)) for size in sizes)

    def _paths_to(self, memory: Memory) -> list[MemoryPath]:
        """All latencies come first: the chase must not find lines that a stream has left in a cache."""
        domains = self._context.domains
        with self._buffer(memory, self._chain_bytes) as chain, self._buffer(memory, self._stream_bytes) as bulk:
            linker = self._context.cpus_near(memory)[0]
            native.link(linker, chain)
            native.pass_over(self._fastest["read", False], [linker], bulk.head(chain.bytes))
            where = {index: {"cpu_node": index, "memory_node": memory.os_index} for index in domains}
            latencies = {index: self._latencies(cpus, chain, bulk, where[index]) for index, cpus in domains.items()}
            return [
                MemoryPath(index, memory.os_index, **latencies[index], **self._rates(cpus, chain, bulk, where[index]))
                for index, cpus in domains.items()
            ]

    def _race(self, direction: str, cpus: Sequence[int], buffer: Buffer) -> str:
        """The kernels take turns in several heats, so that a change in the machine's pace favours none."""
        heat = Windows(min(self._windows.count, 5), self._windows.seconds)
        heats = (self._windows.count + 1) // (heat.count + 1)
        kernels = native.kernels(direction)
        results = [[native.stream(kernel, cpus, buffer, heat) for kernel in kernels] for _ in range(heats)]
        rates: dict[str, float] = {
            kernel: self._log.record("race_bytes_per_s", Samples.joined(samples), kernel=kernel, threads=len(cpus))
            for kernel, *samples in zip(kernels, *results, strict=True)
        }
        return max(rates, key=rates.__getitem__)

    def _sweep_point(self, cpu: int, buffer: Buffer) -> SweepPoint:
        native.link(cpu, buffer)
        latency = native.chase_ns(cpu, buffer, self._windows)
        # The winner of the race may load only part of each line, which says nothing of the first caches.
        rate = native.stream(native.kernels("read")[0], [cpu], buffer, self._windows)
        return SweepPoint(
            buffer.bytes,
            self._log.record("sweep_latency_ns", latency, cpu=cpu, size_bytes=buffer.bytes),
            self._log.record("sweep_read_bytes_per_s", rate, cpu=cpu, size_bytes=buffer.bytes),
        )

    def _latencies(self, cpus: Sequence[int], chain: Buffer, bulk: Buffer, where: dict[str, int]) -> dict[str, float]:
        *others, cpu = cpus
        samples = {"latency_ns": native.chase_ns(cpu, chain, self._windows)}
        if others:
            with native.load(self._fastest["read", True], others, bulk):
                samples["loaded_latency_ns"] = native.chase_ns(cpu, chain, self._windows)
        return {name: self._log.record(name, taken, **where) for name, taken in samples.items()}

    def _rates(self, cpus: Sequence[int], own: Buffer, bulk: Buffer, where: dict[str, int]) -> dict[str, float]:
        *others, cpu = cpus
        rates = {}

        def take(name: str, direction: str, team: Sequence[int], buffer: Buffer) -> None:
            kernel = self._fastest[direction, len(team) > 1]
            samples = native.stream(kernel, team, buffer, self._windows)
            rates[name] = self._log.record(name, samples, **where, kernel=kernel, threads=len(team))

        for direction in _DIRECTIONS:
            take(f"{direction}_bytes_per_s", direction, [cpu], own)
            if others:
                take(f"saturated_{direction}_bytes_per_s", direction, cpus, bulk)
        if others:
            with native.load(self._fastest["read", True], others, bulk):
                take("loaded_read_bytes_per_s", "read", [cpu], own)
        return rates
