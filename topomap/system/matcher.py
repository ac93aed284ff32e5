"""Calls into libtopomap_match, whose interface is native/match/match.h and network/network.h."""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from topomap.base.errors import TopomapError
from topomap.system.background import in_background
from topomap.system.native import native_library

_POLL_S = 0.05
_MAX_THREADS = 1024
_INVALID, _INFEASIBLE, _NO_MEMORY = 1, 2, 4

StructT = TypeVar("StructT", bound="Struct")


class Struct(ctypes.Structure):
    @classmethod
    def of(cls: type[StructT], **fields: object) -> StructT:
        """Arrays must be contiguous and of the field's C type. Whatever the structure points to lives as long as it."""
        pointers = {field[0] for field in cls._fields_ if field[1] is ctypes.c_void_p}
        struct = cls(**{name: _address(value) if name in pointers else value for name, value in fields.items()})
        struct.borrowed = fields
        return struct


def _address(value: Any) -> ctypes.c_void_p:
    """Of a structure, a C array, a NumPy array or None."""
    if isinstance(value, ctypes.Structure | ctypes.Array):
        return ctypes.c_void_p(ctypes.addressof(value))
    return ctypes.c_void_p(None if value is None else value.ctypes.data)


def struct_array(kind: type[Struct], structs: Sequence[Struct]) -> "ctypes.Array[Struct]":
    """A C array of copies, which keeps what the originals point to alive."""
    row = (kind * len(structs))(*structs)
    vars(row)["originals"] = structs
    return row


def fields_of(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


INT32, INT64, DOUBLE, POINTER = ctypes.c_int32, ctypes.c_int64, ctypes.c_double, ctypes.c_void_p


class _Monitor(Struct):
    _fields_ = fields_of(INT32, "stop done_ppm")


class _Options(Struct):
    _fields_ = (
        *fields_of(INT32, "effort threads"),
        ("seed", ctypes.c_uint64),
        ("time_limit_s", DOUBLE),
        ("monitor", POINTER),
    )


def call(function: str, *arguments: object) -> None:
    """Calls topomap_`function` with the addresses of arrays and structures, and raises if it fails."""
    _check(_start(function, arguments).result())


def search_options(effort: int, threads: int, seed: int = 0, time_limit_s: float | None = None) -> Struct:
    """The options of one search. `effort` counts from 0, the fastest."""
    return _Options.of(
        effort=effort,
        threads=min(threads, _MAX_THREADS),
        seed=seed % 2**64,
        time_limit_s=time_limit_s or 0,
        monitor=_Monitor(),
    )


def search(
    function: str,
    inputs: Sequence[object],
    options: Struct,
    outputs: Sequence[object],
    progress: Callable[[float], None],
) -> None:
    """Like `call`, for a function that Ctrl-C can stop. `progress` is told the fraction that is done."""
    monitor = options.borrowed["monitor"]
    try:
        running = _start(function, (*inputs, options, *outputs))
        while wait([running], _POLL_S).not_done:
            progress(min(monitor.done_ppm / 1e6, 1.0))
    finally:
        monitor.stop = 1
    _check(running.result())
    progress(1.0)


def _start(function: str, arguments: Sequence[object]) -> Future[int]:
    native = native_library("libtopomap_match.so")[f"topomap_{function}"]
    return in_background(lambda: native(*map(_address, arguments)))


def _check(status: int) -> None:
    if status == _INVALID:
        raise TopomapError(
            "the traffic or the machine's costs cannot be used",
            hint="ranks must lie below the rank count, and weights and costs must be finite and not negative",
        )
    if status == _INFEASIBLE:
        raise TopomapError(
            "some part of the machine would have to take more ranks than it has slots",
            hint="give more slots, or pin fewer ranks there",
        )
    if status == _NO_MEMORY:
        raise TopomapError("the matcher ran out of memory", hint="use fewer jobs, or a machine with more memory")
    if status:
        raise RuntimeError(f"the matcher failed with status {status}")
