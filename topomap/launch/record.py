"""`launch.json`: the launcher and options that a plan's folder was written for."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from topomap.base.errors import TopomapError
from topomap.launch.options import LaunchOptions

_RECORD = "launch.json"
_RECORD_VERSION = 1


@dataclass(frozen=True)
class Record:
    """What a folder's files were written for. With `chosen`, the user named the launcher.

    `launcher_version` is empty if the launcher was not at hand. `launcher_args` are the user's own.
    """

    launcher: str
    chosen: bool
    options: LaunchOptions
    launcher_version: tuple[int, ...] = ()
    version: int = _RECORD_VERSION
    launcher_args: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Versioned:
    version: int


def write_record(record: Record, folder: Path) -> None:
    (folder / _RECORD).write_bytes(msgspec.json.encode(record) + b"\n")


def read_record(folder: Path) -> Record | None:
    """None if there is none, as beside a bare plan file. One that cannot be read would lose the user's options."""
    path = folder / _RECORD
    if not path.is_file():
        return None
    try:
        content = path.read_bytes()
        if (version := msgspec.json.decode(content, type=_Versioned).version) > _RECORD_VERSION:
            raise TopomapError(f"a newer topomap wrote this, in format {version}", hint="upgrade topomap", path=path)
        return msgspec.json.decode(content, type=Record)
    except (OSError, RecursionError, UnicodeError, msgspec.MsgspecError) as error:
        raise TopomapError(
            f"cannot read this: {error}", hint="remove it, and write the folder again with `topomap export`", path=path
        ) from error
