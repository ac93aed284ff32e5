"""The cluster that the machine options describe, with allocated hosts asked through the launcher."""

from collections.abc import Sequence

from topomap.launch.discover import discover
from topomap.machine.cluster import Cluster
from topomap.machine.load import MachineOptions, load_cluster
from topomap.system.launchers.detect import require_launcher
from topomap.system.schedulers.current import check_only_this_host, current_allocation


def find_cluster(options: MachineOptions, launcher: str | None = None, launcher_args: Sequence[str] = ()) -> Cluster:
    allocation = current_allocation()
    if allocation is None and options.uses_allocation:
        check_only_this_host()
    return load_cluster(options, allocation, lambda hosts: discover(hosts, require_launcher(launcher), launcher_args))
