"""`Traffic`: what the ranks of one job sent to each other."""

import functools
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt

from topomap.base.archive import Format
from topomap.base.errors import TopomapError
from topomap.base.files import StrPath
from topomap.base.limits import MAX_RANKS
from topomap.base.values import ArrayValue
from topomap.trace import selection, validation
from topomap.trace.tables import (
    UNKNOWN,
    CartesianTopology,
    Collective,
    GraphTopology,
    Group,
    Kind,
    Pairs,
    Sizes,
    TcpConnections,
    Timing,
    TracedBinding,
)


@dataclass(frozen=True, eq=False)
class Traffic(ArrayValue):
    """The traffic of one job, sparse and immutable.

    `pairs` has one row for each kind, phase, source and destination, in that order. When `directed` is false the
    source gave undirected edges, and each is stored once. A `partial` trace lacks the end of the job, or some ranks.

    `launch_line` is what `topomap trace` was given to run, if anything. A trace gets shared, so the variables on that
    line have no values: `NAME=VALUE` is stored as `NAME=`, and the value in `-genv NAME VALUE` as an empty word.
    """

    ranks: int
    pairs: Pairs
    phases: tuple[str, ...] = ("main",)
    groups: tuple[Group, ...] = ()
    collectives: tuple[Collective, ...] = ()
    sizes: Sizes | None = None
    binding: TracedBinding | None = None
    timing: Timing | None = None
    grids: tuple[CartesianTopology, ...] = ()
    graphs: tuple[GraphTopology, ...] = ()
    tcp: TcpConnections | None = None
    mpi_library: str = ""
    directed: bool = True
    partial: bool = False
    notes: tuple[str, ...] = ()
    source: str = field(default="", compare=False)
    launch_line: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        validation.check_traffic(self)

    @classmethod
    def from_pairs(
        cls,
        src: npt.ArrayLike,
        dst: npt.ArrayLike,
        bytes: npt.ArrayLike,
        messages: npt.ArrayLike | None = None,
        *,
        ranks: int | None = None,
    ) -> "Traffic":
        """Point-to-point traffic from columns of equal length. Repeated pairs are added up."""
        try:
            rows = len(np.asarray(src))
            pairs = Pairs(
                src=np.asarray(src),
                dst=np.asarray(dst),
                bytes=np.asarray(bytes),
                messages=np.full(rows, UNKNOWN) if messages is None else np.asarray(messages),
                kind=np.full(rows, Kind.P2P, np.uint8),
                phase=np.zeros(rows, np.int32),
            )
            if ranks is None:
                ranks = int(max(pairs.src.max(initial=0), pairs.dst.max(initial=0))) + 1
            return cls(ranks, merged(cls(ranks, pairs).pairs))
        except (ValueError, TypeError, OverflowError) as error:
            raise TopomapError(str(error), hint="give whole, non-negative numbers, with ranks from 0") from error

    def select(
        self,
        *,
        kind: Kind | str | Iterable[Kind | str] | None = None,
        phase: str | Iterable[str] | None = None,
        time_s: tuple[float, float] | None = None,
        message_bytes: tuple[float, float] | None = None,
    ) -> "Traffic":
        """The part of the traffic that meets every condition given. Ranges include their start and not their end.

        `kind` is "p2p", "rma" or "collective". `time_s` takes the intervals whose middle is in the range, and
        `message_bytes` the histogram buckets whose smallest size is, so it is exact at powers of two.

        Times and sizes are recorded apart. A selection by time therefore has no histogram, one by size has no timing,
        and with both, each pair's sizes are taken to be the same at all times. Time inside MPI is narrowed only by
        `phase`.
        """
        selected = self
        if kind is not None:
            selected = selection.of_kinds(selected, [kind] if isinstance(kind, Kind | str) else kind)
        if phase is not None:
            selected = selection.of_phases(selected, [phase] if isinstance(phase, str) else phase)
        if time_s is not None or message_bytes is not None:
            selected = selection.within(selected, time_s, message_bytes)
        return selected

    @functools.cached_property
    def derived(self) -> dict[Hashable, object]:
        """Where other modules keep results that are costly to compute, for as long as this traffic lives."""
        return {}

    def save(self, path: StrPath) -> None:
        TRAFFIC_FORMAT.write(self, path)


TRAFFIC_FORMAT = Format("traffic", 1, Traffic)


def merged(pairs: Pairs) -> Pairs:
    """Sorts rows as `Traffic` wants them and adds up repeats. A sum with an unknown count in it is unknown."""
    if not len(pairs):
        return pairs
    pair_key = pairs.src.astype(np.int64) * MAX_RANKS + pairs.dst
    class_key = (pairs.kind.astype(np.int64) << 32) + pairs.phase
    order = np.argsort(pair_key) if class_key.min() == class_key.max() else np.lexsort((pair_key, class_key))
    rows = pairs.take(order)
    starts = np.flatnonzero(np.r_[True, (np.diff(pair_key[order]) != 0) | (np.diff(class_key[order]) != 0)])
    if len(starts) == len(rows):
        return rows
    if max(np.add.reduceat(column.astype(float), starts).max() for column in (rows.bytes, rows.messages)) >= 2.0**63:
        raise TopomapError("the traffic of one pair adds up to more than 2^63", hint="scale the weights down")
    unknown = np.logical_or.reduceat(rows.messages == UNKNOWN, starts)
    return Pairs(
        src=rows.src[starts],
        dst=rows.dst[starts],
        bytes=np.add.reduceat(rows.bytes, starts),
        messages=np.where(unknown, UNKNOWN, np.add.reduceat(rows.messages, starts)),
        kind=rows.kind[starts],
        phase=rows.phase[starts],
    )
