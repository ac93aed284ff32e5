"""Scotch 7's static mapper through ctypes, with 64-bit weights and repeatable results."""

import contextlib
import ctypes
import functools
import importlib.metadata
import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from topomap.base.errors import TopomapError
from topomap.base.values import Int64s

REMEDY = "install it with `pip install scotchpy64`, or load a module of Scotch 7 that was built with 64-bit integers"

_SUFFIXES = (".so", ".so.7.0", ".so.7", "-7.0.so")
_DETERMINISTIC = 0  # SCOTCH_OPTIONNUMDETERMINISTIC


@dataclass(frozen=True)
class ScotchGraph:
    """Compressed rows, with each edge in both."""

    first_arc: Int64s
    head: Int64s
    weight: Int64s


@dataclass(frozen=True)
class Architecture:
    """A target architecture: SCOTCH_arch`kind` is called with the length of the arrays, and then with each."""

    kind: str
    arrays: tuple[Sequence[int], ...]


@functools.cache
def find_scotch() -> ctypes.CDLL | None:
    """The first library on this system that has 64-bit integers, or else that of the scotchpy64 wheel."""
    for folder in _folders():
        for suffix in _SUFFIXES:
            with contextlib.suppress(OSError):
                # The library leaves its error handlers to the caller.
                ctypes.CDLL(str(folder / f"libscotcherr{suffix}"), ctypes.RTLD_GLOBAL)
                library = ctypes.CDLL(str(folder / f"libscotch{suffix}"))
                # A 32-bit build has the same name, overflows on byte counts, and still reports success.
                if hasattr(library, "SCOTCH_contextRandomClone") and library.SCOTCH_numSizeof() == 8:
                    return library
    return None


def _folders() -> Iterator[Path]:
    yield Path()  # a bare name, which the dynamic loader looks for
    yield Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "", "scotch-int64")
    yield from (Path(prefix, "lib") for prefix in (sys.prefix, os.environ.get("CONDA_PREFIX")) if prefix)
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        files = importlib.metadata.files("scotchpy64") or ()
        yield from (Path(file.locate()).parent for file in files if file.name == "libscotcherr.so")


def graph_map(graph: ScotchGraph, target: Architecture, seed: int = 0) -> Int64s:
    """The terminal of each vertex under Scotch's default strategy. Sizes may be off by a few."""
    vertices = len(graph.first_arc) - 1
    terminal = np.empty(vertices, np.int64)
    with contextlib.ExitStack() as stack:
        context, source, bound, architecture, strategy = (
            stack.enter_context(_object(kind)) for kind in ("context", "graph", "graph", "arch", "strat")
        )
        # Only all of these together make a run repeat.
        _call("contextOptionSetNum", context, ctypes.c_int(_DETERMINISTIC), 1)
        _call("contextRandomClone", context)
        _call_unchecked("contextRandomSeed", context, (2 * seed + 1) % 2**31)
        _call_unchecked("contextRandomReset", context)
        _call("contextThreadSpawn", context, ctypes.c_int(_threads()), None)
        arcs = len(graph.head), graph.head, graph.weight
        _call("graphBuild", source, 0, vertices, graph.first_arc, None, None, None, *arcs)
        _call("contextBindGraph", context, source, bound)
        arrays = [np.array(array, np.int64) for array in target.arrays]
        _call(f"arch{target.kind}", architecture, len(arrays[0]), *arrays)
        _call("graphMap", bound, architecture, strategy, terminal)
    return terminal


def _threads() -> int:
    """One, except that the mappings of Scotch 7.0.16 cost 6% less on two threads. Those of 7.0.3 do not."""
    version = [ctypes.c_int() for _ in range(3)]
    _call_unchecked("version", *map(ctypes.byref, version))
    return 2 if tuple(part.value for part in version) >= (7, 0, 16) else 1


@contextlib.contextmanager
def _object(kind: str) -> Iterator[ctypes.c_void_p]:
    allocate = _function(f"{kind}Alloc")
    allocate.restype = ctypes.c_void_p
    pointer = ctypes.c_void_p(allocate())
    if not pointer:
        raise MemoryError
    try:
        _call(f"{kind}Init", pointer)
        yield pointer
    finally:
        _call_unchecked(f"{kind}Exit", pointer)
        _call_unchecked("memFree", pointer)


def _function(name: str) -> "ctypes._NamedFuncPointer":
    library = find_scotch()
    if library is None:
        raise TopomapError("the scotch engine needs Scotch 7 with 64-bit integers, which was not found", hint=REMEDY)
    return library[f"SCOTCH_{name}"]


def _call_unchecked(name: str, *arguments: object) -> object:
    pointed = (ctypes.c_void_p(each.ctypes.data) if isinstance(each, np.ndarray) else each for each in arguments)
    return _function(name)(*(ctypes.c_int64(each) if isinstance(each, int) else each for each in pointed))


def _call(name: str, *arguments: object) -> None:
    if _call_unchecked(name, *arguments):
        raise TopomapError(f"Scotch failed in SCOTCH_{name}", hint="use --engine native")
