"""`Rankfile`: a placement that a user has written for Open MPI."""

import collections
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from topomap.base.errors import TopomapError, notice, quoted
from topomap.base.files import StrPath
from topomap.base.indexes import Indexes, parse_list
from topomap.base.input_file import InputFile

Unit = Literal["cores", "hardware threads"]

_COMMENT = re.compile(r"\s*(#|//).*")
_ENTRY = re.compile(
    r"rank\s+([0-9]{1,9})\s*=\s*(?:[^\s@=]+@)?([\w.:+-]+)\s+(?:username\s*=\s*\S+\s+)?slots?\s*=\s*(\S.*)", re.I | re.A
)
_ANY_ENTRY = re.compile(r"(^|[\r\n])[^\w#/]*rank[^\w\n]+[0-9]+[^\w\n]*=[^\r\n]*slots?[^\w\n]*=", re.I)
_RELATIVE_HOST = re.compile(r"\+n([0-9]{1,9})", re.I)
# A plan's own rankfile says which it counts. In any other, only mpirun's options do.
_UNIT = re.compile(r"^# Slots are logical (cores|hardware threads)", re.M)
_LIST = r"(?:\*|[0-9]+(?:-[0-9]+)?(?:,[0-9]+(?:-[0-9]+)?)*)"
_PART = re.compile(rf"[sp]?({_LIST}):c?({_LIST})|[sp]({_LIST})|({_LIST})", re.I)
# A comma also separates two packages' parts, as in 0:1,1:2.
_NEXT_PACKAGE = re.compile(r"(:[^:;]*),(?=[sp]?[0-9]+:)", re.I)
_CUT_SHORT = re.compile(r"^\*|[-,][0-9]+:")


@dataclass(frozen=True)
class SlotPart:
    """Logical indexes. `cores` count inside each of `packages`, or over the host if that is None. Empty means all."""

    packages: Indexes | None
    cores: Indexes


@dataclass(frozen=True)
class Rankfile:
    """`hosts`, `slots` and `lines` are by rank. A host `+nK` is the job's host K, counted from 0."""

    hosts: tuple[str, ...]
    slots: tuple[str, ...]
    unit: Unit | None = None
    lines: tuple[int, ...] = field(default=(), compare=False)
    source: str = field(default="", compare=False)

    @property
    def ranks(self) -> int:
        return len(self.hosts)

    def ranks_by_host(self) -> dict[str, list[int]]:
        """The hosts are in the order of their lowest ranks."""
        found = collections.defaultdict(list)
        for rank, host in enumerate(self.hosts):
            found[host].append(rank)
        return dict(found)

    def error(self, rank: int, problem: str, hint: str) -> TopomapError:
        return TopomapError(problem, hint=hint, path=self.source, line=self.lines[rank])


def is_rankfile(file: InputFile) -> bool:
    """Looks at the bytes, so that large binary traffic is not decoded."""
    return bool(_ANY_ENTRY.search(file.opening(1 << 16)))


def read_rankfile(path: StrPath) -> Rankfile:
    """Ranks may come in any order, but each exactly once."""
    file = InputFile.of(path)
    entries: dict[int, tuple[str, str, int]] = {}
    checked: set[str] = set()
    for number, line in file.lines():
        if not (text := " ".join(_COMMENT.sub("", line).split())):
            continue
        if not (match := _ENTRY.fullmatch(text)):
            hint = "write it like `rank 0=n01 slot=0-3`, and begin a comment with #"
            raise file.error(f"{quoted(line)} is not a line of a rankfile", hint, number)
        rank, slots = int(match[1]), re.sub(r"\s*([-,;:])\s*", r"\1", match[3])
        if rank in entries:
            raise file.error(f"rank {rank} is already placed on line {entries[rank][2]}", "keep one of them", number)
        if slots not in checked:
            with file.located(number):
                slot_parts(slots)
            checked.add(slots)
        entries[rank] = (match[2], slots, number)
    if (missing := min(set(range(len(entries) or 1)) - entries.keys(), default=None)) is not None:
        raise file.error(f"rank {missing} has no line", "a rankfile places every rank, counted from 0")
    if cut := min(filter(_CUT_SHORT.search, {_parted(slots) for slots in checked}), default=None):
        notice(f"{file}: slot={cut} is read as all that it names, but Open MPI binds to the first core or package only")
    hosts, slot_lists, lines = zip(*(entries[rank] for rank in range(len(entries))), strict=True)
    stated = _UNIT.search(file.text)
    unit: Unit | None = None if stated is None else "cores" if stated[1] == "cores" else "hardware threads"
    return Rankfile(hosts, slot_lists, unit, lines, str(file))


def relative_host(name: str) -> int | None:
    match = _RELATIVE_HOST.fullmatch(name)
    return int(match[1]) if match else None


def slot_parts(slots: str) -> list[SlotPart]:
    parts = []
    for text in _parted(slots).split(";"):
        if not (match := _PART.fullmatch(text)):
            raise TopomapError(
                f"slot={quoted(slots)} is not a list of cores",
                hint="write cores as 0-3,8, cores of package 1 as 1:0-3, or all of that package as 1:*",
            )
        packages, cores = match[1] or match[3], match[2] or match[4] or "*"
        parts.append(SlotPart(None if packages is None else _indexes(packages), _indexes(cores)))
    return parts


def evident_overlaps(rankfile: Rankfile) -> Iterator[tuple[int, int]]:
    """Pairs of ranks that name the same core. Only the node could tell whether `5` and `1:1` are one core too."""
    keys = {
        slots: [
            (package, core)
            for part in slot_parts(slots)
            for package in ((None,) if part.packages is None else part.packages or (-1,))
            for core in part.cores or (-1,)
        ]
        for slots in set(rankfile.slots)
    }
    for ranks in rankfile.ranks_by_host().values():
        yield from overlaps(ranks, [keys[rankfile.slots[rank]] for rank in ranks])


def overlaps(ranks: Sequence[int], holdings: Sequence[Sequence[object]]) -> Iterator[tuple[int, int]]:
    """Each rank that holds something of an earlier one's, after that one."""
    holder: dict[object, int] = {}
    for rank, held in zip(ranks, holdings, strict=True):
        if (first := min(holder.setdefault(item, rank) for item in held)) != rank:
            yield first, rank


def _parted(slots: str) -> str:
    return _NEXT_PACKAGE.sub(r"\1;", slots)


def _indexes(text: str) -> Indexes:
    return () if text == "*" else parse_list(text)
