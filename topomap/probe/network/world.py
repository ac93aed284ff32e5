"""The ranks of a network probe, one per host, and how they agree."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_double, c_int
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from topomap.base.errors import TopomapError
from topomap.probe import native
from topomap.probe.native import Buffer, Unmeasurable

ValueT = TypeVar("ValueT")


class Dismissed(Exception):
    """The root has met an error, and reports it for all."""


@dataclass(frozen=True)
class World:
    """Every rank must make the same calls in the same order, but for those that name a peer."""

    rank: int
    size: int

    @classmethod
    def start(cls, library: Path) -> "World":
        rank, size = c_int(), c_int()
        try:
            native.call("mpi_start", bytes(library), byref(rank), byref(size))
        except Unmeasurable as reason:
            raise TopomapError(
                f"cannot start MPI: {reason}", hint="name the launcher's own library with --mpi", path=library
            ) from reason
        return cls(rank.value, size.value)

    @property
    def root(self) -> bool:
        return self.rank == 0

    def finish(self) -> None:
        native.call("mpi_finish")

    def largest(self, value: int = 0) -> int:
        """A barrier, too."""
        shared = c_int(value)
        native.call("mpi_max", byref(shared))
        return shared.value

    def gather(self, value: ValueT, kind: type[ValueT]) -> list[ValueT]:
        """Every rank's value on the root, and an empty list elsewhere."""
        own = msgspec.json.encode(value)
        each = self.largest(len(own))
        everyones = ctypes.create_string_buffer(each * self.size * self.root)
        native.call("mpi_gather", own.ljust(each), everyones, each)
        text = everyones.raw
        return [msgspec.json.decode(text[start : start + each], type=kind) for start in range(0, len(text), each)]

    def decide(self, decision: Callable[[], ValueT], kind: type[ValueT]) -> ValueT:
        """Only the root calls `decision`, and every rank gets its result.

        If it raises TopomapError, all ranks leave MPI in good order, and the others raise `Dismissed`.
        """
        try:
            encoded = msgspec.json.encode(decision()) if self.root else b""
        except TopomapError:
            self.largest(0)
            self.finish()
            raise
        length = self.largest(len(encoded))
        if not length:
            self.finish()
            raise Dismissed
        text = ctypes.create_string_buffer(encoded, length)
        native.call("mpi_broadcast", text, len(text))
        return msgspec.json.decode(text.raw, type=kind)

    def swap(self, peer: int, own: bytes) -> tuple[bytes, float]:
        """The peer's bytes, which are as many, and the seconds that this took."""
        theirs, seconds = ctypes.create_string_buffer(len(own)), c_double()
        native.call("mpi_swap", peer, own, theirs, len(own), byref(seconds))
        return theirs.raw, seconds.value

    def together(self, peer: int, action: Callable[[], ValueT]) -> ValueT:
        """Both ends do their `action`. If either raises Unmeasurable, both do, so that neither waits for ever."""
        try:
            result = action()
        except Unmeasurable:
            self.swap(peer, b"\0")
            raise
        if self.swap(peer, b"\1")[0] != b"\1":
            raise Unmeasurable("")
        return result

    def overlapped_s(self, peer: int, buffer: Buffer, compute_s: float) -> float:
        seconds = c_double()
        native.call("mpi_overlap", peer, byref(buffer), c_double(compute_s), byref(seconds))
        return seconds.value
