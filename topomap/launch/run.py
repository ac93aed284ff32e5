"""From a plan to a command that is known to put every rank in its place."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from topomap.base.errors import FailedCheck, notice
from topomap.base.files import writing
from topomap.launch.fitting import fit_to_hosts
from topomap.launch.folder import Launch, prepare, read_record
from topomap.launch.job import Job
from topomap.launch.launchers import slurm
from topomap.launch.launchers.expression import Inexpressible
from topomap.launch.rank_table import RANKS_FILE, rank_table
from topomap.launch.request import Request
from topomap.place.plan import Plan
from topomap.system.allocation import current_allocation
from topomap.system.process import Command, capture, excerpt, unwinding_on_signals
from topomap.system.spawn import default_launch

LAUNCH_TIMEOUT_S = 900

_WRAPPER_SAYS = "topomap-exec: "
_IN_PLACE = " is in its place on "
_SHOWN_RANKS = 5


@contextlib.contextmanager
def staged(plan: Plan, request: Request, folder: Path, *, stored: bool) -> Iterator[Launch]:
    """The launch, with its files in a private folder until the block ends, so that several jobs can share a plan.

    With `stored`, `folder` holds this very plan. Its launcher files are then used as they stand, if they are for this
    launcher, so that what is checked is what the command in that folder does.
    """
    # Every host must see these files, which rules out /tmp.
    parent = folder if folder.is_dir() and os.access(folder, os.W_OK) else Path.cwd()
    with unwinding_on_signals(), contextlib.ExitStack() as stack:
        with writing(parent):
            temporary = tempfile.TemporaryDirectory(prefix=".topomap-run-", dir=parent, ignore_cleanup_errors=True)
            private = Path(stack.enter_context(temporary)).resolve()
            launch = _from_own_files(plan, request, folder) if stored else None
            if launch is None:
                launch = prepare(plan, request.launcher, private)
                launch.write_launcher_files(private)
            launch = dataclasses.replace(launch, table=private / RANKS_FILE)
            launch.table.write_bytes(rank_table(launch.job, request.options))
        yield _keeping_hosts_whole(launch) if request.needs_blocks else launch


def refitted(plan: Plan, request: Request, folder: Path) -> contextlib.AbstractContextManager[Launch]:
    """As `staged`, for the plan that `folder` holds, on the hosts at hand."""
    fitted = fit_to_hosts(plan, request)
    return staged(fitted, request, folder, stored=fitted is plan)


def checked_command(launch: Launch, request: Request) -> Command:
    """Launches the wrapper alone first, so that no rank of the program starts unless all can. Raises FailedCheck."""
    _notice_other_threads(launch.job)
    command = launch.command(request.launcher_args)

    def all_reported(output: str) -> bool:
        return output.count(_IN_PLACE) + output.count(_WRAPPER_SAYS) >= launch.job.ranks

    complete = all_reported if request.launcher.misses_quick_exits else None
    trial = capture(command, timeout_s=LAUNCH_TIMEOUT_S, complete=complete)
    output = trial.stdout + trial.stderr
    complaints = [line.partition(_WRAPPER_SAYS)[2] for line in output.splitlines() if _WRAPPER_SAYS in line]
    if complaints:
        raise FailedCheck(
            "the ranks are not where the plan says" + excerpt("\n".join(sorted(complaints)[:_SHOWN_RANKS])),
            hint="`topomap verify` lists every difference; --fallback launches without the plan in such a case",
        )
    if trial.returncode:
        raise FailedCheck(
            f"{request.launcher.title} did not launch the plan (status {trial.returncode}){excerpt(output)}",
            hint="check that every host can read the plan's folder and topomap's installation",
        )
    return command


def unplanned_command(request: Request, plan: Plan | None, ranks: int | None) -> Command | None:
    """The launcher's default placement, or None if neither the allocation nor `ranks` gives the job's size."""
    allocation = current_allocation()
    slots: list[tuple[str, int]] = []
    if allocation is not None:
        ranks = (allocation.ranks or ranks) if allocation.scheduler == "slurm" else (ranks or allocation.ranks)
    elif plan is not None and plan.cluster.named and not plan.cluster.abstract:
        job = Job(plan)
        slots = list(zip(job.names, map(len, job.ranks_by_host), strict=True))
    return None if ranks is None else default_launch(request.launcher, ranks, slots).then(*request.launcher_args)


def fallback_command(request: Request, plan: Plan | None, ranks: int | None) -> Command | None:
    """As `unplanned_command`, with room for threads, which these launchers would confine to one core."""
    start, allocation = unplanned_command(request, plan, ranks), current_allocation()
    cpus = allocation.cpus_per_rank if allocation else None
    threads = cpus or max((len(binding.places) for binding in (plan.bindings if plan else ())), default=1)
    if start is None or threads == 1:
        return start
    if request.launcher.name == "slurm":
        return start.then(f"--cpus-per-task={cpus}" if cpus else "--cpu-bind=none")
    return start.then("--bind-to", "none") if request.launcher.name.startswith("openmpi") else start


def _from_own_files(plan: Plan, request: Request, folder: Path) -> Launch | None:
    record = read_record(folder)
    if record is None or record.launcher != request.launcher.name:
        return None
    launch = prepare(plan, request.launcher, folder)
    files = launch.expression.files
    # Another version of the launcher may need other files of the same names.
    writer = dataclasses.replace(request.launcher, version=record.launcher_version)
    with contextlib.suppress(Inexpressible):
        if writer == request.launcher or prepare(plan, writer, folder).expression.files == files:
            return launch if all((folder / name).is_file() for name in files) else None
    return None


def _keeping_hosts_whole(launch: Launch) -> Launch:
    if options := slurm.block_options(launch.job):
        command = launch.expression.command.then(*options)
        return dataclasses.replace(launch, expression=dataclasses.replace(launch.expression, command=command))
    if launch.job.ranks > len(launch.job.names):
        notice(
            "in this order, Slurm's PMI-2 tells MPICH that no two ranks share a host, so it will use no shared memory; "
            "launch with --launcher mpich, or place with --within-nodes"
        )
    return launch


def _notice_other_threads(job: Job) -> None:
    given, planned = os.environ.get("OMP_NUM_THREADS"), sorted({len(share.binding.places) for share in job.shares})
    if given and [given] != list(map(str, planned)):
        notice(f"the plan sets OMP_NUM_THREADS to {planned[0]} in place of {given}; --threads-per-rank changes that")
