"""`flux run`."""

from collections.abc import Sequence
from pathlib import Path

from topomap.base.indexes import format_list
from topomap.system.hostlist import compress_hostlist
from topomap.system.launchers.launcher import MAX_ARGUMENT_BYTES, LaunchCommand, Launcher
from topomap.system.launchers.layout import TaskLayout
from topomap.system.process import Command
from topomap.system.schedulers.flux import Flux

_HOSTFILE = "hostfile"


class FluxRun(Launcher):
    name = rank_source = "flux"
    product = "Flux"
    programs = ("flux",)
    subcommand = ("run",)
    placement_options = ("n", "N", "c", "ntasks", "nodes")
    gpu_options = ("--gpus-per-task",)
    rank_streams = r"(l|label-io)(=.*)?|(output|error)=.*\{\{\s*task\..*"
    attaches_values = queues_jobs = True

    @property
    def priority(self) -> int:  # type: ignore[override]
        return 3 if Flux().is_inside() else 0

    def _one_task(self, hosts: Sequence[str], args: Sequence[str]) -> Command:
        return self._on_whole_hosts(hosts, len(hosts)).then(*args, "-o", "cpu-affinity=off")

    def planned_command(self, layout: TaskLayout, folder: Path) -> LaunchCommand:
        lists = ";".join(map(format_list, layout.common_cpus))
        binds = 0 < len(lists) <= MAX_ARGUMENT_BYTES
        command = self._on_whole_hosts(layout.names, layout.ranks).then(
            f"--taskmap=hostfile:{folder / _HOSTFILE}",
            *("-o", f"cpu-affinity=map:{lists}" if binds else "cpu-affinity=off"),
            *("-o", "gpu-affinity=off"),
            *("-o", "exit-on-error"),
        )
        return LaunchCommand({_HOSTFILE: layout.host_lines()}, command, binds)

    def _on_whole_hosts(self, hosts: Sequence[str], ranks: int) -> Command:
        required = f"--requires=host:{compress_hostlist(hosts)}"
        return self._start(f"-N{len(hosts)}", f"-n{ranks}", "--exclusive", required)
