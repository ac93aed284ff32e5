"""How the library tells its caller about trouble. Any other exception is a bug in topomap."""

import os
import warnings
from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Receives what is being done and the finished fraction of it, from 0 to 1."""


class TopomapError(Exception):
    """Bad input, or something missing on this system: the user can mend it, and `hint` says how."""

    def __init__(
        self, problem: str, *, hint: str = "", path: str | os.PathLike[str] | None = None, line: int | None = None
    ) -> None:
        self.problem = problem
        self.hint = hint
        place = "" if path is None else f"{path}: " if line is None else f"{path}, line {line}: "
        super().__init__(place + problem + (f"\nhint: {hint}" if hint else ""))


def one_sentence(error: TopomapError) -> str:
    return str(error).replace("\nhint: ", "; ")


class FailedCheck(TopomapError):
    """The input was sound, and what was found differs from it. The command line exits with 1."""


class Notice(UserWarning):
    """An assumption or an oddity that the user should know of, although the work goes on."""


def notice(message: str) -> None:
    warnings.warn(message, Notice, stacklevel=2)


def quoted(value: object, limit: int = 60) -> str:
    """A user's value for a message: cut short, and with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= limit else text[: limit - 3] + "...")


def no_progress(task: str, fraction: float) -> None:
    """The `Progress` of a caller who does not want any."""
