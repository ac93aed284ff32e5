"""Buffers whose pages are on a chosen NUMA node, and are known to be."""

import contextlib
import ctypes
import mmap
import os
import re
from collections.abc import Iterator
from ctypes import c_ulong, c_void_p
from pathlib import Path

import numpy as np

from topomap.base.indexes import to_mask
from topomap.base.units import format_bytes
from topomap.machine.node import Memory
from topomap.probe import native
from topomap.probe.context import ProbeContext
from topomap.probe.log import Log
from topomap.probe.native import Buffer, Unmeasurable
from topomap.probe.room import room_bytes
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
