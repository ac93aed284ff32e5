"""Puts measurements into hwloc XML, where hwloc's own tools and library use them."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement

from topomap.machine.hwloc.document import Document, os_index, parse_document
from topomap.machine.profile import MemoryPath, Profile

_MIB = 1 << 20
# HWLOC_MEMATTR_FLAG_*
_HIGHER_FIRST, _LOWER_FIRST, _NEEDS_INITIATOR = 1, 2, 4
# HWLOC_DISTANCES_KIND_*
_FROM_USER, _MEANS_LATENCY, _MEANS_BANDWIDTH = 2, 4, 8
# hwloc reads at most this many numbers from one element of a matrix.
_NUMBERS_PER_LINE = 10


def annotated_xml(xml: bytes, profile: Profile) -> bytes:
    """Latencies are in ns and rates in MiB/s. The firmware's memory attributes of the same names are replaced."""
    document = parse_document(xml, "this machine")
    nodes = {os_index(element): element for element in document.objects("NUMANode")}
    if profile.memory:
        _add_distances(document, profile.memory)
        _add_memory_attributes(document, nodes, profile.memory)
    for device in dict.fromkeys(path.device for path in profile.devices if not path.inferred):
        paths = [path for path in profile.devices if path.device == device]
        for name, field in (("SendBandwidth", "send_bytes_per_s"), ("ReceiveBandwidth", "receive_bytes_per_s")):
            attribute = _new_attribute(document, f"{name}:{device}", _HIGHER_FIRST)
            for path in paths:
                _add_value(attribute, nodes[path.memory_node], getattr(path, field) / _MIB)
    return document.to_xml()


def _read_mib(path: MemoryPath) -> float:
    """Firmware tables give what all of a domain's cores get together, and so does this."""
    return (path.saturated_read_bytes_per_s or path.read_bytes_per_s) / _MIB


def _add_memory_attributes(document: Document, nodes: dict[int, Element], paths: tuple[MemoryPath, ...]) -> None:
    latencies, reads = [path.latency_ns for path in paths], [_read_mib(path) for path in paths]
    writes = [(path.saturated_write_bytes_per_s or path.write_bytes_per_s) / _MIB for path in paths]
    attributes = {
        "Latency": (_LOWER_FIRST, latencies),
        "ReadLatency": (_LOWER_FIRST, latencies),
        "Bandwidth": (_HIGHER_FIRST, [(read + write) / 2 for read, write in zip(reads, writes, strict=True)]),
        "ReadBandwidth": (_HIGHER_FIRST, reads),
        "WriteBandwidth": (_HIGHER_FIRST, writes),
    }
    for name, (order, values) in attributes.items():
        attribute = _new_attribute(document, name, order | _NEEDS_INITIATOR)
        for path, value in zip(paths, values, strict=True):
            # An initiator that is given as an object matches no query by CPUs.
            cpus = nodes[path.cpu_node].attrib["cpuset"]
            _add_value(attribute, nodes[path.memory_node], value, initiator_cpuset=cpus)


def _new_attribute(document: Document, name: str, flags: int) -> Element:
    for old in document.root.findall("memattr"):
        if old.get("name") == name:
            document.root.remove(old)
    return SubElement(document.root, "memattr", name=name, flags=str(flags))


def _add_value(attribute: Element, node: Element, value: float, **initiator: str) -> None:
    target = {"target_obj_type": "NUMANode", "target_obj_gp_index": node.attrib["gp_index"]}
    SubElement(attribute, "memattr_value", {**target, "value": str(round(value)), **initiator})


def _add_distances(document: Document, paths: tuple[MemoryPath, ...]) -> None:
    """A matrix is square, so it covers only the NUMA nodes with both CPUs and memory; and hwloc needs two."""
    indexes = sorted({path.cpu_node for path in paths} & {path.memory_node for path in paths})
    if len(indexes) < 2:
        return
    cells = [path for path in paths if path.cpu_node in indexes and path.memory_node in indexes]
    matrices = (
        ("MeasuredLatency", _MEANS_LATENCY, [path.latency_ns for path in cells]),
        ("MeasuredBandwidth", _MEANS_BANDWIDTH, [_read_mib(path) for path in cells]),
    )
    for name, meaning, values in matrices:
        shape = {"type": "NUMANode", "nbobjs": str(len(indexes)), "kind": str(_FROM_USER | meaning)}
        matrix = Element("distances2", shape, name=name, indexing="os")
        _add_numbers(matrix, "indexes", indexes)
        _add_numbers(matrix, "u64values", values)
        # Before hwloc 2.3, reading stops at the first element that is not a matrix.
        document.root.insert(1 + len(document.root.findall("distances2")), matrix)


def _add_numbers(matrix: Element, tag: str, numbers: Iterable[float]) -> None:
    words = [f"{round(number)} " for number in numbers]
    for first in range(0, len(words), _NUMBERS_PER_LINE):
        line = "".join(words[first : first + _NUMBERS_PER_LINE])
        SubElement(matrix, tag, length=str(len(line))).text = line
