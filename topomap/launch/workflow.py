"""The steps of `topomap run`: read or make the plan, refit it, check it, and fall back if that is allowed."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from topomap.base.errors import TopomapError, notice
from topomap.base.files import check_replaceable
from topomap.launch.context import LaunchContext, launch_context
from topomap.launch.folder import write_plan
from topomap.launch.options import Choices, read_manifest
from topomap.launch.planning import Planning
from topomap.launch.run import checked_command, fallback_command, fit_to_hosts, fit_to_launcher, staged
from topomap.launch.runtime import Runtime
from topomap.launch.settings_file import with_settings
from topomap.place.plan import Plan, read_plan
from topomap.system.process import Command
from topomap.system.schedulers.current import current_allocation, expand_job_id
from topomap.trace.readers.formats import read_traffic
from topomap.trace.readers.options import ReadOptions
from topomap.trace.traffic import Traffic


class StoredPlan:
    """The plan in a folder. `plan` and `ranks` hold what is known so far, for a fallback."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.plan: Plan | None = None
        self.ranks: int | None = None

    def read(self) -> None:
        self.plan = read_plan(self.folder)
        self.ranks = self.plan.ranks

    def context(self, choices: Choices, program: Sequence[str]) -> LaunchContext:
        traced_line = self.plan.traced_line if self.plan else ()
        return launch_context(choices, read_manifest(self.folder), program, traced_line)

    def fitted(self, context: LaunchContext) -> tuple[Plan, bool]:
        """As `fit_to_hosts`."""
        assert self.plan is not None
        return fit_to_hosts(self.plan, context)


@dataclass
class NewPlan:
    """A plan to be made for `traffic_file`, or without one for `reading.ranks`. It has the members of `StoredPlan`.

    `ask` is called late, so that options which cannot be used allow a fallback too. `announce` gets the written plan.
    """

    folder: Path
    traffic_file: str | None
    reading: ReadOptions
    ask: Callable[[], Planning]
    announce: Callable[[Plan], None]
    force: bool
    plan: Plan | None = None
    _traffic: Traffic | None = None
    _planning: Planning | None = None

    @property
    def ranks(self) -> int | None:
        return self._traffic.ranks if self._traffic else self.reading.ranks

    def read(self) -> None:
        self._traffic = None if self.traffic_file is None else read_traffic(self.traffic_file, self.reading)
        self._planning = self.ask()

    def context(self, choices: Choices, program: Sequence[str]) -> LaunchContext:
        context = launch_context(choices, None, program, self._traffic.launch_line if self._traffic else ())
        threads = context.options.threads or (self._planning and self._planning.options.threads_per_rank) or 0
        return dataclasses.replace(context, options=dataclasses.replace(context.options, threads=threads))

    def fitted(self, context: LaunchContext) -> tuple[Plan, bool]:
        assert self._planning is not None
        planning, launcher = self._planning, context.launcher
        check_replaceable(self.folder, "plan", force=self.force)
        if self._traffic and (context.needs_blocks or not launcher.moves_ranks_freely):
            planning = planning.within_hosts(context)
        plan = planning.plan(self._traffic or self.ranks or 0, launcher.name, context.launcher_args)
        self.plan = plan = fit_to_launcher(plan, launcher)
        write_plan(
            plan,
            self.folder,
            launcher=launcher.name,
            force=self.force,
            options=context.options,
            launcher_args=context.own_args,
        )
        self.announce(plan)
        discovered = planning.machine.node is None and planning.machine.node_count is None and current_allocation()
        return (plan, True) if discovered else fit_to_hosts(plan, context)


def unused_plan_folder() -> Path:
    """A job script may plan several times, and a requeued job keeps its id."""
    first = expand_job_id("topomap-plan-%j")
    later = (Path(f"{first}-{number}") for number in itertools.count(2))
    return next(folder for folder in itertools.chain([first], later) if not folder.exists())


@contextlib.contextmanager
def ready_job(
    source: StoredPlan | NewPlan,
    program: Sequence[str],
    choices: Choices,
    runtime: Runtime,
    settings: Path | None,
    *,
    fallback: bool,
) -> Iterator[Command]:
    """The command that starts `program` with every rank in its place. Its files last until the block ends."""
    # An error waits, because a fallback first needs to know the launcher.
    unreadable = None
    try:
        source.read()
    except TopomapError as error:
        unreadable = error
    context = with_settings(source.context(choices, program), settings)
    with contextlib.ExitStack() as stack:
        try:
            if unreadable:
                raise unreadable
            plan, stored = source.fitted(context)
            launch = stack.enter_context(staged(plan, runtime.added_to(context, plan), source.folder, stored=stored))
            start = checked_command(launch)
        except TopomapError as error:
            if not fallback or (unplanned := fallback_command(context, source.plan, source.ranks)) is None:
                raise
            notice(f"launching WITHOUT the plan, as --fallback allows: {error.problem}")
            start = unplanned
        yield start.then(*program)
