"""The folder in which a line's ranks find each other and the planner. native/mpi/renumber/folder.h is their side."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

from topomap.base.files import StrPath, writing

CALLS, WORLDS, REQUESTS, OBJECTIONS = "calls", "worlds", "requests", "objections"
NO_PLANNER = "no-planner"

WORLD_NAME = re.compile(r"(?P<ranks>[1-9]\d{0,8})-(?P<identity>[0-9a-f]{16})-(?P<call>[0-9a-f]{16})")

ORDER_TAG, STAY_TAG = b"order 1\n", b"stay  1\n"
"""An answer begins with one of these. A new rank for each rank follows, or the reason to stay."""

SILENT_RANKS = {"TOPOMAP_SILENT_RANKS": "1"}
"""Keeps the interposer from printing its warnings in the ranks."""


@dataclass(frozen=True)
class Deadlines:
    """For a small job. The ranks add 0.1 ms for each of them to the first, and 0.2 ms to the last."""

    presence_s: float = 3
    """How long ranks wait for each other."""
    silence_s: float = 3
    """How long rank 0 waits for a sign of life from the planner."""
    answer_s: float = 15
    """How long it waits for a planner that lives."""


class RollCall:
    """A folder that is ready for one line, which may run any number of jobs."""

    def __init__(self, folder: StrPath, *, calling: bool = True, deadlines: Deadlines | None = None) -> None:
        """Makes `folder`, which must be new, and which every host must see under this name.

        Without `calling` no planner is needed: the ranks wait for nothing, and only report their objections.
        """
        self.folder = Path(folder).absolute()
        with writing(self.folder):
            self.folder.mkdir(mode=0o700)
            for name in (CALLS, WORLDS, REQUESTS, OBJECTIONS):
                (self.folder / name).mkdir(mode=0o700)
        limits = deadlines or Deadlines()
        times_ms = (max(round(1000 * time_s), 1) for time_s in (limits.presence_s, limits.silence_s, limits.answer_s))
        self.variables = {
            "TOPOMAP_ROLL_FOLDER": str(self.folder),
            "TOPOMAP_ROLL_CALL": ":".join(map(str, times_ms)) if calling else "0",
            **SILENT_RANKS,
        }

    def note_that_planner_ended(self) -> None:
        """Spares the ranks the wait for its silence."""
        with contextlib.suppress(OSError):
            (self.folder / NO_PLANNER).touch()
