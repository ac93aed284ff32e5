"""NumPy files: a square array (.npy), or an .npz of one, of SciPy's sparse arrays or of named columns."""

import numpy as np

from topomap.base.archive import DAMAGE, NPY_MAGIC, ZIP_MAGIC, ZipMembers, parse_npy
from topomap.base.errors import quoted
from topomap.base.input_file import InputFile
from topomap.text.numbers import NumberArray
from topomap.trace.readers.arrays import dense_entries, matrix_traffic, numeric, square_size, with_messages
from topomap.trace.readers.edges import first_rank
from topomap.trace.readers.entries import Entries
from topomap.trace.readers.options import ReadOptions
from topomap.trace.traffic import Traffic

_HINT = "save one square array of numbers, a SciPy CSR, CSC or COO matrix, or the arrays src, dst and bytes"


def recognises(file: InputFile) -> bool:
    return file.data.startswith((NPY_MAGIC, ZIP_MAGIC))


def read(file: InputFile, options: ReadOptions) -> Traffic:
    try:
        arrays, layout = ({"": parse_npy(file.data)}, "") if file.data.startswith(NPY_MAGIC) else _unzip(file)
    except DAMAGE as error:
        raise file.error(f"this NumPy or zip file is cut short, damaged or not numeric ({error})", _HINT) from error
    if layout:
        return _sparse(file, arrays, layout)
    if {"src", "dst", "bytes"} <= arrays.keys():
        entries = _columns(file, *(arrays[name] for name in ("src", "dst", "bytes", "messages") if name in arrays))
        base = first_rank(entries, options.one_based, options.ranks) if len(entries.src) else 0
        return entries.traffic(options.ranks, base)
    if len(arrays) != 1 and "bytes" not in arrays:
        found = f"the arrays {quoted(', '.join(arrays))}" if arrays else "no NumPy array; is it a spreadsheet?"
        raise file.error(f"this zip file holds {found}", _HINT)
    matrix = arrays["bytes"] if "bytes" in arrays else next(iter(arrays.values()))
    traffic = matrix_traffic(dense_entries(matrix, file), len(matrix))
    if "bytes" in arrays and "messages" in arrays:
        counts = dense_entries(arrays["messages"], file).traffic(len(arrays["messages"]))
        return with_messages(traffic, counts, file)
    return traffic


def _unzip(file: InputFile) -> tuple[dict[str, NumberArray], str]:
    """The arrays by name, and the layout that SciPy recorded, if it wrote the file."""
    archive = ZipMembers(file)
    members = {name.removesuffix(".npy"): archive.take(name) for name in archive.names if name.endswith(".npy")}
    # The layout's name is three letters, as bytes or as UTF-32, and ends its member.
    layout = members.pop("format", b"").replace(b"\0", b"")[-3:].decode(errors="replace")
    return {name: parse_npy(data) for name, data in members.items()}, layout


def _columns(file: InputFile, *columns: NumberArray) -> Entries:
    if any(column.ndim != 1 or column.shape != columns[0].shape for column in columns):
        raise file.error("the arrays of ranks and weights differ in shape", _HINT)
    return Entries(file, *(numeric(column, file) for column in columns))


def _sparse(file: InputFile, arrays: dict[str, NumberArray], layout: str) -> Traffic:
    indexes = {"coo": ("row", "col"), "csr": ("indptr", "indices"), "csc": ("indptr", "indices")}.get(layout)
    if layout == "coo" and arrays.get("coords", np.empty(0)).shape[:1] == (2,):
        arrays["row"], arrays["col"] = arrays["coords"]
    if indexes is None or not {"shape", "data", *indexes} <= arrays.keys():
        raise file.error(f"this sparse matrix is incomplete, or has the layout {quoted(layout)}", _HINT)
    if any(arrays[name].dtype.kind not in "iu" or arrays[name].ndim != 1 for name in ("shape", *indexes)):
        raise file.error("the indexes of this sparse matrix are not lists of whole numbers", _HINT)
    ranks = square_size(tuple(arrays["shape"][:3].tolist()), file)
    major, minor = (arrays[name].astype(np.int64) for name in indexes)
    if layout != "coo":
        if len(major) != ranks + 1 or major[0] != 0 or major[-1] != len(minor) or (major[1:] < major[:-1]).any():
            raise file.error("the row pointers of this sparse matrix do not fit its entries", _HINT)
        major = np.repeat(np.arange(ranks), np.diff(major))
    src, dst = (minor, major) if layout == "csc" else (major, minor)
    return matrix_traffic(_columns(file, src, dst, arrays["data"]), ranks)
