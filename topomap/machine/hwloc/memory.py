"""NUMA nodes, their kinds and the firmware's distances between them."""

import dataclasses
from xml.etree.ElementTree import Element

from topomap.base.indexes import Indexes
from topomap.machine.hwloc.document import Document, bitmap, infos, os_index
from topomap.machine.node import Memory, MemoryKind

_SUBTYPES: dict[str, MemoryKind] = {"DRAM": "dram", "HBM": "hbm", "MCDRAM": "hbm", "GPUMemory": "gpu"}


def read_memories(document: Document, cpus: Indexes) -> tuple[Memory, ...]:
    """In order of OS index. hwloc 1 left out the NUMA node of a machine that had only one."""
    elements = sorted(document.objects("NUMANode"), key=os_index)
    if not elements:
        return (Memory(0, cpus),)
    if len(set(map(os_index, elements))) < len(elements):
        raise ValueError("it has the same NUMA node twice")
    memories = [
        Memory(os_index(element), _near_cpus(document, element, cpus), int(element.get("local_memory", 0)))
        for element in elements
    ]
    bandwidths = _bandwidths(document)
    speeds = {os_index(element): bandwidths.get(element.get("gp_index", ""), 0) for element in elements}
    return tuple(
        dataclasses.replace(memory, kind=_declared_kind(document, element) or _implied_kind(memory, memories, speeds))
        for memory, element in zip(memories, elements, strict=True)
    )


def read_distances(document: Document, memories: tuple[Memory, ...]) -> tuple[tuple[int, ...], ...]:
    """Empty unless the table covers every node."""
    order, values = _latency_table(document)
    wanted = [memory.os_index for memory in memories]
    if len(values) != len(order) ** 2 or not set(wanted) <= set(order) or not all(0 < v < 1 << 31 for v in values):
        return ()
    rows = [order.index(index) for index in wanted]
    return tuple(tuple(round(values[row * len(order) + column]) for column in rows) for row in rows)


def _near_cpus(document: Document, element: Element, cpus: Indexes) -> Indexes:
    near = bitmap(element.get("cpuset", ""))
    parent = document.parent[element]
    if not near and document.version == 1 and parent is not document.machine:
        near = bitmap(parent.get("cpuset", ""))
    return tuple(sorted(set(near) & set(cpus)))


def _declared_kind(document: Document, element: Element) -> MemoryKind | None:
    subtype = element.get("subtype") or infos(element).get("Type")
    if subtype:
        return _SUBTYPES.get(subtype, "slow")
    # hwloc 1 did not always label the MCDRAM of a Xeon Phi, but gave it no CPUs.
    if not bitmap(element.get("cpuset", "")) and "Xeon Phi" in document.first_info("CPUModel"):
        return "hbm"
    return None


def _implied_kind(memory: Memory, memories: list[Memory], speeds: dict[int, int]) -> MemoryKind:
    """Linux numbers the nodes that have CPUs first, so a later node on the same CPUs is an additional tier."""
    for earlier in memories[: memories.index(memory)]:
        if earlier.near_cpus and set(earlier.near_cpus) <= set(memory.near_cpus):
            return "hbm" if speeds[memory.os_index] > speeds[earlier.os_index] > 0 else "slow"
    return "dram"


def _bandwidths(document: Document) -> dict[str, int]:
    """The best bandwidth of each node from any initiator, by the node's `gp_index`."""
    best: dict[str, int] = {}
    for entry in document.root.findall("memattr[@name='Bandwidth']/memattr_value"):
        target = entry.attrib["target_obj_gp_index"]
        best[target] = max(best.get(target, 0), int(entry.attrib["value"]))
    return best


def _latency_table(document: Document) -> tuple[list[int], list[float]]:
    """The OS index of each row, and the values row by row."""
    for table in document.root.findall("distances2[@type='NUMANode'][@indexing='os']"):
        if table.get("name", "NUMALatency") == "NUMALatency":
            return [int(word) for word in _words(table, "indexes")], [float(w) for w in _words(table, "u64values")]
    for table in document.machine.findall("distances"):
        base = float(table.attrib["latency_base"])
        values = [base * float(entry.attrib["value"]) for entry in table.findall("latency")]
        return [os_index(element) for element in document.objects("NUMANode")], values
    return [], []


def _words(table: Element, tag: str) -> list[str]:
    return [word for entry in table.findall(tag) for word in (entry.text or "").split()]
