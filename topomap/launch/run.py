"""From a stored plan to a command that is known to put every rank in its place on the hosts at hand."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from topomap.base.errors import TopomapError, notice
from topomap.base.files import writing
from topomap.launch.discover import discover
from topomap.launch.folder import Launch, prepare, read_record
from topomap.launch.job import Job
from topomap.launch.rank_table import RANKS_FILE, rank_table
from topomap.launch.request import Request
from topomap.machine.cluster import Cluster, Host
from topomap.place.plan import Plan
from topomap.place.refit import refit
from topomap.system.allocation import current_allocation
from topomap.system.process import Command, capture, last_lines
from topomap.system.spawn import default_launch

LAUNCH_TIMEOUT_S = 900

_WRAPPER_SAYS = "topomap-exec: "
_SHOWN_RANKS = 5


class NotPlaced(TopomapError):
    """A trial launch did not put every rank where the plan says."""


def fit_to_hosts(plan: Plan, request: Request) -> Plan:
    """Asks the allocated hosts, or outside a job the plan's own, what they are, and refits the plan to them.

    Returns `plan` itself if its files serve as they are. Raises TopomapError, saying what differs, if it does not fit.
    """
    job = Job(plan)
    names = _hosts_at_hand(job)
    described = discover(names, request.launcher, request.launcher_args)
    nodes = {id(node): node for node, _ in described}
    position = {key: index for index, key in enumerate(nodes)}
    hosts = (Host(name, position[id(node)], allowed) for name, (node, allowed) in zip(names, described, strict=True))
    fitted = refit(plan, Cluster(tuple(nodes.values()), tuple(hosts)))
    return plan if plan.cluster.named and _same_launch(job, Job(fitted)) else _with_planned_devices(fitted, plan)


@contextlib.contextmanager
def staged(plan: Plan, request: Request, folder: Path, *, stored: bool) -> Iterator[Launch]:
    """The launch, with its files in a private folder until the block ends, so that several jobs can share a plan.

    With `stored`, `folder` holds this very plan. Its launcher files are then used as they stand, if they are for this
    launcher, so that what is checked is what the command in that folder does.
    """
    # Every host must see these files, which rules out /tmp.
    parent = folder if folder.is_dir() and os.access(folder, os.W_OK) else Path.cwd()
    with contextlib.ExitStack() as stack:
        with writing(parent):
            temporary = tempfile.TemporaryDirectory(prefix=".topomap-run-", dir=parent, ignore_cleanup_errors=True)
            private = Path(stack.enter_context(temporary)).resolve()
            launch = _from_own_files(plan, request, folder) if stored else None
            if launch is None:
                launch = prepare(plan, request.launcher, private)
                launch.write_launcher_files(private)
            launch = dataclasses.replace(launch, table=private / RANKS_FILE)
            launch.table.write_bytes(rank_table(launch.job, request.options))
        yield launch


def checked_command(launch: Launch, request: Request) -> Command:
    """Launches the wrapper alone first, so that no rank of the program starts unless all can. Raises NotPlaced."""
    _notice_other_threads(launch.job)
    command = launch.command(request.launcher_args)
    trial = capture(command, timeout_s=LAUNCH_TIMEOUT_S)
    output = trial.stdout + trial.stderr
    complaints = [line.partition(_WRAPPER_SAYS)[2] for line in output.splitlines() if _WRAPPER_SAYS in line]
    if complaints:
        raise NotPlaced(
            "the ranks are not where the plan says" + last_lines("\n".join(sorted(complaints)[:_SHOWN_RANKS])),
            hint="`topomap verify` lists every difference; --fallback launches without the plan in such a case",
        )
    if trial.returncode:
        raise NotPlaced(
            f"{request.launcher.title} did not launch the plan (status {trial.returncode}){last_lines(output)}",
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


def _from_own_files(plan: Plan, request: Request, folder: Path) -> Launch | None:
    record = read_record(folder)
    if record is None or record.launcher != request.launcher.name:
        return None
    launch = prepare(plan, request.launcher, folder)
    return launch if all((folder / name).is_file() for name in launch.expression.files) else None


def _hosts_at_hand(job: Job) -> list[str]:
    allocation = current_allocation()
    if allocation is None:
        if not job.named:
            raise TopomapError(
                "this plan's hosts have no names yet, and this is not inside a batch job",
                hint="run it from a job script, or place it again with --hosts",
            )
        return job.names
    # Other schedulers' slots often count cores.
    if allocation.scheduler == "slurm" and allocation.ranks not in (None, job.ranks):
        raise TopomapError(
            f"the plan is for {job.ranks:,} ranks, and the job was allocated {allocation.ranks:,}",
            hint=f"ask for --ntasks={job.ranks}, or make a plan for this size",
        )
    return list(allocation.hosts)


def _same_launch(planned: Job, fitted: Job) -> bool:
    """Names decide the launcher's files, the cgroup decides Open MPI's numbering, and allowed GPUs decide theirs."""

    def facts(job: Job) -> list[object]:
        by_host = [job.shares[job.share[ranks[0]]] for ranks in job.ranks_by_host]
        limits = [(share.allowed.cgroup_cpus or share.node.cpus, share.allowed.gpus) for share in by_host]
        return [job.names, job.host.tolist(), limits]

    return facts(planned) == facts(fitted)


def _with_planned_devices(fitted: Plan, plan: Plan) -> Plan:
    """Keeps what only the plan knows of each host: its measurements, and the places that the user gave for devices."""
    planned = {new: plan.cluster.hosts[old].type for new, old in zip(fitted.host.tolist(), plan.host.tolist(), strict=True)}
    pairs = [(host.type, planned.get(position, 0)) for position, host in enumerate(fitted.cluster.hosts)]
    position_of = {pair: position for position, pair in enumerate(dict.fromkeys(pairs))}
    types = (
        dataclasses.replace(fitted.cluster.types[actual], nics=known.nics, profile=known.profile)
        for actual, known in ((actual, plan.cluster.types[old]) for actual, old in position_of)
    )
    hosts = (dataclasses.replace(h, type=position_of[pair]) for h, pair in zip(fitted.cluster.hosts, pairs, strict=True))
    return dataclasses.replace(fitted, cluster=Cluster(tuple(types), tuple(hosts), plan.cluster.fabric))


def _notice_other_threads(job: Job) -> None:
    given, planned = os.environ.get("OMP_NUM_THREADS"), sorted({len(share.binding.places) for share in job.shares})
    if given and [given] != list(map(str, planned)):
        notice(f"the plan sets OMP_NUM_THREADS to {planned[0]} in place of {given}; --threads-per-rank changes that")
