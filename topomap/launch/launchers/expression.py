"""What a launcher's module makes of a job."""

from dataclasses import dataclass

from topomap.base.errors import TopomapError
from topomap.system.process import Command

# Linux refuses one argument or variable of 128 KiB.
MAX_ARGUMENT_BYTES = 130_000


class Inexpressible(TopomapError):
    """The launcher cannot put the ranks on their hosts, and no wrapper can make up for that."""


@dataclass(frozen=True)
class Expression:
    """`command` ends where the wrapper goes, and `rank_source` is the wrapper's `--launcher`.

    Without `binds`, the launcher leaves CPUs alone and the wrapper binds them.
    """

    files: dict[str, str]
    command: Command
    rank_source: str
    binds: bool
