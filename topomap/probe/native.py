"""The timing loops of native/probe. Its header, probe.h, has the contracts."""

import contextlib
import ctypes
import functools
import itertools
from collections.abc import Iterator, Sequence
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_size_t, c_void_p
from dataclasses import dataclass

from topomap.system.native import native_library

_LIBRARY = "libtopomap-probe.so"
_NO_ANSWER = b"RDMA: the far end does not answer"  # TOPOMAP_NO_ANSWER


class Unmeasurable(Exception):
    """The system refused one measurement, or it would mean nothing. The probe says why and goes on with the rest."""


class Unreachable(Unmeasurable):
    """Both ends were ready, and nothing got from one to the other this way. Any other failure may be the probe's."""


class Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_size_t), ("cursor", c_size_t))

    def head(self, size_bytes: int) -> "Buffer":
        return Buffer(self.data, min(size_bytes, self.bytes))


@dataclass(frozen=True)
class Windows:
    """At most one sample is taken in each of `count` windows, after one more to warm up."""

    count: int
    seconds: float

    @property
    def total_s(self) -> float:
        return (self.count + 1) * self.seconds


@dataclass(frozen=True)
class Samples:
    values: tuple[float, ...]
    cpu_share: tuple[float, ...]

    @classmethod
    def joined(cls, parts: Sequence["Samples"]) -> "Samples":
        return cls(sum((part.values for part in parts), ()), sum((part.cpu_share for part in parts), ()))

    def nanoseconds_each(self) -> "Samples":
        """Turns rates into times."""
        return Samples(tuple(1e9 / rate for rate in self.values), self.cpu_share)


class _Sample(ctypes.Structure):
    _fields_ = (("per_second", c_double), ("cpu_share", c_double))


class _Windows(ctypes.Structure):
    _fields_ = (("seconds", c_double), ("count", c_int), ("samples", POINTER(_Sample)))


def call(name: str, *arguments: object) -> None:
    """Calls a function of probe.h that can fail. A plain integer is passed as a C int."""
    if reason := _text_function(name)(*arguments):
        raise (Unreachable if reason == _NO_ANSWER else Unmeasurable)(reason.decode(errors="replace"))


@functools.cache
def kernels(direction: str) -> tuple[str, ...]:
    """The "read" or "write" kernels that this CPU can run, beginning with the plain one of its widest vectors."""
    names = itertools.takewhile(bool, map(_text_function("kernel_name"), itertools.count()))
    return tuple(name.decode() for name in names if name.startswith(direction.encode()))


def stream(kernel: str, cpus: Sequence[int], buffer: Buffer, windows: Windows) -> Samples:
    return _sampled(windows, "stream", kernel.encode(), *_cpu_list(cpus), byref(buffer))


def pass_over(kernel: str, cpus: Sequence[int], buffer: Buffer) -> None:
    call("pass", kernel.encode(), *_cpu_list(cpus), byref(buffer))


def link(cpu: int, buffer: Buffer) -> None:
    call("link", cpu, byref(buffer))


def chase_ns(cpu: int, buffer: Buffer, windows: Windows) -> Samples:
    return _sampled(windows, "chase", cpu, byref(buffer)).nanoseconds_each()


@contextlib.contextmanager
def load(kernel: str, cpus: Sequence[int], buffer: Buffer) -> Iterator[None]:
    running = c_void_p()
    call("load_start", kernel.encode(), *_cpu_list(cpus), byref(buffer), byref(running))
    try:
        yield
    finally:
        call("load_stop", running)


def handoff_ns(cpu: int, other: int, windows: Windows) -> Samples:
    return _sampled(windows, "handoff", cpu, other).nanoseconds_each()


def copy(
    method: str, cpus: tuple[int, int], buffers: tuple[Buffer, Buffer], size_bytes: int, windows: Windows, *, cold: bool
) -> Samples:
    return _sampled(windows, "copy", method.encode(), *cpus, *map(byref, buffers), c_size_t(size_bytes), int(cold))


def copy_refusal(method: str) -> str | None:
    reason = _text_function("copy_permitted")(method.encode())
    return reason.decode(errors="replace") if reason else None


def close_channel(handle: c_void_p) -> None:
    close = native_library(_LIBRARY).topomap_probe_close
    close.restype = None
    close(handle)


def _text_function(name: str) -> "ctypes._NamedFuncPointer":
    function: ctypes._NamedFuncPointer = getattr(native_library(_LIBRARY), f"topomap_probe_{name}")
    function.restype = c_char_p
    return function


def _cpu_list(cpus: Sequence[int]) -> tuple[object, int]:
    return (c_int * len(cpus))(*cpus), len(cpus)


def _sampled(windows: Windows, name: str, *arguments: object) -> Samples:
    samples = (_Sample * windows.count)()
    call(name, *arguments, byref(_Windows(windows.seconds, windows.count, samples)))
    # One step that outlasted several windows fills them all alike, and is still only one sample.
    distinct = [sample for sample, _ in itertools.groupby((s.per_second, s.cpu_share) for s in samples)]
    return Samples(tuple(rate for rate, _ in distinct), tuple(share for _, share in distinct))
