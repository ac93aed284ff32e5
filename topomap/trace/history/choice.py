"""Finds the jobs that a user means by a folder, a name and a number of ranks."""

import os
import shlex
from pathlib import Path

from topomap.base.errors import TopomapError, notice, quoted
from topomap.base.units import counted
from topomap.trace.history.job import ID_DIGITS, JobHistory, is_job_folder, read_jobs
from topomap.trace.history.store import History, is_history, newest_first
from topomap.trace.traffic import Traffic


def holds_jobs(folder: Path) -> bool:
    """A history, the folder of one key in it, or that of one number of ranks."""
    return is_history(folder) or is_job_folder(folder)


def find_jobs(folder: Path, name: str | None = None, ranks: int | None = None) -> list[JobHistory]:
    """The most recently run first. Raises TopomapError if `name` or `ranks` fits none.

    `name` is a job's whole name, or failing that the start of its digest, or else a part of its name.
    """
    jobs = newest_first(read_jobs(folder)) if is_job_folder(folder) else History(folder).jobs()
    if name is not None:
        by_digest = [job for job in jobs if len(name) >= ID_DIGITS and job.digest.startswith(name)]
        jobs = [job for job in jobs if job.name == name] or by_digest or [job for job in jobs if name in job.name]
        if not jobs:
            raise TopomapError(f"no job here has the name {quoted(name)}", hint=_listing_hint(folder), path=folder)
    if ranks is not None and not (jobs := [job for job in jobs if job.ranks == ranks]):
        which = "no job here" if name is None else f"no job of the name {quoted(name)}"
        raise TopomapError(f"{which} has run with {counted(ranks, 'rank')}", hint=_listing_hint(folder), path=folder)
    return jobs


def latest_job(folder: Path, name: str | None = None, ranks: int | None = None) -> JobHistory:
    """Says so if there were others to choose from."""
    jobs = find_jobs(folder, name, ranks)
    if not jobs:
        raise TopomapError("this history has no runs yet", hint="run a job with `topomap auto`", path=folder)
    job = next((job for job in jobs if job.traced), jobs[0])
    if len(jobs) > 1:
        others = "--name and --ranks choose" if _keys(jobs) > 1 else "--ranks chooses"
        latest = f"{quoted(job.name)} with {counted(job.ranks, 'rank')}"
        notice(f"of {len(jobs):,} jobs, this is the latest with a trace, {latest}; {others} another")
    return job


def only_job(folder: Path, ranks: int | None = None) -> JobHistory:
    """For a command that must not guess, such as one that plans."""
    _require_one_key(folder, find_jobs(folder, ranks=ranks))
    return latest_job(folder, ranks=ranks)


def traces_at_all_ranks(folder: Path, name: str | None = None) -> list[Traffic]:
    """Of one key, from the smallest job. Only those that have every rank."""
    jobs = find_jobs(folder, name)
    _require_one_key(folder, jobs)
    return [job.traffic() for job in sorted(jobs, key=lambda job: job.ranks) if job.basis]


def _keys(jobs: list[JobHistory]) -> int:
    return len({job.folder.parent for job in jobs})


def _require_one_key(folder: Path, jobs: list[JobHistory]) -> None:
    if _keys(jobs) > 1:
        hint = f"give one job's folder, such as {shlex.quote(str(jobs[0].folder.parent))}; {_listing_hint(folder)}"
        raise TopomapError(f"this history has {_keys(jobs):,} different jobs", hint=hint, path=folder)


def _listing_hint(folder: Path) -> str:
    return f"`topomap show {shlex.quote(os.fspath(folder))}` lists the jobs"
