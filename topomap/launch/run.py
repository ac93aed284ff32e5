"""From a plan to a command that is known to put every rank in its place."""

import contextlib
import dataclasses
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from topomap.base.errors import FailedCheck
from topomap.base.files import writing
from topomap.launch.environment import check_exported_threads
from topomap.launch.fitting import fit_to_hosts
from topomap.launch.folder import SCRIPT, WRAPPER, Launch, prepare
from topomap.launch.gpu_access import notice_shared_gpus
from topomap.launch.job import Job
from topomap.launch.launchers import express
from topomap.launch.launchers.expression import Inexpressible
from topomap.launch.rank_table import RANKS_FILE, rank_table
from topomap.launch.record import read_record
from topomap.launch.request import Request
from topomap.place.plan import Plan
from topomap.system.native import native_path
from topomap.system.process import Command, capture, excerpt, unwinding_on_signals
from topomap.system.schedulers.current import current_allocation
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
                launch = prepare(plan, request, private)
                launch.write_launcher_files(private)
            launch = dataclasses.replace(launch, table=private / RANKS_FILE)
            launch.table.write_bytes(rank_table(launch.job, launch.request.options))
        yield launch


def refitted(plan: Plan, request: Request, folder: Path) -> contextlib.AbstractContextManager[Launch]:
    """As `staged`, for the plan that `folder` holds, on the hosts at hand."""
    fitted, stored = fit_to_hosts(plan, request)
    return staged(fitted, request, folder, stored=stored)


def checked_command(launch: Launch) -> Command:
    """Launches the wrapper alone first, so that no rank of the program starts unless all can. Raises FailedCheck."""
    check_exported_threads(launch.job)
    notice_shared_gpus(launch.job)
    command, request = launch.command(), launch.request
    trial = _trial(command, request, launch.job.ranks)
    output = trial.stdout + trial.stderr
    complaints = wrapper_complaints(output)
    if complaints:
        raise FailedCheck(
            f"the ranks are not where the plan says{complaints}",
            hint="`topomap verify` lists every difference; --fallback launches without the plan in such a case",
        )
    if trial.returncode:
        raise FailedCheck(
            f"{request.launcher.title} did not launch the plan (status {trial.returncode}){excerpt(output)}",
            hint="check that every host can read the plan's folder and topomap's installation",
        )
    return command


def wrapper_complaints(output: str) -> str:
    """The first few, indented to stand in a message."""
    complaints = [line.partition(_WRAPPER_SAYS)[2] for line in output.splitlines() if _WRAPPER_SAYS in line]
    return excerpt("\n".join(sorted(complaints)[:_SHOWN_RANKS]))


def differs_from_script(launch: Launch, folder: Path) -> bool:
    """Whether the folder has a `launch.sh` that starts the job in another way than this launch does."""
    script = folder / SCRIPT
    stored = dataclasses.replace(launch, table=folder.resolve() / RANKS_FILE)
    return script.is_file() and script.read_text(errors="surrogateescape") != stored.script()


def unplanned_command(request: Request, plan: Plan | None, ranks: int) -> Command:
    """The launcher's default placement."""
    slots: list[tuple[str, int]] = []
    if current_allocation() is None and plan is not None and plan.cluster.named and not plan.cluster.abstract:
        job = Job(plan)
        slots = list(zip(job.names, map(len, job.ranks_by_host), strict=True))
    return default_launch(request.launcher, ranks, slots).then(*request.launcher_args)


def fallback_command(request: Request, plan: Plan | None, ranks: int | None) -> Command | None:
    """The launch without a plan, or None if neither the allocation nor `ranks` gives the job's size."""
    allocation = current_allocation()
    if allocation is not None:
        ranks = (allocation.ranks or ranks) if allocation.counts_ranks else (ranks or allocation.ranks)
    if ranks is None:
        return None
    start = unplanned_command(request, plan, ranks).then(*_room_for_threads(request, plan))
    guarded = start.then(native_path(WRAPPER), f"--no-plan={ranks}")
    # Hosts that cannot see topomap's installation are one reason to fall back.
    return guarded if request.options.guard and not _trial(guarded, request, ranks).returncode else start


def _room_for_threads(request: Request, plan: Plan | None) -> tuple[str, ...]:
    """These launchers would confine a rank's threads to one core."""
    allocation = current_allocation()
    cpus = allocation.cpus_per_rank if allocation else None
    planned = max((len(binding.places) for binding in (plan.bindings if plan else ())), default=1)
    if (cpus or max(planned, request.options.threads or 1)) == 1:
        return ()
    if request.launcher.name == "slurm":
        return (f"--cpus-per-task={cpus}" if cpus else "--cpu-bind=none",)
    return ("--bind-to", "none") if request.launcher.name.startswith("openmpi") else ()


def _trial(wrapper_alone: Command, request: Request, ranks: int) -> subprocess.CompletedProcess[str]:
    def all_reported(output: str) -> bool:
        return output.count(_IN_PLACE) + output.count(_WRAPPER_SAYS) >= ranks

    complete = all_reported if request.launcher.misses_quick_exits else None
    return capture(wrapper_alone, timeout_s=LAUNCH_TIMEOUT_S, complete=complete)


def _from_own_files(plan: Plan, request: Request, folder: Path) -> Launch | None:
    record = read_record(folder)
    if record is None or record.launcher != request.launcher.name:
        return None
    launch = prepare(plan, request, folder)
    files = launch.expression.files
    # Another version of the launcher may need other files of the same names.
    writer = dataclasses.replace(request.launcher, version=record.launcher_version)
    with contextlib.suppress(Inexpressible):
        if writer == request.launcher or express(launch.job, writer, launch.folder).files == files:
            return launch if all((folder / name).is_file() for name in files) else None
    return None
