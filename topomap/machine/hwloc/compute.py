"""Cores and their kinds, NUMA nodes and their distances, and the domains that group them."""

from xml.etree.ElementTree import Element

from topomap.base.errors import notice
from topomap.base.indexes import Indexes, format_list, to_mask
from topomap.machine.hwloc.document import Document, bitmap, infos, object_type, os_index
from topomap.machine.node import Core, Domain, Memory, MemoryKind

# In order of trust: where two domains overlap without nesting, the later one is dropped.
_LEVELS = {"Package": "package", "Die": "die", "L3Cache": "l3", "L2Cache": "l2", "Group": "group"}

# Cores of one design are binned a few percent apart; performance and efficiency cores differ by a fifth or more.
_SAME_KIND_RATIO = 0.88

_SUBTYPES: dict[str, MemoryKind] = {"DRAM": "dram", "HBM": "hbm", "MCDRAM": "hbm", "GPUMemory": "gpu"}


def read_cores(document: Document) -> tuple[Core, ...]:
    """A hardware thread that hwloc put in no core is a core of its own."""
    # Virtual machines can put a cache between a core and its threads.
    core_of = {below: core for core in document.objects("Core") for below in core.iter("object")}
    threads: dict[Element, list[int]] = {}
    for thread in document.objects("PU"):
        threads.setdefault(core_of.get(thread, thread), []).append(os_index(thread))
    cpus = [cpu for core in threads.values() for cpu in core]
    if not cpus or len(set(cpus)) < len(cpus):
        raise ValueError("it has no CPUs, or the same CPU twice")
    kinds = _kinds_by_cpu(document)
    return tuple(Core(tuple(sorted(core)), kinds.get(core[0], 0)) for core in threads.values())


def read_domains(document: Document, cores: tuple[Core, ...], memories: tuple[Memory, ...]) -> tuple[Domain, ...]:
    found = [
        Domain(level, _cpus_below(element)) for name, level in _LEVELS.items() for element in document.objects(name)
    ]
    kept = dict.fromkeys(domain for domain in found if domain.cpus)
    masks = {to_mask(part.cpus) for part in kept} | {to_mask(core.cpus) for core in cores}
    ordinary = [memory for memory in memories if memory.kind == "dram"]
    # Each set of CPUs once, however many kinds of memory share it.
    for cpus in dict.fromkeys(memory.near_cpus for memory in ordinary or memories if memory.near_cpus):
        mask = to_mask(cpus)
        if all(mask & other in (0, mask, other) for other in masks):
            kept[Domain("numa", cpus)] = None
            masks.add(mask)
        else:
            notice(
                f"{document.source}: the NUMA node of CPUs {format_list(cpus)} contradicts the packages or caches, "
                "as happens in virtual machines; ranks are grouped without it"
            )
    return tuple(kept)


def _cpus_below(element: Element) -> Indexes:
    return tuple(sorted(os_index(child) for child in element.iter("object") if object_type(child) == "PU"))


def _kinds_by_cpu(document: Document) -> dict[int, int]:
    entries = document.root.findall("cpukind")
    strengths = _strengths(entries)
    kinds: dict[int, int] = {}
    kind, leader = 0, max(strengths, default=0)
    for strength, entry in sorted(zip(strengths, entries, strict=True), key=lambda pair: -pair[0]):
        if strength < leader * _SAME_KIND_RATIO:
            kind, leader = kind + 1, strength
        kinds.update(dict.fromkeys(bitmap(entry.attrib["cpuset"]), kind))
    return kinds


def _strengths(entries: list[Element]) -> list[float]:
    """Comparable numbers for hwloc's CPU kinds, from the most telling fact that all of them have."""
    facts = [infos(entry) for entry in entries]
    if all("CoreType" in fact for fact in facts):
        return [1 if fact["CoreType"] == "IntelCore" else 0.5 for fact in facts]
    for name in ("LinuxCapacity", "FrequencyMaxMHz", "FrequencyBaseMHz"):
        if all(name in fact for fact in facts):
            return [float(fact[name]) for fact in facts]
    return [1 + float(entry.get("forced_efficiency", 0)) for entry in entries]


def read_memories(document: Document, cpus: Indexes) -> tuple[Memory, ...]:
    """In order of OS index. hwloc 1 left out the NUMA node of a machine that had only one."""
    elements = sorted(document.objects("NUMANode"), key=os_index)
    if not elements:
        return (Memory(0, cpus),)
    if len(set(map(os_index, elements))) < len(elements):
        raise ValueError("it has the same NUMA node twice")
    bandwidths = _bandwidths(document)
    speeds = {os_index(element): bandwidths.get(element.get("gp_index", ""), 0) for element in elements}
    memories: list[Memory] = []
    for element in elements:
        index, near = os_index(element), _near_cpus(document, element, cpus)
        kind = _declared_kind(document, element) or _implied_kind(index, near, memories, speeds)
        memories.append(Memory(index, near, int(element.get("local_memory", 0)), kind))
    return tuple(memories)


def read_distances(document: Document, memories: tuple[Memory, ...]) -> tuple[tuple[int, ...], ...]:
    """Empty unless the table covers every NUMA node."""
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


def _implied_kind(index: int, near: Indexes, memories: list[Memory], speeds: dict[int, int]) -> MemoryKind:
    """Linux numbers the NUMA nodes that have CPUs first, so a later one on the same CPUs is another kind of memory."""
    for earlier in memories:
        if earlier.near_cpus and set(earlier.near_cpus) <= set(near):
            return "hbm" if speeds[index] > speeds[earlier.os_index] > 0 else "slow"
    return "dram"


def _bandwidths(document: Document) -> dict[str, int]:
    """The best bandwidth of each NUMA node from any initiator, by its `gp_index`."""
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
