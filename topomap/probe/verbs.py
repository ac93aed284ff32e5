"""RDMA connections through libibverbs."""

import contextlib
import ctypes
import resource
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from topomap.probe import native
from topomap.probe.channel import Channel, opened
from topomap.probe.native import Buffer
from topomap.probe.verbs_route import route_of
from topomap.system.nic import Nic

_DEVICES = Path("/sys/class/infiniband")
_ADDRESS_BYTES = 48  # topomap_verbs_address
_MIB = 1 << 20


@dataclass(frozen=True)
class Endpoint:
    channel: Channel
    address: bytes

    def connect(self, address: bytes) -> None:
        native.call("connect_verbs", self.channel.handle, address)


def speaks_verbs(nic: Nic) -> bool:
    return nic.name != nic.interface and nic.fabric != "bxi"


def loops_back_in_software(nic: Nic) -> bool:
    """Omni-Path's driver copies between local queue pairs itself. Soft-RoCE and soft-iWARP have a parent interface."""
    return nic.fabric == "omnipath" or (_DEVICES / nic.device / "parent").exists()


def lockable_bytes(wanted_bytes: int) -> int:
    """What one of two registered buffers may have under `ulimit -l`, leaving room for the queues."""
    limit, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    return wanted_bytes if limit == resource.RLIM_INFINITY else min(wanted_bytes, max(limit // 4 // _MIB, 1) * _MIB)


@contextlib.contextmanager
def endpoint(nic: Nic, buffer: Buffer) -> Iterator[Endpoint]:
    address = ctypes.create_string_buffer(_ADDRESS_BYTES)
    route = route_of(_DEVICES / nic.device, nic.port or 1)
    with opened("verbs", nic.device.encode(), ctypes.byref(route), ctypes.byref(buffer), address) as channel:
        yield Endpoint(channel, address.raw)


@contextlib.contextmanager
def loopback(nic: Nic, buffer: Buffer, other: Buffer) -> Iterator[Channel]:
    """The NIC moves data between two buffers of this host, across its PCI link both ways but not over the wire."""
    with endpoint(nic, buffer) as near, endpoint(nic, other) as far:
        near.connect(far.address)
        far.connect(near.address)
        yield near.channel
