"""Reads traffic in any format that topomap knows. A new format is one module and one line in `FORMATS`."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from topomap.base.errors import TopomapError, quoted
from topomap.base.files import StrPath, folder_kind
from topomap.base.input_file import InputFile
from topomap.text.numbers import DECIMAL_MARKS
from topomap.text.table import TextTable
from topomap.trace.readers import (
    dense,
    edges,
    matrix_market,
    metis,
    numpy_files,
    openmpi,
    scotch,
    stored,
    trace_folder,
)
from topomap.trace.readers.arrays import with_messages
from topomap.trace.readers.options import ReadOptions
from topomap.trace.readers.otf2 import reader as otf2
from topomap.trace.traffic import Traffic


class TrafficFormat(NamedTuple):
    """With `folders`, `recognises` is also asked about folders and about names that do not exist."""

    recognises: Callable[[InputFile], bool]
    read: Callable[[InputFile, ReadOptions], Traffic]
    folders: bool = False


# The first to recognise a file reads it, so folders and binary formats come before text, and edge lists last.
FORMATS = {
    "topomap": TrafficFormat(stored.recognises, stored.read),
    "trace": TrafficFormat(trace_folder.recognises, trace_folder.read, folders=True),
    "openmpi": TrafficFormat(openmpi.recognises, openmpi.read, folders=True),
    "otf2": TrafficFormat(otf2.recognises, otf2.read, folders=True),
    "numpy": TrafficFormat(numpy_files.recognises, numpy_files.read),
    "matrix-market": TrafficFormat(matrix_market.recognises, matrix_market.read),
    "scotch": TrafficFormat(scotch.recognises, scotch.read),
    "metis": TrafficFormat(metis.recognises, metis.read),
    "matrix": TrafficFormat(dense.recognises, dense.read),
    "edges": TrafficFormat(lambda _: True, edges.read),
}


def read_traffic(
    path: StrPath,
    *,
    format: str | None = None,
    ranks: int | None = None,
    one_based: bool | None = None,
    columns: str | None = None,
    decimal: str | None = None,
    messages: StrPath | None = None,
) -> Traffic:
    """Reads a file or folder of traffic, gzipped or not, whose format shows in its content. See docs/inputs.md.

    The options settle what a file leaves open:

    - `format`: a key of `FORMATS`.
    - `ranks`: the size of the job, if an edge list leaves out its last ranks. Other formats must agree with it.
    - `one_based`: whether an edge list counts ranks from 1.
    - `columns`: an edge list's columns in order, as in "src,dst,-,bytes".
    - `decimal`: "point" or "comma".
    - `messages`: a second matrix, of message counts.
    """
    for value, choices in ((format, FORMATS), (decimal, DECIMAL_MARKS)):
        if value is not None and value not in choices:
            raise TopomapError(f"{quoted(value)} is not known", hint=f"choose from {', '.join(choices)}")
    file = InputFile.of(path)
    format = format or ("edges" if columns else None)
    options = ReadOptions(ranks, one_based, columns, DECIMAL_MARKS.get(decimal or ""))
    traffic = _read(file, format, options)
    if messages is not None:
        counts = _read(InputFile.of(messages), format, replace(options, ranks=traffic.ranks))
        traffic = with_messages(traffic, counts, messages)
    if ranks not in (None, traffic.ranks):
        raise file.error(f"this is the traffic of {traffic.ranks:,} ranks, not of {ranks:,}", "leave out --ranks")
    return replace(traffic, source=str(file))


def _read(file: InputFile, format: str | None, options: ReadOptions) -> Traffic:
    file.check_access()
    try:
        return FORMATS[format or detect_format(file)].read(file, options)
    except MemoryError:
        raise file.error("there is not enough memory to read this", "run where more memory is allowed") from None


def detect_format(file: InputFile) -> str:
    """The key in `FORMATS` of the reader to try. Raises TopomapError if the file is unreadable or ambiguous."""
    for name, format in FORMATS.items():
        if (format.folders or file.has_content) and format.recognises(file):
            return name
    if kind := folder_kind(file.path):
        raise file.error(f"this is a {kind} folder, and not traffic", "check the order of the arguments")
    if file.is_folder:
        raise file.error(
            "this folder holds no trace, no OTF2 archive and no Open MPI .prof files", "record one with topomap trace"
        )
    raise file.error("there is no such file or folder", "check the path")


def is_traffic(path: StrPath) -> bool:
    """Whether this is meant as traffic, sound or not, rather than as a list of hosts or a network.

    Only the first rows are parsed. Pass one `InputFile` to this and to `read_traffic`, and it is read once.
    """
    file = InputFile.of(path)
    try:
        format = detect_format(file)
    except TopomapError:
        # Whatever is wrong with a file that exists, `read_traffic` can say it.
        return file.has_content
    if format == "topomap":
        return stored.holds_traffic(file)
    if format == "matrix":
        return not dense.has_foreign_labels(file)
    return format != "edges" or edges.has_ranks(TextTable(file, counts=True))
