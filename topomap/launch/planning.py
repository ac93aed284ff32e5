"""From what a user asks for to a plan and its folder. The command line and the Python API both come through here."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from topomap.base.errors import Progress, no_progress, notice
from topomap.launch.context import LaunchContext, context_for_files
from topomap.launch.discover import discover
from topomap.launch.folder import write_plan
from topomap.launch.gpu_access import notice_shared_gpus
from topomap.launch.job import Job
from topomap.launch.job_shape import exported_threads, with_allocation, with_exported_threads
from topomap.launch.options import Choices, LaunchOptions
from topomap.machine.cluster import Cluster, Host
from topomap.machine.load import MachineOptions, allocated_hosts, load_cluster
from topomap.place.options import PlanOptions
from topomap.place.plan import Plan
from topomap.place.planner import place
from topomap.system.launchers.detect import require_launcher
from topomap.system.schedulers.current import check_only_this_host, current_allocation
from topomap.system.schedulers.scheduler import Allocation
from topomap.trace.traffic import Traffic


@dataclass(frozen=True)
class Planning:
    """The machine and the options that a user has asked for. `watching` is entered for the time of the search."""

    machine: MachineOptions
    options: PlanOptions
    watching: Callable[[], contextlib.AbstractContextManager[Progress]] = lambda: contextlib.nullcontext(no_progress)

    def plan(self, traffic: Traffic | int, launcher: str | None, launcher_args: Sequence[str]) -> Plan:
        """`launcher` starts the tasks that ask the allocated hosts what they are."""
        cluster = find_cluster(self.machine, launcher, launcher_args)
        allocation = current_allocation() if self.machine.uses_allocation else None
        options = _with_job_shape(self.options, traffic, cluster, allocation)
        with self.watching() as progress:
            return place(traffic, cluster, options, progress)

    def within_hosts(self, context: LaunchContext) -> "Planning":
        """For a launcher that cannot put any rank on any host."""
        if not self.options.within_nodes:
            title = context.launcher.title
            notice(f"{title} cannot give MPICH any order of hosts, so ranks move only within their hosts")
        return dataclasses.replace(self, options=dataclasses.replace(self.options, within_nodes=True))


def find_cluster(options: MachineOptions, launcher: str | None = None, launcher_args: Sequence[str] = ()) -> Cluster:
    allocation = current_allocation()
    if allocation is None and options.uses_allocation:
        check_only_this_host()
    return load_cluster(options, allocation, lambda hosts: discover(hosts, require_launcher(launcher), launcher_args))


def plan_on(cluster: Cluster, traffic: Traffic | int, options: PlanOptions) -> Plan:
    """For a cluster that is already read. If it and the ranks are this batch job's, so is the job's shape."""
    allocation = None if cluster.abstract else current_allocation()
    hosts = tuple(Host(host.name, slots=host.slots) for host in cluster.hosts)
    if allocation and allocation.ranks in (None, _ranks_of(traffic)) and hosts == allocated_hosts(allocation):
        options = _with_job_shape(options, traffic, cluster, allocation)
    return place(traffic, cluster, options)


def plan_into_folder(
    traffic: Traffic | int, planning: Planning, choices: Choices, folder: Path, *, force: bool
) -> tuple[Plan, str | None]:
    """The plan, and the line that `write_plan` returns. The folder may be used elsewhere, and later."""
    options = choices.for_files(LaunchOptions(threads=planning.options.threads_per_rank or exported_threads() or 0))
    if isinstance(traffic, Traffic) and not (planning.machine.tree or planning.machine.distances):
        context = context_for_files(choices.launcher, options, choices.launcher_args, traffic.launch_line)
        planning = planning.within_hosts(context) if context.needs_blocks else planning
    plan = planning.plan(traffic, choices.launcher, choices.launcher_args)
    line = write_plan(
        plan, folder, launcher=choices.launcher, force=force, options=options, launcher_args=choices.launcher_args
    )
    if line:
        notice_shared_gpus(Job(plan))
    return plan, line


def _with_job_shape(
    options: PlanOptions, traffic: Traffic | int, cluster: Cluster, allocation: Allocation | None
) -> PlanOptions:
    if allocation is not None:
        options = with_allocation(options, _ranks_of(traffic), cluster, allocation)
    return with_exported_threads(options, _ranks_of(traffic), cluster)


def _ranks_of(traffic: Traffic | int) -> int:
    return traffic.ranks if isinstance(traffic, Traffic) else traffic
