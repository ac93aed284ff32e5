"""The files PREFIX.RANK.prof of Open MPI's monitoring, one for each rank.

E lines are the program's messages, I lines what its collectives put on the wire, and S and R lines one-sided traffic.
C lines describe the same collectives as the I lines do, and so are never counted.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from topomap.base.errors import quoted
from topomap.base.input_file import InputFile
from topomap.base.limits import MAX_RANKS
from topomap.system.hostlist import compress_hostlist
from topomap.trace.readers.entries import announce, check_rank_count
from topomap.trace.readers.options import ReadOptions
from topomap.trace.tables import BUCKETS, UNKNOWN, Kind, Pairs, Sizes, merged
from topomap.trace.traffic import Traffic

_NAME = re.compile(r"(.*)\.([0-9]{1,9})\.prof(?:\.gz)?", re.IGNORECASE)
_FIRST_SECTION, _LAST_SECTION = "# POINT TO POINT", "# COLLECTIVES"
_KINDS = {"E": Kind.P2P, "I": Kind.COLLECTIVE, "S": Kind.RMA, "R": Kind.RMA}
_AMOUNT = r"([0-9]{1,18}) bytes\s+([0-9]{1,18}) msgs sent"
_PAIR = re.compile(rf"([EISRC])\s+([0-9]{{1,9}})\s+([0-9]{{1,9}})\s+{_AMOUNT}(?:\s+([0-9,]+))?")
_COMMUNICATOR_TOTAL = re.compile(rf"(O2A|A2O|A2A)\s+([0-9]{{1,9}})\s+{_AMOUNT}")
_WORLD = re.compile(r"D\s+MPI_COMM_WORLD\s+procs:")
_RECORD_AGAIN = "record the run again into an empty folder, and let every rank reach MPI_Finalize"


@dataclass
class _Record:
    """What one rank wrote. `rows` are (src, dst, bytes, messages, kind); `sizes` are (dst, kind, bucket, messages)."""

    file: InputFile
    rank: int | None
    world_size: int | None = None
    has_collectives: bool = False
    complete: bool = False
    rows: list[tuple[int, int, int, int, int]] = field(default_factory=list)
    sizes: list[tuple[int, int, int, int]] = field(default_factory=list)


def _runs(folder: Path) -> dict[str, list[Path]]:
    """The rank files in a folder, by prefix."""
    runs = defaultdict(list)
    try:
        for path in sorted(folder.iterdir()):
            if match := _NAME.fullmatch(path.name):
                runs[match[1]].append(path)
    except OSError:
        return {}
    return runs


def recognises(file: InputFile) -> bool:
    if file.is_folder:
        return bool(_runs(file.path))
    if not file.has_content:
        return file.path.name in _runs(file.path.parent)
    return bool(_NAME.fullmatch(file.path.name)) or _FIRST_SECTION in file.opening(256)


def _rank_files(file: InputFile) -> Iterator[InputFile]:
    """The files of the run that a folder, a prefix or one rank's file stands for."""
    if file.is_folder:
        runs = _runs(file.path)
        if len(runs) > 1:
            hint = f"name one run by its prefix, as in {file.path / next(iter(runs))}"
            raise file.error(f"this folder holds the runs {quoted(', '.join(runs))}", hint)
        paths = next(iter(runs.values()), [])
    elif not file.has_content:
        paths = _runs(file.path.parent).get(file.path.name, [])
    elif (match := _NAME.fullmatch(file.path.name)) and len(paths := _runs(file.path.parent).get(match[1], [])) > 1:
        announce(file, f"reading all {len(paths):,} rank files of this run")
    else:
        return iter([file])
    return map(InputFile, paths)


def read(file: InputFile, options: ReadOptions) -> Traffic:
    records = [record for rank_file in _rank_files(file) for record in _records(rank_file)]
    ranks = _rank_count(file, records)
    pairs = merged(Pairs.of(*np.array([row for record in records for row in record.rows], np.int64).reshape(-1, 5).T))
    notes = ["Open MPI's monitoring does not count persistent sends"]
    if (pairs.kind == Kind.COLLECTIVE).any():
        notes.append("the message sizes of a pair include the messages of collectives between its two ranks")
    elif any(record.has_collectives for record in records):
        notes.append("collectives are counted as point-to-point traffic; pml_monitoring_enable 2 tells them apart")
    return Traffic(ranks, pairs, sizes=_sizes(records, pairs), notes=tuple(notes))


def _records(file: InputFile) -> list[_Record]:
    """One record, or several if rank files were joined with `cat`."""
    name = _NAME.fullmatch(file.path.name)
    records: list[_Record] = []
    in_last_section = in_world = False
    for number, line in file.lines():
        if line == _FIRST_SECTION:
            records.append(_Record(InputFile(file.path), int(name[2]) if name else None))
            in_last_section = in_world = False
        elif line.startswith("#"):
            if line == _LAST_SECTION and records:
                in_last_section = records[-1].complete = True
        elif records and (match := _PAIR.fullmatch(line)):
            _add_pair(records[-1], match, number)
            records[-1].complete = False
        elif records and line.split(maxsplit=1)[0] == "D":
            in_world, records[-1].complete = bool(_WORLD.match(line)), False
            if in_world:
                records[-1].world_size = line.count(",") + 1
        elif records and (match := _COMMUNICATOR_TOTAL.fullmatch(line)):
            records[-1].complete = in_last_section and match[1] == "A2A"
            if in_world:
                _claim(records[-1], int(match[2]), number)
        else:
            raise file.error(f"{quoted(line)} is cut short, or is not Open MPI's monitoring", _RECORD_AGAIN, number)
    if not records or not all(record.complete for record in records):
        raise file.error("this rank's file is cut short", _RECORD_AGAIN)
    return records


def _claim(record: _Record, rank: int, line: int) -> None:
    if record.rank not in (None, rank):
        raise record.file.error(f"this line is of rank {rank}, in the file of rank {record.rank}", _RECORD_AGAIN, line)
    record.rank = rank


def _add_pair(record: _Record, match: re.Match[str], line: int) -> None:
    letter, (rank, peer, volume, messages) = match[1], map(int, match.group(2, 3, 4, 5))
    _claim(record, rank, line)
    if letter == "C":
        record.has_collectives = True
        return
    src, dst = (peer, rank) if letter == "R" else (rank, peer)
    record.rows.append((src, dst, volume, messages, _KINDS[letter]))
    if match[6] and letter in "EI":
        counts = match[6].rstrip(",").split(",")
        # Open MPI writes two more buckets than sizes of 63 bits can fill.
        if set(counts[BUCKETS:]) - {"0"} or not all(0 < len(count) <= 18 for count in counts):
            raise record.file.error("the histogram of sizes is damaged", _RECORD_AGAIN, line)
        record.sizes += [(peer, _KINDS[letter], bucket, int(n)) for bucket, n in enumerate(counts) if n != "0"]


def _rank_count(file: InputFile, records: list[_Record]) -> int:
    """The size of MPI_COMM_WORLD, once it is certain that each of its ranks has exactly one record."""
    if not records:
        raise file.error("there are no files PREFIX.RANK.prof here", _RECORD_AGAIN)
    if any(record.rank is None for record in records):
        raise file.error("cannot tell which rank wrote a part of this", "keep the files apart, as PREFIX.RANK.prof")
    present = sorted(record.rank or 0 for record in records)
    highest = max([present[-1], *(max(row[:2]) for record in records for row in record.rows)])
    sizes = sorted({record.world_size for record in records if record.world_size}) or [highest + 1]
    check_rank_count(sizes[-1], file)
    if len(sizes) > 1:
        raise file.error(f"the files come from runs of {sizes[0]:,} and of {sizes[-1]:,} ranks", _RECORD_AGAIN)
    if highest >= sizes[0]:
        raise file.error(f"rank {highest} appears in a run of {sizes[0]:,} ranks", _RECORD_AGAIN)
    if len(set(present)) < len(present):
        raise file.error("a rank has two files or records", "remove the copy")
    if len(present) < sizes[0]:
        missing = np.setdiff1d(np.arange(min(sizes[0], len(present) + 8)), present)[:8]
        raise file.error(
            f"{sizes[0] - len(present):,} of the {sizes[0]:,} ranks have no file, starting with rank "
            f"{compress_hostlist(map(str, missing)).strip('[]')}",
            "collect the files from every host; or " + _RECORD_AGAIN,
        )
    return sizes[0]


def _sizes(records: list[_Record], pairs: Pairs) -> Sizes | None:
    rows = [(record.rank, *row) for record in records for row in record.sizes]
    if not rows:
        return None
    src, dst, kind, bucket, messages = np.array(rows, np.int64).T
    keys = (pairs.kind.astype(np.int64) * MAX_RANKS + pairs.src) * MAX_RANKS + pairs.dst
    pair = np.searchsorted(keys, (kind * MAX_RANKS + src) * MAX_RANKS + dst)
    return Sizes(pair, bucket, messages, np.full(len(pair), UNKNOWN)).take(np.lexsort((bucket, pair)))
