"""Units in a column's name or after a number: sizes, rates and times."""

import re

from topomap.base.errors import notice, quoted

_PREFIXES = {"": 0, "k": 1, "kilo": 1, "m": 2, "mega": 2, "g": 3, "giga": 3, "t": 4, "tera": 4}
_AMOUNT = r"(?P<prefix>kilo|mega|giga|tera|[kmgt]|)(?P<binary>i?)(?P<base>bytes?|bits?|b)"
_NANOSECONDS = {"ns|nsecs?|nanoseconds?": 1.0, "[uµμ]s|usecs?|microseconds?": 1e3, "ms|msecs?|milliseconds?": 1e6}
_NANOSECONDS["s|secs?|seconds?"] = 1e9


def _word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\W\d_])(?<!['\u2019])(?:{pattern})(?![^\W\d_])", re.IGNORECASE)


_SIZE = _word(_AMOUNT)
_RATE = _word(_AMOUNT + r"(?P<per>ps|(?:/|[ _]per[ _]|_)s(?:ec(?:ond)?)?)")
_TIMES = [(_word(pattern), nanoseconds) for pattern, nanoseconds in _NANOSECONDS.items()]


def _multiple(match: re.Match[str]) -> int:
    return int((1024 if match["binary"] else 1000) ** _PREFIXES.get(match["prefix"].lower(), 0))


def size_in_bytes(text: str) -> int | None:
    """The bytes in the unit that the text names, as in `volume (MiB)`. Of several, as in `bytes_MB`, the largest."""
    return max((_multiple(match) for match in _SIZE.finditer(text) if "bit" not in match[0].lower()), default=None)


def rate_in_bytes_per_s(text: str) -> float | None:
    """GB/s and GBps are bytes; Gb/s, Gbit/s, gbps and GBPS are bits."""
    match = _RATE.search(text)
    if not match:
        return None
    in_bytes = match["base"].lower().startswith("byte") or (match["base"] == "B" and match["per"] != "PS")
    if in_bytes and match["base"] == "B" and match["per"].isupper():
        notice(f"taking {quoted(match[0])} for bytes per second; for bits, write a small b, as in Gb/s")
    return _multiple(match) / (1 if in_bytes else 8)


def times_in_ns(text: str) -> set[float]:
    """Every unit of time that the text names."""
    return {nanoseconds for pattern, nanoseconds in _TIMES if pattern.search(text)}


def time_in_ns(text: str) -> float | None:
    return min(times_in_ns(text), default=None)


def is_rate_unit(text: str) -> bool:
    return bool(_RATE.fullmatch(text))


def is_unit(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in (_SIZE, _RATE, *(pattern for pattern, _ in _TIMES)))


def without_units(text: str) -> str:
    for pattern in (_RATE, _SIZE, *(pattern for pattern, _ in _TIMES)):
        text = pattern.sub(" ", text)
    return text
