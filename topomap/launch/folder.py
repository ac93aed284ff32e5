"""A plan's folder: the plan, one launcher's files, the wrapper's table and the command that uses them."""

import shlex
from dataclasses import dataclass
from pathlib import Path

import msgspec

from topomap.base.errors import TopomapError, notice
from topomap.base.files import StrPath, atomic_folder
from topomap.launch.job import Job
from topomap.launch.launchers import express
from topomap.launch.launchers.expression import Expression
from topomap.launch.launchers.rankfile import RANKFILE
from topomap.launch.options import LaunchOptions
from topomap.launch.rank_table import RANKS_FILE, rank_table
from topomap.place.plan import PLAN_FILE, PLAN_FORMAT, Plan
from topomap.system.launcher import LAUNCHER_TITLES, Launcher, assumed_launcher, find_launcher
from topomap.system.native import native_path
from topomap.system.process import Command

SCRIPT = "launch.sh"
WRAPPER = "topomap-exec"

_RECORD = "launch.json"
_RECORD_VERSION = 1
_FALLBACK_LAUNCHER = "openmpi5"
_READABLE_CHARACTERS = 2000


@dataclass(frozen=True)
class Record:
    """What a folder's files were written for. With `chosen`, the user named the launcher.

    `launcher_version` is empty if the launcher was not at hand.
    """

    launcher: str
    chosen: bool
    options: LaunchOptions
    launcher_version: tuple[int, ...] = ()
    version: int = _RECORD_VERSION


@dataclass(frozen=True)
class _Versioned:
    version: int


@dataclass(frozen=True)
class Launch:
    """A job in one launcher's terms, with its files in `folder` and the wrapper's in `table`. Paths are absolute."""

    job: Job
    expression: Expression
    folder: Path
    table: Path

    def command(self, launcher_args: tuple[str, ...] = (), *, keep_going: bool = False) -> Command:
        """The whole line up to the program. With no program after it, it only checks each rank's place."""
        return self.expression.command.then(
            *launcher_args,
            native_path(WRAPPER),
            f"--launcher={self.expression.rank_source}",
            *([] if self.expression.binds else ["--bind"]),
            *(["--keep-going"] if keep_going else []),
            self.table,
        )

    def write_launcher_files(self, destination: Path) -> None:
        """`destination` is `folder`, or a draft that will become it."""
        for name, text in self.expression.files.items():
            (destination / name).write_text(text)


def prepare(plan: Plan, launcher: Launcher, folder: Path) -> Launch:
    """Writes nothing yet. Raises Inexpressible if the launcher cannot put the ranks on their hosts."""
    job, absolute = Job(plan), folder.resolve()
    return Launch(job, express(job, launcher, absolute), absolute, absolute / RANKS_FILE)


def write_plan(
    plan: Plan,
    folder: StrPath,
    *,
    launcher: str | None = None,
    force: bool = False,
    options: LaunchOptions | None = None,
) -> str | None:
    """Writes the folder whole or not at all, and returns the shell line that launches it, up to the program.

    `launcher` is one of LAUNCHER_NAMES; the default is the one on PATH. A plan for an abstract machine has no line.
    """
    with atomic_folder(folder, "plan", force=force) as draft:
        PLAN_FORMAT.write(plan, draft / PLAN_FILE)
        if plan.cluster.abstract:
            return None
        found = find_launcher(launcher) or _assumed(launcher)
        record = Record(found.name, launcher is not None, options or LaunchOptions(), found.version)
        (draft / _RECORD).write_bytes(msgspec.json.encode(record) + b"\n")
        if plan.cluster.named:
            return _write_launch(prepare(plan, found, Path(folder)), draft, record.options)
        # Only Open MPI can count hosts that have no names yet.
        if found.name.startswith("openmpi") and (
            text := prepare(plan, found, Path(folder)).expression.files.get(RANKFILE)
        ):
            (draft / RANKFILE).write_text(text)
        return shlex.join(["topomap", "run", str(folder), "--"])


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


def _assumed(name: str | None) -> Launcher:
    if name is None:
        notice(
            f"no launcher is on PATH, so the files are for {LAUNCHER_TITLES[_FALLBACK_LAUNCHER]}; "
            "--launcher chooses another"
        )
    return assumed_launcher(name or _FALLBACK_LAUNCHER)


def _write_launch(launch: Launch, draft: Path, options: LaunchOptions) -> str:
    launch.write_launcher_files(draft)
    (draft / RANKS_FILE).write_bytes(rank_table(launch.job, options))
    line = str(launch.command())
    script = draft / SCRIPT
    script.write_text(
        f'#!/bin/sh\n# Usage: {SCRIPT} PROGRAM [ARGUMENT...]\nexec {line} "$@"\n', errors="surrogateescape"
    )
    mode = script.stat().st_mode
    script.chmod(mode | (mode & 0o444) >> 2)
    return line if len(line) <= _READABLE_CHARACTERS else shlex.quote(str(launch.folder / SCRIPT))
