"""Cray MPICH under PALS's `mpiexec`. PALS fills the hosts in blocks, and the library then renumbers the ranks."""

from collections.abc import Sequence
from pathlib import Path

from topomap.base.indexes import format_list
from topomap.system.launchers.launcher import MAX_ARGUMENT_BYTES, Inexpressible, LaunchCommand, Launcher
from topomap.system.launchers.layout import TaskLayout
from topomap.system.process import Command

_ORDER = "MPICH_RANK_ORDER"
_HOSTFILE = "hostfile"


class Pals(Launcher):
    name = rank_source = "cray"
    product = "Cray PALS"
    programs = ("mpiexec",)
    banners = (r"(?:mpiexec|mpirun) version ([0-9.]+) revision",)
    placement_options = ("n", "np", "ppn", "host", "hosts", "hostfile", "rankfile", "cpu-bind")
    gpu_options = ("--gpu-bind",)
    rank_streams = r"(l|label)(=.*)?"
    variable_option = "--env"
    task_variable = "PALS_RANKID"

    def _one_task(self, hosts: Sequence[str], args: Sequence[str]) -> Command:
        return self._start("--hosts", ",".join(hosts), "--ppn", 1, "--cpu-bind", "none", "-n", len(hosts), *args)

    def planned_command(self, layout: TaskLayout, folder: Path) -> LaunchCommand:
        hosts = sorted(range(len(layout.names)), key=lambda host: -len(layout.ranks_by_host[host]))
        counts = [len(layout.ranks_by_host[host]) for host in hosts]
        if len(set(counts[:-1])) > 1:
            raise Inexpressible(
                f"PALS gives all hosts but the last equally many ranks, and this plan has {counts[-1]} to {counts[0]}",
                hint="place with --ranks-per-node, or launch with --launcher slurm",
            )
        lists = ":".join(map(format_list, layout.common_cpus))
        binds = 0 < len(lists) <= MAX_ARGUMENT_BYTES
        files = {
            # This maps a position to its rank, the inverse of a rankfile.
            _ORDER: "".join(",".join(map(str, layout.ranks_by_host[host].tolist())) + "\n" for host in hosts),
            _HOSTFILE: "".join(f"{layout.names[host]}\n" for host in hosts),
        }
        command = self._start("-n", layout.ranks, "--ppn", counts[0], "--hostfile", folder / _HOSTFILE)
        command = command.then("--cpu-bind", f"list:{lists}" if binds else "none")
        variables = {"MPICH_RANK_REORDER_METHOD": "3", "MPICH_RANK_REORDER_FILE": str(folder / _ORDER)}
        return LaunchCommand(files, command.with_variables(variables), binds)
