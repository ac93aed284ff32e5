"""Lines as cells: which separator a file uses, and what in it is only comment or decoration."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from topomap.text.numbers import is_number

SPACES = " "
"""The separator that stands for any run of blanks and tabs."""

BLANKS = ("", "-")

ABSENT = (*BLANKS, "NA", "NaN", "nan", "<NA>")
"""For tables that may lack a value anywhere: R and pandas write these in its place."""

# In order of preference. A semicolon or tab comes before the comma, which beside them is a decimal mark.
_SEPARATORS = (";", "\t", "|", ",", SPACES)
_SAMPLE_LINES = 20
_SAMPLE_CELLS = 32

# A spreadsheet's error value, such as #N/A, is a damaged cell and must not hide its row.
_COMMENT = re.compile(r"\s*(?:#(?!N/A|NV\b|NAME\?|[A-Z/0]+!|#{3,}[,;\t])|%|//)")
_TRAILING_COMMENT = re.compile(r"[ \t]#(?!N/A|NAME\?|[A-Z/0]+!)")
_BARE_SEPARATORS = re.compile(r'[\s,;|"]*')
_RULE = re.compile(r"[-=+:|\s]*")
_BESIDE_DECIMAL_COMMAS = re.compile(r"\w[;\t]\w")
_LONE_COMMA = re.compile(r"(?<!\d),|,(?!\d)")
_SPACED_CELL = re.compile(r'"([^"]*)"(?!\S)|(\S+)', re.ASCII)
_COMMA_OR_RANGES = re.compile(r"(?<=\w)\[[0-9][0-9,-]*\]|(,)")
_PROMPT = re.compile(
    r"""\s*(?:\([\w.-]+\)\ )?(?:
        \[[\w.-]+@[^\]]+\]\ ?[$\#%>]                     # [me@n0 ~]$
        | (?:[\w.-]+@)?[\w.-]+:\ ?[~/]\S*\ ?[$\#%>]      # me@n0:~/runs$
        | [\w.-]+@[\w.-]+(?:\ [\w~/.-]+\ )?[$%>]         # me@n0 runs %
        | (?:-?(?:ba)?sh-[0-9.]+)?\$
    )(?:\s|$)""",
    re.VERBOSE,
)
_FILE_BANNER = re.compile(r"==> .* <==")
_WITH_ATTRIBUTES = re.compile(r"\s*([^\s,;|{]+)[\s,;|]+([^\s,;|{]+)[\s,;|]+\{(.*)\}\s*")
_ATTRIBUTE = re.compile(r"""['"]([^'"]*)['"]: ?(?:np\.\w+\()?(?:['"]([^'"]*)['"]|([^,)]*))""")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells, less the empty ones at the end."""
        return next((count for count in range(len(self.cells), 0, -1) if self.cells[count - 1]), 0)


def is_total(label: str) -> bool:
    return label.casefold() in ("total", "totals", "grand total", "sum", "all")


def is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line))


def is_prompt(line: str) -> bool:
    """Whether this is a shell's prompt, with or without a command, as in text copied from a terminal."""
    return ("$" in line or "@" in line or ":" in line) and bool(_PROMPT.match(line))


def edge_with_attributes(line: str) -> tuple[str, str, dict[str, str]] | None:
    """The parts of a line such as `0 1 {'weight': 5}`, which NetworkX writes."""
    match = _WITH_ATTRIBUTES.fullmatch(line)
    if not match:
        return None
    return match[1], match[2], {name: text or bare for name, text, bare in _ATTRIBUTE.findall(match[3])}


def content(line: str) -> str:
    """The line without its comment; empty if it is blank, a ruled line, bare separators, a prompt or a banner."""
    if line[:1].isdigit() and "#" not in line:
        return line
    ruled = _RULE.fullmatch(line) and ("--" in line or "==" in line)
    if ruled or is_comment(line) or _BARE_SEPARATORS.fullmatch(line) or is_prompt(line) or _FILE_BANNER.match(line):
        return ""
    return line if '"' in line else _TRAILING_COMMENT.split(line, maxsplit=1)[0]


def split_cells(line: str, separator: str) -> list[str]:
    """Raises csv.Error for a quoted cell of absurd length."""
    if separator == SPACES:
        if line.isascii() and '"' not in line:
            return line.split()
        return [in_quotes or bare for in_quotes, bare in _SPACED_CELL.findall(line)]
    if separator == "|":
        line = line.strip().removeprefix("|")
    if separator == "," and "[" in line and '"' not in line:
        # The commas of a host list such as n[1,3] divide no cells.
        line, separator = _COMMA_OR_RANGES.sub(lambda match: "\n" if match[1] else match[0], line), "\n"
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if '"' in line else None
    return [cell.strip() for cell in cells or line.split(separator)]


def find_separator(lines: Sequence[str]) -> str:
    """The separator that divides most of the last lines, and leaves the largest share of their cells numbers."""
    sample = [line[: 64 * _SAMPLE_CELLS] for line in lines[-_SAMPLE_LINES:]]

    def merit(separator: str) -> tuple[bool, float, int, bool]:
        rows = [split_cells(line, separator)[:_SAMPLE_CELLS] for line in sample]
        divided = sum(len(row) > 1 for row in rows)
        filled = [cell for row in rows for cell in row if cell]
        share = sum(map(is_number, filled)) / max(1, len(filled))
        return 2 * divided >= len(rows), share, divided, len({len(row) for row in rows[-3:]}) == 1

    # Names beside a few decimal commas would otherwise divide best at those commas.
    decimal_commas = all(_BESIDE_DECIMAL_COMMAS.search(line) and not _LONE_COMMA.search(line) for line in sample[-3:])
    return max((other for other in _SEPARATORS if other != "," or not decimal_commas), key=merit)
