"""Latency and bandwidth of anything that moves a buffer: TCP, RDMA, MPI or a GPU's copy engine."""

import contextlib
import time
from collections.abc import Callable, Iterator
from ctypes import byref, c_double, c_size_t, c_void_p
from pathlib import Path
from typing import Literal, TypeVar

from topomap.probe import native
from topomap.probe.native import Samples

ResultT = TypeVar("ResultT")
Direction = Literal["send", "receive"]
DIRECTIONS: tuple[Direction, ...] = ("send", "receive")

TRANSFER_S = 0.03
OVERSHOOT = 1.25
"""A stream is sized to last this many times as long as it must."""

# A rendezvous or a slow start costs a round trip or two, which this many keep to a few percent.
_ROUND_TRIPS_PER_TRANSFER = 20
# Several times the burst that a traffic shaper lets through at once.
_LEAST_TRANSFER_BYTES = 256 << 10
_MAX_GROWTH = 8
# Two streams this close were not both slowed by chance.
_AGREEMENT = 0.97
_LATENCY_BATCH_S = 0.0005
_WARMING_TRIPS = 3


class Channel:
    """The near end of a `topomap_channel`. `sent_bytes` counts what `transfer` has sent."""

    def __init__(self, handle: c_void_p) -> None:
        self.handle = handle
        self.sent_bytes = 0
        self._batch = 0

    def round_trips(self, count: int) -> float:
        """Returns seconds, as does `transfer`."""
        return self._timed("round_trips", count)

    def transfer(self, direction: Direction, size_bytes: int) -> float:
        self.sent_bytes += size_bytes if direction == "send" else 0
        return self._timed(direction, size_bytes)

    def serve(self) -> float:
        """Until the near end dismisses it. Returns the share of that time in which it was not waiting for a CPU."""
        return _watched(lambda: native.call("serve", self.handle))[1]

    def dismiss(self) -> None:
        native.call("dismiss", self.handle)

    def latency_ns(self, count: int) -> Samples:
        """Half a round trip. Each sample is the mean of a batch."""
        if not self._batch:
            self._batch = max(1, int(_LATENCY_BATCH_S / min(self.round_trips(1) for _ in range(_WARMING_TRIPS))))
        batch = self._batch
        taken = [_watched(lambda: self.round_trips(batch)) for _ in range(count)]
        return Samples(tuple(seconds / batch / 2 * 1e9 for seconds, _ in taken), tuple(share for _, share in taken))

    def bandwidth(self, direction: Direction, latency_ns: float, most: int, least_s: float = TRANSFER_S) -> Samples:
        """One-way streams, until the best two agree or there are `most`.

        They grow until each is long enough, which also opens TCP's window. The first never counts: it has a traffic
        shaper's saved-up burst to spend.
        """
        round_trip_s = 2 * latency_ns / 1e9
        enough_s = transfer_seconds(latency_ns, least_s)
        size_bytes = _LEAST_TRANSFER_BYTES
        self.transfer(direction, size_bytes // 2)
        rates: list[float] = []
        shares: list[float] = []
        while len(rates) < most and not _settled(rates):
            seconds, share = _watched(lambda: self.transfer(direction, size_bytes))  # noqa: B023 (called at once)
            if seconds >= enough_s:
                rates.append(size_bytes / (seconds - round_trip_s))
                shares.append(share)
            else:
                size_bytes = int(size_bytes * min(_MAX_GROWTH, OVERSHOOT * enough_s / seconds))
        return Samples(tuple(rates), tuple(shares))

    def _timed(self, name: str, amount: int) -> float:
        seconds = c_double()
        native.call(name, self.handle, c_size_t(amount), byref(seconds))
        return seconds.value


def transfer_seconds(latency_ns: float, least_s: float = TRANSFER_S) -> float:
    """How long a stream must last on a path with this latency."""
    return max(least_s, _ROUND_TRIPS_PER_TRANSFER * 2 * latency_ns / 1e9)


@contextlib.contextmanager
def opened(transport: str, *arguments: object) -> Iterator[Channel]:
    """The arguments are those of topomap_probe_open_TRANSPORT, but for the last."""
    handle = c_void_p()
    native.call(f"open_{transport}", *arguments, byref(handle))
    try:
        yield Channel(handle)
    finally:
        native.close_channel(handle)


def _settled(rates: list[float]) -> bool:
    return len(rates) > 1 and sorted(rates)[-2] >= _AGREEMENT * max(rates)


def _watched(action: Callable[[], ResultT]) -> tuple[ResultT, float]:
    """Adds the share of the time in which this thread was not kept waiting for a CPU. It may sleep as it likes."""
    started_s, queued_s = time.monotonic(), _queued_s()
    result = action()
    return result, max(0.0, 1 - (_queued_s() - queued_s) / (time.monotonic() - started_s))


def _queued_s() -> float:
    try:
        return int(Path("/proc/thread-self/schedstat").read_bytes().split()[1]) / 1e9
    except OSError:  # a kernel without scheduler statistics
        return 0.0
