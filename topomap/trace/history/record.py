"""`RunRecord`: what the history keeps of one run. Its field names are the stored format; see docs/formats.md."""

import math
import signal
import zlib
from dataclasses import dataclass, field
from typing import Annotated, Literal

import msgspec
import numpy as np

from topomap.base.values import Floats, Int64s
from topomap.system.hostlist import compress_hostlist
from topomap.trace.analysis.balance import balance_of
from topomap.trace.history.key import JobKey
from topomap.trace.traffic import Traffic

RUN_FORMAT, RUN_VERSION = "run", 1

Variant = Literal["plain", "renumbered", "tuned", "renumbered and tuned"]
Ending = Literal["finished", "stopped", "failed"]

Amount = Annotated[float, msgspec.Meta(ge=0, le=1e30)]
Date = Annotated[float, msgspec.Meta(ge=0, le=1e11, description="seconds since 1970, UTC")]

# How a shell reports Ctrl-C, a scheduler's warnings and limits, and `timeout`. SIGKILL may be for lack of memory.
_STOPS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGXCPU, signal.SIGUSR1, signal.SIGUSR2)
_STOPPED_STATUSES = {124, *(128 + number for number in _STOPS)}
_START_S = 300

# Unrelated patterns have a cosine of 0 with a deviation of 1/8 at this length, far from that of like ones.
_SKETCH_LENGTH = 64
_LIKE_COSINE = 0.9
_BYTES_PER_MESSAGE = 64
_HOST_LIST_CHARACTERS = 1000


@dataclass(frozen=True)
class Treatment:
    """What `auto` did to a run. `tuning` names each setting, and `reason` says why the ranks were not renumbered.

    `predicted_gain` is the share of the time of communication that the order should save. `planning_s` is how long the
    ranks waited for it. `objections` are the ranks' reasons against renumbering, from any kind of run.
    """

    renumbered: bool = False
    tuning: tuple[str, ...] = ()
    predicted_gain: float | None = None
    planning_s: Amount = 0.0
    reason: str = ""
    objections: tuple[str, ...] = ()

    @property
    def variant(self) -> Variant:
        if self.renumbered:
            return "renumbered and tuned" if self.tuning else "renumbered"
        return "tuned" if self.tuning else "plain"


@dataclass(frozen=True)
class TraceFacts:
    """What the policy needs of a trace, so that it need not be opened or kept.

    `wall_s` is the longest time from MPI_Init to MPI_Finalize, and `mpi_s` a rank's mean time in MPI. A collective call
    counts as one message of each member. `sketch` is a random projection of who sends how much to whom.
    """

    partial: bool
    has_all_ranks: bool
    hosts: int
    host_list: str
    wall_s: Amount | None
    mpi_s: Amount | None
    mpi_share: Amount | None
    bytes: Amount
    messages: Amount
    sketch: tuple[Annotated[int, msgspec.Meta(ge=-100, le=100)], ...]

    def has_pattern_of(self, other: "TraceFacts") -> bool:
        overlap = sum(a * b for a, b in zip(self.sketch, other.sketch, strict=False))
        lengths = math.hypot(*self.sketch) * math.hypot(*other.sketch)
        return overlap >= _LIKE_COSINE * lengths if lengths else self.sketch == other.sketch


@dataclass(frozen=True)
class Setback:
    """With this run, a variant proved slower than plain runs, by `ratio`, for the `count`-th time."""

    variant: Variant
    ratio: Amount
    count: int = 1


@dataclass(frozen=True)
class RunRecord:
    """`status` is None if `auto` was killed, and `interrupted` says that it got a signal. `trace` is None if the job
    recorded nothing."""

    id: str
    key: JobKey
    ranks: int
    started_s: Date
    ended_s: Date
    batch_job: str = ""
    status: int | None = 0
    interrupted: bool = False
    treatment: Treatment = field(default_factory=Treatment)
    trace: TraceFacts | None = None
    setbacks: tuple[Setback, ...] = ()

    @property
    def variant(self) -> Variant:
        return self.treatment.variant

    @property
    def is_whole(self) -> bool:
        """Whether every rank was seen to reach MPI_Finalize."""
        return self.trace is not None and not self.trace.partial

    @property
    def ending(self) -> Ending:
        """A run is "stopped" by its user or by a time limit. Some launchers end with 0 even then."""
        if self.status == 0 and (self.is_whole or not self.interrupted):
            return "finished"
        if self.status is None:
            return "finished" if self.is_whole else "stopped"
        return "stopped" if self.interrupted or self.status in _STOPPED_STATUSES else "failed"

    @property
    def has_crashed(self) -> bool:
        """Unlike a program that runs to its end and then reports something with its status."""
        return self.ending == "failed" and not self.is_whole

    @property
    def has_hung_at_start(self) -> bool:
        """It was stopped after minutes, and had not left MPI_Init. Outside a batch job it may have been in a queue."""
        had_hosts = bool(self.batch_job) or self.treatment.renumbered
        return not self.trace and self.ending == "stopped" and had_hosts and self.ended_s - self.started_s > _START_S

    @property
    def run_s(self) -> float | None:
        """The time that runs are compared by."""
        return self.trace.wall_s + self.treatment.planning_s if self.trace and self.trace.wall_s else None

    def began_after(self, other: "RunRecord") -> bool:
        """The tasks of a job array overlap, and one that ends later has not learned from the other."""
        return self.started_s >= other.ended_s and self.id != other.id


@dataclass(frozen=True)
class _Header:
    format: str
    version: int


@dataclass(frozen=True)
class _Stored(_Header):
    value: RunRecord


class NewerFormat(Exception):
    """A later release of topomap wrote this."""


def encode_record(run: RunRecord) -> bytes:
    return msgspec.json.encode(_Stored(RUN_FORMAT, RUN_VERSION, run)) + b"\n"


def decode_record(content: bytes) -> RunRecord:
    """Raises NewerFormat, or ValueError for damage."""
    try:
        header = msgspec.json.decode(content, type=_Header)
        if header.version > RUN_VERSION:
            raise NewerFormat
        return msgspec.json.decode(content, type=_Stored).value
    except (msgspec.MsgspecError, RecursionError) as error:
        raise ValueError(error) from error


def facts_of(traffic: Traffic) -> TraceFacts:
    pairs, balance = traffic.pairs, balance_of(traffic)
    hosts = traffic.binding.hosts if traffic.binding else ()
    members = np.array([len(traffic.groups[call.group].members) for call in traffic.collectives], float)
    calls = np.array([call.calls for call in traffic.collectives], float)
    call_bytes = np.array([call.bytes.mean() for call in traffic.collectives], float)
    messages = np.maximum(pairs.messages, 0).astype(float)
    # A collective weighs as much in the sketch as one pair for each of its members would.
    weights = (pairs.bytes + _BYTES_PER_MESSAGE * messages, (call_bytes + _BYTES_PER_MESSAGE * calls) * members**0.5)
    call_names = [
        zlib.crc32(f"{call.operation} {call.root} {traffic.groups[call.group].members[[0, -1]]}".encode()) | 1 << 62
        for call in traffic.collectives
    ]
    names = (pairs.src.astype(np.int64) << 31 | pairs.dst, np.array(call_names, np.int64))
    return TraceFacts(
        partial=traffic.partial,
        has_all_ranks=traffic.binding is not None or not traffic.partial,
        hosts=len(hosts),
        host_list=compress_hostlist(hosts)[:_HOST_LIST_CHARACTERS],
        wall_s=balance.wall_s if balance else None,
        mpi_s=balance.mpi_share * balance.wall_s if balance else None,
        mpi_share=balance.mpi_share if balance else None,
        bytes=float(pairs.bytes.sum(dtype=float) + call_bytes @ members),
        messages=float(messages.sum() + calls @ members),
        sketch=_sketch(np.concatenate(names), np.concatenate(weights)),
    )


def _sketch(names: Int64s, weights: Floats) -> tuple[int, ...]:
    """Each bit of a name's hash (splitmix64) gives its weight a sign in one sum. Angles between patterns survive."""
    bits = names.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    signs_of_byte = (np.arange(256)[:, None] >> np.arange(8) & 1) * 2 - 1
    octets = bits.astype("<u8").view(np.uint8).reshape(-1, _SKETCH_LENGTH // 8)
    sums = np.concatenate([np.bincount(column, weights, 256) @ signs_of_byte for column in octets.T])
    return tuple(np.rint(100 * sums / (np.abs(sums).max() or 1)).astype(int).tolist())
