"""What the user can say about a traffic file, where the file does not say it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """See `read_traffic`. `decimal_mark` is the character itself."""

    ranks: int | None = None
    one_based: bool | None = None
    columns: str | None = None
    decimal_mark: str | None = None
