"""The NUIOA matrix: each NIC and GPU against a buffer on each NUMA node."""

import contextlib
import functools
import itertools
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from ctypes import byref
from dataclasses import dataclass, field

from topomap.machine.node import Gpu, Memory
from topomap.machine.probed import NodeProbe
from topomap.machine.profile import DevicePath
from topomap.probe import native, tcp, verbs
from topomap.probe.buffers import placed_buffer
from topomap.probe.channel import DIRECTIONS, OVERSHOOT, TRANSFER_S, Channel, Direction, opened
from topomap.probe.context import ProbeContext, Stage
from topomap.probe.log import Log
from topomap.probe.native import Buffer, Samples, Unmeasurable
from topomap.system.nic import Nic

METHOD = (
    "A thread beside the buffer streams it to and from the device: by RDMA through the NIC to a buffer on the NIC's "
    "own NUMA node, by TCP to a peer, or by the CUDA driver to the GPU. Latency is half the quickest round trip, and a "
    "rate is that of the best stream. Under load, the cores beside the device read the buffer's NUMA node while it "
    "sends, and write to it while it receives. An inferred path has the device's nominal rate if it is near, and "
    "three quarters of that otherwise."
)

_BUDGET_S = 15
# Still hundreds of a device's round trips, and at 25 GB/s one pass over the buffer.
_SHORTEST_STREAM_S = 0.0025
_BUFFER_BYTES, _QUICK_BUFFER_BYTES = 64 << 20, 4 << 20
_LOAD_CACHE_MULTIPLE = 2
_LATENCY_SAMPLES = 15
_MOST_STREAMS, _QUICK_STREAMS = 5, 1

# Published losses to a far buffer run from none to 42%, and a hop adds 40 to 170 ns.
_FAR_RATE, _FAR_LATENCY_NS = 0.75, 100
_ETHERNET_LATENCY_NS, _FABRIC_LATENCY_NS, _GPU_LATENCY_NS = 20_000, 1_500, 5_000
_ETHERNET_BYTES_PER_S, _FABRIC_BYTES_PER_S, _GPU_BYTES_PER_S = 1.25e9, 12.5e9, 25e9

Device = Nic | Gpu


@dataclass(frozen=True, eq=False)
class _Way:
    """How to move a buffer through a device, in streams of `stream_s`. `open` may raise Unmeasurable on leaving too."""

    device: Device
    transport: str
    stream_s: float
    open: Callable[[Buffer], contextlib.AbstractContextManager[Channel]]


@dataclass
class _Results:
    """By the device's name: a path to each NUMA node, or the reason why there is none."""

    paths: dict[str, list[DevicePath]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


def schedule(context: ProbeContext) -> list[Stage]:
    direct, peers, memories = _direct_count(context), len(context.options.peers), len(context.memories)
    streams_s = memories * _streams_per_cell(context) * (direct * _direct_stream_s(context) + peers * TRANSFER_S)
    cells = (direct + peers) * memories
    return [
        Stage.allocating(_prepared_bytes(context)),
        Stage(f"{direct + peers} × {memories} matrices", cells * (_rates_per_cell(context) + 1), streams_s),
    ]


def measure(context: ProbeContext, log: Log, probe: NodeProbe) -> NodeProbe:
    paths: dict[str, list[DevicePath]] = {}
    for peer in context.options.peers:
        paths |= _measure_through_peer(context, log, peer)
    direct = _measure_directly(context, log)
    paths |= direct.paths
    for device in _devices(context):
        if device.name not in paths:
            paths[device.name] = _inferred(context, device)
            outcome = "inferred from the topology" if paths[device.name] else "left out, as its place is unknown"
            log.note(f"{device.name} is {outcome}: {direct.failures[device.name]}")
    return probe.with_profile(devices=tuple(path for name in sorted(paths) for path in paths[name]))


def _devices(context: ProbeContext) -> list[Device]:
    return [*(nic for nic in context.node.nics if nic.active), *context.node.gpus]


def _direct_count(context: ProbeContext) -> int:
    return sum(
        device.vendor == "nvidia" if isinstance(device, Gpu) else verbs.speaks_verbs(device)
        for device in _devices(context)
    )


def _rates_per_cell(context: ProbeContext) -> int:
    return 4 if max(map(len, context.domains.values())) > 1 else 2


def _streams_per_cell(context: ProbeContext) -> float:
    """Two streams agree on an idle node, growing to full length takes about one more, and each overshoots a little."""
    return _rates_per_cell(context) * (min(_most_streams(context), 2) + 1) * OVERSHOOT


def _prepared_bytes(context: ProbeContext) -> int:
    """Each pass over the NUMA nodes makes two buffers on each, and each cell pins or checks about two more."""
    direct, peers, size_bytes = _direct_count(context), len(context.options.peers), _buffer_bytes(context)
    passes = bool(direct) + peers
    return len(context.memories) * (passes * (size_bytes + _load_bytes(context)) + direct * 2 * size_bytes)


def _direct_stream_s(context: ProbeContext) -> float:
    """A large node has shorter streams, to fit the budget. RDMA and a GPU, unlike TCP, are at full rate at once."""
    streams = max(_direct_count(context), 1) * len(context.memories) * _streams_per_cell(context)
    fitting_s = (_BUDGET_S - Stage.allocating(_prepared_bytes(context)).seconds) / streams
    return min(max(fitting_s, _SHORTEST_STREAM_S), TRANSFER_S)


def _measure_directly(context: ProbeContext, log: Log) -> _Results:
    results, ways = _Results(), []
    with contextlib.ExitStack() as stack:
        for device in _devices(context):
            try:
                ways.append(_direct_way(context, log, device, stack))
            except Unmeasurable as reason:
                results.failures[device.name] = str(reason)
        _measure_ways(context, log, ways, results)
    for nic in context.node.nics:
        if nic.name in results.paths and verbs.loops_back_in_software(nic):
            del results.paths[nic.name]
            results.failures[nic.name] = "RDMA works, but in software, and its loopback never reaches the NIC"
    return results


def _direct_way(context: ProbeContext, log: Log, device: Device, stack: contextlib.ExitStack) -> _Way:
    stream_s = _direct_stream_s(context)
    if isinstance(device, Gpu):
        if device.vendor != "nvidia":
            raise Unmeasurable("only NVIDIA GPUs can be measured")
        return _Way(device, "cuda", stream_s, lambda buffer: opened("cuda", device.pci.encode(), byref(buffer)))
    if not verbs.speaks_verbs(device):
        raise Unmeasurable("measuring it needs a --peer that is reached through it")
    size_bytes, home = verbs.lockable_bytes(_buffer_bytes(context)), context.home(_beside(context, device)[0])
    other = stack.enter_context(placed_buffer(context, log, home, size_bytes, huge=False))
    return _Way(device, "verbs", stream_s, lambda buffer: verbs.loopback(device, buffer.head(size_bytes), other))


def _measure_through_peer(context: ProbeContext, log: Log, peer: str) -> dict[str, list[DevicePath]]:
    results = _Results()
    with tcp.connection_to_server(peer) as connection, tcp.tcp_channel(connection, Buffer()) as control:
        if nic := _nic_of(context, connection):
            way = _Way(nic, "tcp", TRANSFER_S, functools.partial(tcp.checked_channel, connection, nic.interface))
            _measure_ways(context, log, [way], results)
        else:
            results.failures[peer] = "traffic to it passes through none of this host's NICs"
        with contextlib.suppress(Unmeasurable):
            control.dismiss()
    for reason in results.failures.values():
        log.note(f"the peer {peer} measured nothing: {reason}")
    return results.paths


def _nic_of(context: ProbeContext, connection: socket.socket) -> Nic | None:
    own, far = connection.getsockname()[0], connection.getpeername()[0]
    addresses = tcp.interface_addresses()
    nics = (nic for nic in context.node.nics if addresses.get(nic.interface) == own)
    return None if far in addresses.values() else next(nics, None)


def _measure_ways(context: ProbeContext, log: Log, ways: Sequence[_Way], results: _Results) -> None:
    """All devices share the buffers of each NUMA node, which take longer to make than a device takes to measure."""
    paths: dict[_Way, list[DevicePath]] = {way: [] for way in ways}

    def give_up(way: _Way, reason: Unmeasurable) -> None:
        results.failures[way.device.name] = str(reason)
        del paths[way]

    try:
        for memory in itertools.takewhile(lambda _: paths, context.memories):
            with (
                placed_buffer(context, log, memory, _buffer_bytes(context), huge=False) as buffer,
                placed_buffer(context, log, memory, _load_bytes(context), huge=True) as bulk,
            ):
                for way in list(paths):
                    try:
                        paths[way].append(_path(context, log, way, memory, buffer, bulk))
                    except Unmeasurable as reason:
                        give_up(way, reason)
    except Unmeasurable as reason:
        for way in list(paths):
            give_up(way, reason)
    results.paths |= {way.device.name: own for way, own in paths.items()}


def _path(context: ProbeContext, log: Log, way: _Way, memory: Memory, buffer: Buffer, bulk: Buffer) -> DevicePath:
    device, cpu = way.device, context.cpus_near(memory)[-1]
    loaders = tuple(other for other in _beside(context, device) if other != cpu)
    with _pinned(cpu), way.open(buffer) as channel:
        latency = channel.latency_ns(_LATENCY_SAMPLES)
        least_ns = min(latency.values)

        def streams(direction: Direction) -> Samples:
            return channel.bandwidth(direction, least_ns, _most_streams(context), way.stream_s)

        samples = {f"{direction}_bytes_per_s": streams(direction) for direction in DIRECTIONS}
        if loaders:
            for direction, access in zip(DIRECTIONS, ("read", "write"), strict=True):
                with native.load(native.kernels(access)[0], loaders, bulk):
                    samples[f"loaded_{direction}_bytes_per_s"] = streams(direction)
    for name, taken in {"latency_ns": latency, **samples}.items():
        log.record(name, taken, device=device.name, memory_node=memory.os_index, transport=way.transport)
    # The best and not the typical sample, since other work at the far end cannot be seen from here.
    rates = {name: max(taken.values) for name, taken in samples.items()}
    return DevicePath(device.name, memory.os_index, least_ns, inferred=False, **rates)


def _inferred(context: ProbeContext, device: Device) -> list[DevicePath]:
    if isinstance(device, Gpu):
        latency_ns, rate = _GPU_LATENCY_NS, _GPU_BYTES_PER_S
    elif device.fabric == "ethernet":
        latency_ns, rate = _ETHERNET_LATENCY_NS, device.rate_bytes_per_s or _ETHERNET_BYTES_PER_S
    else:
        latency_ns, rate = _FABRIC_LATENCY_NS, device.rate_bytes_per_s or _FABRIC_BYTES_PER_S

    def path(memory: Memory) -> DevicePath:
        far = set(memory.near_cpus).isdisjoint(device.near_cpus)
        reduced = rate * (_FAR_RATE if far else 1)
        return DevicePath(device.name, memory.os_index, latency_ns + far * _FAR_LATENCY_NS, reduced, reduced, True)

    return [path(memory) for memory in context.memories] if device.near_cpus else []


def _beside(context: ProbeContext, device: Device) -> tuple[int, ...]:
    """The domain that has most CPUs near the device."""
    return max(context.domains.values(), key=lambda cpus: len(set(cpus) & set(device.near_cpus)))


def _buffer_bytes(context: ProbeContext) -> int:
    return _QUICK_BUFFER_BYTES if context.options.quick else _BUFFER_BYTES


def _load_bytes(context: ProbeContext) -> int:
    return _LOAD_CACHE_MULTIPLE * max(map(context.cache_bytes, context.domains.values()))


def _most_streams(context: ProbeContext) -> int:
    return _QUICK_STREAMS if context.options.quick else _MOST_STREAMS


@contextlib.contextmanager
def _pinned(cpu: int) -> Iterator[None]:
    """The kernel puts a socket's buffers on the NUMA node of the thread that fills them."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
