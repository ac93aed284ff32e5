"""`Request`: the launcher, library and options with which a plan is to be launched here and now."""

import dataclasses
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from topomap.base.errors import TopomapError, notice, quoted
from topomap.launch.folder import Record
from topomap.launch.options import GpuVisibility, LaunchOptions
from topomap.system.allocation import current_allocation
from topomap.system.launcher import LAUNCHER_TITLES, Launcher, find_launcher, recognise, require_launcher
from topomap.system.mpi import MpiLibrary, find_mpi
from topomap.system.process import Command, capture

_SLURM_DEFAULT_PMI = re.compile(r"^MpiDefault\s*=\s*(?!none|\(null\))(\S+)", re.M)
_SLURM_TIMEOUT_S = 60


@dataclass(frozen=True)
class Request:
    """`launcher_args` are words for the launcher's command line. `library` is None if none was found."""

    launcher: Launcher
    library: MpiLibrary | None
    options: LaunchOptions
    launcher_args: tuple[str, ...] = ()

    @property
    def needs_blocks(self) -> bool:
        """Under any other distribution, Slurm's PMI-2 tells MPICH that each rank has a host of its own."""
        pmi2 = not {"--mpi=pmi2", "pmi2"}.isdisjoint(self.launcher_args)
        return self.launcher.name == "slurm" and self.options.mpi == "mpich" and pmi2


def make_request(
    record: Record | None = None,
    *,
    launcher: str | None = None,
    mpi: str | None = None,
    program: str | None = None,
    gpu_visibility: GpuVisibility | None = None,
    launcher_args: Sequence[str] = (),
) -> Request:
    """What the user leaves open comes from the plan folder's `record`, and then from this system."""
    if program is not None and recognise([program]):
        raise TopomapError(
            f"{quoted(program)} is a launcher, and every rank of the plan would start a job with it",
            hint="give only the program after --, and the launcher's options with --launcher-arg",
        )
    found = _launcher(launcher, record)
    library = find_mpi(mpi, program=program, launcher=found)
    options = record.options if record else LaunchOptions()
    options = dataclasses.replace(
        options, mpi=library.name if library else None, gpu_visibility=gpu_visibility or options.gpu_visibility
    )
    words = tuple(launcher_args)
    if found.name == "slurm":
        _require_slurm_job()
        words = (*_slurm_pmi(found, library, words), *words)
    elif library and _family(library.name) != _family(found.name) and found.name != "flux":
        notice(f"the program uses {library.title}, which {found.title}'s launcher may start as separate one-rank jobs")
    return Request(found, library, options, words)


def _launcher(name: str | None, record: Record | None) -> Launcher:
    if name is None and record and record.chosen and record.launcher in LAUNCHER_TITLES:
        if chosen := find_launcher(record.launcher):
            return chosen
        found = require_launcher()
        notice(
            f"the plan was written for {LAUNCHER_TITLES[record.launcher]}, which is not on PATH; using {found.title}"
        )
        return found
    return require_launcher(name)


def _family(name: str) -> str:
    return "openmpi" if name.startswith("openmpi") else "mpich"


def _require_slurm_job() -> None:
    """Otherwise every srun would queue for a job of its own."""
    if current_allocation() is None:
        raise TopomapError(
            "srun is the launcher, and this is not inside a Slurm job",
            hint="put this line in a batch script, or after `salloc -N NODES --exclusive`",
        )


def _slurm_pmi(srun: Launcher, library: MpiLibrary | None, launcher_args: tuple[str, ...]) -> tuple[str, ...]:
    """Where neither user nor site chose a start-up interface, srun would start each rank as a job of one."""
    if library is None or library.name == "cray" or any(word.partition("=")[0] == "--mpi" for word in launcher_args):
        return ()
    if chosen := os.environ.get("SLURM_MPI_TYPE") or _slurm_default_pmi():
        return (f"--mpi={chosen}",)
    listing = capture(Command((srun.program, "--mpi=list")), timeout_s=_SLURM_TIMEOUT_S)
    offered = (listing.stdout + listing.stderr).split()
    wanted = ("pmix", "pmi2") if _family(library.name) == "openmpi" else ("pmi2",)
    return next(((f"--mpi={name}",) for name in wanted if name in offered), ())


def _slurm_default_pmi() -> str:
    configuration = capture(Command(("scontrol", "show", "config")), timeout_s=_SLURM_TIMEOUT_S).stdout
    match = _SLURM_DEFAULT_PMI.search(configuration)
    return match[1] if match else ""
