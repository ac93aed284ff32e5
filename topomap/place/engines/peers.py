"""What the Scotch and TreeMatch engines share: they take one weight per pair, and a tree that is even and full."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csr_array

from topomap.base.errors import TopomapError
from topomap.base.values import Int32s, Int64s
from topomap.model.tree import SlotTree
from topomap.place.engines.problem import Problem

# About 2 GB while the matrix is built.
_MAX_ALL_TO_ALL_PAIRS = 50_000_000

Weights = csr_array
"""A symmetric matrix without a diagonal."""


@dataclass(frozen=True)
class Level:
    """`cost` is that of a unit of weight between two slots that part at this level."""

    arity: int
    cost: float


@dataclass(frozen=True)
class Method:
    """`place` gives each vertex a slot of an even tree. `split` gives each a part, so that parts have these sizes."""

    place: Callable[[Weights, tuple[Level, ...]], Int64s]
    split: Callable[[Weights, list[int]], Int64s]


def place_with(method: Method, problem: Problem, engine: str) -> Int32s:
    """Splits the ranks from the root down until a branch is even, and places them there."""
    if problem.within is not None and problem.within.any():
        raise TopomapError(f"the {engine} engine cannot keep ranks on given hosts", hint="use --engine native")
    weights, branches = weights_of(problem), Branches(problem)
    slot = np.empty(len(problem.tree.leaves), np.int32)
    pending = [(0, 0, np.arange(len(slot)), weights)]
    while pending:
        vertex, first_slot, ranks, weights = pending.pop()
        levels = branches.levels[vertex]
        if levels is not None:
            slot[ranks] = first_slot + (method.place(weights, levels) if len(levels) > 1 else np.arange(len(ranks)))
            continue
        children = branches.children[vertex]
        part = method.split(weights, [branches.slots[child] for child in children])
        for index, child in enumerate(children):
            members = np.flatnonzero(part == index)
            pending.append((child, first_slot, ranks[members], weights[members][:, members]))
            first_slot += len(members)
    return slot[: problem.flows.ranks]


def weights_of(problem: Problem) -> Weights:
    """Bytes and the bytes that messages are worth, both ways together. Idle ranks are added to fill the slots."""
    flows, tree = problem.flows, problem.tree
    if sum(len(exchange.members) ** 2 // 2 for exchange in flows.all_to_alls) > _MAX_ALL_TO_ALL_PAIRS:
        raise TopomapError("the collectives have too many pairs for this engine to list", hint="use --engine native")
    per_byte, per_message = _top_prices(tree)
    src, dst = [flows.src], [flows.dst]
    weight = [flows.bytes * per_byte + (0 if flows.messages is None else flows.messages * per_message)]
    for exchange in flows.all_to_alls:
        a, b = np.triu_indices(len(exchange.members), 1)
        src.append(exchange.members[a])
        dst.append(exchange.members[b])
        weight.append(np.full(len(a), 2 * (exchange.bytes * per_byte + exchange.messages * per_message)))
    slots = len(tree.leaves)
    one_way = coo_array((np.concatenate(weight), (np.concatenate(src), np.concatenate(dst))), shape=(slots, slots))
    weights = csr_array(one_way + one_way.T)
    weights.eliminate_zeros()
    return weights


def _top_prices(tree: SlotTree) -> tuple[float, float]:
    """The weight of a byte and of a message, in proportion to their highest costs."""
    per_byte, per_message = float(tree.per_byte.max()), float(tree.per_message.max())
    return (1, per_message / per_byte) if per_byte else (0, 1)


class Branches:
    """By vertex: its children, its slots, and its levels from the top if all branches below it are alike."""

    def __init__(self, problem: Problem) -> None:
        tree = problem.tree
        costs = (tree.per_byte if tree.per_byte.any() else tree.per_message).tolist()
        self.children: list[list[int]] = [[] for _ in costs]
        for child, parent in enumerate(tree.parent[1:].tolist(), 1):
            self.children[parent].append(child)
        self.slots = [1] * len(costs)
        self.levels: list[tuple[Level, ...] | None] = [()] * len(costs)
        for vertex in reversed(range(len(costs))):
            if children := self.children[vertex]:
                self.slots[vertex] = sum(self.slots[child] for child in children)
                self.levels[vertex] = self._levels_over(children, costs[vertex])

    def _levels_over(self, children: list[int], cost: float) -> tuple[Level, ...] | None:
        below = [self.levels[child] for child in children]
        arities = {None if levels is None else tuple(level.arity for level in levels) for levels in below}
        if below[0] is None or len(arities) > 1:
            return None
        return below[0] if len(children) == 1 else (Level(len(children), cost), *below[0])
