"""The interface through which `srun` tells an MPI library about the job. With none, each rank is a job of one."""

import contextlib
import os
import re
from collections.abc import Sequence

from topomap.base.errors import TopomapError, notice
from topomap.launch.job import Job
from topomap.launch.launchers.expression import Inexpressible
from topomap.system.hostlist import compress_hostlist
from topomap.system.launchers.detect import Launcher, version_numbers
from topomap.system.mpi.detection import is_open_mpi
from topomap.system.process import Command, capture
from topomap.system.schedulers.current import current_allocation

_SITE_DEFAULT = re.compile(r"^MpiDefault\s*=\s*(?!none|\(null\))(\S+)", re.M)
_VERSION = re.compile(r"^SLURM_VERSION\s*=\s*([0-9.]+)", re.M)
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


def sharing_options(job: Job) -> tuple[str, ...]:
    """Options in place of the host file, under which PMI-2 tells MPICH truly which ranks share a host.

    Before 24.05 it does so only for Slurm's own distributions, and MPICH would otherwise use no shared memory.
    """
    if (options := _block_options(job)) or job.ranks == len(job.names):
        return options
    problem = (
        "in this order, Slurm's PMI-2 tells MPICH that no two ranks share a host, so it would use no shared memory"
    )
    remedy = "launch with --launcher mpich, or place with --within-nodes and --ranks-per-node"
    version = _VERSION.search(_ask("scontrol", "show", "config"))
    if version is None:
        notice(f"before Slurm 24.05, {problem}; {remedy}")
    elif version_numbers(version[1]) < (24, 5):
        raise Inexpressible(problem, hint=remedy)
    return ()


def _block_options(job: Job) -> tuple[str, ...]:
    """For a job that fills its hosts in Slurm's order: as allocated, or with as many ranks on all but the last."""
    allocation, used = current_allocation(), set(job.names)
    in_order = sorted(used, key=_by_number)
    if allocation and used <= set(allocation.hosts):
        in_order = [host for host in allocation.hosts if host in used]
    if [job.names[host] for host, _ in job.runs] != in_order:
        return ()
    hosts = (f"--nodelist={compress_hostlist(in_order)}", f"--nodes={len(used)}")
    counts = tuple(count for _, count in job.runs)
    # srun refuses a count per node in a job that has one per GPU.
    if len(set(counts)) == 1 and "SLURM_NTASKS_PER_GPU" not in os.environ:
        return (*hosts, f"--ntasks-per-node={counts[0]}", "--distribution=block")
    if set(counts[:-1]) <= {counts[0]} and counts[-1] <= counts[0]:
        return (*hosts, f"--distribution=plane={counts[0]}")
    return (*hosts, "--distribution=block") if allocation and allocation.capacity == counts else ()


def _by_number(host: str) -> str:
    """Slurm puts n2 before n10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), host)


def _ask(*words: str) -> str:
    """Empty where Slurm is not installed or does not answer."""
    with contextlib.suppress(TopomapError):
        result = capture(Command(words), timeout_s=_TIMEOUT_S)
        return "" if result.returncode else result.stdout + result.stderr
    return ""
