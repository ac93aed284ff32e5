"""`flux run`."""

from pathlib import Path

from topomap.base.indexes import format_list
from topomap.launch.job import Job
from topomap.launch.launchers.expression import MAX_ARGUMENT_BYTES, LaunchCommand
from topomap.system.launchers.detect import Launcher
from topomap.system.spawn import flux_run

_HOSTFILE = "hostfile"


def express(job: Job, launcher: Launcher, folder: Path) -> LaunchCommand:
    lists = ";".join(map(format_list, job.common_cpus or ()))
    binds = 0 < len(lists) <= MAX_ARGUMENT_BYTES
    command = flux_run(launcher, job.names, job.ranks).then(
        f"--taskmap=hostfile:{folder / _HOSTFILE}",
        *("-o", f"cpu-affinity=map:{lists}" if binds else "cpu-affinity=off"),
        *("-o", "gpu-affinity=off"),
        *("-o", "exit-on-error"),
    )
    return LaunchCommand({_HOSTFILE: job.host_lines()}, command, "flux", binds)
