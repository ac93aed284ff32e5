"""The structures of native/match/match.h, and a way to call that library which Ctrl-C can stop."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy.typing as npt

from topomap.base.errors import TopomapError
from topomap.place.engines.options import EFFORTS, Options
from topomap.place.problem import Graph, SlotTree
from topomap.system.native import native_library

_POLL_S = 0.05
_MAX_AXES = 8
_MAX_THREADS = 1024
_INVALID, _INFEASIBLE, _NO_MEMORY = 1, 2, 4


class _Clique(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_int32),
        ("members", ctypes.c_void_p),
        ("bytes", ctypes.c_double),
        ("messages", ctypes.c_double),
    )


class _Graph(ctypes.Structure):
    _fields_ = (
        ("ranks", ctypes.c_int32),
        ("flows", ctypes.c_int64),
        ("src", ctypes.c_void_p),
        ("dst", ctypes.c_void_p),
        ("bytes", ctypes.c_void_p),
        ("messages", ctypes.c_void_p),
        ("clique_count", ctypes.c_int32),
        ("cliques", ctypes.POINTER(_Clique)),
    )


class _Tree(ctypes.Structure):
    _fields_ = (
        ("vertices", ctypes.c_int32),
        ("parent", ctypes.c_void_p),
        ("per_byte", ctypes.c_void_p),
        ("per_message", ctypes.c_void_p),
    )


class _Monitor(ctypes.Structure):
    _fields_ = (("stop", ctypes.c_int32), ("done_ppm", ctypes.c_int32))


class _Options(ctypes.Structure):
    _fields_ = (
        ("effort", ctypes.c_int32),
        ("threads", ctypes.c_int32),
        ("seed", ctypes.c_uint64),
        ("time_limit_s", ctypes.c_double),
        ("monitor", ctypes.POINTER(_Monitor)),
    )


class NativeGrid(ctypes.Structure):
    _fields_ = (
        ("axes", ctypes.c_int32),
        ("side", ctypes.c_int32 * _MAX_AXES),
        ("periodic", ctypes.c_int32 * _MAX_AXES),
        ("share", ctypes.c_double),
    )


def library() -> ctypes.CDLL:
    return native_library("libtopomap_match.so")


def address(array: npt.NDArray[Any] | None, length: int) -> ctypes.c_void_p:
    """Of a contiguous array of which C will use `length` items. The caller keeps the array alive."""
    if array is None:
        return ctypes.c_void_p()
    if array.size != length:
        raise ValueError(f"an array has {array.size} items where {length} are needed")
    return ctypes.c_void_p(array.ctypes.data)


def graph_argument(graph: Graph) -> object:
    """A pointer to a `topomap_match_graph`, valid while `graph` lives."""
    flows = len(graph.src)
    columns = (address(column, flows) for column in (graph.src, graph.dst, graph.bytes, graph.messages))
    cliques = (_Clique * len(graph.cliques))(
        *(_Clique(len(c.members), address(c.members, len(c.members)), c.bytes, c.messages) for c in graph.cliques)
    )
    return ctypes.pointer(_Graph(graph.ranks, flows, *columns, len(cliques), cliques))


def tree_argument(tree: SlotTree) -> object:
    """A pointer to a `topomap_match_tree`, valid while `tree` lives."""
    vertices = len(tree.parent)
    columns = (address(column, vertices) for column in (tree.parent, tree.per_byte, tree.per_message))
    return ctypes.pointer(_Tree(vertices, *columns))


def run(call: Callable[[object], int], options: Options, task: str) -> None:
    """Calls `call` with a pointer to `topomap_match_options`, and raises if the status that it returns is bad.

    Python handles signals only between its own instructions, so the call runs in a thread while this one watches.
    """
    monitor = _Monitor()
    native_options = _Options(
        EFFORTS.index(options.effort),
        min(options.jobs, _MAX_THREADS),
        options.seed % 2**64,
        options.time_limit_s or 0,
        ctypes.pointer(monitor),
    )
    with ThreadPoolExecutor(1) as executor:
        try:
            running = executor.submit(call, ctypes.pointer(native_options))
            while wait([running], _POLL_S).not_done:
                options.progress(task, min(monitor.done_ppm / 1e6, 1.0))
        finally:
            monitor.stop = 1
    check(running.result())
    options.progress(task, 1.0)


def check(status: int) -> None:
    """Raises unless a `topomap_match_status` says that all went well."""
    if status == _INVALID:
        raise TopomapError(
            "the traffic or the machine's costs cannot be used",
            hint="ranks must lie below the rank count, and weights and costs must be finite and not negative",
        )
    if status == _INFEASIBLE:
        raise TopomapError(
            "some part of the machine would have to take more ranks than it has slots",
            hint="give more slots, or pin fewer ranks there",
        )
    if status == _NO_MEMORY:
        raise TopomapError("the matcher ran out of memory", hint="use fewer jobs, or a machine with more memory")
    if status:
        raise RuntimeError(f"the matcher failed with status {status}")
