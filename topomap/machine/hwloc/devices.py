"""Network cards and GPUs. They are recognised from PCI identity where possible, so hwloc's plugins are optional."""

import collections
import math
import re
from typing import Literal
from xml.etree.ElementTree import Element

from topomap.base.indexes import Indexes
from topomap.machine.hwloc import sysfs
from topomap.machine.hwloc.document import Document, bitmap, infos, object_type
from topomap.machine.node import FabricKind, Gpu, Nic, Node

# Version 3 turned `osdev_type` from a number into a set of bits.
_NUMBERED_ROLES = {2: "network", 3: "rdma"}
_ROLE_BITS = {32: "rdma", 16: "network"}

_PCI_TYPE = re.compile(r"([0-9a-f]{4}) \[([0-9a-f]{4}):([0-9a-f]{4})\]")
_GPU_VENDORS: dict[str, Literal["nvidia", "amd", "intel"]] = {"10de": "nvidia", "1002": "amd", "8086": "intel"}
_COMPUTE_CLASSES = ("0302", "0380", "1200")
_DISPLAY_CLASS = "0300"
_GPU_ENTRY = re.compile(r"(cuda|nvml|rsmi|opencl|ze)[0-9d]+")
_INFINIBAND_CLASSES = ("0207", "0c06")
_INFINIBAND_ADDRESS_BYTES = 20
_PORT_STATE = re.compile(r"Port([0-9]{1,3})State")
_PORT_ACTIVE = "4"


def read_nics(document: Document, node: Node) -> tuple[Nic, ...]:
    """One for each RDMA device, joined with its interface, and one for each other interface."""
    entries = collections.defaultdict(list)
    for element in document.objects("OSDev"):
        entries[_role(document, element)].append(element)
    nics, unpaired = [], entries["network"]
    for rdma in entries["rdma"]:
        interface = max((e for e in unpaired if _same_port(document, rdma, e)), key=_is_ipoib, default=None)
        unpaired = [entry for entry in unpaired if entry is not interface]
        nics.append(_nic(document, node, rdma, interface))
    nics += [_nic(document, node, None, interface) for interface in unpaired]
    return tuple(sorted(nics, key=lambda nic: (nic.pci, nic.name)))


def read_gpus(document: Document, node: Node) -> tuple[Gpu, ...]:
    """Only the commonest vendor's, because a job sets one vendor's variables."""
    functions = sorted(document.objects("PCIDev"), key=lambda function: function.get("pci_busid", ""))
    found = [function for function in functions for _ in range(_gpus_behind(function))]
    vendors = [_GPU_VENDORS[_pci_identity(function)[1]] for function in found]
    if not found:
        return ()
    vendor = max(_GPU_VENDORS.values(), key=vendors.count)
    chosen = [function for function, maker in zip(found, vendors, strict=True) if maker == vendor]
    return tuple(
        Gpu(f"gpu{index}", _near_cpus(document, node, function), vendor, index, function.get("pci_busid", ""))
        for index, function in enumerate(chosen)
    )


def _role(document: Document, element: Element) -> str | None:
    code = int(element.get("osdev_type", 0))
    if document.version < 3:
        return _NUMBERED_ROLES.get(code)
    return next((role for bit, role in _ROLE_BITS.items() if code & bit), None)


def _pci_identity(function: Element) -> tuple[str, str, str]:
    """Class, vendor and device; empty for anything that is not a PCI function."""
    match = _PCI_TYPE.match(function.get("pci_type", ""))
    return (match[1], match[2], match[3]) if match else ("", "", "")


def _active_ports(rdma: Element) -> list[int]:
    """An export that gives no port states is taken at its best."""
    states = {int(match[1]): state for name, state in infos(rdma).items() if (match := _PORT_STATE.fullmatch(name))}
    return [port for port, state in sorted(states.items()) if state == _PORT_ACTIVE] if states else [1]


def _same_port(document: Document, rdma: Element, interface: Element) -> bool:
    if declared := infos(rdma).get(sysfs.INTERFACE):
        return declared == interface.get("name")
    function = document.parent[rdma]
    port = str(next(iter(_active_ports(rdma)), 1))
    return (
        function is document.parent[interface]
        and object_type(function) == "PCIDev"
        and infos(interface).get("Port", port) == port
    )


def _is_ipoib(interface: Element | None) -> bool:
    return interface is not None and infos(interface).get("Address", "").count(":") + 1 == _INFINIBAND_ADDRESS_BYTES


def _nic(document: Document, node: Node, rdma: Element | None, interface: Element | None) -> Nic:
    entries = [entry for entry in (rdma, interface) if entry is not None]
    facts = {name: value for entry in reversed(entries) for name, value in infos(entry).items()}
    function = document.parent[entries[-1]]
    ports = [1] if rdma is None else _active_ports(rdma)
    # Without a live link rate, the speed of the card's PCI slot still tells a fabric from a management port.
    rate = float(facts.get(sysfs.RATE, 0)) or float(function.get("pci_link_speed", 0)) * 1e9
    return Nic(
        name=entries[0].attrib["name"],
        near_cpus=_near_cpus(document, node, function),
        fabric=_fabric(function, facts, rdma, interface),
        interface="" if interface is None else interface.attrib["name"],
        port=next(iter(ports), 1),
        pci=function.get("pci_busid", ""),
        rate_bytes_per_s=rate if math.isfinite(rate) and rate > 0 else 0,
        active=bool(ports) and facts.get(sysfs.STATE) != "down",
    )


def _fabric(function: Element, facts: dict[str, str], rdma: Element | None, interface: Element | None) -> FabricKind:
    pci_class, vendor, device = _pci_identity(function)
    if vendor == "17db":
        return "slingshot"
    if vendor == "1d0f" and device.startswith("efa"):
        return "efa"
    if pci_class == "0208":
        return "omnipath"
    if rdma is None:
        return "ethernet"
    guess = "InfiniBand" if pci_class in _INFINIBAND_CLASSES or _is_ipoib(interface) else "Ethernet"
    return "infiniband" if facts.get(sysfs.LINK_LAYER, guess) == "InfiniBand" else "roce"


def _gpus_behind(function: Element) -> int:
    """Each of hwloc's back ends lists every GPU once, and a partitioned accelerator has several."""
    pci_class, vendor, _ = _pci_identity(function)
    if vendor not in _GPU_VENDORS:
        return 0
    names = [entry.get("name", "") for entry in function.findall("object")]
    listed = collections.Counter(match[1] for name in names if (match := _GPU_ENTRY.fullmatch(name)))
    # AMD and Intel also make the display chips of service processors, which compute nothing.
    computes = pci_class in _COMPUTE_CLASSES or (pci_class == _DISPLAY_CLASS and _GPU_VENDORS[vendor] == "nvidia")
    return max([int(computes), *listed.values()])


def _near_cpus(document: Document, node: Node, device: Element) -> Indexes:
    """Empty when unknown: hwloc hangs a device on NUMA node -1 from the whole machine."""
    holder = device
    while "cpuset" not in holder.attrib and holder is not document.machine:
        holder = document.parent[holder]
    near = tuple(cpu for cpu in bitmap(holder.get("cpuset", "")) if cpu in node.core_of)
    if not near:
        return node.cpus_nearest(bitmap(holder.get("nodeset", "")))
    several_places = sum(domain.level == "numa" for domain in node.domains) > 1
    return () if near == node.cpus and several_places else near
