"""The planner's side of a roll call: answers each world that asks. native/mpi/renumber/request.c is rank 0's side."""

import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from topomap.base.errors import TopomapError
from topomap.base.files import StrPath
from topomap.base.values import Int32s
from topomap.launch.renumbering.folder import NO_PLANNER, ORDER_TAG, REQUESTS, STAY_TAG, WORLD_NAME, WORLDS
from topomap.launch.renumbering.roll import Roll

Decide = Callable[[Roll], Int32s | str]
"""Gives the new rank for each of the launcher's ranks, or the reason to stay as a sentence without a full stop."""

_BEAT_S = 0.2
_ALIVE, _ANSWERED, _FAILED = b".", b"A", b"F"

# A launcher may wait in a queue for hours, so the pause between looks grows to a thousandth of the time without work.
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 0.25


def serve(folder: StrPath, decide: Decide, stop: threading.Event | None = None) -> None:
    """Answers one world after another, until `stop` is set, the folder is gone or this process's parent has ended.

    Ranks wait only a few seconds for a planner that has not got this far, so slow imports belong inside `decide`. If
    that raises an exception, the world stays, with the exception as the reason.
    """
    watcher = _Watcher(Path(folder), stop or threading.Event())
    threading.Thread(target=watcher.watch, daemon=True).start()
    try:
        while world := watcher.asking.get():
            ending = _answer(world, decide)
            watcher.waiting.discard(world)
            _signal(world, ending)
            _remove(watcher.folder / NO_PLANNER)
    finally:
        watcher.stop.set()
        with contextlib.suppress(OSError):
            (Path(folder) / NO_PLANNER).touch()


class _Watcher:
    """Finds the worlds that ask, and shows them that the planner lives while it works for them or for another."""

    def __init__(self, folder: Path, stop: threading.Event) -> None:
        self.folder, self.stop = folder, stop
        self.asking: queue.SimpleQueue[Path | None] = queue.SimpleQueue()
        self.waiting: set[Path] = set()
        self._known: set[str] = set()
        self._parent = os.getppid()

    def watch(self) -> None:
        busy_s = beaten_s = time.monotonic()
        pause_s = 0.0
        try:
            while not self.stop.wait(pause_s) and os.getppid() == self._parent:
                now_s = time.monotonic()
                for world in self._new_worlds():
                    busy_s = now_s
                    _signal(world, _ALIVE)
                    self.waiting.add(world)
                    self.asking.put(world)
                if now_s - beaten_s >= _BEAT_S:
                    beaten_s = now_s
                    for world in self.waiting.copy():
                        _signal(world, _ALIVE)
                pause_s = min(max((now_s - busy_s) / 1000, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)
        finally:
            self.asking.put(None)

    def _new_worlds(self) -> Iterator[Path]:
        try:
            names = {entry.name for entry in (self.folder / REQUESTS).iterdir()} - self._known
        except FileNotFoundError:
            self.stop.set()
            return
        except OSError:
            return
        self._known |= names
        for name in sorted(filter(WORLD_NAME.fullmatch, names)):
            _remove(self.folder / REQUESTS / name)
            yield self.folder / WORLDS / name


def _remove(file: Path) -> None:
    with contextlib.suppress(OSError):
        file.unlink()


def _signal(world: Path, sign: bytes) -> None:
    with contextlib.suppress(OSError), (world / "progress").open("ab") as progress:
        progress.write(sign)


def _answer(world: Path, decide: Decide) -> bytes:
    """Rank 0 opens the answer only after the sign that is returned here, so it sees the whole of it."""
    try:
        request = (world / "request").read_bytes()
        (world / "request").unlink()
        if (world / "why").exists():  # its ranks have gone on
            return _FAILED
        (world / "answer").write_bytes(_decision(request, world, decide))
    except OSError:
        return _FAILED
    return _ANSWERED


def _decision(request: bytes, world: Path, decide: Decide) -> bytes:
    try:
        order = decide(replace(Roll.from_request(request, int(world.name.partition("-")[0])), folder=world))
        if not isinstance(order, str):
            return ORDER_TAG + np.asarray(order).astype("<i4", casting="same_kind").tobytes()
        reason = order
    except TopomapError as error:
        reason = str(error).partition("\nhint: ")[0]
    except Exception as error:
        reason = f"the planner failed ({type(error).__name__}: {error})"
    return STAY_TAG + reason.encode(errors="backslashreplace")
