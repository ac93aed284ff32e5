"""The structures and calls of native/match/match.h and network/network.h."""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import numpy as np

from topomap.base.errors import TopomapError
from topomap.base.values import Int32s
from topomap.place.background import in_background
from topomap.place.engines.settings import EFFORTS, Settings
from topomap.place.problem import ChildCosts, SlotTree
from topomap.system.native import native_library
from topomap.trace.flows import Flows

_POLL_S = 0.05
_MAX_AXES = 8
_MAX_THREADS = 1024
_INVALID, _INFEASIBLE, _NO_MEMORY = 1, 2, 4

StructT = TypeVar("StructT", bound="Struct")


class Struct(ctypes.Structure):
    @classmethod
    def of(cls: type[StructT], **fields: object) -> StructT:
        """Arrays must be contiguous and of the field's C type. Whatever the structure points to lives as long as it."""
        pointers = {field[0] for field in cls._fields_ if field[1] is ctypes.c_void_p}
        struct = cls(**{name: _address(value) if name in pointers else value for name, value in fields.items()})
        struct.borrowed = fields
        return struct


def _address(value: Any) -> ctypes.c_void_p:
    """Of a structure, a C array, a NumPy array or None."""
    if isinstance(value, ctypes.Structure | ctypes.Array):
        return ctypes.c_void_p(ctypes.addressof(value))
    return ctypes.c_void_p(None if value is None else value.ctypes.data)


def _row(kind: type[Struct], structs: Sequence[Struct]) -> "ctypes.Array[Struct]":
    """A C array of copies, which keeps what the originals point to alive."""
    row = (kind * len(structs))(*structs)
    vars(row)["originals"] = structs
    return row


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


_INT32, _INT64, _DOUBLE, _POINTER = ctypes.c_int32, ctypes.c_int64, ctypes.c_double, ctypes.c_void_p


class _Clique(Struct):
    _fields_ = (("size", _INT32), ("members", _POINTER), *_fields(_DOUBLE, "bytes messages"))


class _Graph(Struct):
    _fields_ = (
        ("ranks", _INT32),
        ("flows", _INT64),
        *_fields(_POINTER, "src dst bytes messages"),
        ("clique_count", _INT32),
        ("cliques", _POINTER),
    )


class _Tree(Struct):
    _fields_ = (("vertices", _INT32), *_fields(_POINTER, "parent per_byte per_message"))


class _Monitor(Struct):
    _fields_ = _fields(_INT32, "stop done_ppm")


class _Options(Struct):
    _fields_ = (
        *_fields(_INT32, "effort threads"),
        ("seed", ctypes.c_uint64),
        ("time_limit_s", _DOUBLE),
        ("monitor", _POINTER),
    )


class _Matrix(Struct):
    _fields_ = (*_fields(_INT64, "size layers"), *_fields(_POINTER, "per_byte per_message cluster"))


class _Machine(Struct):
    _fields_ = _fields(_POINTER, "tree matrix_of_vertex matrices")


class GridStruct(Struct):
    _fields_ = (("axes", _INT32), *_fields(_INT32 * _MAX_AXES, "side periodic"), ("share", _DOUBLE))


class RoutesStruct(Struct):
    _fields_ = (*_fields(_INT64, "vertices terminals links"), *_fields(_POINTER, "relays a b bandwidth"))


class LinksStruct(Struct):
    _fields_ = (
        *_fields(_INT64, "hosts tree_links"),
        *_fields(_POINTER, "host_of_slot terminal_of_host tree_link_of_vertex per_byte"),
        ("routes", RoutesStruct),
    )


def flows_struct(flows: Flows) -> Struct:
    all_to_alls = [
        _Clique.of(
            size=len(exchange.members), members=exchange.members, bytes=exchange.bytes, messages=exchange.messages
        )
        for exchange in flows.all_to_alls
    ]
    return _Graph.of(
        ranks=flows.ranks,
        flows=len(flows.src),
        src=flows.src,
        dst=flows.dst,
        bytes=flows.bytes,
        messages=flows.messages,
        clique_count=len(all_to_alls),
        cliques=_row(_Clique, all_to_alls),
    )


def tree_struct(tree: SlotTree) -> Struct:
    return _Tree.of(vertices=len(tree.parent), parent=tree.parent, per_byte=tree.per_byte, per_message=tree.per_message)


def machine_struct(tree: SlotTree, clusters_of: Callable[[ChildCosts], Int32s] | None = None) -> Struct:
    """`clusters_of` gives the `cluster` rows of a matrix, which only a search needs."""
    # Like hosts share their matrices, and there may be many thousands of them.
    distinct = {id(costs): costs for costs in tree.matrices.values()}
    index_of = {key: index for index, key in enumerate(distinct)}
    matrix_of_vertex = np.full(len(tree.parent), -1, np.int32)
    matrix_of_vertex[list(tree.matrices)] = [index_of[id(costs)] for costs in tree.matrices.values()]
    matrices = [_matrix_struct(costs, clusters_of(costs) if clusters_of else None) for costs in distinct.values()]
    return _Machine.of(tree=tree_struct(tree), matrix_of_vertex=matrix_of_vertex, matrices=_row(_Matrix, matrices))


def _matrix_struct(costs: ChildCosts, cluster: Int32s | None) -> Struct:
    return _Matrix.of(
        size=len(costs.per_byte),
        layers=0 if cluster is None else len(cluster),
        per_byte=costs.per_byte,
        per_message=costs.per_message,
        cluster=cluster,
    )


def call(function: str, *arguments: object) -> None:
    """Calls topomap_`function` with the addresses of arrays and structures, and raises if it fails."""
    _check(_start(function, arguments).result())


def search(function: str, inputs: Sequence[object], outputs: Sequence[object], settings: Settings, task: str) -> None:
    """Like `call`, for a function that takes options between its inputs and outputs. Progress is shown as `task`."""
    monitor = _Monitor()
    options = _Options.of(
        effort=EFFORTS.index(settings.effort),
        threads=min(settings.threads, _MAX_THREADS),
        seed=settings.seed % 2**64,
        time_limit_s=settings.time_limit_s or 0,
        monitor=monitor,
    )
    try:
        running = _start(function, (*inputs, options, *outputs))
        while wait([running], _POLL_S).not_done:
            settings.progress(task, min(monitor.done_ppm / 1e6, 1.0))
    finally:
        monitor.stop = 1
    _check(running.result())
    settings.progress(task, 1.0)


def _start(function: str, arguments: Sequence[object]) -> Future[int]:
    native = native_library("libtopomap_match.so")[f"topomap_{function}"]
    return in_background(lambda: native(*map(_address, arguments)))


def _check(status: int) -> None:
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
