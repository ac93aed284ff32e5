"""Long native calls that Ctrl-C can get past.

Python acts on a signal only between its own instructions, so the call runs in another thread while the main one waits.
"""

import threading
from collections.abc import Callable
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
