"""RDMA connections through libibverbs."""

import contextlib
import ctypes
import functools
import resource
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from topomap.machine.node import Nic
from topomap.probe import native
from topomap.probe.channel import Channel, opened
from topomap.probe.native import Buffer

_DEVICES = Path("/sys/class/infiniband")
_ADDRESS_BYTES = 48  # topomap_verbs_address
_IPV4_GID = "0000:0000:0000:0000:0000:ffff:"
# The table has up to 1,024 entries, and is filled from its start with two for each address.
_GIDS_CONSIDERED = 64
_MIB = 1 << 20


@dataclass(frozen=True)
class Endpoint:
    channel: Channel
    address: bytes

    def connect(self, address: bytes) -> None:
        native.call("connect_verbs", self.channel.handle, address)


def speaks_verbs(nic: Nic) -> bool:
    return nic.name != nic.interface


def loops_back_in_software(nic: Nic) -> bool:
    """Omni-Path's driver copies between local queue pairs itself. Soft-RoCE and soft-iWARP have a parent interface."""
    return nic.fabric == "omnipath" or (_DEVICES / nic.name / "parent").exists()


def lockable_bytes(wanted_bytes: int) -> int:
    """What one of two registered buffers may have under `ulimit -l`, leaving room for the queues."""
    limit, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    return wanted_bytes if limit == resource.RLIM_INFINITY else min(wanted_bytes, max(limit // 4 // _MIB, 1) * _MIB)


@contextlib.contextmanager
def endpoint(nic: Nic, buffer: Buffer) -> Iterator[Endpoint]:
    address = ctypes.create_string_buffer(_ADDRESS_BYTES)
    with opened("verbs", nic.name.encode(), nic.port, _gid_index(nic), ctypes.byref(buffer), address) as channel:
        yield Endpoint(channel, address.raw)


@contextlib.contextmanager
def loopback(nic: Nic, buffer: Buffer, other: Buffer) -> Iterator[Channel]:
    """The card moves data between two buffers of this host, across its PCI link both ways but not over the wire."""
    with endpoint(nic, buffer) as near, endpoint(nic, other) as far:
        near.connect(far.address)
        far.connect(near.address)
        yield near.channel


@functools.cache
def _gid_index(nic: Nic) -> int:
    """RoCE v2 with an IPv4 address, which can be routed, is best. InfiniBand has one entry, the first."""
    port = _DEVICES / nic.name / "ports" / str(nic.port)
    merits = {}
    for index in range(_GIDS_CONSIDERED):
        with contextlib.suppress(OSError):  # an empty entry has no type to read
            version_2 = "v2" in (port / f"gid_attrs/types/{index}").read_text()
            merits[index] = ((port / f"gids/{index}").read_text().startswith(_IPV4_GID), version_2)
    return max(merits, key=merits.__getitem__, default=0)
