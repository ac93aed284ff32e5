"""How an RDMA connection is addressed. The choices and settings are UCX's, so a probe connects wherever a job does."""

import contextlib
import ctypes
import ipaddress
import os
import re
from ctypes import c_int, c_uint8
from pathlib import Path

from topomap.base.errors import quoted
from topomap.probe.native import Unmeasurable

# A path has one byte for the index of its GID.
_MOST_GIDS = 256
_ANY_PARTITION = -1
# What UCX gives RoCE v2 where the port has no class of its own. Sites make this one lossless.
_ROCE_TRAFFIC_CLASS = 106
_MTU_CODES = {"512": 2, "1024": 3, "2048": 4, "4096": 5}
# A transport's own setting wins over that of its family.
_PREFIXES = ("UCX_RC_MLX5_", "UCX_RC_VERBS_", "UCX_RC_", "UCX_IB_", "UCX_")
_SYSTEM_FOLDER = "/etc/ucx"
_NO = ("n", "no", "off", "0")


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
    settings, folder = _Settings(), device / f"ports/{port}"
    gids = [settings.number("GID_INDEX", _MOST_GIDS - 1, 0)]
    if settings.text("GID_INDEX") is None and _read(folder / "link_layer") == "Ethernet":
        gids = _roce_gids(folder, settings.text("ROCE_SUBNETS") or "all")
    traffic_class = 0
    if _is_version_2(folder, gids[0]):
        own = re.match(r"Global tclass=([0-9]{1,3})", _read(device / f"tc/{port}/traffic_class"))
        traffic_class = int(own[1]) if own else _ROCE_TRAFFIC_CLASS
    is_global = (settings.text("IS_GLOBAL") or "n") not in _NO
    return VerbsRoute(
        port=port,
        partition=settings.number("PKEY", 0x7FFF, _ANY_PARTITION),
        service_level=settings.number("SL", 15, 0),
        traffic_class=settings.number("TRAFFIC_CLASS", 255, traffic_class),
        hop_limit=settings.number("HOP_LIMIT", 255, 255),
        mtu=_MTU_CODES.get(settings.text("PATH_MTU") or "", 0),
        is_global=is_global or settings.text("ADDR_TYPE") in ("ib_global", "ib_site_local"),
        relaxed_ordering=settings.text("PCI_RELAXED_ORDERING") not in _NO,
        gid_count=len(gids),
        gid_indexes=(c_uint8 * _MOST_GIDS)(*gids),
    )


class _Settings:
    """UCX's variables, and under them the lines of its files that hold on every host."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        for folder in filter(None, (_SYSTEM_FOLDER, os.environ.get("HOME"), os.environ.get("UCX_CONFIG_DIR"), ".")):
            general = re.split(r"^\s*\[", _read(Path(folder, "ucx.conf")), maxsplit=1, flags=re.M)[0]
            self._values |= dict(re.findall(r"^[ \t]*(UCX_\w+)[ \t]*=[ \t]*(\S+)", general, re.M))
        self._values |= os.environ

    def text(self, name: str) -> str | None:
        """In lower case. None where UCX is left to choose."""
        given = (self._values.get(prefix + name, "").strip().lower() for prefix in _PREFIXES)
        value = next(filter(None, given), "auto")
        return None if value == "auto" else value

    def number(self, name: str, most: int, default: int) -> int:
        if (text := self.text(name)) is None:
            return default
        with contextlib.suppress(ValueError):
            if 0 <= (value := int(text, 16 if text.startswith("0x") else 10)) <= most:
                return value
        raise Unmeasurable(f"UCX_IB_{name} is {quoted(text)}, and must be a number from 0 to {most}")


def _roce_gids(port: Path, subnets: str) -> list[int]:
    """Best first: RoCE v2, which can be routed, and then IPv4, other IPv6 and last link-local addresses."""
    try:
        networks = [ipaddress.ip_network(net, False) for net in subnets.lstrip("^").split(",") if subnets != "all"]
    except ValueError as error:
        raise Unmeasurable(
            f"UCX_IB_ROCE_SUBNETS is {quoted(subnets)}, and must list subnets like 10.1.0.0/16"
        ) from error
    demerits = {}
    for index in range(_MOST_GIDS):
        with contextlib.suppress(ValueError):  # an entry that is absent, or that is another container's
            gid = ipaddress.IPv6Address(_read(port / f"gids/{index}"))
            listed = any((gid.ipv4_mapped or gid) in network for network in networks)
            if any(gid.packed[8:]) and (not networks or listed != subnets.startswith("^")):
                demerits[index] = (not _is_version_2(port, index), not gid.ipv4_mapped, gid.packed[:2] == b"\xfe\x80")
    if networks and not demerits:
        raise Unmeasurable(f"it has no address that UCX_IB_ROCE_SUBNETS={subnets} allows")
    return sorted(demerits, key=demerits.__getitem__) or [0]


def _is_version_2(port: Path, gid_index: int) -> bool:
    return _read(port / f"gid_attrs/types/{gid_index}") == "RoCE v2"


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
