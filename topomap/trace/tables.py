"""The tables that a `Traffic` is made of. Ranks are world ranks throughout."""

import enum
from dataclasses import dataclass

from topomap.base.values import ArrayValue, Int32s, Int64s, Table, Uint8s

UNKNOWN = -1
"""A message count that the source did not give."""

NO_ROOT = -1


class Kind(enum.IntEnum):
    P2P = 0
    RMA = 1
    COLLECTIVE = 2


@dataclass(frozen=True, eq=False)
class Pairs(Table):
    """Data that flowed from `src` to `dst`. `phase` indexes `Traffic.phases`.

    Rows of kind COLLECTIVE are those whose pairs are known exactly, as with neighbourhood collectives or another
    tool's record of the wire. They never repeat what `Traffic.collectives` holds.
    """

    src: Int32s
    dst: Int32s
    bytes: Int64s
    messages: Int64s
    kind: Uint8s
    phase: Int32s


@dataclass(frozen=True, eq=False)
class Sizes(Table):
    """Message sizes of row `pair` of the pairs. Bucket 0 is empty messages; bucket b is 2^(b-1) to 2^b - 1 bytes."""

    pair: Int64s
    bucket: Uint8s
    messages: Int64s


@dataclass(frozen=True, eq=False)
class Collective(ArrayValue):
    """`calls` calls of one operation with one root and of similar size, on `Traffic.groups[group]`.

    `root` is a position in the group. `bytes` is summed over the calls, and is what one member contributes for one
    receiver: one value if all members agree, else one for each member.
    """

    operation: str
    group: int
    root: int
    phase: int
    calls: int
    bytes: Int64s


@dataclass(frozen=True, eq=False)
class Group(ArrayValue):
    """The members of a communicator, in its own order."""

    members: Int32s


@dataclass(frozen=True, eq=False)
class TracedBinding(ArrayValue):
    """Where each rank ran: indexes into `hosts` and into `cpu_lists`, which are Linux lists of OS indexes."""

    hosts: tuple[str, ...]
    host: Int32s
    cpu_lists: tuple[str, ...]
    cpu_list: Int32s
