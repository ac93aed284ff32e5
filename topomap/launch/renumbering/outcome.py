"""What became of a line's worlds, read from the roll call's folder once the line has ended."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from topomap.base.files import StrPath, text_or_empty
from topomap.base.indexes import format_list, runs
from topomap.base.values import ArrayValue, Bools, Int32s
from topomap.launch.renumbering.folder import OBJECTIONS, ORDER_TAG, STAY_TAG, WORLD_NAME, WORLDS

_OBJECTION_NAME = re.compile(r"(\d{1,9})-(init|finalize)-[0-9a-f]{16}")
_RUN = re.compile(r"(\d{1,9})-(\d{1,9})-([1-9]\d{0,8})")
_NAMED_RUNS = 4

_NO_RANK_CAME = (
    "no rank answered the roll call: they lack the preload, cannot reach its folder, or its disk may be full"
)
_UNWRITTEN = "rank 0 could not write to the roll call's folder, whose disk may be full"


@dataclass(frozen=True, eq=False)
class WorldOutcome(ArrayValue):
    """One MPI job of the line."""

    ranks: int
    order: Int32s | None = None
    """The program's rank for each of the launcher's, if the world was renumbered."""
    why_not: str = ""
    """Otherwise the reason, as one sentence without a full stop."""
    planner_answered: bool = False
    """Whether the order or the reason is the planner's, and the ranks followed it."""


@dataclass(frozen=True)
class Objection:
    """Why a process must not be renumbered. `rank` is the launcher's, of one that said so, or None if that was lost."""

    ranks: int
    rank: int | None
    reason: str
    is_late: bool
    """It arose after MPI_Init, so no roll call can have heeded it."""


@dataclass(frozen=True)
class LineOutcome:
    worlds: tuple[WorldOutcome, ...]
    """In the order of their roll calls. A world is missing if none of its ranks could write to the folder."""
    objections: tuple[Objection, ...]

    def of(self, ranks: int) -> WorldOutcome:
        """The last world of this size, for a line that was given a roll call."""
        found = (world for world in reversed(self.worlds) if world.ranks == ranks)
        return next(found, WorldOutcome(ranks, why_not=_NO_RANK_CAME))


def read_outcome(folder: StrPath) -> LineOutcome:
    """Needs no planner, and takes a damaged or missing folder as it comes."""
    worlds = Path(folder, WORLDS)
    names = sorted(filter(None, map(WORLD_NAME.fullmatch, _listing(worlds))), key=lambda name: name["call"])
    called = [name for name in names if int(name["call"], 16)]
    # Ranks that heard no call, or heard it too late, sign in a directory whose call is 0.
    uncalled = {name.group("ranks", "identity"): worlds / name[0] for name in names if not int(name["call"], 16)}
    outcomes = [
        _outcome(int(name["ranks"]), worlds / name[0], uncalled.pop(name.group("ranks", "identity"), None))
        for name in called
    ]
    for (ranks, _), outside in uncalled.items():
        outcomes.append(WorldOutcome(int(ranks), why_not=_absence(~_present(int(ranks), outside))))
    return LineOutcome(tuple(outcomes), tuple(_objections(Path(folder, OBJECTIONS))))


def _listing(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208
    except OSError:
        return []


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in " ".join(text.split()))


def _outcome(ranks: int, world: Path, outside: Path | None) -> WorldOutcome:
    entries = _listing(world)
    if "why" in entries:
        why = _one_line(text_or_empty(world / "why"))
        return WorldOutcome(ranks, why_not=why or _UNWRITTEN)
    if "accepted" in entries:
        return _accepted(ranks, world / "accepted")
    if "go" in entries:
        return WorldOutcome(ranks, why_not="the job ended, or its folder failed, before the planner answered")
    if not {"open", "stay"} & set(entries):
        return WorldOutcome(ranks, why_not=_UNWRITTEN)
    in_time = _present(ranks, world)
    in_time[0] = True
    late = _present(ranks, outside) & ~in_time if outside else np.zeros(ranks, bool)
    if (absent := ~in_time & ~late).any():
        return WorldOutcome(ranks, why_not=_absence(absent))
    who = _named(late) if late.any() else "other ranks"
    return WorldOutcome(ranks, why_not=f"{who} and rank 0 left MPI_Init too far apart in time")


def _accepted(ranks: int, file: Path) -> WorldOutcome:
    try:
        answer = file.read_bytes()
    except OSError:
        answer = b""
    if answer.startswith(STAY_TAG):
        reason = _one_line(answer.removeprefix(STAY_TAG).decode(errors="replace"))
        return WorldOutcome(ranks, why_not=reason, planner_answered=True)
    if answer.startswith(ORDER_TAG) and len(answer) == len(ORDER_TAG) + 4 * ranks:
        order = np.frombuffer(answer, "<i4", offset=len(ORDER_TAG))
        if np.array_equal(np.sort(order), np.arange(ranks)):
            return WorldOutcome(ranks, order, planner_answered=True)
    return WorldOutcome(ranks, why_not="the record of the planner's answer is damaged, so the order is unknown")


def _present(ranks: int, world: Path) -> Bools:
    present = np.zeros(ranks, bool)
    for first, last, step in _RUN.findall(",".join(_listing(world / "present"))):
        present[int(first) : int(last) + 1 : int(step)] = True
    return present


def _named(chosen: Bools) -> str:
    ranks = np.flatnonzero(chosen).tolist()
    last_named = runs(ranks)[:_NAMED_RUNS][-1][1]
    named = [rank for rank in ranks if rank <= last_named]
    more = f" and {len(ranks) - len(named):,} more" if len(named) < len(ranks) else ""
    return f"rank{'s' * (len(ranks) > 1)} {format_list(named, ', ')}{more}"


def _absence(absent: Bools) -> str:
    who = _named(absent) if absent.any() else "a rank"
    return f"{who} did not answer the roll call, for lack of the preload, its variables or a folder to write to"


def _objections(folder: Path) -> Iterable[Objection]:
    for name in filter(None, map(_OBJECTION_NAME.fullmatch, _listing(folder))):
        said = re.fullmatch(r"(\d{1,9}) (.+)", _one_line(text_or_empty(folder / name[0])))
        reason = said[2] if said else "a rank objected, and the disk had no room for its reason"
        yield Objection(int(name[1]), int(said[1]) if said else None, reason, is_late=name[2] == "finalize")
