"""Finds the tree in a fabric's costs, and keeps the true costs wherever there is none."""

from dataclasses import dataclass

import numpy as np

from topomap.base.values import Bools, Floats, Int32s
from topomap.place.network.costs import TerminalCosts
from topomap.place.problem import ChildCosts, SlotTree

LEVELS = ("switch", "host")
# Costs that differ from their mean by less than this fraction are as good as one cost.
_SAME_COST = 0.05


@dataclass(frozen=True)
class _Branch:
    """A host, if it has no children, or else a vertex of the tree. `host` is the first one at or below it."""

    host: int
    children: tuple["_Branch", ...] = ()
    per_byte: float = 0
    per_message: float = 0
    matrix: ChildCosts | None = None


def tree_of_fabric(costs: TerminalCosts, terminal_of_host: Int32s) -> tuple[SlotTree, Int32s]:
    """The tree, and the host at each leaf. Terminals must be numbered in the order of their first hosts."""
    hosts: list[list[_Branch]] = [[] for _ in costs.hops]
    for host, terminal in enumerate(terminal_of_host.tolist()):
        hosts[terminal].append(_Branch(host))
    root = _branch_of(np.arange(len(hosts), dtype=np.int32), costs, hosts)
    return _flattened(root if root.children else _Branch(0, (root,), costs.per_byte[0, 0], costs.per_message[0, 0]))


def _branch_of(terminals: Int32s, costs: TerminalCosts, hosts: list[list[_Branch]]) -> _Branch:
    if len(terminals) == 1:
        (only,) = terminals
        members = tuple(hosts[only])
        inside = costs.per_byte[only, only], costs.per_message[only, only]
        return members[0] if len(members) == 1 else _Branch(members[0].host, members, *inside)

    hops = costs.hops[np.ix_(terminals, terminals)]
    parts = [terminals[part] for part in _connected_parts(hops < hops.max())]
    if len(parts) == 1:
        # Chains of near neighbours join even the farthest terminals, as on a torus: no tree has such distances.
        parts = np.split(terminals, len(terminals))
    children = tuple(_branch_of(part, costs, hosts) for part in parts)
    between = ChildCosts(_mean_between(parts, costs.per_byte), _mean_between(parts, costs.per_message))
    pairs = ~np.eye(len(parts), dtype=bool)
    per_byte, per_message = between.per_byte[pairs].mean(), between.per_message[pairs].mean()
    if not (_same(between.per_byte[pairs], per_byte) and _same(between.per_message[pairs], per_message)):
        return _Branch(children[0].host, children, per_byte, per_message, between)
    return _Branch(children[0].host, _without_idle_levels(children, per_byte, per_message), per_byte, per_message)


def _connected_parts(adjacent: Bools) -> list[Bools]:
    parts = []
    unseen = np.ones(len(adjacent), bool)
    while unseen.any():
        part = frontier = np.arange(len(adjacent)) == unseen.argmax()
        while frontier.any():
            frontier = adjacent[frontier].any(axis=0) & ~part
            part = part | frontier
        parts.append(part)
        unseen &= ~part
    return parts


def _mean_between(parts: list[Int32s], costs: Floats) -> Floats:
    order = np.concatenate(parts)
    sizes = np.array([len(part) for part in parts])
    starts = sizes.cumsum() - sizes
    sums = np.add.reduceat(np.add.reduceat(costs[np.ix_(order, order)], starts, axis=0), starts, axis=1)
    means: Floats = sums / np.outer(sizes, sizes)
    np.fill_diagonal(means, 0)
    return means


def _same(costs: Floats | float, mean: float) -> bool:
    return bool(np.max(np.abs(costs - mean)) <= _SAME_COST * mean)


def _without_idle_levels(children: tuple[_Branch, ...], per_byte: float, per_message: float) -> tuple[_Branch, ...]:
    """A child that costs as much to cross as its parent separates nothing, and its children take its place."""
    lifted: list[_Branch] = []
    for child in children:
        idle = child.matrix is None and _same(child.per_byte, per_byte) and _same(child.per_message, per_message)
        lifted += child.children if idle and child.children else (child,)
    return tuple(sorted(lifted, key=lambda branch: branch.host))


def _flattened(root: _Branch) -> tuple[SlotTree, Int32s]:
    branches: list[_Branch] = []
    parents = []
    pending = [(root, -1)]
    while pending:
        branch, parent = pending.pop()
        pending += [(child, len(branches)) for child in reversed(branch.children)]
        branches.append(branch)
        parents.append(parent)
    tree = SlotTree(
        parent=np.array(parents, np.int32),
        per_byte=np.array([branch.per_byte for branch in branches]),
        per_message=np.array([branch.per_message for branch in branches]),
        level=np.array([LEVELS.index(_level_of(branch)) for branch in branches], np.int32),
        levels=LEVELS,
        matrices={vertex: branch.matrix for vertex, branch in enumerate(branches) if branch.matrix is not None},
    )
    return tree, np.array([branch.host for branch in branches if not branch.children], np.int32)


def _level_of(branch: _Branch) -> str:
    return "switch" if any(child.children for child in branch.children) else "host"
