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


Place = Callable[[Weights, tuple[Level, ...]], Int64s]
"""Gives each vertex a slot of an even tree."""

Split = Callable[[Weights, list[int]], Int64s]
"""Gives each vertex a part, so that the parts have these sizes."""


def place_with(place: Place, split: Split, problem: Problem, engine: str) -> Int32s:
    """Splits the ranks from the root down until a branch is even, and places them there."""
    if problem.within is not None and problem.within.any():
        raise TopomapError(f"the {engine} engine cannot keep ranks on given hosts", hint="use --engine native")
    children, slots = problem.tree.branching()
    levels_below = even_levels(problem.tree, children)
    slot = np.empty(len(problem.tree.leaves), np.int32)
    pending = [(0, 0, np.arange(len(slot)), weights_of(problem))]
    while pending:
        vertex, first_slot, ranks, weights = pending.pop()
        if (levels := levels_below[vertex]) is not None:
            slot[ranks] = first_slot + (place(weights, levels) if len(levels) > 1 else np.arange(len(ranks)))
            continue
        part = split(weights, [slots[child] for child in children[vertex]])
        for index, child in enumerate(children[vertex]):
            members = np.flatnonzero(part == index)
            pending.append((child, first_slot, ranks[members], weights[members][:, members]))
            first_slot += len(members)
    return slot[: problem.flows.ranks]


def weights_of(problem: Problem) -> Weights:
    """Bytes and the bytes that messages are worth, both ways together. Idle ranks are added to fill the slots."""
    flows, tree = problem.flows, problem.tree
    if sum(len(exchange.members) ** 2 // 2 for exchange in flows.all_to_alls) > _MAX_ALL_TO_ALL_PAIRS:
        raise TopomapError("the collectives have too many pairs for this engine to list", hint="use --engine native")
    # A byte and a message weigh in proportion to their highest costs.
    per_byte, per_message = (1, tree.per_message.max() / tree.per_byte.max()) if tree.per_byte.any() else (0, 1)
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


def even_levels(tree: SlotTree, children: dict[int, list[int]]) -> list[tuple[Level, ...] | None]:
    """By vertex: its levels from the top, or None unless all branches below it are alike."""
    costs = (tree.per_byte if tree.per_byte.any() else tree.per_message).tolist()
    found: list[tuple[Level, ...] | None] = [()] * len(costs)
    for vertex, own in reversed(children.items()):
        below = [found[child] for child in own]
        arities = {None if levels is None else tuple(level.arity for level in levels) for levels in below}
        if below[0] is None or len(arities) > 1:
            found[vertex] = None
        else:
            found[vertex] = below[0] if len(own) == 1 else (Level(len(own), costs[vertex]), *below[0])
    return found
