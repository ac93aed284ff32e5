"""One module a launcher. Each has `express(job, launcher, folder)`, and raises Inexpressible if it cannot."""

from collections.abc import Callable
from pathlib import Path

from topomap.launch.job import Job
from topomap.launch.launchers import cray, flux, intelmpi, mpich, openmpi4, openmpi5, slurm
from topomap.launch.launchers.expression import LaunchCommand
from topomap.system.launchers.detect import Launcher

_LAUNCHERS: dict[str, Callable[[Job, Launcher, Path], LaunchCommand]] = {
    "openmpi4": openmpi4.express,
    "openmpi5": openmpi5.express,
    "mpich": mpich.express,
    "intelmpi": intelmpi.express,
    "slurm": slurm.express,
    "cray": cray.express,
    "flux": flux.express,
}


def moves_ranks_freely(launcher: Launcher) -> bool:
    """Whether it can put any rank on any host."""
    return launcher.name != "mpich" or mpich.has_rank_map(launcher)


def express(job: Job, launcher: Launcher, folder: Path) -> LaunchCommand:
    """The job in the launcher's terms, for files that will stand in `folder`."""
    return _LAUNCHERS[launcher.name](job, launcher, folder)
