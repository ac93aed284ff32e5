"""A plan's folder: the plan, one launcher's files, the wrapper's table and the command that uses them."""

import functools
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from topomap.base.files import StrPath, atomic_folder
from topomap.launch.context import LaunchContext, context_for_files, stored_args
from topomap.launch.gpu_access import with_gpu_default
from topomap.launch.job import Job, require_hosts
from topomap.launch.options import Choices, LaunchOptions, Manifest, read_manifest, write_manifest
from topomap.launch.rank_table import RANKS_FILE, rank_table
from topomap.place.plan import PLAN_FILE, PLAN_FORMAT, Plan, read_plan
from topomap.system.launchers.launcher import LaunchCommand
from topomap.system.native import native_path
from topomap.system.process import Command

SCRIPT = "launch.sh"
WRAPPER = "topomap-exec"

_READABLE_CHARACTERS = 2000


@dataclass(frozen=True)
class Launch:
    """A job in one launcher's terms, with its files in `folder` and the wrapper's in `table`. Paths are absolute."""

    job: Job
    context: LaunchContext
    planned: LaunchCommand
    folder: Path
    table: Path

    def command(self, *, keep_going: bool = False) -> Command:
        """The one line that is printed, stored, verified and run, up to the program.

        With no program after it, it only checks each rank's place. Raises Inexpressible as `prepare` does.
        """
        return self.planned.command.then(
            *self._launcher_args,
            native_path(WRAPPER),
            f"--launcher={self.context.launcher.rank_source}",
            *([] if self.planned.binds else ["--bind"]),
            *([] if self.context.options.guard else ["--no-guard"]),
            *(["--keep-going"] if keep_going else []),
            self.table,
        )

    @functools.cached_property
    def _launcher_args(self) -> tuple[str, ...]:
        blocks = self.context.launcher.block_args(self.job) if self.context.needs_blocks else ()
        return (*blocks, *self.context.launcher_args)

    def script(self) -> str:
        return f'#!/bin/sh\n# Usage: {SCRIPT} PROGRAM [ARGUMENT...]\nexec {self.command()} "$@"\n'

    def write_launcher_files(self, destination: Path) -> None:
        """`destination` is `folder`, or a draft that will become it."""
        for name, text in self.planned.files.items():
            (destination / name).write_text(text)


def prepare(plan: Plan, context: LaunchContext, folder: Path) -> Launch:
    """Writes nothing yet. Raises Inexpressible if the launcher cannot put the ranks on their hosts."""
    job, absolute, launcher = Job(plan), folder.resolve(), context.launcher
    planned = launcher.planned_command(job, absolute)
    options = with_gpu_default(context.options, job, hide=context.hides_gpus)
    left_to_launcher = launcher.binds_gpus and options.gpu_visibility == "untouched"
    if not left_to_launcher and any(resources.binding.gpus for resources in job.resources):
        keep_map = context.options.gpu_visibility == "auto"
        planned = replace(planned, command=launcher.with_all_gpus(planned.command, keep_map=keep_map))
    return Launch(job, replace(context, options=options), planned, absolute, absolute / RANKS_FILE)


def write_plan(
    plan: Plan,
    folder: StrPath,
    *,
    launcher: str | None = None,
    force: bool = False,
    options: LaunchOptions | None = None,
    launcher_args: Sequence[str] = (),
) -> str | None:
    """Writes the folder whole or not at all, and returns the shell line that launches it, up to the program.

    `launcher` is a name in LAUNCHERS; the default is the traced one, or else the one on PATH.
    A plan for an abstract machine has no line.
    """
    with atomic_folder(folder, "plan", force=force) as draft:
        PLAN_FORMAT.write(plan, draft / PLAN_FILE)
        if plan.cluster.abstract:
            return None
        context = context_for_files(launcher, options or LaunchOptions(), launcher_args, plan.traced_line)
        found, chosen, args = context.launcher, launcher is not None, context.own_args
        write_manifest(Manifest(found.name, chosen, context.options, found.version, launcher_args=args), draft)
        if plan.cluster.named:
            return _write_launch(prepare(plan, context, Path(folder)), draft)
        name = found.unnamed_hosts_file
        if name and (text := prepare(plan, context, Path(folder)).planned.files.get(name)):
            (draft / name).write_text(text)
        return shlex.join(["topomap", "run", str(folder), "--"])


def export_plan(source: Path, folder: Path, choices: Choices, *, force: bool) -> str | None:
    """As `write_plan`, for the plan in `source`. What the user leaves open stays as it is stored there."""
    plan = read_plan(source)
    require_hosts(plan)
    manifest = read_manifest(source)
    kept = manifest.launcher if manifest and (manifest.chosen or manifest.launcher_args) else None
    launcher = choices.launcher or kept
    options = choices.for_files(manifest.options if manifest else LaunchOptions())
    args = choices.launcher_args or (stored_args(manifest, launcher) if launcher else ())
    return write_plan(plan, folder, launcher=launcher, force=force, options=options, launcher_args=args)


def _write_launch(launch: Launch, draft: Path) -> str:
    launch.write_launcher_files(draft)
    (draft / RANKS_FILE).write_bytes(rank_table(launch.job, launch.context.options))
    script = draft / SCRIPT
    script.write_text(launch.script(), errors="surrogateescape")
    mode = script.stat().st_mode
    script.chmod(mode | (mode & 0o444) >> 2)
    line = str(launch.command())
    return line if len(line) <= _READABLE_CHARACTERS else shlex.quote(str(launch.folder / SCRIPT))
