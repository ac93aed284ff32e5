"""One trace as the search for rules needs it, and the checks that traces belong together."""

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from topomap.base.errors import TopomapError, quoted
from topomap.base.units import counted, listed
from topomap.base.values import Floats, Int64s
from topomap.system.launchers.line import LaunchLine
from topomap.trace.analysis.phases import delivered_bytes
from topomap.trace.extrapolation.partners import Links, RankGrid
from topomap.trace.row_groups import RowGroups
from topomap.trace.tables import UNKNOWN, Kind
from topomap.trace.traffic import Traffic

# Two runs of one program have at least this share of their collective operations in common.
_SAME_OPERATIONS = 0.5


@dataclass(frozen=True)
class SampleLayer:
    """The part of a sample's `bytes` and `messages` that is of one kind and phase."""

    kind: Kind
    phase: int
    bytes: Floats
    messages: Floats


class Sample:
    """Each pair of different ranks once, sorted, with kinds and phases added up. `messages` is None if not counted.

    Traffic is `one_sided` if it has each pair of ranks in one direction only. Here both directions then have half,
    since which end is the lower rank changes at the edge of a periodic grid.
    """

    def __init__(self, traffic: Traffic, *, one_sided: bool = False) -> None:
        self.traffic, self.ranks, self.one_sided = traffic, traffic.ranks, one_sided
        self._rows = rows = traffic.pairs.take((traffic.pairs.src != traffic.pairs.dst) & (traffic.pairs.bytes > 0))
        ends = (np.r_[rows.src, rows.dst], np.r_[rows.dst, rows.src]) if one_sided else (rows.src, rows.dst)
        self._same = RowGroups(*ends)
        self.src, self.dst = self._same.keys()
        self._keys = self._key((self.src, self.dst))
        self.bytes = self._by_pair(rows.bytes)
        self.messages = self._by_pair(rows.messages) if (rows.messages != UNKNOWN).all() else None
        sizes = [len(group.members) for group in traffic.groups]
        self.collective_bytes = np.array([delivered_bytes(each, sizes[each.group]) for each in traffic.collectives])
        self.total_bytes = float(self.bytes.sum() + self.collective_bytes.sum())

    def __str__(self) -> str:
        return f"the trace of {counted(self.ranks, 'rank')}"

    def _key(self, links: Links) -> Int64s:
        return links[0].astype(np.int64) * self.ranks + links[1]

    def _by_pair(self, column: Int64s) -> Floats:
        values = np.tile(column / 2, 2) if self.one_sided else column
        return np.bincount(self._same.group_of_row, values, len(self._same)).astype(float)

    def rows_of(self, links: Links) -> Int64s:
        """The row of each pair. One that the trace lacks gets the row after the last."""
        keys = self._key(links)
        if not len(self._keys):
            return np.zeros(len(keys), np.int64)
        rows = np.searchsorted(self._keys, keys)
        return np.where(self._keys.take(rows, mode="clip") == keys, rows, len(self._keys))

    def layers(self) -> list[SampleLayer]:
        rows, layers = self._rows, []
        for kind, phase in zip(*RowGroups(rows.kind, rows.phase).keys(), strict=True):
            own = (rows.kind == kind) & (rows.phase == phase)
            columns = (self._by_pair(column * own) for column in (rows.bytes, np.abs(rows.messages)))
            layers.append(SampleLayer(Kind(kind), int(phase), *columns))
        return layers

    @functools.cached_property
    def declared(self) -> list[RankGrid]:
        """The Cartesian topologies that hold all ranks in their order."""
        everybody, groups = np.arange(self.ranks), self.traffic.groups
        whole = [each for each in self.traffic.grids if np.array_equal(groups[each.group].members, everybody)]
        return list(dict.fromkeys(RankGrid(each.dims, each.periodic) for each in whole if each.dims))


def samples_of(traces: Sequence[Traffic]) -> list[Sample]:
    """Smallest first. Raises TopomapError unless these can be whole recordings of one program at different sizes."""
    if not traces:
        raise TopomapError("there is no trace to extrapolate from", hint="give traces of the program at several sizes")
    ordered = sorted(traces, key=lambda traffic: traffic.ranks)
    for traffic in ordered:
        _check_recording(traffic)
    for one, other in itertools.pairwise(ordered):
        names = listed(traffic.source or f"the trace of {traffic.ranks:,} ranks" for traffic in (one, other))
        if one.ranks == other.ranks:
            problem = f"two traces have {counted(one.ranks, 'rank')}" + f": {names}" * bool(one.source and other.source)
            raise TopomapError(problem, hint="give one trace of each size")
        if difference := _difference_of_programs(one, other):
            raise TopomapError(f"{names} are not of one program: {difference}", hint="give the traces of one program")
    one_sided = any(not traffic.directed for traffic in ordered) or all(map(_is_triangular, ordered))
    return [Sample(traffic, one_sided=one_sided) for traffic in ordered]


def _check_recording(traffic: Traffic) -> None:
    if traffic.partial:
        problem = (
            f"the trace of {counted(traffic.ranks, 'rank')} is partial: it lacks the end of the job, or some ranks"
        )
        hint = "leave it out, or trace a run that finishes"
    elif traffic.extrapolated_from:
        problem = f"the traffic of {counted(traffic.ranks, 'rank')} is itself extrapolated"
        hint = f"give the traces of {listed(traffic.extrapolated_from)} ranks that it came from"
    elif traffic.ranks == 1:
        problem, hint = "a trace of one rank has no partners to learn from", "leave it out"
    else:
        return
    raise TopomapError(problem, hint=hint, path=traffic.source or None)


def _is_triangular(traffic: Traffic) -> bool:
    """As a table that lists each pair once is. A recording in which data flows one way has message counts."""
    pairs = traffic.pairs
    return bool(len(pairs) and (pairs.messages == UNKNOWN).all() and (pairs.src <= pairs.dst).all())


def _difference_of_programs(one: Traffic, other: Traffic) -> str:
    if not (one.collectives and other.collectives):
        return ""
    if bool(one.grids) != bool(other.grids):
        return "only one of them declares a Cartesian topology"
    first, second = ({each.operation for each in traffic.collectives} for traffic in (one, other))
    if len(first & second) < _SAME_OPERATIONS * len(first | second):
        return f"only one of them calls {listed(sorted(first ^ second), 'or')}"
    return ""


def check_same_command(traces: Sequence[Traffic]) -> None:
    """Numbers do not count: some programs are built once for each size, and have it in their names."""
    launched = {re.sub(r"\d+", "", " ".join(each.launch_line)): each for each in traces if each.launch_line}
    # To tell a program from the launcher's options, the launcher has to be asked for its version.
    programs = list(filter(None, map(_program, launched.values()))) if len(launched) > 1 else []
    if len(different := {re.sub(r"\d+", "", program): program for program in programs}) > 1:
        problem = f"the traces are not of one program: they ran {listed(map(quoted, different.values()))}"
        raise TopomapError(problem, hint="give the traces of one program")


def _program(traffic: Traffic) -> str:
    """The file name of what the launcher started, if the trace tells."""
    words = LaunchLine.of(traffic.launch_line, traced=True).program
    return PurePath(words[0]).name if words else ""
