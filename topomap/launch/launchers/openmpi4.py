"""Open MPI 4's `mpirun`."""

from pathlib import Path

from topomap.launch.job import Job
from topomap.launch.launchers.expression import LaunchCommand, refuse_characters
from topomap.launch.launchers.rankfile import RANKFILE, SEQUENCE, make_rankfile
from topomap.system.launchers.detect import Launcher
from topomap.system.process import Command

# The parser prints the host and the slots into one small buffer, and aborts beyond this.
_HOST_AND_SLOTS_CHARACTERS = 57
# mpirun splits a path at commas, and gives it to the shell of each other host in nothing but double quotes.
_INTERPRETED = ',"$`\\!\n'


def express(job: Job, launcher: Launcher, folder: Path) -> LaunchCommand:
    refuse_characters(folder, _INTERPRETED, "Open MPI 4")
    # A scheduler's slots on each host need not be the plan's, and the plan has already checked that the CPUs exist.
    start = Command((launcher.program, "-n", str(job.ranks), "--oversubscribe"))
    rankfile = make_rankfile(job, lambda host: _HOST_AND_SLOTS_CHARACTERS - len(host))
    if rankfile is None:
        command = start.then("--hostfile", folder / SEQUENCE, "--mca", "rmaps", "seq", "--bind-to", "none")
        return LaunchCommand({SEQUENCE: job.host_lines()}, command, "openmpi", binds=False)
    command = start.then("--rankfile", folder / RANKFILE, *(["--use-hwthread-cpus"] if rankfile.threads else []))
    return LaunchCommand({RANKFILE: rankfile.text}, command, "openmpi", binds=True)
