"""Cray MPICH under PALS's `mpiexec`. PALS fills the hosts in blocks, and the library then renumbers the ranks."""

from pathlib import Path

from topomap.base.indexes import format_list
from topomap.launch.job import Job
from topomap.launch.launchers.expression import MAX_ARGUMENT_BYTES, Inexpressible, LaunchCommand
from topomap.system.launchers.detect import Launcher
from topomap.system.process import Command

_ORDER = "MPICH_RANK_ORDER"
_HOSTFILE = "hostfile"


def express(job: Job, launcher: Launcher, folder: Path) -> LaunchCommand:
    hosts = sorted(range(len(job.names)), key=lambda host: -len(job.ranks_by_host[host]))
    counts = [len(job.ranks_by_host[host]) for host in hosts]
    if len(set(counts[:-1])) > 1:
        raise Inexpressible(
            f"PALS gives all hosts but the last equally many ranks, and this plan has {counts[-1]} to {counts[0]}",
            hint="place with --ranks-per-node, or launch with --launcher slurm",
        )
    lists = ":".join(map(format_list, job.common_cpus or ()))
    binds = 0 < len(lists) <= MAX_ARGUMENT_BYTES
    files = {
        # This maps a position to its rank, the inverse of a rankfile.
        _ORDER: "".join(",".join(map(str, job.ranks_by_host[host].tolist())) + "\n" for host in hosts),
        _HOSTFILE: "".join(f"{job.names[host]}\n" for host in hosts),
    }
    command = Command(
        (launcher.program, "-n", str(job.ranks), "--ppn", str(counts[0]), "--hostfile", str(folder / _HOSTFILE)),
        {"MPICH_RANK_REORDER_METHOD": "3", "MPICH_RANK_REORDER_FILE": str(folder / _ORDER)},
    )
    return LaunchCommand(files, command.then("--cpu-bind", f"list:{lists}" if binds else "none"), "cray", binds)
