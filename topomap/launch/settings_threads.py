"""What a rank's threads are told. By default that is nothing: they may use all of the rank's CPUs."""

import itertools

from topomap.base.errors import TopomapError, notice
from topomap.base.indexes import Indexes, runs
from topomap.base.units import counted
from topomap.launch.job import Job, Share
from topomap.launch.options import LaunchOptions
from topomap.launch.variables import Variable
from topomap.place.slots.threads import exported_threads


def thread_count(job: Job, share: Share, options: LaunchOptions) -> int | None:
    """What OMP_NUM_THREADS becomes in a rank that inherits none.

    Only a count that the user stated is set, since a program that is given its own, as GROMACS is, stops at another.
    """
    words = job.plan.origin.get("options", "").split()
    stated = next((int(count) for flag, count in itertools.pairwise(words) if flag == "--threads-per-rank"), 0)
    count = stated if options.threads is None else options.threads
    return count or (len(share.binding.places) if options.pin_threads else None)


def thread_variables(job: Job, share: Share, options: LaunchOptions) -> list[Variable]:
    count = thread_count(job, share, options) if options.set_variables or options.pin_threads else None
    variables = (
        [Variable("OMP_NUM_THREADS", str(count), "default", "the thread count that you asked for")] if count else []
    )
    if not options.pin_threads:
        return variables
    reason, overriding = "--pin-threads gives each thread a core", "it would win over OMP_PLACES"
    return [
        *variables,
        Variable("OMP_PLACES", ",".join(map(_place, share.binding.places)), reason=reason),
        Variable("OMP_PROC_BIND", "close", reason=reason),
        Variable("GOMP_CPU_AFFINITY", action="unset", reason=overriding),
        Variable("KMP_AFFINITY", action="unset", reason=overriding),
    ]


def check_exported_threads(job: Job) -> None:
    """OMP_NUM_THREADS is left as the user exported it, so the plan has to suit it."""
    threads = exported_threads()
    if threads is None:
        return
    if threads > (cpus := min(len(share.binding.cpus) for share in job.shares)):
        raise TopomapError(
            f"OMP_NUM_THREADS is {threads}, and the plan gives a rank {counted(cpus, 'CPU')}",
            hint=f"place again with --threads-per-rank {threads}, or lower OMP_NUM_THREADS",
        )
    if threads < (cores := min(len(share.binding.places) for share in job.shares)):
        notice(f"OMP_NUM_THREADS stays at {threads}, although each rank has {cores} cores")


def _place(cpus: Indexes) -> str:
    """OpenMP writes a range as its start and length."""
    ranges = (f"{first}:{last - first + 1}" if last > first else str(first) for first, last in runs(cpus))
    return "{" + ",".join(ranges) + "}"
