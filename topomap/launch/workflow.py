"""The steps of `topomap run`: read or make the plan, refit it, check it, and fall back if that is allowed."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from topomap.base.errors import TopomapError, notice
from topomap.base.files import check_replaceable
from topomap.launch.context import LaunchContext, launch_context
from topomap.launch.folder import write_plan
from topomap.launch.options import Choices, Manifest, read_manifest
from topomap.launch.planning import Planning
from topomap.launch.run import checked_command, fallback_command, fit_to_hosts, fit_to_launcher, staged
from topomap.launch.runtime import Runtime
from topomap.launch.settings_file import with_settings
from topomap.place.plan import Plan, read_plan
from topomap.system.process import Command
from topomap.system.schedulers.current import current_allocation, expand_job_id
from topomap.trace.readers.formats import read_traffic
from topomap.trace.readers.options import ReadOptions


@dataclass(frozen=True)
class NewPlan:
    """A plan to be made for `traffic_file`, or without one for `reading.ranks`.

    `planning` is called late, so that options which cannot be used allow a fallback too. That needs the stated count
    of `threads`, or 0, even so. `announce` gets the plan once it is written.
    """

    traffic_file: str | None
    reading: ReadOptions
    planning: Callable[[], Planning]
    threads: int
    force: bool
    announce: Callable[[Plan], None]


@dataclass(frozen=True)
class Run:
    """Gives the command that starts `program` with every rank in its place. Its files last until `cleanup` closes."""

    program: Sequence[str]
    folder: Path
    choices: Choices
    runtime: Runtime
    settings: Path | None
    fallback: bool
    cleanup: contextlib.ExitStack

    def with_stored_plan(self) -> Command:
        manifest = read_manifest(self.folder)
        try:
            plan = read_plan(self.folder)
        except TopomapError as error:
            return self._without_plan(error, self._context(manifest), None, None)
        context = self._context(manifest, plan.traced_line)
        try:
            return self._checked(context, *fit_to_hosts(plan, context))
        except TopomapError as error:
            return self._without_plan(error, context, plan, plan.ranks)

    def with_new_plan(self, new: NewPlan) -> Command:
        try:
            traffic = None if new.traffic_file is None else read_traffic(new.traffic_file, new.reading)
        except TopomapError as error:
            return self._without_plan(error, self._context(threads=new.threads), None, new.reading.ranks)
        context = self._context(None, traffic.launch_line if traffic else (), new.threads)
        launcher, ranks, plan = context.launcher, traffic.ranks if traffic else new.reading.ranks, None
        try:
            check_replaceable(self.folder, "plan", force=new.force)
            planning = new.planning()
            if traffic and (context.needs_blocks or not launcher.moves_ranks_freely):
                planning = planning.within_hosts(context)
            in_order = launcher.keeps_allocation_order
            plan = fit_to_launcher(
                planning.plan(traffic or ranks or 0, launcher.name, context.launcher_args, in_order=in_order), launcher
            )
            options, args = context.options, context.own_args
            write_plan(plan, self.folder, launcher=launcher.name, force=new.force, options=options, launcher_args=args)
            new.announce(plan)
            if planning.machine.node is None and planning.machine.node_count is None and current_allocation():
                return self._checked(context, plan, stored=True)  # its hosts have just been discovered
            return self._checked(context, *fit_to_hosts(plan, context))
        except TopomapError as error:
            return self._without_plan(error, context, plan, ranks)

    def _context(
        self, manifest: Manifest | None = None, traced_line: Sequence[str] = (), threads: int | None = None
    ) -> LaunchContext:
        return with_settings(launch_context(self.choices, manifest, self.program, traced_line, threads), self.settings)

    def _checked(self, context: LaunchContext, plan: Plan, stored: bool) -> Command:
        staging = staged(plan, self.runtime.added_to(context, plan), self.folder, stored=stored)
        return checked_command(self.cleanup.enter_context(staging)).then(*self.program)

    def _without_plan(
        self, error: TopomapError, context: LaunchContext, plan: Plan | None, ranks: int | None
    ) -> Command:
        """Raises `error` unless a fallback is allowed and possible. `plan` and `ranks` are what is known so far."""
        if not self.fallback or (start := fallback_command(context, plan, ranks)) is None:
            raise error
        notice(f"launching WITHOUT the plan, as --fallback allows: {error.problem}")
        return start.then(*self.program)


def unused_plan_folder() -> Path:
    """A job script may plan several times, and a requeued job keeps its id."""
    first = expand_job_id("topomap-plan-%j")
    later = (Path(f"{first}-{number}") for number in itertools.count(2))
    return next(folder for folder in itertools.chain([first], later) if not folder.exists())
