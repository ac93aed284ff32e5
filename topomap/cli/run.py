"""`topomap run`."""

import contextlib
import dataclasses
import itertools
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from topomap.base.errors import TopomapError, notice
from topomap.base.files import check_replaceable, folder_kind
from topomap.base.summary import as_text
from topomap.cli.launch_options import launch_options, within_hosts
from topomap.cli.plan_options import plan_from_options, plan_options
from topomap.cli.runtime_options import runtime_options
from topomap.cli.trace import finish_trace
from topomap.cli.traffic_options import traffic_options
from topomap.launch.context import LaunchContext, launch_context
from topomap.launch.folder import write_plan
from topomap.launch.launchers import moves_ranks_freely
from topomap.launch.options import Choices, read_manifest
from topomap.launch.run import checked_command, fallback_command, fit_to_hosts, fit_to_launcher, staged
from topomap.launch.runtime import Runtime
from topomap.launch.settings_file import with_settings
from topomap.place.plan import Plan, read_plan
from topomap.report.plan_summary import summarise_outcome
from topomap.system.process import Command, run_job
from topomap.system.schedulers.current import current_allocation, expand_job_id
from topomap.trace.readers.formats import read_traffic
from topomap.trace.readers.options import ReadOptions
from topomap.trace.recorder import Recording
from topomap.trace.traffic import Traffic

_EXAMPLES = """\b
Examples:
  topomap run plan -- ./app input.dat
  topomap run --traffic trace --fallback -- ./app     # in a job script: discover, place and launch
  topomap run --ranks 8 -- ./app                      # no trace: CPUs, memory and devices only
  topomap run plan --trace trace-%j -- ./app          # record the traffic of the planned run
  topomap run plan --hierarchical -- ./app            # collectives through leaders, where that is faster
  topomap run plan --launcher-arg=--tag-output -- ./app
"""


@dataclasses.dataclass
class _Source:
    """Where the plan comes from. The other fields hold what is known so far, for --fallback."""

    folder: Path
    stored: bool
    ranks: int | None = None
    traffic: Traffic | None = None
    plan: Plan | None = None
    unreadable: TopomapError | None = None

    def read(self, traffic: str | None, reading: ReadOptions) -> tuple[str, ...]:
        """Returns the traced launch line. An error is kept, because a fallback first needs to know the launcher."""
        try:
            if self.stored:
                self.plan = read_plan(self.folder)
                self.ranks = self.plan.ranks
                return self.plan.traced_line
            if traffic is not None:
                self.traffic = read_traffic(traffic, reading)
                self.ranks = self.traffic.ranks
                return self.traffic.launch_line
        except TopomapError as error:
            self.unreadable = error
        return ()


@click.command(epilog=_EXAMPLES)
@click.argument("words", metavar="[PLAN] -- PROGRAM...", nargs=-1)
@launch_options
@click.option("--fallback", is_flag=True, help="If the plan cannot be used, say so and launch without it.")
@click.option("--settings", metavar="FILE", help="Give every rank the settings from `topomap advise -o FILE`.")
@click.option("--trace", metavar="DIR", help="Record this run's traffic, as `topomap trace -o DIR` would.")
@runtime_options
@click.option("--traffic", metavar="TRACE", help="Plan for this traffic first, in place of PLAN.")
@click.option("--ranks", type=int, metavar="N", help="Plan for N ranks first, in place of PLAN.")
@click.option("-o", "--output", metavar="DIR", help="Where to keep a new plan.  [default: topomap-plan-%j]")
@click.option("--force", is_flag=True, help="Replace a plan or trace that is already there.")
@traffic_options
@plan_options
def command(
    words: tuple[str, ...],
    choices: Choices,
    fallback: bool,
    settings: str | None,
    trace: str | None,
    runtime: Runtime,
    traffic: str | None,
    output: str | None,
    force: bool,
    reading: ReadOptions,
    **planning: Any,
) -> int:
    """Launch a program under a plan, refitted to the allocated hosts, and return its exit status.

    No rank of the program starts unless every rank is in its place. The options from --traffic on plan first.
    """
    if traffic is None and reading.ranks is None:
        _refuse_planning_options([*planning, *vars(reading), "output"])
        source, program = _Source(Path(words[0] if words else ""), stored=True), words[1:]
    elif traffic is None and reading.need_a_file:
        raise click.UsageError("the options for reading traffic need --traffic")
    else:
        source, program = _Source(expand_job_id(output) if output else _unused_folder(), False, reading.ranks), words
    _check_program(program, source)
    if trace is not None:
        check_replaceable(expand_job_id(trace), "trace", force=force)
    record = read_manifest(source.folder) if source.stored else None
    request = launch_context(choices, record, program, source.read(traffic, reading))
    if not source.stored:
        threads = request.options.threads or planning["threads_per_rank"] or 0
        request = dataclasses.replace(request, options=dataclasses.replace(request.options, threads=threads))
    request = with_settings(request, settings and expand_job_id(settings))
    with contextlib.ExitStack() as stack:
        try:
            if source.unreadable:
                raise source.unreadable
            plan, stored = (
                fit_to_hosts(source.plan, request) if source.plan else _new_plan(source, request, planning, force)
            )
            launch = stack.enter_context(staged(plan, runtime.added_to(request, plan), source.folder, stored=stored))
            start = checked_command(launch)
        except TopomapError as error:
            start = _unplanned(error, source, request, fallback)
        job = start.then(*program)
        return run_job(job) if trace is None else _run_traced(job, expand_job_id(trace), force)


def _unused_folder() -> Path:
    """A job script may plan several times, and a requeued job keeps its id."""
    first = expand_job_id("topomap-plan-%j")
    later = (Path(f"{first}-{number}") for number in itertools.count(2))
    return next(folder for folder in itertools.chain([first], later) if not folder.exists())


def _run_traced(job: Command, folder: Path, force: bool) -> int:
    recording = Recording.prepare(folder, force=force)
    traced = recording.command(job.argv)
    return finish_trace(recording, job.argv, run_job(Command(traced.argv, {**job.variables, **traced.variables})))


def _refuse_planning_options(names: list[str]) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(
                f"{option.opts[-1]} is for making a plan: give --traffic or --ranks in place of PLAN"
            )


def _check_program(program: tuple[str, ...], source: _Source) -> None:
    if not program:
        raise click.UsageError("give a plan and a program: topomap run PLAN -- ./app")
    if ":" in program:
        raise click.UsageError("a launcher takes ':' as the start of another program; choose by rank in a script")
    if source.stored and folder_kind(source.folder) == "trace":
        raise TopomapError(
            "this is a trace, not a plan", hint="put --traffic before it, to plan and then launch", path=source.folder
        )
    if not source.stored and folder_kind(Path(program[0])) == "plan":
        raise click.UsageError("give either PLAN, or --traffic or --ranks, which make a new plan")


def _new_plan(source: _Source, request: LaunchContext, planning: dict[str, Any], force: bool) -> tuple[Plan, bool]:
    """As `fit_to_hosts`."""
    traffic = source.traffic
    check_replaceable(source.folder, "plan", force=force)
    if traffic is not None and (request.needs_blocks or not moves_ranks_freely(request.launcher)):
        planning = within_hosts(planning, request)
    wanted = (source.ranks or 0) if traffic is None else traffic
    plan = plan_from_options(wanted, planning, request.launcher.name, request.launcher_args)
    source.plan = plan = fit_to_launcher(plan, request.launcher)
    write_plan(
        plan,
        source.folder,
        launcher=request.launcher.name,
        force=force,
        options=request.options,
        launcher_args=request.own_args,
    )
    # Standard output is the program's.
    click.echo(as_text([*summarise_outcome(plan), f"The plan is in {source.folder}."]), err=True)
    discovered = planning["node"] is None and planning["node_count"] is None and current_allocation() is not None
    return (plan, True) if discovered else fit_to_hosts(plan, request)


def _unplanned(error: TopomapError, source: _Source, request: LaunchContext, fallback: bool) -> Command:
    start = fallback_command(request, source.plan, source.ranks) if fallback else None
    if start is None:
        raise error
    notice(f"launching WITHOUT the plan, as --fallback allows: {error.problem}")
    return start
