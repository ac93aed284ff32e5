"""Work beside the main thread: long native calls that Ctrl-C can get past, and work that may die without harm.

Python acts on a signal only between its own instructions, so such a call runs in a thread while the main one waits.
"""

import contextlib
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

ResultT = TypeVar("ResultT")


def in_background(work: Callable[[], ResultT]) -> Future[ResultT]:
    """Ctrl-C leaves the thread behind, and exit does not wait for it, so `work` must keep its memory alive."""
    future: Future[ResultT] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def side_by_side(works: Sequence[Callable[[], ResultT]], threads: int) -> list[ResultT]:
    """The results in order. Unlike the threads of an executor, these are not waited for after Ctrl-C."""
    free = threading.Semaphore(threads)

    def in_turn(work: Callable[[], ResultT]) -> ResultT:
        with free:
            return work()

    running = [in_background(functools.partial(in_turn, work)) for work in works]
    return [future.result() for future in running]


@contextlib.contextmanager
def in_side_process(work: Callable[[], object]) -> Iterator[None]:
    """Runs `work` in a copy of this process, until it is done or the block ends. How it fares is never known here.

    The copy has neither this process's streams nor its terminal's signals, which belong to a job.
    """
    try:
        child = os.fork()
    except OSError:
        yield
        return
    if not child:
        try:
            os.setsid()
            nothing = os.open(os.devnull, os.O_RDWR)
            for stream in (0, 1, 2):
                os.dup2(nothing, stream)
            work()
        finally:
            os._exit(0)
    try:
        yield
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
