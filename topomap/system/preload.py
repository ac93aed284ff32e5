"""Gets the interposer, which holds the tracer and the runtime, into a job's ranks beside the user's own libraries."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from topomap.base.errors import TopomapError
from topomap.system.environment import Variable
from topomap.system.launchers.line import is_script, pass_variables
from topomap.system.native import native_path
from topomap.system.process import Command

PRELOAD = "LD_PRELOAD"
_ASSIGNMENT = re.compile(rf"(?:^|(?<=[,;=])){PRELOAD}=([^,;]*)")


def interposer_path() -> Path:
    path = native_path("libtopomap_mpi.so")
    if re.search(r"[\s:]", str(path)):
        raise TopomapError(
            "LD_PRELOAD cannot hold a path with a space or a colon", hint="install topomap elsewhere", path=path
        )
    return path


def preloaded(command: Command, variables: Mapping[str, str]) -> Command:
    """A launch line whose ranks get the interposer and these variables.

    The interposer also joins each list that the line sets: `LD_PRELOAD=X`, `-genv LD_PRELOAD X` or `-x LD_PRELOAD`.
    """
    lists: list[str] = []

    def widened(own_list: str | None = None) -> str:
        lists.append(":".join(_libraries(own_list)))
        return lists[-1]

    argv = list(command.argv)
    for position, word in enumerate(command.argv):
        before = command.argv[max(position - 2, 0) : position]
        if word == PRELOAD and before[-1:] == ("-x",):
            argv[position] = f"{PRELOAD}={widened()}"
        elif before in (("-genv", PRELOAD), ("-env", PRELOAD)):
            argv[position] = widened(word)
        elif not is_script(command.argv, position):  # only its interpreter knows where an assignment in it ends
            argv[position] = _ASSIGNMENT.sub(lambda match: f"{PRELOAD}={widened(match[1])}", word)
    first = lists[0] if lists else widened()
    return pass_variables(Command(tuple(argv), command.variables), {PRELOAD: first, **variables})


def preloaded_by_environment(argv: Sequence[str], variables: Mapping[str, str]) -> Command:
    """For a line that must not change. Most launchers hand their environment on, but Open MPI's over ssh does not."""
    return Command(tuple(argv), {PRELOAD: ":".join(_libraries()), **variables})


def preload_variable() -> Variable:
    """For the wrapper: in front of what a rank inherits, with those of the user's libraries that must come first."""
    libraries = _libraries()
    return Variable(PRELOAD, ":".join(libraries[: libraries.index(str(interposer_path())) + 1]), "prepend")


def _libraries(own_list: str | None = None) -> list[str]:
    """The interposer, and then the user's libraries, so that it can tell their MPI calls from the program's."""
    own = re.findall(r"[^\s:]+", os.environ.get(PRELOAD, "") if own_list is None else own_list)
    # AddressSanitizer refuses to run unless it comes first.
    first = [path for path in own if Path(path).name.startswith(("libasan", "libclang_rt.asan"))]
    return list(dict.fromkeys([*first, str(interposer_path()), *own]))
