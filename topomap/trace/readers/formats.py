"""Reads traffic in any format that topomap knows. A new format is one module and one line in `FORMATS`."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from topomap.base.archive import stored_format
from topomap.base.errors import TopomapError, quoted
from topomap.base.files import StrPath, folder_kind
from topomap.base.input_file import InputFile
from topomap.text.numbers import DECIMAL_MARKS
from topomap.text.table import TextTable
from topomap.trace.history import choice as history
from topomap.trace.readers import arrays, dense, edges, graphs, matrix_market, openmpi
from topomap.trace.readers.options import ReadOptions
from topomap.trace.readers.otf2 import reader as otf2
from topomap.trace.recording.folder import is_trace_folder, read_folder
from topomap.trace.traffic import TRAFFIC_FORMAT, Traffic


class TrafficFormat(NamedTuple):
    """With `folders`, `recognises` is also asked about folders and about names that do not exist."""

    recognises: Callable[[InputFile], bool]
    read: Callable[[InputFile, ReadOptions], Traffic]
    folders: bool = False


# The first to recognise a file reads it, so folders and binary formats come before text, and edge lists last.
FORMATS = {
    # Any stored value is taken, so that a plan given in place of traffic is refused by name.
    "topomap": TrafficFormat(lambda file: stored_format(file) is not None, lambda file, _: TRAFFIC_FORMAT.read(file)),
    "trace": TrafficFormat(
        lambda file: file.is_folder and is_trace_folder(file.path), lambda file, _: read_folder(file.path), folders=True
    ),
    "history": TrafficFormat(
        lambda file: file.is_folder and history.holds_jobs(file.path),
        lambda file, options: history.only_job(file.path, options.ranks).traffic(),
        folders=True,
    ),
    "openmpi": TrafficFormat(openmpi.recognises, openmpi.read, folders=True),
    "otf2": TrafficFormat(otf2.recognises, otf2.read, folders=True),
    "numpy": TrafficFormat(arrays.recognises, arrays.read),
    "matrix-market": TrafficFormat(matrix_market.recognises, matrix_market.read),
    "scotch": TrafficFormat(graphs.is_scotch, graphs.read_scotch),
    "metis": TrafficFormat(graphs.is_metis, graphs.read_metis),
    "matrix": TrafficFormat(dense.recognises, dense.read),
    "edges": TrafficFormat(lambda _: True, edges.read),
}


def read_traffic(path: StrPath, options: ReadOptions | None = None) -> Traffic:
    """Reads a file or folder of traffic, gzipped or not, whose format shows in its content. See docs/inputs.md."""
    file, options = InputFile.of(path), options or ReadOptions()
    for value, choices in ((options.format, FORMATS), (options.decimal, DECIMAL_MARKS)):
        if value is not None and value not in choices:
            raise TopomapError(f"{quoted(value)} is not known", hint=f"choose from {', '.join(choices)}")
    traffic = _read(file, options)
    if options.messages is not None:
        counts = _read(InputFile.of(options.messages), replace(options, ranks=traffic.ranks))
        traffic = arrays.with_messages(traffic, counts, options.messages)
    if options.ranks not in (None, traffic.ranks):
        problem = f"this is the traffic of {traffic.ranks:,} ranks, not of {options.ranks:,}"
        raise file.error(problem, "leave out --ranks")
    return replace(traffic, source=str(file))


def _read(file: InputFile, options: ReadOptions) -> Traffic:
    file.check_access()
    try:
        return FORMATS[options.format or ("edges" if options.columns else _detect_format(file))].read(file, options)
    except MemoryError:
        raise file.error("there is not enough memory to read this", "run where more memory is allowed") from None


def _detect_format(file: InputFile) -> str:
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
        format = _detect_format(file)
    except TopomapError:
        # Whatever is wrong with a file that exists, `read_traffic` can say it.
        return file.has_content
    if format == "topomap":
        return stored_format(file) == TRAFFIC_FORMAT.name
    if format == "matrix":
        return not dense.has_foreign_labels(file)
    return format != "edges" or edges.has_ranks(TextTable(file, counts=True))
