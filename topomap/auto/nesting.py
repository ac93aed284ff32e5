"""A line under `topomap auto` may call topomap itself. The job that this call starts is then its alone.

The outer `auto` would otherwise renumber ranks that a plan has placed, and silence the warnings of a trace.
"""

import contextlib
import os
from pathlib import Path

_ROLL_FOLDER = "TOPOMAP_ROLL_FOLDER"
_OTHER_VARIABLES = ("ROLL_CALL", "SILENT_RANKS", "LEADERS", "TRACE", "TRACE_TCP")
_STARTING_JOBS = frozenset(("auto", "trace", "run", "compare"))
_MARK = "inner-topomap"


def leave_outer_auto(command: str) -> None:
    """For a topomap that is about to run this command."""
    if not (folder := os.environ.pop(_ROLL_FOLDER, None)):
        return
    for name in _OTHER_VARIABLES:
        os.environ.pop(f"TOPOMAP_{name}", None)
    if command in _STARTING_JOBS:
        with contextlib.suppress(OSError):
            Path(folder, _MARK).touch()


def had_inner_topomap(roll_folder: Path) -> bool:
    return os.path.lexists(roll_folder / _MARK)
