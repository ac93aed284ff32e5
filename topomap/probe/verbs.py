"""RDMA connections through libibverbs.

They are addressed by UCX's rules and settings, so that a probe connects wherever a job does.
"""

import contextlib
import ctypes
import ipaddress
import re
import resource
from collections.abc import Iterator
from ctypes import c_int, c_uint8
from pathlib import Path

from topomap.base.errors import quoted
from topomap.base.files import text_or_empty
from topomap.probe import native
from topomap.probe.channel import Channel, opened
from topomap.probe.native import Buffer, Unmeasurable
from topomap.system.mpi.ucx import VERBS_PREFIX, verbs_settings
from topomap.system.nic import Nic

_DEVICES = Path("/sys/class/infiniband")
_ADDRESS_BYTES = 48  # topomap_verbs_address
_MIB = 1 << 20

# A path has one byte for the index of its GID.
_MOST_GIDS = 256
_ANY_PARTITION = -1
# What UCX gives RoCE v2 where the port has no class of its own. Sites make this one lossless.
_ROCE_TRAFFIC_CLASS = 106
_MTU_CODES = {"512": 2, "1024": 3, "2048": 4, "4096": 5}
_NO = ("n", "no", "off", "0")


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
def endpoint(nic: Nic, buffer: Buffer) -> Iterator[tuple[Channel, bytes]]:
    """A channel that is not connected yet, and the address that its far end must `connect` to."""
    address = ctypes.create_string_buffer(_ADDRESS_BYTES)
    route = route_of(_DEVICES / nic.device, nic.port or 1)
    with opened("verbs", nic.device.encode(), ctypes.byref(route), ctypes.byref(buffer), address) as channel:
        yield channel, address.raw


def connect(channel: Channel, far_address: bytes) -> None:
    native.call("connect_verbs", channel.handle, far_address)


@contextlib.contextmanager
def loopback(nic: Nic, buffer: Buffer, other: Buffer) -> Iterator[Channel]:
    """The NIC moves data between two buffers of this host, across its PCI link both ways but not over the wire."""
    with endpoint(nic, buffer) as (near, near_address), endpoint(nic, other) as (far, far_address):
        connect(near, far_address)
        connect(far, near_address)
        yield near


class VerbsRoute(ctypes.Structure):
    """`topomap_verbs_route` of probe.h."""

    _fields_ = (
        ("port", c_int),
        ("partition", c_int),
        ("service_level", c_int),
        ("traffic_class", c_int),
        ("hop_limit", c_int),
        ("mtu", c_int),
        ("is_global", c_int),
        ("relaxed_ordering", c_int),
        ("gid_count", c_int),
        ("gid_indexes", c_uint8 * _MOST_GIDS),
    )


def route_of(device: Path, port: int) -> VerbsRoute:
    """`device` is its folder in sysfs. Raises Unmeasurable for a setting that UCX would refuse too."""
    settings, folder = verbs_settings(), device / f"ports/{port}"
    gids = [_number(settings, "GID_INDEX", _MOST_GIDS - 1, 0)]
    if settings.get("GID_INDEX") is None and text_or_empty(folder / "link_layer") == "Ethernet":
        gids = _roce_gids(folder, settings.get("ROCE_SUBNETS") or "all")
    traffic_class = 0
    if _is_version_2(folder, gids[0]):
        own = re.match(r"Global tclass=([0-9]{1,3})", text_or_empty(device / f"tc/{port}/traffic_class"))
        traffic_class = int(own[1]) if own else _ROCE_TRAFFIC_CLASS
    is_global = (settings.get("IS_GLOBAL") or "n") not in _NO
    return VerbsRoute(
        port=port,
        partition=_number(settings, "PKEY", 0x7FFF, _ANY_PARTITION),
        service_level=_number(settings, "SL", 15, 0),
        traffic_class=_number(settings, "TRAFFIC_CLASS", 255, traffic_class),
        hop_limit=_number(settings, "HOP_LIMIT", 255, 255),
        mtu=_MTU_CODES.get(settings.get("PATH_MTU") or "", 0),
        is_global=is_global or settings.get("ADDR_TYPE") in ("ib_global", "ib_site_local"),
        relaxed_ordering=settings.get("PCI_RELAXED_ORDERING") not in _NO,
        gid_count=len(gids),
        gid_indexes=(c_uint8 * _MOST_GIDS)(*gids),
    )


def _number(settings: dict[str, str], name: str, most: int, default: int) -> int:
    if (text := settings.get(name)) is None:
        return default
    with contextlib.suppress(ValueError):
        if 0 <= (value := int(text, 16 if text.startswith("0x") else 10)) <= most:
            return value
    raise Unmeasurable(f"{VERBS_PREFIX}{name} is {quoted(text)}, and must be a number from 0 to {most}")


def _roce_gids(port: Path, subnets: str) -> list[int]:
    """Best first: RoCE v2, which can be routed, and then IPv4, other IPv6 and last link-local addresses."""
    try:
        networks = [ipaddress.ip_network(net, False) for net in subnets.lstrip("^").split(",") if subnets != "all"]
    except ValueError as error:
        raise Unmeasurable(
            f"{VERBS_PREFIX}ROCE_SUBNETS is {quoted(subnets)}, and must list subnets like 10.1.0.0/16"
        ) from error
    demerits = {}
    for index in range(_MOST_GIDS):
        with contextlib.suppress(ValueError):  # an entry that is absent, or that is another container's
            gid = ipaddress.IPv6Address(text_or_empty(port / f"gids/{index}"))
            listed = any((gid.ipv4_mapped or gid) in network for network in networks)
            if any(gid.packed[8:]) and (not networks or listed != subnets.startswith("^")):
                demerits[index] = (not _is_version_2(port, index), not gid.ipv4_mapped, gid.packed[:2] == b"\xfe\x80")
    if networks and not demerits:
        raise Unmeasurable(f"it has no address that {VERBS_PREFIX}ROCE_SUBNETS={subnets} allows")
    return sorted(demerits, key=demerits.__getitem__) or [0]


def _is_version_2(port: Path, gid_index: int) -> bool:
    return text_or_empty(port / f"gid_attrs/types/{gid_index}") == "RoCE v2"
