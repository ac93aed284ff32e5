"""A machine as the structures of native/match/match.h and network/network.h."""

from collections.abc import Callable, Sequence

import numpy as np

from topomap.base.values import Int32s
from topomap.place.engines.settings import EFFORTS, Settings
from topomap.place.problem import ChildCosts, SlotTree
from topomap.system import matcher
from topomap.system.matcher import INT32, INT64, POINTER, Struct, fields_of, struct_array


class _Tree(Struct):
    _fields_ = (("vertices", INT32), *fields_of(POINTER, "parent per_byte per_message"))


class _Matrix(Struct):
    _fields_ = (*fields_of(INT64, "size layers"), *fields_of(POINTER, "per_byte per_message cluster"))


class _Machine(Struct):
    _fields_ = fields_of(POINTER, "tree matrix_of_vertex matrices")


class RoutesStruct(Struct):
    _fields_ = (*fields_of(INT64, "vertices terminals links"), *fields_of(POINTER, "relays a b bandwidth"))


class LinksStruct(Struct):
    _fields_ = (
        *fields_of(INT64, "hosts tree_links"),
        *fields_of(POINTER, "host_of_slot terminal_of_host tree_link_of_vertex per_byte"),
        ("routes", RoutesStruct),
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
    return _Machine.of(
        tree=tree_struct(tree), matrix_of_vertex=matrix_of_vertex, matrices=struct_array(_Matrix, matrices)
    )


def _matrix_struct(costs: ChildCosts, cluster: Int32s | None) -> Struct:
    return _Matrix.of(
        size=len(costs.per_byte),
        layers=0 if cluster is None else len(cluster),
        per_byte=costs.per_byte,
        per_message=costs.per_message,
        cluster=cluster,
    )


def search(function: str, inputs: Sequence[object], outputs: Sequence[object], settings: Settings, task: str) -> None:
    """Runs a search under `settings`, and shows its progress as `task`."""
    options = matcher.search_options(
        EFFORTS.index(settings.effort), settings.threads, settings.seed, settings.time_limit_s
    )
    matcher.search(function, inputs, options, outputs, lambda done: settings.progress(task, done))
