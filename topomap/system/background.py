"""Long native calls that Ctrl-C can get past.

Python acts on a signal only between its own instructions, so the call runs in another thread while the main one waits.
"""

import functools
import threading
from collections.abc import Callable, Sequence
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
