"""The file of settings that `topomap advise -o` writes and `topomap run --settings` applies.

It has a `NAME=VALUE` on each line, quoted as in a shell, and comments. One comment names the library that it is for.
"""

import dataclasses
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from topomap.base.errors import TopomapError, quoted
from topomap.base.files import StrPath, atomic_file, writing
from topomap.base.text.file import InputFile
from topomap.launch.request import Request
from topomap.launch.variables import Variable
from topomap.system.mpi import MPI_NAMES

_HEADER = "# topomap settings for "
_ASSIGNMENT = re.compile(r"([A-Za-z_][\w.]*)=(.*)", re.ASCII)


def format_settings(library: str, groups: Mapping[str, Mapping[str, str]]) -> str:
    """Each group has a line of words above it."""
    lines = [_HEADER + library]
    for comment, settings in groups.items():
        lines += ["", f"# {comment}", *(f"{name}={shlex.quote(value)}" for name, value in settings.items())]
    return "\n".join(lines) + "\n"


def write_settings(text: str, path: StrPath, *, force: bool) -> None:
    """The user may have edited an earlier file, so only `force` replaces it. Nothing replaces any other file."""
    target = Path(path)
    with writing(target):
        if target.exists():
            if not target.is_file() or not target.read_bytes().startswith(_HEADER.encode()):
                raise TopomapError(
                    "this exists and is not a file of settings that topomap wrote",
                    hint="choose another name with -o",
                    path=target,
                )
            if not force:
                raise TopomapError("there are already settings here", hint="pass --force to replace them", path=target)
    with atomic_file(target) as draft:
        draft.write_text(text, encoding="utf-8")


def with_settings(request: Request, path: StrPath | None) -> Request:
    """A library ignores another's settings without a word, so a file for another library is an error."""
    if path is None:
        return request
    file, variables = InputFile(path), []
    for number, line in file.lines():
        library = line.removeprefix(_HEADER) if line.startswith(_HEADER) else None
        if library in MPI_NAMES and request.options.mpi not in (None, library):
            raise file.error(
                f"these settings are for {library}, and the program uses {request.options.mpi}",
                f"write them again with `topomap advise --mpi {request.options.mpi}`",
                number,
            )
        if not line.startswith("#"):
            variables.append(_variable(file, number, line))
    options = dataclasses.replace(request.options, variables=(*request.options.variables, *variables))
    return dataclasses.replace(request, options=options)


def _variable(file: InputFile, number: int, line: str) -> Variable:
    try:
        words = shlex.split(line.removeprefix("export "))
    except ValueError:
        words = []
    alone = len(words) == 1 or (len(words) > 1 and words[1].startswith("#"))
    match = _ASSIGNMENT.fullmatch(words[0]) if alone else None
    if match is None:
        raise file.error(f"{quoted(line)} is not a setting", "write NAME=VALUE, and quote a value with spaces", number)
    return Variable(match[1], match[2])
