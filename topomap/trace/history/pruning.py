"""Keeps a history within its limits. It removes only files with the names that it gives, and folders once empty."""

import contextlib
import math
import os
import time
from dataclasses import dataclass
from pathlib import Path

from topomap.base.archive import stored_version
from topomap.trace.history import policy
from topomap.trace.history.job import RUN_FILE, JobHistory, job_folders, names_in, read_job
from topomap.trace.history.key import KEY_FOLDER
from topomap.trace.traffic import TRAFFIC_FORMAT

# Each run adds a byte to this file for each thousandth of a limit that it uses. All jobs are looked at only once
# that comes to the slack, so the cost for each run stays the same however many jobs there are.
_GROWTH = ".growth"
_SLACK = 0.05

_RECORD_BYTES = 4096
# A trace appears a moment before its record.
_ORPHAN_S = 24 * 3600


@dataclass(frozen=True)
class HistoryLimits:
    """`runs` and `traces` are for each job. Older runs stay too while the policy rests on them."""

    runs: int = 50
    traces: int = 2
    jobs: int = 1000
    bytes: int = 1_000_000_000


@dataclass(frozen=True)
class _Usage:
    used_s: float
    folder: Path
    records: list[Path]
    traces: dict[Path, int]


def prune_job(job: JobHistory, limits: HistoryLimits) -> None:
    """Also removes what is damaged. The trace before the newest stays for a run that is just opening it."""
    if job.has_newer_files:
        return
    traced = [run for run in job.runs if run.id in job.traced]
    traced.sort(key=lambda run: run is job.basis)
    kept_traces = {run.id for run in traced[-limits.traces :]}
    kept = {run.id for run in job.runs[-limits.runs :]} | policy.evidence(job.runs) | kept_traces
    known = {run.id for run in job.runs} | job.damaged
    for run_id in job.traced - kept_traces:
        with contextlib.suppress(OSError):
            if run_id in known or job.trace_file(run_id).stat().st_mtime < time.time() - _ORPHAN_S:
                _remove_trace(job.trace_file(run_id))
    # Oldest first, so that a kill never leaves a failure without the later run that excuses it.
    for run_id in [*job.damaged, *(run.id for run in job.runs if run.id not in kept)]:
        with contextlib.suppress(OSError):
            job.record_file(run_id).unlink()


def note_growth(jobs_folder: Path, limits: HistoryLimits, *, new_bytes: int, new_jobs: int) -> None:
    """Prunes all jobs if they have grown enough since that was last done."""
    share = max((new_bytes + _RECORD_BYTES) / limits.bytes, new_jobs / limits.jobs)
    try:
        # Appends from two NFS clients at once may count as one, which only puts the pruning off a little.
        descriptor = os.open(jobs_folder / _GROWTH, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        with os.fdopen(descriptor, "ab", buffering=0) as growth:
            growth.write(b"." * min(math.ceil(1000 * share), 1000))
            if growth.tell() < 1000 * _SLACK:
                return
            growth.truncate(0)
    except OSError:
        with contextlib.suppress(OSError):
            (jobs_folder / _GROWTH).unlink()
    prune_all(jobs_folder, limits)


def prune_all(jobs_folder: Path, limits: HistoryLimits) -> None:
    """The least recently run jobs lose their traces first, and then their records. The latest job always stays."""
    jobs = sorted(_usages(jobs_folder), key=lambda usage: usage.used_s)
    extra_jobs = len(jobs) - math.ceil((1 - _SLACK) * limits.jobs)
    extra_bytes = sum(sum(job.traces.values()) + _RECORD_BYTES * len(job.records) for job in jobs)
    extra_bytes -= int((1 - _SLACK) * limits.bytes)
    for with_records in (False, True):
        for position, job in enumerate(jobs[:-1]):
            if position >= extra_jobs and extra_bytes <= 0:
                break
            if not read_job(job.folder).has_newer_files:
                extra_bytes -= _evict(job, with_records=with_records or position < extra_jobs)


def _usages(jobs_folder: Path) -> list[_Usage]:
    found = []
    for name in filter(KEY_FOLDER.fullmatch, names_in(jobs_folder)):
        # Another process may be pruning too.
        with contextlib.suppress(OSError):
            for folder in job_folders(jobs_folder / name):
                if not folder.is_symlink() and not folder.parent.is_symlink():
                    files = sorted(folder / name for name in names_in(folder) if RUN_FILE.fullmatch(name))
                    records = [file for file in files if file.suffix == ".json"]
                    traces = {file: file.lstat().st_size for file in files if file.suffix == ".npz"}
                    found.append(_Usage((files or [folder])[-1].stat().st_mtime, folder, records, traces))
    return found


def _evict(job: _Usage, *, with_records: bool) -> int:
    """Returns the bytes freed."""
    freed = sum(job.traces.values())
    while job.traces:
        with contextlib.suppress(OSError):
            _remove_trace(job.traces.popitem()[0])
    if with_records:
        freed += _RECORD_BYTES * len(job.records)
        while job.records:
            with contextlib.suppress(OSError):
                job.records.pop().unlink()
        with contextlib.suppress(OSError):
            job.folder.rmdir()
            job.folder.parent.rmdir()
    return freed


def _remove_trace(file: Path) -> None:
    if (stored_version(file) or 0) <= TRAFFIC_FORMAT.version:
        file.unlink()
