"""Which of a node's NICs the settings of network libraries shut out. Each list is read as its library reads it."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from topomap.machine.node import Node
from topomap.system.nic import TCP_KINDS, VERBS_KINDS, FabricKind, Nic

_UCX_VERBS = re.compile(r"ib|(rc|ud|dc)(_\w+)?")
_UCX_RANGE = re.compile(r"(.*)\[([0-9]{1,4})-([0-9]{1,4})\](.*)")
_PROVIDER_KINDS: dict[str, tuple[FabricKind, ...]] = {
    "verbs": (*VERBS_KINDS, "iwarp"),
    "cxi": ("slingshot",),
    "efa": ("efa",),
    "psm2": ("omnipath",),
    "opx": ("omnipath",),
    "usnic": ("usnic",),
}


def _entries(value: str) -> tuple[list[str], bool]:
    """The entries of a list, and whether a leading ^ turns it round."""
    return [entry.strip() for entry in value.removeprefix("^").split(",") if entry.strip()], value.startswith("^")


def _ucx_devices(value: str, nic: Nic) -> bool:
    entries, negated = _entries(value)
    for match in [match for entry in entries if (match := _UCX_RANGE.fullmatch(entry))]:
        entries += [f"{match[1]}{number}{match[4]}" for number in range(int(match[2]), int(match[3]) + 1)]
    if negated:
        return (nic.names - {nic.interface} or nic.names).isdisjoint(entries)
    return "all" in entries or not nic.names.isdisjoint(entries)


def ucx_has_transport(value: str, *, verbs: bool) -> bool:
    """Whether this UCX_TLS surely leaves a transport for InfiniBand and RoCE, or else for TCP."""
    entries, negated = _entries(value)
    named = any(_UCX_VERBS.fullmatch(entry.lstrip("\\")) if verbs else entry.lstrip("\\") == "tcp" for entry in entries)
    return not named if negated else named or "all" in entries


def _ucx_transports(value: str, nic: Nic) -> bool:
    by_verbs = nic.fabric in VERBS_KINDS and (value.startswith("^") or ucx_has_transport(value, verbs=True))
    return by_verbs or (bool(nic.interface) and ucx_has_transport(value, verbs=False))


def _nccl_list(value: str, name: str, port: int) -> bool:
    """Names are prefixes unless = comes first, and a colon adds a port."""
    entries, negated = _entries(value.replace("=", "", 1))
    exact = value.removeprefix("^").startswith("=")
    wanted = [(*entry.split(":"), "")[:2] for entry in entries]
    named = any((name == own if exact else name.startswith(own)) and at in ("", str(port)) for own, at in wanted)
    return named != negated


def has_own_provider(value: str, nic: Nic) -> bool:
    """Whether this FI_PROVIDER names just the provider that is made for the NIC."""
    return nic.fabric in _PROVIDER_KINDS.get(value.partition(";")[0].lower(), ())


def _providers(value: str, nic: Nic) -> bool:
    """One that is not known here, such as tcp or psm3, may use any NIC."""
    entries, negated = _entries(value)
    cores = [entry.partition(";")[0].lower() for entry in entries]
    return negated or any(nic.fabric in _PROVIDER_KINDS.get(core, (nic.fabric,)) for core in cores)


def _listed(value: str, nic: Nic) -> bool:
    return not nic.names.isdisjoint(_entries(value)[0])


def _not_listed(value: str, nic: Nic) -> bool:
    return not _listed(value, nic)


def _listed_or_subnet(value: str, nic: Nic) -> bool:
    """A node's description has no addresses, so any NIC may be on a subnet."""
    return "/" in value or _listed(value, nic)


def _verbs_devices(value: str, nic: Nic) -> bool:
    return nic.device.lower().startswith(tuple(_entries(value.lower())[0]))


def _cxi_devices(value: str, nic: Nic) -> bool:
    return re.sub("^[a-z]+", "cxi", nic.name) in _entries(value)[0]


@dataclass(frozen=True)
class _Limit:
    """`kinds` are those of which the setting has a say; None is all."""

    kinds: tuple[FabricKind, ...] | None
    admits: Callable[[str, Nic], bool]


_UCX_KINDS = (*VERBS_KINDS, *TCP_KINDS)

# MPI's come before NCCL's. A list of interfaces has no say on RDMA fabrics, where it serves only the start-up.
LIMITS = {
    "UCX_NET_DEVICES": _Limit(_UCX_KINDS, _ucx_devices),
    "UCX_TLS": _Limit(_UCX_KINDS, _ucx_transports),
    "FI_PROVIDER": _Limit(None, _providers),
    "I_MPI_OFI_PROVIDER": _Limit(None, _providers),
    "FI_VERBS_DEVICE_NAME": _Limit(VERBS_KINDS, _verbs_devices),
    "FI_VERBS_IFACE": _Limit(VERBS_KINDS, _listed),
    "FI_UCX_DEVICES": _Limit(_UCX_KINDS, _ucx_devices),
    "FI_MLX_DEVICES": _Limit(_UCX_KINDS, _ucx_devices),
    "FI_CXI_DEVICE_NAME": _Limit(("slingshot",), _cxi_devices),
    "FI_EFA_IFACE": _Limit(("efa",), _listed),
    "FI_TCP_IFACE": _Limit(TCP_KINDS, _listed),
    "OMPI_MCA_btl_openib_if_include": _Limit(VERBS_KINDS, _listed),
    "OMPI_MCA_btl_openib_if_exclude": _Limit(VERBS_KINDS, _not_listed),
    "OMPI_MCA_btl_tcp_if_include": _Limit(TCP_KINDS, _listed_or_subnet),
    "OMPI_MCA_btl_tcp_if_exclude": _Limit(TCP_KINDS, _not_listed),
    "MV2_IBA_HCA": _Limit(VERBS_KINDS, lambda value, nic: nic.device in value.split(":")),
    "NCCL_IB_HCA": _Limit(VERBS_KINDS, lambda value, nic: _nccl_list(value, nic.device, nic.port or 1)),
    "NCCL_SOCKET_IFNAME": _Limit(TCP_KINDS, lambda value, nic: _nccl_list(value, nic.interface, nic.port)),
}


def shuts_out(name: str, value: str, nic: Nic) -> bool:
    return _has_say(name, nic) and not LIMITS[name].admits(value, nic)


def _has_say(name: str, nic: Nic) -> bool:
    kinds = LIMITS[name].kinds
    return kinds is None or nic.fabric in kinds


def within_settings(node: Node, settings: Mapping[str, str]) -> Node:
    """Adds each setting to the `excluded_by` of the NICs that it shuts out.

    One that would leave nothing is meant for other nodes, or contradicts an earlier one, and is passed over.
    """
    nics = node.nics
    for name in (name for name in LIMITS if name in settings):
        if any(nic.usable and _has_say(name, nic) and not shuts_out(name, settings[name], nic) for nic in nics):
            nics = tuple(excluded(nic, name) if shuts_out(name, settings[name], nic) else nic for nic in nics)
    return node if nics == node.nics else dataclasses.replace(node, nics=nics)


def excluded(nic: Nic, cause: str) -> Nic:
    return dataclasses.replace(nic, excluded_by=tuple(dict.fromkeys((*nic.excluded_by, cause))))
