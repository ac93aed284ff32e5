"""Gets the interposer, which holds the tracer and the runtime, into a job's ranks beside the user's own libraries."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from topomap.base.errors import TopomapError
from topomap.system.launchers.line import is_script
from topomap.system.native import native_path

PRELOAD = "LD_PRELOAD"
_ASSIGNMENT = re.compile(rf"(?:^|(?<=[,=])){PRELOAD}=([^,]*)")


def interposer_path() -> Path:
    """The library that holds the tracer and the runtime."""
    path = native_path("libtopomap_mpi.so")
    if re.search(r"[\s:]", str(path)):
        raise TopomapError(
            "LDPRELOAD cannot hold a path with a space or a colon", hint="install topomap elsewhere", path=path
        )
    return path


def _preload_list(own_list: str) -> str:
    """The interposer, and then the user's libraries, so that it can tell their MPI calls from the program's."""
    own = [path for path in re.split(r"[\s:]+", own_list) if path]
    # AddressSanitizer refuses to run unless it comes first.
    first = [path for path in own if Path(path).name.startswith(("libasan", "libclang_rt.asan"))]
    return ":".join(dict.fromkeys([*first, str(interposer_path()), *own]))


def _with_interposer(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """The arguments, and the lists that they now set: `LDPRELOAD=X`, `-genv LDPRELOAD X` or `-x LDPRELOAD`."""
    lists: list[str] = []

    def widened(own_list: str) -> str:
        lists.append(_preload_list(own_list))
        return lists[-1]

    changed = []
    for position, word in enumerate(argv):
        before = tuple(argv[max(position - 2, 0) : position])
        if word == PRELOAD and before[-1:] == ("-x",):
            changed.append(f"{PRELOAD}={widened(os.environ.get(PRELOAD, ''))}")
        elif before in (("-genv", PRELOAD), ("-env", PRELOAD)):
            changed.append(widened(word))
        elif is_script(argv, position):  # only its interpreter knows where an assignment in it ends
            changed.append(word)
        else:
            changed.append(_ASSIGNMENT.sub(lambda match: f"{PRELOAD}={widened(match[1])}", word))
    return changed, lists
