"""The private folder of a run in progress, and what becomes of one whose `auto` was killed.

Nothing can prove from another host that a job is over: it may be suspended, or its launcher may have outlived `auto`
and wait in a queue. So adopting a folder only copies from it, and it is removed after a long silence.
"""

import contextlib
import os
import random
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from topomap.base.locks import LOCK_NAME, Lock, now_in, seems_locked
from topomap.system.schedulers.current import current_job_id
from topomap.trace.history.job import RUN_ID, names_in
from topomap.trace.history.key import KEY_FOLDER, JobKey, storable
from topomap.trace.history.record import NewerFormat, RunRecord, Treatment, decode_record, encode_record

_TRACE = "trace"
_BEGUN = "begun.json"
_ADOPTED = "adopted"
_TOPIC = "run"

_DAY_S = 24 * 3600
_KEPT_IF_STARTED_S = 7 * _DAY_S
_KEPT_IF_QUEUED_S = 90 * _DAY_S

# Each task of a large job array would otherwise look at all the others.
_LOOKED_AT = 32


@dataclass(frozen=True)
class RunInProgress:
    """Anything may be put into `folder`, and goes with it. The trace belongs in `trace_folder`, which is not made."""

    folder: Path
    begun: RunRecord
    lock: Lock | None = None

    @property
    def trace_folder(self) -> Path:
        return self.folder / _TRACE

    def discard(self) -> None:
        """For a job that never started. Finishing a run does this too."""
        with contextlib.suppress(OSError):
            (self.folder / _BEGUN).unlink()
        if self.lock:
            self.lock.release()
        shutil.rmtree(self.folder, ignore_errors=True)


def begin_run(running_folder: Path, key: JobKey, treatment: Treatment) -> RunInProgress:
    """Raises OSError, and then leaves nothing."""
    now_s = time.time()
    run_id = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(now_s))}-{secrets.token_hex(6)}"
    begun = RunRecord(run_id, key, 0, now_s, now_s, storable(current_job_id()), None, treatment=treatment)
    folder = running_folder / run_id
    folder.mkdir(mode=0o700)
    run = RunInProgress(folder, begun)
    try:
        run = RunInProgress(folder, begun, Lock(folder, _TOPIC))
        write_synced(folder / _BEGUN, encode_record(begun))
    except OSError:
        run.discard()
        raise
    return run


def write_synced(file: Path, content: bytes) -> None:
    """A network file system may report a full disk only when it is made to write."""
    with file.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def abandoned_runs(running_folder: Path) -> Iterator[tuple[RunInProgress, float]]:
    """Those with news since they were last yielded, each with the time of the news. Removes the long silent ones."""
    names = sorted(name for name in names_in(running_folder) if re.fullmatch(RUN_ID, name))
    older, newest = names[:-_LOOKED_AT], names[-_LOOKED_AT:]
    now_s = now_in(running_folder) if names else 0
    for name in sorted(random.sample(older, min(len(older), _LOOKED_AT))) + newest:
        folder = running_folder / name
        with contextlib.suppress(OSError, NewerFormat):
            if folder.is_symlink() or seems_locked(folder, _TOPIC, now_s):
                continue
            begun, news_s = _begun(folder), _last_news_s(folder)
            if begun and news_s and news_s > _modified_s(folder / _ADOPTED):
                yield RunInProgress(folder, begun), news_s
                (folder / _ADOPTED).touch()
                os.utime(folder / _ADOPTED, (news_s + 1e-3, news_s + 1e-3))
            beats = (_modified_s(folder / name) for name in names_in(folder) if LOCK_NAME.fullmatch(name))
            alive_s = max(news_s, _modified_s(folder / _BEGUN), *beats, 0) or _modified_s(folder)
            if now_s - alive_s > (_KEPT_IF_STARTED_S if news_s else _KEPT_IF_QUEUED_S):
                shutil.rmtree(folder, ignore_errors=True)


def _begun(folder: Path) -> RunRecord | None:
    try:
        begun = decode_record((folder / _BEGUN).read_bytes())
    except (OSError, ValueError):
        return None
    return begun if begun.id == folder.name and KEY_FOLDER.fullmatch(begun.key.folder) else None


def _last_news_s(folder: Path) -> float:
    """When the trace last grew, or 0 if there is none."""
    files = (file for pattern in ("*.npz", "*/*.node") for file in (folder / _TRACE).glob(pattern))
    return max(map(_modified_s, files), default=0)


def _modified_s(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0
