"""What the labels and captions of a matrix of traffic say: which ranks it holds, and which of its axes sends."""

import re

from topomap.base.errors import quoted
from topomap.base.input_file import InputFile
from topomap.text.header import words_of
from topomap.text.matrix import Matrix
from topomap.trace.readers.edge_columns import end_of
from topomap.trace.readers.entries import announce

RANK_LABEL = re.compile(
    r"(?P<prefix>rank|r|p|proc|process|task|pe|v|x|src|dst|from|to|source|dest|sender|receiver|\[,?)?"
    r"[ _#-]?(?P<rank>[0-9]{1,9})(?:,?\])?",
    re.IGNORECASE,
)

_AXES = {"row": "row", "col": "column", "column": "column"}
_LINKING = frozenset(["are", "is", "the", "in", "on", "by", "index", "rank", "ranks"])
_PREPOSITIONS = frozenset(["from", "to"])
_INDEXES = re.compile(r"[(\[]\s*([a-z]+)\s*(?:,|\]\s*\[)\s*([a-z]+)\s*[)\]]", re.IGNORECASE)
_LONE_PREPOSITION = re.compile(r"[:=]\s*(?:from|to)\W*$", re.IGNORECASE)
_DOWN_ARROW = "\u2193"
_RIGHT_ARROWS = ("\u2192", "->")
_VERBS = {"sending": "src", "sent": "src", "receive": "dst", "receiving": "dst", "received": "dst"}


def _end(word: str) -> str | None:
    """Names such as `row` and `v`, which stand for an end in an edge list, say nothing of a matrix's direction."""
    word = word.lower().removesuffix("s")
    return None if len(word) < 2 or word in _AXES else _VERBS.get(word) or end_of(word)


def ends_named(caption: str) -> list[str]:
    return [end for word in words_of(caption) if (end := _end(word))]


def _with_axes_named(title: str) -> list[str]:
    """The title's words. After `M[i][j]` or `(i, j)`, `i` stands for a row and `j` for a column."""
    indexes = _INDEXES.search(title)
    axes = {indexes[1].lower(): "row", indexes[2].lower(): "column"} if indexes else {}
    if indexes and max(map(len, axes)) > 1:
        # Only as the indexes of a matrix do two names, as in `M[dst][src]`, say anything about its axes.
        title, axes = f"row {indexes[1]} column {indexes[2]}" if "[" in indexes[0] else title, {}
    elif indexes:
        title = title[indexes.end() :]
    return [axes.get(word, word) for word in words_of(title) if word not in _LINKING]


def _said_in(title: str) -> dict[str, bool]:
    """Whether the columns send, by each phrase such as `rows are receivers` or `sender: column`."""
    words = _with_axes_named(title)
    said, position = {}, 0
    while position + 1 < len(words):
        pair = words[position : position + 2]
        axes, ends = (
            [_AXES[name] for word in pair if (name := word.removesuffix("s")) in _AXES],
            ends_named(" ".join(pair)),
        )
        # In "row to column", `to` does not describe the row.
        if axes and ends and (pair[1] != "to" or "from" in words[position:]):
            said[" ".join(pair)] = (axes[0] == "row") == (ends[0] == "dst")
            position += 1
        position += 1
    # Alone, a preposition is just prose, as in "4 columns from LAMMPS".
    if len(said) == 1 and _PREPOSITIONS.intersection(next(iter(said)).split()):
        return said if _LONE_PREPOSITION.search(title) else {}
    return said


def columns_send(file: InputFile, matrix: Matrix) -> bool:
    """Rows send, unless the labels, a title such as `rows: receivers` or a corner such as `to\\from` say otherwise."""
    said: dict[str, bool] = {}
    for labels, sending in ((matrix.row_labels, "dst"), (matrix.column_labels, "src")):
        said |= {label: end == sending for label in labels[:1] for end in ends_named(label)}
    for title in matrix.titles:
        said |= _said_in(title)
    # The first name in a corner is that of the rows, unless an arrow says so. A lone name counts for least.
    parts = sorted(re.split(r"[/\\]", matrix.corner), key=lambda part: _DOWN_ARROW not in part)
    if (corner := ends_named(" ".join(parts))) and (len(corner) > 1 or not said):
        names_columns = len(corner) == 1 and matrix.corner.endswith(_RIGHT_ARROWS)
        said[matrix.corner] = corner[0] == ("src" if names_columns else "dst")
    turned, usual = ([text for text, answer in said.items() if answer is wanted] for wanted in (True, False))
    if turned and usual:
        problem = f"by {quoted(usual[0])} the rows send, and by {quoted(turned[0])} the columns do"
        raise file.error(problem, "keep one of the two", int(matrix.lines[0]))
    if turned:
        told = f"going by {quoted(turned[0])}, the columns send and the rows receive"
        announce(file, f"{told}; if the rows send, write from\\to in its place")
    return bool(turned)
