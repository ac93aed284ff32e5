"""On every known machine, a library is told only of devices that it can drive, and inherited lists are not widened.

The oracle reads the XML by itself. Its table is from the PCI tables of rdma-core's providers, and from UCX, which takes
only devices of the InfiniBand transport (`uct_ib_device_is_supported`) and of those only active ports.
"""

import re
from dataclasses import dataclass
from xml.etree import ElementTree

import pytest
from support.nic_nodes import NODES, rank_environment, write_node

import topomap

pytestmark = pytest.mark.filterwarnings("ignore::topomap.base.errors.Notice")

DRIVERS = {"15b3": r"mlx[45]_|roce|ib", "14e4": r"bnxt_re|roce"}
"""By PCI vendor, the names of the devices whose hardware speaks InfiniBand or RoCE in every mode."""

LISTS = ("UCX_NET_DEVICES", "NCCL_IB_HCA", "NCCL_SOCKET_IFNAME", "FI_VERBS_DEVICE_NAME", "FI_TCP_IFACE")
PREFIXES = ("UCX_", "NCCL_", "FI_", "MPIR_CVAR_", "MPICH_OFI_", "OMPI_MCA_")
RANKS = 4


@dataclass(frozen=True)
class Port:
    device: str
    number: int
    driven: bool
    infiniband: bool
    has_interface: bool

    def __str__(self):
        return f"{self.device}:{self.number}"


def active_ports(xml):
    def facts(element):
        return {info.get("name"): info.get("value") for info in element.findall("info")}

    ports = []
    for function in ElementTree.parse(xml).iterfind(".//object[@type='PCIDev']"):
        pci_class, vendor = re.match(r"(\w+) \[(\w+):", function.get("pci_type")).groups()
        devices = function.findall("object[@type='OSDev']")
        has_interface = any("Address" in facts(device) for device in devices)
        for device in devices:
            name, known = device.get("name"), facts(device)
            for number in (n for n in (1, 2) if known.get(f"Port{n}State") == "4"):
                lid = known.get(f"Port{number}LID")
                driven = bool(re.match(DRIVERS.get(vendor, "$"), name))
                infiniband = driven and (pci_class == "0207" if lid is None else lid != "0x0")
                ports.append(Port(name, number, driven, infiniband, has_interface))
    return ports


def write_plan(node, folder, **options):
    cluster = topomap.read_cluster(node=node, hosts="n0,n1")
    plan = topomap.make_plan(RANKS, cluster, oversubscribe=True, **options)
    topomap.write_plan(plan, folder, launcher="slurm", force=True)
    return plan


def told(folder, rank, inherited=None):
    found = rank_environment(folder, rank, inherited)
    return {name: value for name, value in found.items() if name.startswith(PREFIXES)}


def check_devices(xml, found, *, whole):
    ports = active_ports(xml)
    best = [port for port in ports if port.infiniband] or [port for port in ports if port.driven]
    for name in ("UCX_NET_DEVICES", "NCCL_IB_HCA"):
        if name in found:
            listed = set(found[name].removeprefix("=").split(","))
            assert listed == set(map(str, best)) if whole else listed <= set(map(str, best)), (xml, name)
    assert found.get("NCCL_IB_HCA", "=").startswith("=")
    if prefix := found.get("FI_VERBS_DEVICE_NAME"):
        (port,) = [port for port in ports if port.device.startswith(prefix)]
        assert port in best and port.has_interface, xml
    assert int(found.get("UCX_MAX_RNDV_RAILS", 2)) >= 2, xml
    # No file says which interfaces have an address, or lead anywhere.
    assert not found.keys() & {"FI_TCP_IFACE", "NCCL_SOCKET_IFNAME", "OMPI_MCA_btl_tcp_if_include"}, xml
    assert not (best and "MPIR_CVAR_CH4_OFI_PREF_NIC" in found), xml


def check_machine(node, folder, monkeypatch):
    """`node` is a file, or a folder with one for each host. Returns whether any rank's UCX was confined."""
    files = [node / f"n{rank * 2 // RANKS}.xml" if node.is_dir() else node for rank in range(RANKS)]
    confined = False
    for one_card in (True, False):
        write_plan(node, folder, one_card=one_card)
        for rank in (0, RANKS - 1):
            found = told(folder, rank)
            check_devices(files[rank], found, whole=not one_card)
            confined |= "UCX_NET_DEVICES" in found

    kept = [str(port) for port in active_ports(files[0])][-1:] or ["eth0"]
    inherited = dict.fromkeys(LISTS, kept[0].partition(":")[0]) | {"UCX_NET_DEVICES": kept[0]}
    assert told(folder, 0, inherited) == inherited, f"{node}, set after planning"
    with monkeypatch.context() as patch:
        for name, value in inherited.items():
            patch.setenv(name, value)
        write_plan(node, folder)
        assert told(folder, 0).items() >= inherited.items(), f"{node}, set before planning"
    return confined


CONFINED = {
    *("infiniband", "three rails", "six rails", "unequal rails", "prefix names", "one IPoIB", "RoCE", "Broadcom"),
    *("RoCE in a faster slot", "faster RoCE", "mixed ports", "mixed ports without IPoIB", "two ports"),
    "first port down",
}


@pytest.mark.parametrize("name", NODES)
def test_own_machines(name, tmp_path, monkeypatch):
    confined = check_machine(write_node(NODES[name], tmp_path / "node.xml"), tmp_path / "plan", monkeypatch)
    assert confined == (name in CONFINED)


@pytest.mark.parametrize("folder", ["machines", "../cases/machines"])
def test_recorded_machines(folder, shared_data, tmp_path, monkeypatch):
    if not (shared_data / folder).is_dir():
        pytest.skip(f"the recorded data has no {folder}")
    nodes = [path for path in sorted((shared_data / folder).iterdir()) if path.is_dir() or path.suffix == ".xml"]
    # NCCL's own format is not one that topomap reads.
    confined = [check_machine(node, tmp_path / "plan", monkeypatch) for node in nodes if ".nccl" not in node.suffixes]
    assert sum(confined) >= 5
