"""What a launcher's module makes of a job."""

from dataclasses import dataclass
from pathlib import Path

from topomap.base.errors import TopomapError, quoted
from topomap.system.process import Command

# Linux refuses one argument or variable of 128 KiB.
MAX_ARGUMENT_BYTES = 130_000


class Inexpressible(TopomapError):
    """The launcher cannot put the ranks on their hosts, and no wrapper can make up for that."""


@dataclass(frozen=True)
class LaunchCommand:
    """`command` ends where the wrapper goes, and `rank_source` is the wrapper's `--launcher`.

    Without `binds`, the launcher leaves CPUs alone and the wrapper binds them.
    """

    files: dict[str, str]
    command: Command
    rank_source: str
    binds: bool


def refuse_characters(folder: Path, characters: str, launcher_title: str) -> None:
    """For a launcher that would not take these characters of a path as text."""
    if found := [character for character in str(folder) if character in characters]:
        raise Inexpressible(
            f"{launcher_title} would misread the {quoted(found[0])} in {quoted(folder, 200)}",
            hint=f"keep the plan in a folder whose path has none of {quoted(characters)}",
        )
