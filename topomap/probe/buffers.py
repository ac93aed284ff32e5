"""Buffers whose pages are known to be on a chosen NUMA node.

They stay within what the job's limits leave, so that the kernel neither ends nor throttles anything in the job.
"""

import contextlib
import ctypes
import mmap
import os
import re
from collections.abc import Iterator
from ctypes import c_ulong, c_void_p
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from topomap.base.files import text_or_empty
from topomap.base.indexes import to_mask
from topomap.base.units import format_bytes
from topomap.machine.node import Memory
from topomap.probe import native
from topomap.probe.context import ProbeContext
from topomap.probe.log import Log
from topomap.probe.native import Buffer, Unmeasurable
from topomap.system.native import NUMA, find_library, load_library

_HUGE_PAGE_BYTES = 2 << 20
_MPOL_BIND = 2
# A probe holds two buffers at a time, and the rest of the job needs room as well.
_SHARE_OF_ROOM = 3
_ENOUGH_HUGE = 0.9


@contextlib.contextmanager
def anonymous_buffer(size_bytes: int, *, huge: bool) -> Iterator[Buffer]:
    """Untouched memory that begins on a huge page's boundary. Without `huge`, it gets the pages that malloc would."""
    try:
        area = mmap.mmap(-1, size_bytes + _HUGE_PAGE_BYTES, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise Unmeasurable(f"cannot map {format_bytes(size_bytes)}: {error.strerror}") from error
    with area:
        if huge:
            with contextlib.suppress(OSError):  # a kernel built without them; `_check_huge` tells the user
                area.madvise(mmap.MADV_HUGEPAGE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(area))
        yield Buffer(start + -start % _HUGE_PAGE_BYTES, size_bytes)


@contextlib.contextmanager
def placed_buffer(context: ProbeContext, log: Log, memory: Memory, size_bytes: int, *, huge: bool) -> Iterator[Buffer]:
    """It is smaller than asked, with a note, if memory is short. Raises Unmeasurable if a page is elsewhere."""
    index = memory.os_index
    with anonymous_buffer(_affordable(log, index, size_bytes), huge=huge) as buffer:
        # Containers often forbid these calls, which matters only where there is a choice of NUMA node.
        choice = len(context.node.memories) > 1
        numa = load_library(NUMA) if choice else find_library(NUMA)
        if numa and not _bind(numa, buffer, index) and choice:
            raise Unmeasurable(f"cannot bind memory to NUMA node {index}: {os.strerror(ctypes.get_errno())}")
        native.pass_over(native.kernels("write")[0], context.cpus_near(memory), buffer)
        placed = _placed_fraction(numa, buffer, index) if numa else None
        if placed is not None:
            log.record_check("pages_on_node_fraction", placed, memory_node=index, size_bytes=buffer.bytes)
            if placed < 1:
                raise Unmeasurable(f"only {placed:.2%} of the pages bound to NUMA node {index} are there")
        elif choice:
            log.note("the system does not allow move_pages, so the place of pages was not checked")
        if huge:
            _check_huge(log, buffer, index)
        yield buffer


def _affordable(log: Log, index: int, size_bytes: int) -> int:
    most = room_bytes(index) // _SHARE_OF_ROOM // _HUGE_PAGE_BYTES * _HUGE_PAGE_BYTES
    if not most:
        raise Unmeasurable(f"NUMA node {index} has no free memory that this job may use")
    if most < size_bytes:
        log.note(f"memory is short on NUMA node {index}, so its buffers were smaller and caches may flatter it")
    return min(most, size_bytes)


def _bind(numa: ctypes.CDLL, buffer: Buffer, index: int) -> bool:
    words = index // 64 + 1
    mask = to_mask([index]).to_bytes(8 * words, "little")
    # The kernel ignores the last bit that it is told of.
    return not numa.mbind(c_void_p(buffer.data), c_ulong(buffer.bytes), _MPOL_BIND, mask, c_ulong(64 * words + 1), 0)


def _placed_fraction(numa: ctypes.CDLL, buffer: Buffer, index: int) -> float | None:
    pages = np.arange(buffer.data, buffer.data + buffer.bytes, mmap.PAGESIZE, dtype=np.uintp)
    nodes = np.empty(len(pages), np.intc)
    if numa.move_pages(0, c_ulong(len(pages)), pages.ctypes, None, nodes.ctypes, 0):
        return None
    return float(np.mean(nodes == index))


def _check_huge(log: Log, buffer: Buffer, index: int) -> None:
    areas = re.finditer(
        r"^([0-9a-f]+)-([0-9a-f]+) .*?^AnonHugePages: +([0-9]+)",
        Path("/proc/self/smaps").read_text(errors="replace"),
        re.M | re.S,
    )
    # The kernel merges neighbouring buffers into one area, so the fraction is that area's.
    fractions = (
        int(area[3]) * 1024 / (int(area[2], 16) - int(area[1], 16))
        for area in areas
        if int(area[1], 16) <= buffer.data < int(area[2], 16)
    )
    fraction = next(fractions, 0.0)
    log.record_check("huge_pages_fraction", fraction, memory_node=index, size_bytes=buffer.bytes)
    if fraction < _ENOUGH_HUGE:
        log.note(f"NUMA node {index} gave too few huge pages, so its latencies include walks of the page table")


@dataclass(frozen=True)
class _Cgroups:
    """`limits` has the file of each limit with that of the usage that it bounds.

    `droppable` is the statistic of the page cache that the kernel would drop first.
    """

    usual_mount: str
    mount_pattern: str
    limits: dict[str, str]
    droppable: str


_VERSION_2 = _Cgroups(
    "sys/fs/cgroup", r"cgroup2 ", {"memory.max": "memory.current", "memory.high": "memory.current"}, "inactive_file"
)
_VERSION_1 = _Cgroups(
    "sys/fs/cgroup/memory",
    r"cgroup \S+ \S*\bmemory\b",
    {
        "memory.limit_in_bytes": "memory.usage_in_bytes",
        "memory.soft_limit_in_bytes": "memory.usage_in_bytes",
        "memory.memsw.limit_in_bytes": "memory.memsw.usage_in_bytes",
    },
    "total_inactive_file",
)
# Version 1 also tells the limits of groups above those that a container can see.
_INHERITED = {
    "hierarchical_memory_limit": "memory.usage_in_bytes",
    "hierarchical_memsw_limit": "memory.memsw.usage_in_bytes",
}
# Linux does not enforce the last, but batch systems set it to the size at which they end a job.
_RLIMITS = {"Max address space": "VmSize:", "Max data size": "VmData:", "Max resident set": "VmRSS:"}
_NUMBER = "[0-9]{1,20}"


def room_bytes(memory_node: int, root: Path = Path("/")) -> int:
    """The least of what this NUMA node has to give, and of what each cgroup and rlimit of this process still allows."""
    meminfo = text_or_empty(root / f"sys/devices/system/node/node{memory_node}/meminfo") or text_or_empty(
        root / "proc/meminfo"
    )
    node_kib = sum(_number(meminfo, name) or 0 for name in ("MemFree:", "Inactive(file):", "Active(file):"))
    return max(0, min([node_kib * 1024, *_cgroup_rooms(root), *_rlimit_rooms(root)]))


def _cgroup_rooms(root: Path) -> Iterator[int]:
    for line in text_or_empty(root / "proc/self/cgroup", "surrogateescape").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        version = _VERSION_1 if controllers else _VERSION_2
        for folder in _folders(root, version, Path(group)):
            statistics = text_or_empty(folder / "memory.stat")
            limits = [(_number(text_or_empty(folder / limit)), usage) for limit, usage in version.limits.items()]
            limits += [(_number(statistics, name), usage) for name, usage in _INHERITED.items()]
            for limit, usage_file in limits:
                if limit is not None and (usage := _number(text_or_empty(folder / usage_file))) is not None:
                    yield limit - usage + (_number(statistics, version.droppable) or 0)


def _folders(root: Path, version: _Cgroups, group: Path) -> list[Path]:
    """Those of a group and of all above it. A container's mount shows only a part of the hierarchy."""
    pattern = rf"^\S+ \S+ \S+ (\S+) /(\S*) .* - {version.mount_pattern}"
    mountinfo = text_or_empty(root / "proc/self/mountinfo", "surrogateescape")
    mounts = re.findall(pattern, mountinfo, re.M) or [("/", version.usual_mount)]
    shown = [(mount, group.relative_to(top) if group.is_relative_to(top) else Path()) for top, mount in mounts]
    return [root / mount / level for mount, own in shown for level in (own, *own.parents)]


def _rlimit_rooms(root: Path) -> Iterator[int]:
    limits, status = text_or_empty(root / "proc/self/limits"), text_or_empty(root / "proc/self/status")
    for name, usage in _RLIMITS.items():
        if (limit := _number(limits, name)) is not None:
            yield limit - (_number(status, usage) or 0) * 1024


def _number(text: str, name: str = "") -> int | None:
    """The number after `name`, or with which the text begins. None where there is a word, such as "max"."""
    match = re.search(rf"(?:^|\s){re.escape(name)}\s+({_NUMBER})" if name else f"^({_NUMBER})", text)
    return int(match[1]) if match else None
