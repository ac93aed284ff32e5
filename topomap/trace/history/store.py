"""`History`: the folder in which `topomap auto` remembers jobs.

    topomap-jobs/KEY/N-ranks/RUN.json, RUN.npz        topomap-running/RUN/

The folder itself may be the user's, with other files. Nothing that is wrong in it may stop a job, so what a launch
calls reports trouble as one sentence.
"""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from topomap.base.errors import TopomapError
from topomap.base.files import StrPath
from topomap.trace.history import policy
from topomap.trace.history.job import JobHistory, job_folders, names_in, ranks_folder, read_job, unreadable
from topomap.trace.history.key import KEY_FOLDER, JobKey, storable
from topomap.trace.history.pruning import HistoryLimits, note_growth, prune_job
from topomap.trace.history.record import RunRecord, Treatment, encode_record, facts_of
from topomap.trace.history.running import RunInProgress, abandoned_runs, begin_run, write_synced
from topomap.trace.recording.folder import MERGED_FILE, read_folder
from topomap.trace.traffic import Traffic

_JOBS, _RUNNING = "topomap-jobs", "topomap-running"
_PRIVATE = 0o700
_TEXTS, _TEXT_CHARACTERS = 100, 1000
_PLAIN = Treatment()


@dataclass(frozen=True)
class Past:
    """What is known of one key. `jobs` goes by the number of ranks, from the smallest."""

    jobs: dict[int, JobHistory] = field(default_factory=dict)
    trouble: str = ""

    def ruling(self, ranks: int | None = None) -> policy.Ruling:
        """For ranks that are not known yet: renumbering is allowed if any count allows it, since the planner can ask
        again. Tuning cannot be taken back, so every count must allow it."""
        jobs = newest_first(job for job in self.jobs.values() if ranks in (None, job.ranks))
        if not jobs:
            first = f"this is the job's first run with {ranks:,} ranks" if self.jobs else "this is the job's first run"
            refusal = policy.Refusal("trouble", self.trouble) if self.trouble else policy.Refusal("new", first)
            return policy.Ruling(refusal, refusal)
        renumbering = [job.ruling.against_renumbering for job in jobs]
        tuning = next(filter(None, (job.ruling.against_tuning for job in jobs)), None)
        return policy.Ruling(renumbering[0] if all(renumbering) else None, tuning)


@dataclass(frozen=True)
class Finished:
    """`job` includes the run, and its `ruling` is for the next one. Both are None if there was nothing to keep."""

    run: RunRecord | None = None
    job: JobHistory | None = None
    trouble: str = ""


def default_history() -> Path:
    """The XDG rules say to ignore a relative path."""
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not state.is_absolute():
        try:
            state = Path.home() / ".local/state"
        except RuntimeError:  # neither HOME nor an entry in passwd, as in some containers
            state = Path(os.devnull)
    return state / "topomap/history"


def newest_first(jobs: Iterable[JobHistory]) -> list[JobHistory]:
    return sorted(jobs, key=lambda job: (-job.runs[-1].ended_s if job.runs else 0, job.folder))


def is_history(folder: Path) -> bool:
    return os.path.lexists(folder / _JOBS)


class History:
    def __init__(self, path: StrPath | None = None, limits: HistoryLimits | None = None) -> None:
        """Touches no file."""
        self.path = Path(os.path.realpath(default_history() if path is None else path))
        self.limits = limits or HistoryLimits()

    def look_up(self, key: JobKey) -> Past:
        """Reads the key's records and no traffic. Raises nothing."""
        try:
            folders = job_folders(self.path / _JOBS / key.folder)
        except OSError as error:
            return Past(trouble=unreadable(self.path / _JOBS / key.folder, error))
        jobs = (read_job(folder, None if key.named else key.build) for folder in folders)
        return Past({job.ranks: job for job in jobs if job.runs or job.trouble})

    def namesakes(self, key: JobKey) -> int:
        """How many other keys have a program of the same name. Reads no record, and raises nothing."""
        program = key.folder.rpartition("-")[0]
        with contextlib.suppress(OSError):
            return sum(
                name != key.folder and name.rpartition("-")[0] == program for name in names_in(self.path / _JOBS)
            )
        return 0

    def jobs(self) -> list[JobHistory]:
        """All of them, the most recently run first. Raises TopomapError if the history cannot be listed."""
        try:
            names = list(filter(KEY_FOLDER.fullmatch, names_in(self.path / _JOBS)))
        except OSError as error:
            hint = "a history is private to the user who made it"
            raise TopomapError(f"cannot read this history: {error.strerror}", hint=hint, path=self.path) from error
        return newest_first(job for name in names for job in self.look_up(JobKey(name, name, True)).jobs.values())

    def begin(self, key: JobKey, treatment: Treatment = _PLAIN) -> RunInProgress:
        """`treatment` is what is known before the launch. Raises TopomapError, whose `problem` is a whole sentence."""
        try:
            self.path.mkdir(_PRIVATE, parents=True, exist_ok=True)
            _make_folders(self.path, _JOBS)
            return begin_run(_make_folders(self.path, _RUNNING), key, _cleaned(treatment))
        except OSError as error:
            raise TopomapError(self._unwritable(error), hint="choose another place with --history") from error

    def finish(
        self,
        run: RunInProgress,
        traffic: Traffic | None,
        status: int,
        treatment: Treatment = _PLAIN,
        *,
        interrupted: bool = False,
        ranks: int | None = None,
    ) -> Finished:
        """Stores the run and removes its folder. Raises nothing.

        `interrupted` says that `auto` got a signal. `ranks` is for a job that left no traffic. Without either, the run
        counts for each number of ranks that the key has, so that its failure is not forgotten.
        """
        record = replace(
            run.begun, ended_s=time.time(), status=status, interrupted=interrupted, treatment=_cleaned(treatment)
        )
        try:
            if traffic is not None:
                return self._store(run, replace(record, ranks=traffic.ranks, trace=facts_of(traffic)), traffic)
            known = [count for count in self.look_up(record.key).jobs if ranks in (None, count)]
            # A job may be renumbered on its first run with these ranks, from its traffic at other sizes.
            if ranks and record.variant != "plain":
                known = [ranks]
            stored = [self._store(run, replace(record, ranks=count), None) for count in known]
            return stored[-1] if stored else Finished()
        finally:
            run.discard()

    def adopt(self, recall: Callable[[Path, Treatment], Treatment] = lambda _, known: known) -> None:
        """Learns from the runs whose `auto` was killed, and removes their folders in time. Raises nothing.

        This merges traces, so call it beside the job and not before it. `recall` gets a run's folder and the treatment
        that it began with, and says what became of that.
        """
        with contextlib.suppress(OSError):
            for run, ended_s in abandoned_runs(self.path / _RUNNING):
                with contextlib.suppress(TopomapError, OSError):
                    traffic = read_folder(run.trace_folder)
                    treatment = _cleaned(recall(run.folder, run.begun.treatment))
                    record = replace(run.begun, ranks=traffic.ranks, ended_s=ended_s, trace=facts_of(traffic))
                    self._store(run, replace(record, treatment=treatment), traffic)

    def _store(self, run: RunInProgress, record: RunRecord, traffic: Traffic | None) -> Finished:
        """The record matters more than the traffic, and is tried even if there is no room for that."""
        before = read_job(ranks_folder(self.path / _JOBS / record.key.folder, record.ranks))
        others = [other for other in before.runs if other.id != record.id]
        if record.status is None and any(other.id == record.id and other.status is not None for other in before.runs):
            return Finished()
        record = replace(record, setbacks=policy.new_setbacks([*others, record]))
        trouble, new_bytes = "", 0
        try:
            if traffic is not None and (record.id in before.traced or before.learns_from(record)):
                new_bytes = self._put(run, before.trace_file(record.id), lambda draft: _save(run, traffic, draft))
        except (OSError, TopomapError) as error:
            trouble = self._unwritable(error.__cause__ or error)
        try:
            self._put_record(run, before.record_file(record.id), encode_record(record))
        except OSError as error:
            return Finished(record, trouble=self._unwritable(error))
        prune_job(read_job(before.folder), self.limits)
        with contextlib.suppress(OSError):
            note_growth(self.path / _JOBS, self.limits, new_bytes=new_bytes, new_jobs=int(not before.runs))
        return Finished(record, read_job(before.folder), trouble)

    def _put_record(self, run: RunInProgress, file: Path, content: bytes) -> None:
        """On a full disk, the space of a finished run's own folder is enough."""
        try:
            self._put(run, file, lambda draft: write_synced(draft, content))
        except OSError:
            if run.lock is None:
                raise
            run.discard()
            self._put(run, file, lambda draft: write_synced(draft, content))

    def _put(self, run: RunInProgress, file: Path, write: Callable[[Path], None]) -> int:
        """Returns the file's size. Its draft is in the run's own folder, so a kill leaves nothing among the jobs."""
        # The user may have emptied the history while the job ran, and two hosts may adopt one run at once.
        draft = _make_folders(self.path, _RUNNING, run.folder.name) / f"{os.urandom(4).hex()}{file.suffix}"
        try:
            write(draft)
            size = draft.stat().st_size
            for is_last_try in (False, True):
                # Another process's pruning may remove the folder while it is empty.
                with contextlib.suppress(*(() if is_last_try else (FileNotFoundError,))):
                    _make_folders(self.path, *file.parent.relative_to(self.path).parts)
                    draft.replace(file)
                    break
            return size
        finally:
            draft.unlink(missing_ok=True)

    def _unwritable(self, error: BaseException) -> str:
        return f"the history {self.path} cannot be written: {getattr(error, 'strerror', None) or error}"


def _make_folders(folder: Path, *names: str) -> Path:
    for name in names:
        folder /= name
        folder.mkdir(_PRIVATE, parents=True, exist_ok=True)
    return folder


def _save(run: RunInProgress, traffic: Traffic, draft: Path) -> None:
    """A run that is being finished has its merged file already, and a second name for that costs no time or space."""
    if run.lock:
        with contextlib.suppress(OSError):
            return os.link(run.trace_folder / MERGED_FILE, draft)
    return traffic.save(draft)


def _cleaned(treatment: Treatment) -> Treatment:
    """So that the record can be read again, whatever the ranks sent."""

    def texts(given: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(storable(text)[:_TEXT_CHARACTERS] for text in dict.fromkeys(given))[:_TEXTS]

    gain, planning_s = treatment.predicted_gain, treatment.planning_s
    return Treatment(
        bool(treatment.renumbered),
        texts(treatment.tuning),
        float(gain) if gain is not None and math.isfinite(gain) else None,
        float(planning_s) if 0 < planning_s < math.inf else 0.0,
        texts((treatment.reason,))[0],
        texts(treatment.objections),
    )
