"""Numbers as people write them: 1e6, 12.0, 1,5 and 1 234 567. Whole numbers are exact to 64 bits."""

import re
import warnings
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import numpy.typing as npt

from topomap.base.errors import quoted

Number = int | float
NumberArray = npt.NDArray[Any]
"""int64 if every value is whole, else float64."""

DECIMAL_MARKS = {"point": ".", "comma": ","}

_EXACT_FLOAT_LIMIT = 2**53
_INT64_LIMIT = 2**63
_SPACERS = " '_\u00a0\u2009\u202f\u2019"


def _notation(mark: str, grouper: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?P<g>[{grouper}{_SPACERS}])\d{{3}}(?:(?P=g)\d{{3}})*|\d+)"
    return re.compile(rf"[-+\u2212]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d{{1,4}})?")


_NOTATIONS = {".": _notation(".", ","), ",": _notation(",", ".")}


def marks_that_fit(cell: str) -> list[str]:
    """The decimal marks under which the cell is a number: both for 12 and for 1,234, and none for a word."""
    return [mark for mark, notation in _NOTATIONS.items() if notation.fullmatch(cell)]


def is_number(cell: str) -> bool:
    return cell.isdecimal() or bool(marks_that_fit(cell))


def parse_number(cell: str, mark: str = ".") -> Number:
    """An int if the value is whole. Raises ValueError, with a message for the user, for anything but a number."""
    if cell.isdecimal() and len(cell) < 19:
        return int(cell)
    match = _NOTATIONS[mark].fullmatch(cell)
    if not match:
        clash = f" in a file whose decimal mark is {mark!r}" if is_number(cell) else ""
        raise ValueError(f"{quoted(cell)} is not a number{clash}")
    plain = cell.replace(match["g"] or " ", "").replace(mark, ".").replace("\u2212", "-")
    value = float(plain)
    if abs(value) < _EXACT_FLOAT_LIMIT:
        return int(value) if value.is_integer() else value
    if abs(value) > _INT64_LIMIT or abs(whole := round(Decimal(plain))) >= _INT64_LIMIT:
        raise ValueError(f"{quoted(cell)} does not fit in 64 bits")
    return whole


def as_array(values: Sequence[Number]) -> NumberArray:
    return np.array(values) if values else np.empty(0, np.int64)


def parse_clean(lines: list[str], separator: str | None, ignored: Sequence[int] = ()) -> NumberArray | None:
    """Equally long rows of plain numbers at NumPy's speed, or None for anything that needs `parse_number`.

    The `ignored` columns may hold any text, and come back as zeros.
    """
    converters: Any = dict.fromkeys(ignored, lambda _: 0) or None
    for dtype in (np.int64, np.float64):
        try:
            with warnings.catch_warnings():
                # NumPy 1 only warns when it truncates a fraction to fit an integer type.
                warnings.simplefilter("error")
                values = np.loadtxt(lines, dtype, comments=None, delimiter=separator, converters=converters, ndmin=2)
        except (ValueError, Warning):
            continue
        if dtype is np.int64:
            return values if values.min() > -_INT64_LIMIT else None
        if (np.abs(values) < _EXACT_FLOAT_LIMIT).all():
            return values.astype(np.int64) if (values == np.rint(values)).all() else values
    return None
