"""`TextTable`: a CSV file or a table in columns, read as rows of cells or as one array of numbers."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from topomap.base.errors import quoted
from topomap.base.input_file import InputFile
from topomap.base.limits import MAX_ROW_LENGTH
from topomap.text.numbers import Number, NumberArray, as_array, is_number, marks_that_fit, parse_clean, parse_number
from topomap.text.rows import (
    BLANKS,
    SPACES,
    Row,
    content,
    edge_with_attributes,
    find_separator,
    is_comment,
    split_cells,
)

_HEAD_ROWS = 60
_HEAD_CHARACTERS = 1 << 21
_NOT_CLEAN = '#%/"|'
_PADDING = re.compile(r'[\s"]')
# `uniq -c` pads the count to seven places, or to four on BSD.
_UNIQ_COUNT = re.compile(r"(?=[ 0-9]{7} | [ 0-9]{3} ) *[1-9][0-9]* (?!.*  )(\S.*)")
_LEADING_NUMBER = re.compile(r" *([0-9]+) +(.*)")
_DIGITS = re.compile("[0-9]+")


@dataclass(frozen=True, eq=False)
class Numbers:
    """`values` has a zero wherever `blank` is set. `lines` holds each row's line in the file."""

    values: NumberArray
    blank: npt.NDArray[np.bool_]
    lines: npt.NDArray[np.int64]


@dataclass(frozen=True)
class _Repeats:
    """The lines above the data. Those `like_data` must come again exactly; the others only in their `forms`."""

    initials: set[str]
    like_data: set[str]
    forms: set[str]

    def include(self, text: str) -> bool:
        return text in self.like_data or _form(text) in self.forms


def _form(line: str) -> str:
    """What is left without letter case, blanks, quotes and the values of numbers."""
    return _DIGITS.sub("0", _PADDING.sub("", line).lower())


def _unquoted(block: str, separator: str) -> str:
    """The block without quotes if every cell has them and none holds a separator, and else as it is."""
    if block.count('"') != 2 * (block.count(separator) + block.count("\n")):
        return block
    bare = f'"\n{block}"'.replace(f'"{separator}"', separator).replace('"\n"', "\n")
    return block if '"' in bare else bare[1:]


class TextTable:
    """`head` holds the first rows, titles and header among them, and `comments` the comments found between those.

    `decimal_mark` overrides what the file's own numbers show. With `counts`, the output of `uniq -c` is known as such:
    `counted` is then set, and each row's count is its last cell. NetworkX's attributes become columns, under a header
    that has the line number 0.
    """

    def __init__(self, file: InputFile, decimal_mark: str | None = None, *, counts: bool = False) -> None:
        self.file = file
        self._decimal_mark = decimal_mark
        self.comments: list[tuple[int, str]] = []
        lines = list(itertools.islice(self._head_lines(), _HEAD_ROWS))
        if lines and lines[0][1].lower().strip('"').startswith("sep="):
            del lines[0]
        if not lines:
            raise file.error("this file holds no data", "check that whatever wrote it ran to its end")
        self._texts = dict(lines)
        edges = [edge for _, text in lines if text.rstrip().endswith("}") and (edge := edge_with_attributes(text))]
        self._attributes = list(dict.fromkeys(name for edge in edges for name in edge[2])) if edges else None
        tallied = [found[1] for _, text in lines if counts and (found := _UNIQ_COUNT.fullmatch(text))]
        self.counted = len(tallied) == len(lines)
        self.separator = find_separator(tallied if self.counted else [text for _, text in lines])
        self.head = [self.split(number, text) for number, text in lines]
        if self._attributes is not None:
            self.separator = SPACES
            self.head.insert(0, Row(0, ["from", "to", *self._attributes]))

    def text_of(self, row: Row) -> str:
        """A row of `head` as it was written."""
        return self._texts.get(row.line, "")

    def _head_lines(self) -> Iterator[tuple[int, str]]:
        size = 0
        for taken, (number, line) in enumerate(self._filled_lines()):
            if text := content(line):
                yield number, text
                size += len(text)
            elif is_comment(line) and len(self.comments) < _HEAD_ROWS:
                self.comments.append((number, line.strip().lstrip("#%/").lstrip(" ")))
            if size > _HEAD_CHARACTERS and taken > 3:
                return

    def _filled_lines(self) -> Iterator[tuple[int, str]]:
        for first, block in self.file.blocks():
            if not block.isspace():
                yield from ((number, line) for number, line in enumerate(block.split("\n"), first) if line)

    def split(self, number: int, line: str) -> Row:
        if len(line) > MAX_ROW_LENGTH:
            raise self.file.error(
                f"this line is longer than {MAX_ROW_LENGTH:,} characters", "put each row on its own line", number
            )
        if self._attributes is not None and (edge := edge_with_attributes(line)):
            return Row(number, [*edge[:2], *(edge[2].get(name, "") for name in self._attributes)])
        try:
            if self.counted and (found := _LEADING_NUMBER.fullmatch(line)):
                return Row(number, [*split_cells(found[2], self.separator), found[1]])
            return Row(number, split_cells(line, self.separator))
        except csv.Error as error:
            raise self.file.error(f"cannot divide this line into cells ({error})", "check its quotes", number) from None

    def rows(self, first_line: int) -> Iterator[Row]:
        """Without the titles and headers that come again in files joined by `cat`."""
        repeats = self._repeats(first_line)
        for number, block in self.file.blocks(first_line):
            yield from self._block_rows(number, block, repeats)

    def _repeats(self, first_line: int) -> _Repeats:
        above = [(row, self.text_of(row)) for row in self.head if 0 < row.line < first_line]
        worded = [(row, text) for row, text in above if any(map(str.isalpha, text))]
        width = self.head[-1].width
        like_data = {text for row, text in worded if row.width >= width and _DIGITS.search(text)}
        forms = {_form(text) for _, text in worded if text not in like_data}
        initials = {initial for _, text in worded for initial in (text[0], text[0].swapcase(), text.lstrip()[0], " ")}
        return _Repeats(initials, like_data, forms)

    def _block_rows(self, first: int, block: str, repeats: _Repeats) -> Iterator[Row]:
        for number, line in enumerate(block.split("\n"), first):
            if line and (text := content(line)) and not (text[0] in repeats.initials and repeats.include(text)):
                yield self.split(number, text)

    def first_numeric_row(self) -> int | None:
        """The position in `head` at which titles and headers end.

        A row of the table's width that is half numbers counts, so that damage in the first row is reported and is not
        taken for a title.
        """
        width = max(row.width for row in self.head[-2:])
        for position, row in enumerate(self.head):
            filled = [cell for cell in row.cells if cell not in BLANKS]
            numbers = sum(map(is_number, filled))
            starts_like_data = is_number(row.cells[0]) and row.width == width if row.cells else False
            if numbers and (numbers == len(filled) or starts_like_data or 2 * numbers > len(filled)):
                return position
            if 2 * numbers == len(filled) == row.width == width > 0:
                return position
        return None

    def check_width(self, row: Row, width: int) -> None:
        if len(row.cells) < width:
            raise self.file.error(
                f"this row has {len(row.cells)} of the table's {width} columns",
                "complete or remove the row; if it is the last, the file may be cut short",
                row.line,
            )
        if len(row.cells) > width and row.width > width:
            raise self.file.error(
                f"this row has {row.width} columns, and the table has {width}",
                "give every column a heading, even one of row numbers, and write numbers without the separator in them",
                row.line,
            )

    def decimal_mark(self, cells: Iterator[tuple[int, str]]) -> str:
        """The mark that the first telling cell shows. Numbers such as 1,234 alone show none, which is an error."""
        if self._decimal_mark:
            return self._decimal_mark
        doubtful = None
        for line, cell in cells:
            if "," in cell or "." in cell:
                marks = marks_that_fit(cell)
                if len(marks) == 1:
                    return marks[0]
                # Spreadsheets that group digits with points separate cells with semicolons or tabs.
                if marks and ("," in cell or self.separator in ";\t"):
                    doubtful = doubtful or (line, cell)
        if doubtful:
            line, cell = doubtful
            whole, option = re.sub("[,.]", "", cell), "--decimal point or --decimal comma"
            hint = f"write it as {whole} or as {cell}0; for traffic, {option} says which is meant"
            raise self.file.error(f"{quoted(cell)} could be {whole} or a number with three decimals", hint, line)
        return "."

    def number(self, cell: str, line: int, mark: str) -> Number:
        try:
            return parse_number(cell, mark)
        except ValueError as error:
            raise self.file.error(str(error), "correct the cell; remove rows of totals or remarks", line) from None

    def numbers(
        self,
        first_line: int,
        width: int,
        columns: Sequence[int],
        *,
        ragged: bool = False,
        blanks: Sequence[str] = BLANKS,
    ) -> Numbers:
        """The given columns of every row from a line on. Rows are `width` cells long, or at most that if `ragged`."""
        repeats = self._repeats(first_line)
        mark = self._mark_of_columns(first_line, columns, repeats)
        parts = []
        for number, block in self.file.blocks(first_line):
            has_header = any(text in block for text in repeats.like_data)
            clean = None if has_header else self._clean_block(number, block, width, columns, mark)
            rows = self._block_rows(number, block, repeats)
            parts.append(clean or self._any_block(rows, width, columns, mark, ragged, blanks))
        if not any(len(part.lines) for part in parts):
            raise self.file.error("there are no rows below the header", "check that the file is complete")
        return Numbers(
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.blank for part in parts]),
            np.concatenate([part.lines for part in parts]),
        )

    def _mark_of_columns(self, first_line: int, columns: Sequence[int], repeats: _Repeats) -> str:
        return self.decimal_mark(
            (row.line, row.cells[column])
            for number, block in self.file.blocks(first_line)
            if self._may_show_mark(block)
            for row in self._block_rows(number, block, repeats)
            for column in columns
            if column < len(row.cells)
        )

    def _may_show_mark(self, block: str) -> bool:
        if self.separator == ",":
            return '"' in block and '"' in _unquoted(block, ",")
        return "." in block or "," in block

    def _clean_block(self, first: int, block: str, width: int, columns: Sequence[int], mark: str) -> Numbers | None:
        """What `_any_block` gives, many times faster, or None if the block holds anything but plain rows."""
        if self.counted or self._attributes is not None:
            return None
        if '"' in block and self.separator != SPACES:
            block = _unquoted(block, self.separator)
        if not block.isascii() or any(sign in block for sign in _NOT_CLEAN) or len(block) > MAX_ROW_LENGTH:
            return None
        if mark == ",":
            if "." in block or self.separator == ",":
                return None
            block = block.replace(",", ".")
        ending = self.separator + "\n"
        open_ended = self.separator != SPACES and block.endswith(ending) and block.count(ending) == block.count("\n")
        lines = (block.replace(ending, "\n") if open_ended else block).split("\n")[:-1]
        ignored = sorted(set(range(width - open_ended)).difference(columns))
        values = parse_clean(lines, None if self.separator == SPACES else self.separator, ignored)
        if values is None or len(values) != len(lines) or values.shape[1] not in (width, width - open_ended):
            return None
        blank = np.zeros((len(lines), len(columns)), bool)
        if values.shape[1] < width:
            values = np.pad(values, ((0, 0), (0, 1)))
            blank[:, np.equal(columns, width - 1)] = True
        return Numbers(values[:, columns], blank, np.arange(first, first + len(lines)))

    def _any_block(
        self, rows: Iterator[Row], width: int, columns: Sequence[int], mark: str, ragged: bool, blanks: Sequence[str]
    ) -> Numbers:
        values: list[Number] = []
        blank: list[bool] = []
        lines = []
        for row in rows:
            if ragged:
                row.cells.extend([""] * (width - len(row.cells)))
            self.check_width(row, width)
            lines.append(row.line)
            for column in columns:
                cell = row.cells[column]
                blank.append(cell in blanks)
                values.append(0 if blank[-1] else self.number(cell, row.line, mark))
        shape = (len(lines), len(columns))
        return Numbers(as_array(values).reshape(shape), np.array(blank, bool).reshape(shape), np.array(lines, np.int64))
