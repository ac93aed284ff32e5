"""The system's libhwloc, used only to produce XML. Nothing here depends on the layout of its structures."""

import contextlib
import ctypes
import math
import os
import re
from collections.abc import Iterator

from topomap.base.errors import TopomapError, quoted
from topomap.base.limits import MAX_SYNTHETIC_CPUS, MAX_TREE_DEPTH
from topomap.system.native import HWLOC, load_library

_INCLUDE_DISALLOWED = 1
_KEEP_IMPORTANT = 3
_BLACKLIST = 1
_COMPONENTS = "HWLOC_COMPONENTS"

# These plugins initialise GPU drivers or connect to X servers, which takes seconds and can hang.
_UNWANTED_PLUGINS = (b"cuda", b"nvml", b"opencl", b"gl", b"levelzero")

_SYNTHETIC_ATTRIBUTES = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_SYNTHETIC_LEVELS = re.compile(r"\s*(?:(?:[A-Za-z][A-Za-z0-9]*:)?[0-9]+(?:\s+|$))+")


def discovered_xml() -> bytes:
    with _topology() as (hwloc, topology):
        hwloc.hwloc_topology_set_flags(topology, ctypes.c_ulong(_INCLUDE_DISALLOWED))
        hwloc.hwloc_topology_set_io_types_filter(topology, _KEEP_IMPORTANT)
        with _without_plugins(hwloc, topology):
            return _export(hwloc, topology)


def is_synthetic(text: str) -> bool:
    return bool(_SYNTHETIC_LEVELS.fullmatch(_SYNTHETIC_ATTRIBUTES.sub(" ", text)))


def synthetic_xml(description: str) -> bytes:
    arities = [int(level.rpartition(":")[2][:12]) for level in _SYNTHETIC_ATTRIBUTES.sub(" ", description).split()]
    if len(arities) > MAX_TREE_DEPTH or math.prod(arities) > MAX_SYNTHETIC_CPUS:
        raise TopomapError(
            f"{quoted(description)} has more than {MAX_SYNTHETIC_CPUS:,} CPUs or {MAX_TREE_DEPTH} levels",
            hint="describe one node here, and give their number with --node-count",
        )
    with _topology() as (hwloc, topology):
        if hwloc.hwloc_topology_set_synthetic(topology, description.encode()) != 0:
            raise TopomapError(
                f"hwloc does not understand {quoted(description)}",
                hint="list the levels from the top and end with the hardware threads: 'pack:2 numa:2 core:8 pu:2'",
            )
        return _export(hwloc, topology)


@contextlib.contextmanager
def _topology() -> Iterator[tuple[ctypes.CDLL, ctypes.c_void_p]]:
    hwloc, topology = load_library(HWLOC), ctypes.c_void_p()
    if hwloc.hwloc_topology_init(ctypes.byref(topology)) != 0:
        raise MemoryError
    try:
        yield hwloc, topology
    finally:
        hwloc.hwloc_topology_destroy(topology)


@contextlib.contextmanager
def _without_plugins(hwloc: ctypes.CDLL, topology: ctypes.c_void_p) -> Iterator[None]:
    """hwloc 2.0 has no call for this, and reads a variable when it loads a topology."""
    if hasattr(hwloc, "hwloc_topology_set_components"):
        for plugin in _UNWANTED_PLUGINS:
            hwloc.hwloc_topology_set_components(topology, ctypes.c_ulong(_BLACKLIST), plugin)
        yield
        return
    own = os.environ.get(_COMPONENTS)
    os.environ[_COMPONENTS] = ",".join([*(f"-{plugin.decode()}" for plugin in _UNWANTED_PLUGINS), *filter(None, [own])])
    try:
        yield
    finally:
        del os.environ[_COMPONENTS]
        os.environ.update({} if own is None else {_COMPONENTS: own})


def _export(hwloc: ctypes.CDLL, topology: ctypes.c_void_p) -> bytes:
    buffer, length = ctypes.c_char_p(), ctypes.c_int()
    if hwloc.hwloc_topology_load(topology) != 0 or hwloc.hwloc_topology_export_xmlbuffer(
        topology, ctypes.byref(buffer), ctypes.byref(length), ctypes.c_ulong(0)
    ):
        raise TopomapError("hwloc could not describe the node", hint="run `lstopo` to see why, or pass XML with --node")
    xml = buffer.value or b""
    hwloc.hwloc_free_xmlbuffer(topology, buffer)
    return xml
