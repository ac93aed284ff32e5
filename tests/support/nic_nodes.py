"""Nodes with all kinds of NICs as hwloc XML, and what the real wrapper gives the ranks of a plan for them."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from support.commands import run
from topomap.system.native import native_path

_IPOIB_ADDRESS, _ETHERNET_ADDRESS = ":".join(["00"] * 20), "02:00:00:00:00:01"


def _device(name: str, role: int, facts: Mapping[str, object]) -> str:
    infos = "".join(f'<info name="{key}" value="{value}"/>' for key, value in facts.items() if value is not None)
    return f'<object type="OSDev" name="{name}" osdev_type="{role}">{infos}</object>'


def _rate(gbit: float | None) -> dict[str, object]:
    return {"TopomapBytesPerSecond": gbit and round(gbit * 125e6)}


def net(name: str, port: int | None = None, gbit: float | None = None, **facts: object) -> str:
    address = _IPOIB_ADDRESS if name.startswith("ib") else _ETHERNET_ADDRESS
    return _device(name, 2, {"Address": address, "Port": port, **_rate(gbit), **facts})


def rdma(name: str, *lids: int | None, gbit: float | None = None, **facts: object) -> str:
    """A port for each LID, which is down for None."""
    for port, lid in enumerate(lids, 1):
        facts |= {f"Port{port}State": 1 if lid is None else 4, f"Port{port}LID": hex(lid or 0)}
    return _device(name, 3, _rate(gbit) | facts)


@dataclasses.dataclass(frozen=True)
class Function:
    """`identity` is the PCI class, vendor and device, as in "0207 15b3:101b"."""

    identity: str
    devices: tuple[str, ...]
    slot_gb_per_s: float = 16


def infiniband(index: int, name: str = "", **options) -> Function:
    return Function("0207 15b3:101b", (net(f"ib{index}", 1), rdma(name or f"mlx5_{index}", 7 + index, **options)))


def roce(name: str, identity: str = "0200 15b3:101d", slot: float = 32, **options) -> Function:
    return Function(identity, (net(f"e{name}"), rdma(name, 0, **options)), slot)


def ethernet(name: str, gbit: float | None = None, slot: float = 1) -> Function:
    return Function("0200 8086:1521", (net(name, gbit=gbit),), slot)


def _iwarp(name: str, identity: str) -> Function:
    """These drivers report a LID of 1."""
    return Function(identity, (net("eno1", gbit=1), rdma(name, 1, gbit=1)))


NODES = {
    "infiniband": [infiniband(0), ethernet("eth0")],
    "three rails": [infiniband(0), infiniband(1), infiniband(2), ethernet("eth0")],
    "six rails": [infiniband(index) for index in range(6)],
    "unequal rails": [infiniband(0, gbit=200), infiniband(1, gbit=100)],
    "prefix names": [infiniband(1), infiniband(10)],
    "one IPoIB": [Function("0207 15b3:101b", (rdma("mlx5_0", 3),)), infiniband(1)],
    "RoCE in a faster slot": [infiniband(0), roce("mlx5_1")],
    "faster RoCE": [infiniband(0, gbit=100), roce("mlx5_1", gbit=200)],
    "RoCE": [roce("mlx5_0"), ethernet("eth0")],
    "Broadcom": [roce("bnxt_re0", "0200 14e4:1750"), ethernet("eth0")],
    "mixed ports": [Function("0280 15b3:1003", (net("eth0", 1), net("ib0", 2), rdma("mlx4_0", 0, 5)))],
    "mixed ports without IPoIB": [Function("0c06 15b3:6746", (net("eth0"), rdma("mlx4_0", 0, 5)))],
    "two ports": [Function("0280 15b3:1003", (net("ib0", 1), net("ib1", 2), rdma("mlx4_0", 4, 5)))],
    "first port down": [Function("0280 15b3:1003", (net("ib0", 1), net("ib1", 2), rdma("mlx4_0", None, 5)))],
    "no port states": [Function("0c06 15b3:6746", (net("eth2"), net("ib0"), rdma("mlx4_0")))],
    "X722": [_iwarp("irdma0", "0200 8086:37d2"), ethernet("eth0", 25)],
    "Chelsio": [_iwarp("cxgb4_0", "0200 1425:6407"), ethernet("eth0", 25)],
    "E810": [roce("irdma0", "0200 8086:1592"), ethernet("eth0")],
    "E810 beside RoCE": [roce("irdma0", "0200 8086:1592"), roce("mlx5_0", slot=8)],
    "soft-iWARP": [roce("siw0", TopomapInterface="esiw0")],
    "usNIC": [roce("usnic_0", "0200 1137:0043"), ethernet("eth0")],
    "BXI": [Function("0280 119f:1101", (rdma("bxi0"),)), ethernet("eth0")],
    "Omni-Path": [Function("0208 8086:24f0", (net("ib0", 1), rdma("hfi1_0", 9))), ethernet("eth0")],
    "EFA": [Function("0200 1d0f:efa1", (rdma("rdmap16s27", 0),)), ethernet("eth0")],
    "Slingshot": [Function(f"0200 {maker}", (net(f"hsn{n}"),)) for n, maker in enumerate(("17db:0501", "1590:0371"))],
    "a new maker": [roce("xyz0", "0200 abcd:0001"), ethernet("eth0")],
}


def write_node(functions: list[Function], path: Path) -> Path:
    """Two packages of one core, which take the PCI functions in turn."""
    packages = []
    for package in (0, 1):
        sets = f'os_index="{package}" cpuset="{hex(1 << package)}" nodeset="{hex(1 << package)}"'
        devices = "".join(
            f'<object type="PCIDev" pci_busid="0000:{bus + 1:02x}:00.0" pci_link_speed="{function.slot_gb_per_s}" '
            f'pci_type="{function.identity.replace(" ", " [")}] [0000:0000] 00">{"".join(function.devices)}</object>'
            for bus, function in enumerate(functions)
            if bus % 2 == package
        )
        core = f'<object type="Core" {sets}><object type="PU" {sets}/></object>'
        packages.append(f'<object type="Package" {sets}><object type="NUMANode" {sets}/>{core}{devices}</object>')
    machine = f'<object type="Machine" os_index="0" cpuset="0x3" nodeset="0x3">{"".join(packages)}</object>'
    path.write_text(f'<topology version="2.0">{machine}</topology>')
    return path


def rank_environment(plan: Path, rank: int = 0, inherited: Mapping[str, object] | None = None, **options) -> dict:
    """The wrapper alone, which complains of the host and goes on."""
    line = [native_path("topomap-exec"), "--keep-going", plan / "ranks.bin", "/usr/bin/env", "-0"]
    output = run(line, env={"PMI_RANK": rank, **(inherited or {})}, **options).stdout
    return dict(entry.split("=", 1) for entry in output.split("\0") if entry)
