"""`JobKey`: what makes two runs the same job, apart from their number of ranks."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from topomap.base.errors import TopomapError
from topomap.system.launchers.line import without_values
from topomap.system.launchers.programs import ProgramCall, program_calls

KEY_FOLDER = re.compile(r"[A-Za-z0-9_]{1,24}-[0-9a-f]{16}")

_NAME_CHARACTERS = 500
# A program may have gigabytes, and the launch waits. Its build id and its table of sections lie at its two ends.
_SAMPLE_BYTES = 1 << 18


@dataclass(frozen=True)
class JobKey:
    """`folder` alone tells jobs apart. `name` is for people: the user's own if `named`, or else what the line runs.

    `build` changes when the content of one of the `programs` does.
    """

    folder: str
    name: str
    named: bool = False
    programs: tuple[str, ...] = ()
    build: str = ""


def key_of(line: Sequence[str], name: str | None = None) -> JobKey:
    """A program counts by its real path, and arguments count as they are written."""
    if name is not None and not name.strip():
        raise TopomapError("the job's name is empty", hint="give --name some text, or leave it out")
    # What is stored as text comes from the line as a trace keeps it.
    run, shown = program_calls(line), program_calls(without_values(line))
    programs = tuple(storable(path) for each in shown for path in each.files.values())
    build = _build(path for each in run for path in each.files.values())
    if name is not None:
        return JobKey(_folder(name, name), storable(name)[:_NAME_CHARACTERS], True, programs, build)
    identity = [[each.ranks, [each.files.get(at, word) for at, word in enumerate(each.words)]] for each in run]
    label = " : ".join(map(_label, shown))
    first_file = next((each.files.get(0, each.words[0]) for each in run), "")
    return JobKey(_folder(Path(first_file).name, identity), storable(label)[:_NAME_CHARACTERS], False, programs, build)


def storable(text: str) -> str:
    """Arguments and paths need not be UTF-8."""
    return text.encode(errors="replace").decode()


def _label(call: ProgramCall) -> str:
    program, *arguments = call.words
    return shlex.join([Path(program).name if 0 in call.files else program, *arguments])


def _folder(hint: str, identity: object) -> str:
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
    return f"{re.sub(r'[^A-Za-z0-9]+', '_', hint).strip('_')[:24] or 'job'}-{digest}"


def _build(paths: Iterable[str]) -> str:
    """By content, because a job script that copies its program gives it a new date every time."""
    digest = hashlib.sha256()
    for path in filter(os.path.isfile, paths):
        try:
            with Path(path).open("rb") as stream:
                digest.update(stream.read(_SAMPLE_BYTES))
                size = stream.seek(0, os.SEEK_END)
                stream.seek(max(size - _SAMPLE_BYTES, 0))
                digest.update(stream.read(_SAMPLE_BYTES) + str(size).encode())
        except OSError:
            continue
    return digest.hexdigest()[:16]
