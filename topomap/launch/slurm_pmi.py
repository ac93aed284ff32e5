"""The interface through which `srun` tells an MPI library about the job. With none, each rank is a job of one."""

import contextlib
import os
import re
from collections.abc import Sequence

from topomap.base.errors import TopomapError
from topomap.launch.job import Job
from topomap.system.allocation import current_allocation
from topomap.system.hostlist import compress_hostlist
from topomap.system.launcher import Launcher
from topomap.system.mpi import is_open_mpi
from topomap.system.process import Command, capture

_SITE_DEFAULT = re.compile(r"^MpiDefault\s*=\s*(?!none|\(null\))(\S+)", re.M)
_TIMEOUT_S = 60


def interface_options(srun: Launcher, library: str | None, launcher_args: Sequence[str]) -> tuple[str, ...]:
    """The user's choice, else the site's, else what the library speaks, which alone is known elsewhere."""
    if library in (None, "cray") or any(word.partition("=")[0] == "--mpi" for word in launcher_args):
        return ()
    if chosen := os.environ.get("SLURM_MPI_TYPE"):
        return (f"--mpi={chosen}",)
    if site := _SITE_DEFAULT.search(_ask("scontrol", "show", "config")):
        return (f"--mpi={site[1]}",)
    wanted = ("pmix", "pmi2") if is_open_mpi(library) else ("pmi2",)
    offered = _ask(srun.program, "--mpi=list").split() or wanted
    return next(((f"--mpi={name}",) for name in wanted if name in offered), ())


def block_options(job: Job) -> tuple[str, ...]:
    """Options that replace the host file, if the job fills its hosts in equal blocks and in Slurm's order."""
    allocation, used = current_allocation(), set(job.names)
    in_order = sorted(used, key=_by_number)
    if allocation and used <= set(allocation.hosts):
        in_order = [host for host in allocation.hosts if host in used]
    each = job.ranks // len(used)
    if [(job.names[host], count) for host, count in job.runs] != [(host, each) for host in in_order]:
        return ()
    hosts = (f"--nodelist={compress_hostlist(in_order)}", f"--nodes={len(used)}")
    return (*hosts, f"--ntasks-per-node={each}", "--distribution=block")


def _by_number(host: str) -> str:
    """Slurm puts n2 before n10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), host)


def _ask(*words: str) -> str:
    """Empty where Slurm is not installed or does not answer."""
    with contextlib.suppress(TopomapError):
        result = capture(Command(words), timeout_s=_TIMEOUT_S)
        return "" if result.returncode else result.stdout + result.stderr
    return ""
