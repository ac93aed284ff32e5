"""Hosts in a table: a spreadsheet or inventory with or without a header, or the output of `sinfo` or `uniq -c`."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from topomap.base.errors import notice, quoted
from topomap.base.input_file import InputFile
from topomap.system.hostlist import is_address
from topomap.text.header import Header, Roles, find_header, header_at, role_of
from topomap.text.numbers import is_number
from topomap.text.rows import SPACES, Row, is_total
from topomap.text.table import TextTable

# Where several columns have such a name, the earlier line wins: beside NODELIST, sinfo's NODES is a count.
_HEADINGS = ("nodelist nodelistreason", "host hosts hostname hostnames nodename", "node nodes machine name")
_VOCABULARY = {"slots": "slot ranks tasks cores cpus count np ncpus", "state": "status", "partition": "queue"}
_OUT_OF_SERVICE = r"down|drain(?:ed|ing)?|drng|fail(?:ed|ing|g)?|inval|fut(?:r|ure)|maint|offline|unavail|unk(?:nown)?"
_IN_SERVICE = (
    r"idle|alloc(?:ated)?|mix(?:ed)?|comp(?:leting)?|resv|reserved|plnd|planned|up|free|busy|ok|online|job-\w+"
)
_STATE = re.compile(rf"(?:{_OUT_OF_SERVICE}|{_IN_SERVICE})(?:[*~#!%$@^-]|\+\w*)*", re.IGNORECASE)
# Slurm marks a node that does not respond with a star.
_UNUSABLE = re.compile(rf"\b(?:{_OUT_OF_SERVICE})\b|\w\*(?!\*)", re.IGNORECASE)
_LAUNCHERS_OWN = re.compile(r"=|@|[^\d:]\S*[:*][0-9]")
_HEADER_HINT = "put a header such as host,slots above the columns, or give each host a line"


@dataclass(frozen=True)
class HostTable:
    table: TextTable
    header: Header

    @property
    def is_inventory(self) -> bool:
        """Whether a host may be listed again, as in each of its partitions, without having more slots for it."""
        heading = self.header.names[self.header.columns["host"]]
        return heading in ("NODELIST", "HOSTNAMES") or not self.header.columns.keys().isdisjoint(("state", "partition"))

    def rows(self) -> Iterator[tuple[int, str, str]]:
        """The line, the hosts and the slots, which may be empty, of each row whose hosts are in service."""
        file, columns = self.table.file, self.header.columns
        rows = [row for row in self.table.rows(self.header.first_line) if self._has_hosts(row)]
        # sinfo gives the least of a group of different hosts, with a plus.
        counts = [row.cells[columns["slots"]].removesuffix("+") if "slots" in columns else "" for row in rows]
        mark = self.table.decimal_mark(zip((row.line for row in rows), counts, strict=True))
        left_out = []
        for row, count in zip(rows, counts, strict=True):
            names = row.cells[columns["host"]]
            if is_total(names) or _is_count(names):
                raise file.error(f"{quoted(names)} is not a host", "check the header, and remove any totals", row.line)
            if "state" in columns and _UNUSABLE.search(row.cells[columns["state"]]):
                left_out.append(names)
            else:
                yield row.line, names, "" if count in ("", "NA") else str(self.table.number(count, row.line, mark))
        if left_out:
            listed = quoted(",".join(dict.fromkeys(left_out)))
            notice(f"{file}: leaving out {listed}, listed as out of service; to keep a host, remove its state")

    def _has_hosts(self, row: Row) -> bool:
        """False for the row of an empty partition. Raises for a row of the wrong width."""
        names = self.header.names
        if names[-1] == "NODELIST" and row.width == len(names) - 1 and "n/a" in row.cells:
            return False
        if names[-1] != "REASON" or len(row.cells) < len(names):
            self.table.check_width(row, len(names))
        return True


def _is_count(cell: str) -> bool:
    return is_number(cell) and cell.count(".") < 2


def find_host_table(file: InputFile) -> HostTable | None:
    """None for a launcher's own lines, or for a plain list of names."""
    table = TextTable(file, counts=True)
    header = _header_with_slots(table) or _header_without_slots(table) or _by_content(table)
    return HostTable(table, header) if header else None


def is_heading(text: str) -> bool:
    return re.sub(r'[ _",;]', "", text.lower()) in " ".join(_HEADINGS).split()


def _preference(name: str) -> int | None:
    return next((position for position, names in enumerate(_HEADINGS) if role_of(name, {"heading": names})), None)


def _roles(names: list[str]) -> Roles:
    preferences = [_preference(name) for name in names]
    best = min((preference for preference in preferences if preference is not None), default=-1)
    roles: Roles = [
        "host" if preference == best else role_of(name, _VOCABULARY)
        for name, preference in zip(names, preferences, strict=True)
    ]
    for column, name in enumerate(names):
        # sinfo's CORES are those of one socket, and it can print a column twice, in short and in long.
        if (name == "CORES" and "CPUS" in names) or (
            roles[column] in ("state", "partition") and roles[column] in roles[:column]
        ):
            roles[column] = None
    return roles


def _header_with_slots(table: TextTable) -> Header | None:
    header = find_header(table, _roles, ("host", "slots"))
    # A launcher's lines, such as `n01 slots=4`, are no table, whatever a comment above them says.
    is_comment = header and header.first_line <= table.head[0].line
    return None if is_comment and any("=" in cell for cell in table.head[0].cells) else header


def _header_without_slots(table: TextTable) -> Header | None:
    """That of an inventory, whose other columns must not be taken for further hosts."""
    # From the last row up, because a title may mention nodes too. Of a header that comes again, the first counts.
    for row, below in reversed(list(itertools.pairwise(table.head))):
        names = row.cells[: row.width]
        if re.search("[0-9=]", "".join(names)) or "host" not in _roles(names) or row.width > len(below.cells):
            continue
        if row.width > 1 or names[0] in ("NODELIST", "HOSTNAMES"):
            header = header_at(table, next(other for other in table.head if other.cells == row.cells), _roles)
            if row.width > 1:
                heading = quoted(header.names[header.columns["host"]])
                notice(f"{table.file}: reading the hosts from the column {heading}; none is called slots")
            return header
    return None


def _by_content(table: TextTable) -> Header | None:
    """The columns of a table that has no header, or none that is known."""
    rows = table.head
    if len(rows) > 1 and not rows[0].cells[0] and rows[0].width == 2:
        rows = rows[1:]  # R and pandas put a made-up heading above a single column, and none above its row numbers.
    if any(map(is_state, rows[-1].cells)):
        rows = (
            list(itertools.dropwhile(lambda row: row.width == 1 and not re.search("[0-9]", row.cells[0]), rows)) or rows
        )
    columns = list(zip(*(row.cells[: row.width] for row in rows), strict=False))
    names = _sinfo_columns(columns) if table.separator == SPACES else None
    if len(columns) == 2 and table.counted:
        names = ["host", "slots"]
    elif len(columns) == 2 and _are_states(columns[0]) and not any(map(_is_count, columns[1])):
        names = ["state", "host"]
    if names is None:
        even = len(columns) > 1 and all(row.width == len(columns) for row in rows)
        if not even or any(_LAUNCHERS_OWN.search(cell) for row in rows for cell in row.cells[:3]):
            return None
        names = _numbers_first(table, rows, columns) or _names_first(table, rows, columns)
    if names is None:
        return None
    return Header(names, {role: column for column, role in enumerate(_roles(names)) if role}, rows[0].line)


def is_state(word: str) -> bool:
    return bool(_STATE.fullmatch(word))


def _are_states(cells: tuple[str, ...]) -> bool:
    return all(is_state(cell) or cell == "n/a" for cell in cells)


def _sinfo_columns(columns: list[tuple[str, ...]]) -> list[str] | None:
    """Those of `sinfo --noheader`, alone, with --Node, and with --long too. Its numbers count nodes, not slots."""
    if len(columns) in (5, 6) and _are_states(columns[1]) and _are_states(columns[4]):
        return ["partition", "", "", "", "state", "NODELIST"]
    if len(columns) >= 4 and set(columns[1]) == {"1"} and _are_states(columns[3]):
        long = ["slots", "", "", "", "", "", "REASON"] if len(columns) > 10 else [""] * (len(columns) - 4)
        return ["NODELIST", "", "partition", "state", *long]
    return None


def _numbers_first(table: TextTable, rows: list[Row], columns: list[tuple[str, ...]]) -> list[str] | None:
    """A number before a name counts its slots, or else numbers the rows."""
    if len(columns) != 2 or not all(map(str.isdecimal, columns[0])) or any(map(_is_count, columns[1])):
        return None
    from_zero, from_one = (columns[0] == tuple(str(base + row) for row in range(len(rows))) for base in (0, 1))
    if from_zero or (from_one and (len(rows) > 2 or rows[0] != table.head[0])):
        notice(f"{table.file}: taking the first column for the numbers of the rows; if it counts slots, add a header")
        return ["", "host"]
    if from_one and len(rows) == 2:
        raise table.file.error("the first column could number the rows or count slots", _HEADER_HINT, rows[0].line)
    return ["slots", "host"]


def _names_first(table: TextTable, rows: list[Row], columns: list[tuple[str, ...]]) -> list[str] | None:
    """None if the other columns hold hosts too, or if a count follows each host as in launchers' files."""
    file, first, hosts = table.file, rows[0], columns[0]
    below = [cells[1:] for cells in columns]
    if (
        len(rows) > 1
        and not re.search("[0-9]", "".join(first.cells))
        and (_is_count(below[1][0]) or not _named_alike(*below[:2]))
    ):
        raise file.error(f"{quoted(table.text_of(first))} could be a header or hosts", _HEADER_HINT, first.line)
    if _is_count(hosts[0]):
        return None
    kinds = ["slots" if all(map(_is_count, cells)) else "state" if _are_states(cells) else "" for cells in columns[1:]]
    doubtful = [
        cells for cells, kind in zip(columns[1:], kinds, strict=True) if not kind and not _describes(hosts, cells)
    ]
    if kinds == ["slots"] or (
        doubtful and (len(rows) == 1 or any(_named_alike(hosts, cells) for cells in doubtful)) and "state" not in kinds
    ):
        return None
    if doubtful and "state" not in kinds:
        if table.separator == SPACES:
            return None
        problem = f"{quoted(table.text_of(first))} could be several hosts, or one host and facts about it"
        raise file.error(problem, _HEADER_HINT, first.line)
    # A number further right may be anything, such as memory.
    names = ["host", *(kind if kind == "state" or column == 0 else "" for column, kind in enumerate(kinds))]
    notice(f"{file}: there is no header, so the columns are taken as {','.join(name or '-' for name in names)}")
    return names


def _stems(cells: tuple[str, ...]) -> set[str]:
    return {re.sub(r"[0-9\[].*", "", cell) for cell in cells}


def _named_alike(hosts: tuple[str, ...], cells: tuple[str, ...]) -> bool:
    return not _stems(hosts).isdisjoint(_stems(cells)) or not re.search("[0-9]", "".join(hosts + cells))


def _describes(hosts: tuple[str, ...], cells: tuple[str, ...]) -> bool:
    """Whether a column beside the hosts holds no hosts: it has their addresses, plain words or shared names."""
    if _named_alike(hosts, cells):
        return False
    words = len(cells) > 1 and not re.search("[0-9]", "".join(cells))
    return words or all(map(is_address, cells)) or len(set(cells)) < len(set(hosts))
