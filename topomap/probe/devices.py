"""The NUIOA matrix: each network card and GPU against a buffer on each NUMA node."""

import contextlib
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from ctypes import byref
from dataclasses import dataclass

from topomap.machine.node import Gpu, Memory, Nic
from topomap.machine.probed import NodeProbe
from topomap.machine.profile import DevicePath
from topomap.probe import native, tcp, verbs
from topomap.probe.buffers import placed_buffer
from topomap.probe.channel import DIRECTIONS, TRANSFER_S, Channel, opened
from topomap.probe.log import Log
from topomap.probe.native import Buffer, Unmeasurable
from topomap.probe.setting import Setting, Stage

METHOD = (
    "A thread beside the buffer streams it to and from the device: by RDMA through the card to a buffer on the card's "
    "own node, by TCP to a peer, or by the CUDA driver to the GPU. Latency is half the quickest round trip, and a rate "
    "is that of the best stream. Under load, the cores beside the device read the buffer's node while it sends, and "
    "write that node while it receives. An inferred path has the device's nominal rate if it is near, and three "
    "quarters of that otherwise."
)

_BUFFER_BYTES, _QUICK_BUFFER_BYTES = 64 << 20, 4 << 20
_LOAD_CACHE_MULTIPLE = 2
_LATENCY_SAMPLES = 15
_MOST_STREAMS, _QUICK_STREAMS = 5, 1

# Published losses to a far buffer run from none to 42%, and a hop adds 40 to 170 ns.
_FAR_RATE, _FAR_LATENCY_NS = 0.75, 100
_ETHERNET_LATENCY_NS, _FABRIC_LATENCY_NS, _GPU_LATENCY_NS = 20_000, 1_500, 5_000
_ETHERNET_BYTES_PER_S, _FABRIC_BYTES_PER_S, _GPU_BYTES_PER_S = 1.25e9, 12.5e9, 25e9

Device = Nic | Gpu


@dataclass(frozen=True)
class _Way:
    """How to move a buffer through a device. `open` may raise Unmeasurable on leaving too."""

    transport: str
    open: Callable[[Buffer], contextlib.AbstractContextManager[Channel]]


def schedule(setting: Setting) -> list[Stage]:
    direct = sum(
        device.vendor == "nvidia" if isinstance(device, Gpu) else verbs.speaks_verbs(device)
        for device in _devices(setting)
    )
    devices = direct + len(setting.options.peers)
    cells = devices * len(setting.memories)
    transfers = 4 if max(map(len, setting.domains.values())) > 1 else 2
    # Two streams agree on an idle node, and growing to full length takes about as long as one more.
    seconds = cells * transfers * (min(_most_streams(setting), 2) + 1) * 1.25 * TRANSFER_S
    load_bytes = _load_bytes(setting, max(setting.domains.values(), key=len))
    return [
        Stage.allocating(cells * (2 * _buffer_bytes(setting) + load_bytes)),
        Stage(f"{devices} × {len(setting.memories)} matrices", cells * (transfers + 1), seconds),
    ]


def measure(setting: Setting, log: Log, probe: NodeProbe) -> NodeProbe:
    paths: dict[str, list[DevicePath]] = {}
    for peer in setting.options.peers:
        paths |= _measure_through_peer(setting, log, peer)
    for device in _devices(setting):
        try:
            paths[device.name] = _measure_directly(setting, log, device)
        except Unmeasurable as reason:
            if device.name not in paths:
                paths[device.name] = _inferred(setting, device)
                outcome = "inferred from the topology" if paths[device.name] else "left out, as its place is unknown"
                log.note(f"{device.name} is {outcome}: {reason}")
    return probe.with_profile(devices=tuple(path for name in sorted(paths) for path in paths[name]))


def _devices(setting: Setting) -> list[Device]:
    return [*(nic for nic in setting.node.nics if nic.active), *setting.node.gpus]


def _measure_directly(setting: Setting, log: Log, device: Device) -> list[DevicePath]:
    if isinstance(device, Gpu):
        if device.vendor != "nvidia":
            raise Unmeasurable("only NVIDIA GPUs can be measured")
        pci = device.pci.encode()
        return _paths(setting, log, device, _Way("cuda", lambda buffer: opened("cuda", pci, byref(buffer))))
    if not verbs.speaks_verbs(device):
        raise Unmeasurable("measuring it needs a --peer that is reached through it")
    size_bytes = verbs.lockable_bytes(_buffer_bytes(setting))
    with placed_buffer(setting, log, setting.home(_beside(setting, device)[0]), size_bytes, huge=False) as other:
        way = _Way("verbs", lambda buffer: verbs.loopback(device, buffer.head(size_bytes), other))
        paths = _paths(setting, log, device, way)
    if verbs.is_software(device):
        raise Unmeasurable(f"RDMA works, but in software, and its loopback never reaches {device.interface}")
    return paths


def _measure_through_peer(setting: Setting, log: Log, peer: str) -> dict[str, list[DevicePath]]:
    with tcp.connection_to_server(peer) as connection, tcp.tcp_channel(connection, Buffer()) as control:
        try:
            nic = _card_of(setting, connection)

            @contextlib.contextmanager
            def open_checked(buffer: Buffer) -> Iterator[Channel]:
                before = tcp.sent_bytes(nic.interface)
                with tcp.tcp_channel(connection, buffer) as channel:
                    yield channel
                tcp.require_carried(nic.interface, before, channel.sent_bytes)

            return {nic.name: _paths(setting, log, nic, _Way("tcp", open_checked))}
        except Unmeasurable as reason:
            log.note(f"the peer {peer} measured nothing: {reason}")
            return {}
        finally:
            with contextlib.suppress(Unmeasurable):
                control.dismiss()


def _card_of(setting: Setting, connection: socket.socket) -> Nic:
    own, far = connection.getsockname()[0], connection.getpeername()[0]
    addresses = tcp.interface_addresses()
    for nic in setting.node.nics:
        if addresses.get(nic.interface) == own and far not in addresses.values():
            return nic
    raise Unmeasurable("traffic to it passes through none of this host's cards")


def _paths(setting: Setting, log: Log, device: Device, way: _Way) -> list[DevicePath]:
    return [_path(setting, log, device, way, memory) for memory in setting.memories]


def _path(setting: Setting, log: Log, device: Device, way: _Way, memory: Memory) -> DevicePath:
    cpu = setting.cpus_near(memory)[-1]
    loaders = tuple(other for other in _beside(setting, device) if other != cpu)
    count = _most_streams(setting)
    with (
        _pinned(cpu),
        placed_buffer(setting, log, memory, _buffer_bytes(setting), huge=False) as buffer,
        way.open(buffer) as channel,
    ):
        latency = channel.latency_ns(_LATENCY_SAMPLES)
        least_ns = min(latency.values)
        samples = {
            f"{direction}_bytes_per_s": channel.bandwidth(direction, least_ns, count) for direction in DIRECTIONS
        }
        if loaders:
            with placed_buffer(setting, log, memory, _load_bytes(setting, loaders), huge=True) as bulk:
                for direction, access in zip(DIRECTIONS, ("read", "write"), strict=True):
                    with native.load(native.kernels(access)[0], loaders, bulk):
                        samples[f"loaded_{direction}_bytes_per_s"] = channel.bandwidth(direction, least_ns, count)
    for name, taken in {"latency_ns": latency, **samples}.items():
        log.record(name, taken, device=device.name, memory_node=memory.os_index, transport=way.transport)
    # The best and not the typical sample, since other work at the far end cannot be seen from here.
    rates = {name: max(taken.values) for name, taken in samples.items()}
    return DevicePath(device.name, memory.os_index, least_ns, inferred=False, **rates)


def _inferred(setting: Setting, device: Device) -> list[DevicePath]:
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

    return [path(memory) for memory in setting.memories] if device.near_cpus else []


def _beside(setting: Setting, device: Device) -> tuple[int, ...]:
    """The domain that has most CPUs near the device."""
    return max(setting.domains.values(), key=lambda cpus: len(set(cpus) & set(device.near_cpus)))


def _buffer_bytes(setting: Setting) -> int:
    return _QUICK_BUFFER_BYTES if setting.options.quick else _BUFFER_BYTES


def _load_bytes(setting: Setting, cpus: Sequence[int]) -> int:
    return _LOAD_CACHE_MULTIPLE * setting.cache_bytes(tuple(cpus))


def _most_streams(setting: Setting) -> int:
    return _QUICK_STREAMS if setting.options.quick else _MOST_STREAMS


@contextlib.contextmanager
def _pinned(cpu: int) -> Iterator[None]:
    """The kernel puts a socket's buffers on the node of the thread that fills them."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
