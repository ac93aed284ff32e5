"""Open MPI 5's `mpirun`, which is PRRTE's."""

from pathlib import Path

from topomap.base.errors import notice
from topomap.launch.job import Job
from topomap.launch.launchers.expression import LaunchCommand, refuse_characters
from topomap.launch.launchers.rankfile import RANKFILE, SEQUENCE, Rankfile, make_rankfile
from topomap.system.hostlist import is_address
from topomap.system.launchers.detect import Launcher
from topomap.system.process import Command

# A longer list is cut short without a word, and the job runs on fewer CPUs.
_SLOTS_CHARACTERS = 63
_HOSTFILE = "hostfile"
# Of --map-by, which holds the path.
_SEPARATORS = ":,="


def express(job: Job, launcher: Launcher, folder: Path) -> LaunchCommand:
    refuse_characters(folder, _SEPARATORS, "Open MPI 5")
    start = Command((launcher.program, "-n", str(job.ranks)))
    rankfile = make_rankfile(job, lambda _: _SLOTS_CHARACTERS)
    # A scheduler's slots on each host need not be the plan's, and the plan has already checked that the CPUs exist.
    if rankfile is None or _misreads(launcher, job, rankfile):
        command = start.then("--hostfile", folder / SEQUENCE, "--map-by", "seq:oversubscribe", "--bind-to", "none")
        return LaunchCommand({SEQUENCE: job.host_lines()}, command, "openmpi", binds=False)
    opening, path = _without_dashes(folder / RANKFILE)
    mapping = f"rankfile:file={path}{':hwtcpus' if rankfile.threads else ''}:oversubscribe"
    # Naming the unit overrides a site's default of `none`, under which a rankfile binds nothing.
    unit = ("hwthread" if rankfile.threads else "core") + (":overload-allowed" if job.oversubscribed else "")
    command = opening.then(*start.argv, "--hostfile", folder / _HOSTFILE, "--map-by", mapping, "--bind-to", unit)
    # Unlike version 4, it does not take its hosts from the rankfile.
    hosts = "".join(f"{name}\n" for name in job.names)
    return LaunchCommand({RANKFILE: rankfile.text, _HOSTFILE: hosts}, command, "openmpi", binds=True)


def _misreads(launcher: Launcher, job: Job, rankfile: Rankfile) -> bool:
    """Releases before 5.0.7 count cores whatever they are told, and some count outside the cgroup too."""
    renumbered = rankfile.threads or any(share.allowed.cgroup_cpus is not None for share in job.resources)
    if launcher.older_than(5, 0, 7) and renumbered:
        misread = "hardware threads or part of a node"
    elif launcher.older_than(5, 0, 11) and any(map(is_address, job.names)):
        misread = "numeric addresses"
    else:
        return False
    notice(f"{launcher.title} misreads a rankfile for {misread}, so there is none and topomap-exec binds the ranks")
    return True


def _without_dashes(path: Path) -> tuple[Command, str]:
    """What must stand before mpirun, and a name for the file that has no dash.

    Older PMIx, such as 5.0.8, takes a dash in the path for one in the qualifier's name, and refuses it. Open MPI's own
    version does not tell which PMIx it was built with.
    """
    if "-" not in str(path):
        return Command(()), str(path)
    return Command(("sh", "-c", 'exec "$@" 9<"$0"', str(path))), "/proc/self/fd/9"
