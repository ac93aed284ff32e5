"""The structures and calls of native/match/network/network.h."""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from topomap.base.values import Int32s
from topomap.place.engines import binding
from topomap.place.problem import ChildCosts, SlotTree

StructT = TypeVar("StructT", bound="Struct")


def _fields(counts: str, pointers: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_int64) for name in counts.split()] + [(name, ctypes.c_void_p) for name in pointers.split()]


def _address(value: object) -> object:
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return ctypes.cast(value, ctypes.c_void_p) if isinstance(value, ctypes.Array | ctypes._Pointer) else value


class Struct(ctypes.Structure):
    @classmethod
    def of(cls: type[StructT], **fields: object) -> StructT:
        """Arrays must be contiguous and of the field's C type. They live as long as the structure."""
        struct = cls(**{name: _address(value) for name, value in fields.items()})
        struct.borrowed = fields
        return struct


class MatrixStruct(Struct):
    _fields_ = _fields("size layers", "per_byte per_message cluster")


class MachineStruct(Struct):
    _fields_ = _fields("", "tree matrix_of_vertex matrices")


class RoutesStruct(Struct):
    _fields_ = _fields("vertices terminals links", "relays a b bandwidth")


class LinksStruct(Struct):
    _fields_ = (
        *_fields("hosts tree_links", "host_of_slot terminal_of_host tree_link_of_vertex per_byte"),
        ("routes", RoutesStruct),
    )


def status_of(function: str, *arguments: object) -> int:
    """Calls topomap_network_`function`. Arrays and structures are passed by address."""
    passed = [ctypes.byref(value) if isinstance(value, Struct) else _address(value) for value in arguments]
    return int(getattr(binding.library(), f"topomap_network_{function}")(*passed))


def call(function: str, *arguments: object) -> None:
    binding.check(status_of(function, *arguments))


def machine_struct(tree: SlotTree, clusters_of: Callable[[ChildCosts], Int32s] | None = None) -> MachineStruct:
    """`clusters_of` gives the `cluster` rows of a matrix, which only a search needs."""
    # Like hosts share their matrices, and there may be many thousands of them.
    distinct = {id(costs): costs for costs in tree.matrices.values()}
    index_of = {key: index for index, key in enumerate(distinct)}
    matrix_of_vertex = np.full(len(tree.parent), -1, np.int32)
    matrix_of_vertex[list(tree.matrices)] = [index_of[id(costs)] for costs in tree.matrices.values()]
    matrices = [_matrix_struct(costs, clusters_of(costs) if clusters_of else None) for costs in distinct.values()]
    machine = MachineStruct.of(
        tree=binding.tree_argument(tree),
        matrix_of_vertex=matrix_of_vertex,
        matrices=(MatrixStruct * len(matrices))(*matrices),
    )
    machine.originals = matrices
    return machine


def _matrix_struct(costs: ChildCosts, cluster: Int32s | None) -> MatrixStruct:
    return MatrixStruct.of(
        size=len(costs.per_byte),
        layers=0 if cluster is None else len(cluster),
        per_byte=costs.per_byte,
        per_message=costs.per_message,
        cluster=cluster,
    )
