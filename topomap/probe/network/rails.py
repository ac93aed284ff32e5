"""The ways from one host to another: the MPI library's own, and each NIC that all hosts have."""

import contextlib
import socket
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from ctypes import byref
from dataclasses import dataclass

from topomap.base.errors import TopomapError, quoted
from topomap.machine.node import Node
from topomap.machine.probed import MPI_ROUTE
from topomap.machine.profile import Speed
from topomap.probe import tcp, verbs
from topomap.probe.channel import Channel, opened
from topomap.probe.native import Buffer, Unmeasurable, Unreachable
from topomap.probe.network.world import World
from topomap.system.nic import TCP_KINDS, Nic

_ENDPOINT = struct.Struct("!4sH")
_RDMA_BUFFER_BYTES = 8 << 20


@dataclass(frozen=True)
class MpiRail:
    """`first_exchange_s` is by peer. It is taken before anything else, as any message makes the connection."""

    buffer: Buffer
    first_exchange_s: dict[int, float]
    name: str = MPI_ROUTE
    transport: str = "mpi"

    @contextlib.contextmanager
    def connect(self, peer: int) -> Iterator[tuple[Channel, float]]:
        with opened("mpi", peer, byref(self.buffer)) as channel:
            yield channel, self.first_exchange_s.get(peer, 0.0)


@dataclass(frozen=True)
class TcpRail:
    """The higher rank listens only while it expects its peer, and only for the port that the peer has named by MPI."""

    world: World
    buffer: Buffer
    name: str
    address: str
    transport: str = "tcp"

    @contextlib.contextmanager
    def connect(self, peer: int) -> Iterator[tuple[Channel, float]]:
        listens = peer < self.world.rank
        with contextlib.ExitStack() as stack:
            own = stack.enter_context(socket.socket())
            self.world.together(peer, lambda: self._take_port(own, listens=listens))
            named, _ = self.world.swap(peer, _ENDPOINT.pack(socket.inet_aton(self.address), own.getsockname()[1]))
            host, port = _ENDPOINT.unpack(named)
            far, started_s = (socket.inet_ntoa(host), port), time.perf_counter()
            try:
                connection = stack.enter_context(_accepted(own, far)) if listens else _connected(own, far)
            except OSError as error:
                raise Unreachable(f"cannot connect: {error}") from error
            seconds = time.perf_counter() - started_s
            yield stack.enter_context(tcp.checked_channel(connection, self.name, self.buffer)), seconds

    def _take_port(self, own: socket.socket, *, listens: bool) -> None:
        try:
            own.bind((self.address, 0))
            if listens:
                own.listen()
        except OSError as error:
            raise Unmeasurable(f"cannot open a port on {self.address}: {error}") from error


def _connected(own: socket.socket, far: tuple[str, int]) -> socket.socket:
    own.settimeout(tcp.CONNECT_TIMEOUT_S)
    own.connect(far)
    return own


def _accepted(listener: socket.socket, far: tuple[str, int]) -> socket.socket:
    """Strangers are dropped unread, so that they can neither hold up the peer nor pass for it."""
    deadline_s = time.monotonic() + tcp.CONNECT_TIMEOUT_S
    while (left_s := deadline_s - time.monotonic()) > 0:
        listener.settimeout(left_s)
        connection, source = listener.accept()
        if source == far:
            return connection
        connection.close()
    raise TimeoutError("timed out")


@dataclass(frozen=True)
class VerbsRail:
    world: World
    buffer: Buffer
    name: str
    nic: Nic
    transport: str = "verbs"

    @contextlib.contextmanager
    def connect(self, peer: int) -> Iterator[tuple[Channel, float]]:
        with contextlib.ExitStack() as stack:
            channel, own = self.world.together(peer, lambda: stack.enter_context(verbs.endpoint(self.nic, self.buffer)))
            far, _ = self.world.swap(peer, own)
            started_s = time.perf_counter()
            self.world.together(peer, lambda: verbs.connect(channel, far))
            # The far end takes no part in a transfer, so it must be told when its queue pair may go.
            stack.callback(self.world.swap, peer, b"\0")
            yield channel, time.perf_counter() - started_s


Rail = MpiRail | TcpRail | VerbsRail
"""Both ends call `connect`. It gives a channel and the seconds that connecting took, or raises Unmeasurable."""


def local_rails(world: World, node: Node, buffer: Buffer) -> dict[str, Rail]:
    rails: dict[str, Rail] = {}
    addresses = tcp.interface_addresses()
    for nic in node.nics:
        if nic.active and verbs.speaks_verbs(nic):
            rails[nic.name] = VerbsRail(world, buffer.head(verbs.lockable_bytes(_RDMA_BUFFER_BYTES)), nic.name, nic)
        if nic.active and nic.interface in addresses:
            address = addresses[nic.interface]
            rails[nic.interface] = TcpRail(world, buffer.head(tcp.BUFFER_BYTES), nic.interface, address)
    return rails


def assumed_rates(node: Node, unmeasured: Sequence[str], measured: Mapping[str, Speed]) -> dict[str, float]:
    """For the NICs with these names, so that a failure of the probe itself costs a job none of them.

    Each is taken to reach the same part of its declared rate as the best measured NIC of its kind. A NIC that jobs
    use by TCP counts as measured if TCP was measured.
    """
    rates = {}
    for nic in node.nics:
        if nic.name not in unmeasured or (nic.fabric in TCP_KINDS and nic.interface in measured):
            continue
        peers = [peer for peer in node.nics if peer.fabric == nic.fabric and peer.name in measured]
        rates[nic.name] = nic.rate_bytes_per_s
        best = max(peers, key=lambda peer: measured[peer.name].bandwidth_bytes_per_s, default=None)
        if best and (best.rate_bytes_per_s or not nic.rate_bytes_per_s):
            ratio = nic.rate_bytes_per_s / best.rate_bytes_per_s if best.rate_bytes_per_s else 1
            rates[nic.name] = measured[best.name].bandwidth_bytes_per_s * ratio
    return rates


def beside_fastest_nic(node: Node, cpus: set[int]) -> set[int]:
    """Those of `cpus` near the NIC that MPI is likeliest to use, or all if there are none.

    A rank on the other socket sees as much extra latency as a switch adds, and would seem to be behind one.
    """
    active = [nic for nic in node.nics if nic.active]
    fastest = max(active, key=lambda nic: (nic.fabric not in TCP_KINDS, nic.rate_bytes_per_s), default=None)
    return cpus.intersection(fastest.near_cpus if fastest else ()) or cpus


def common_rails(offers: Sequence[dict[str, str]], wanted: Sequence[str]) -> list[str]:
    """The names that every host offers, each with an IP address or "" for RDMA; only those `wanted`, if any are.

    An address that two hosts share is on a private network of each, such as a container's.
    """
    common = [name for name in sorted(offers[0]) if all(name in offer for offer in offers)]
    common = [name for name in common if not offers[0][name] or len({offer[name] for offer in offers}) == len(offers)]
    for name in wanted:
        if name not in (*common, MPI_ROUTE):
            raise TopomapError(
                f"not every host has a rail {quoted(name)} that is up",
                hint=f"--rail takes {', '.join([*common, MPI_ROUTE])} here",
            )
    return [name for name in common if name in wanted or not wanted]
