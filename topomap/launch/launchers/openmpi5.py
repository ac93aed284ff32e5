"""Open MPI 5's `mpirun`, which is PRRTE's."""

from pathlib import Path

from topomap.launch.job import Job
from topomap.launch.launchers.expression import Expression, refuse_characters
from topomap.launch.launchers.rankfile import RANKFILE, SEQUENCE, make_rankfile
from topomap.system.launcher import Launcher
from topomap.system.process import Command

# A longer list is cut short without a word, and the job runs on fewer CPUs.
_SLOTS_CHARACTERS = 63
_HOSTFILE = "hostfile"
# Of --map-by, which holds the path.
_SEPARATORS = ":,="


def express(job: Job, launcher: Launcher, folder: Path) -> Expression:
    refuse_characters(folder, _SEPARATORS, "Open MPI 5")
    start = Command((launcher.program, "-n", str(job.ranks)))
    rankfile = make_rankfile(job, lambda _: _SLOTS_CHARACTERS)
    # A scheduler's slots on each host need not be the plan's, and the plan has already checked that the CPUs exist.
    if rankfile is None:
        command = start.then("--hostfile", folder / SEQUENCE, "--map-by", "seq:oversubscribe", "--bind-to", "none")
        return Expression({SEQUENCE: job.host_lines()}, command, "openmpi", binds=False)
    opening, path = _without_dashes(folder / RANKFILE)
    mapping = f"rankfile:file={path}{':hwtcpus' if rankfile.threads else ''}:oversubscribe"
    # Naming the unit overrides a site's default of `none`, under which a rankfile binds nothing.
    unit = ("hwthread" if rankfile.threads else "core") + (":overload-allowed" if job.oversubscribed else "")
    command = opening.then(*start.words, "--hostfile", folder / _HOSTFILE, "--map-by", mapping, "--bind-to", unit)
    # Unlike version 4, it does not take its hosts from the rankfile.
    hosts = "".join(f"{name}\n" for name in job.names)
    return Expression({RANKFILE: rankfile.text, _HOSTFILE: hosts}, command, "openmpi", binds=True)


def _without_dashes(path: Path) -> tuple[Command, str]:
    """What must stand before mpirun, and a name for the file that has no dash.

    Older PMIx, such as 5.0.8, takes a dash in the path for one in the qualifier's name, and refuses it. Open MPI's own
    version does not tell which PMIx it was built with.
    """
    if "-" not in str(path):
        return Command(()), str(path)
    return Command(("sh", "-c", 'exec "$@" 9<"$0"', str(path))), "/proc/self/fd/9"
