"""The slots of `--tree`, which has no hosts or CPUs."""

import math

import numpy as np

from topomap.base.values import Int32s
from topomap.machine.cluster import AbstractTree


def spread_slots(shape: AbstractTree, ranks: int) -> Int32s:
    """`ranks` slots, in order, that load the branches of every level as evenly as can be."""
    remaining, slots = np.arange(ranks), np.zeros(ranks, np.int64)
    for depth, arity in enumerate(shape.arities):
        remaining, branch = np.divmod(remaining, arity)
        slots += branch * math.prod(shape.arities[depth + 1 :])
    return np.sort(slots).astype(np.int32)


def dealt(shape: AbstractTree, slots: Int32s) -> Int32s:
    """The same slots in the order in which ranks get them if they are dealt over the top level's branches."""
    branch = slots // math.prod(shape.arities[1:])
    position = np.arange(len(slots)) - np.searchsorted(branch, branch)
    return slots[np.lexsort((branch, position))]
