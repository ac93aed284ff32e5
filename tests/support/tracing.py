"""Traces test programs, and states traffic as {(src, dst): (bytes, messages)}."""

import contextlib
import os
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from support import commands
from support.mpis import Mpi
from topomap.trace import collectives
from topomap.trace.readers.formats import read_traffic
from topomap.trace.tables import Pairs
from topomap.trace.traffic import Traffic

PROGRAMS = commands.ROOT / "tests/programs"

ABI_COMPILERS = {"mpich5": ["mpicc_abi"], "intelmpi": ["mpicc", "-mpi-abi"]}
"""These build for the standard ABI of MPI 5."""

Matrix = dict[tuple[int, int], tuple[int, int]]


def known_traffic(mpi: Mpi) -> Path:
    return mpi.compile(PROGRAMS / "known_traffic.c", "-pthread")


def trace(
    mpi: Mpi, folder: Path, *program: object, ranks: int = 4, flags: Iterable[str] = (), env=None, **options
) -> tuple[Traffic, commands.Result]:
    """Runs `topomap trace` in `folder`, into its subfolder "trace". The options are those of `commands.run`."""
    line = ["trace", *flags, "-o", "trace", "--", *mpi.command(ranks), *program]
    result = commands.topomap(*line, env=mpi.env | (env or {}), cwd=folder, **{"timeout_s": 60, **options})
    return read_traffic(folder / "trace"), result


@contextlib.contextmanager
def started(line: Iterable[object], env: dict[str, str], cwd: Path) -> Iterator[subprocess.Popen[str]]:
    """Runs a job of known_traffic.c that ends with the case "hang", and yields once all its ranks wait there."""
    argv = [str(word) for word in line]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(argv, env=os.environ | env, cwd=cwd, **options) as process:
        try:
            waiting = (output for output in process.stdout if output.startswith("waiting"))
            assert all(next(waiting, None) for _ in range(4)), "the job ended early"
            yield process
        finally:
            process.terminate()


def summed(rows: Iterable[tuple[int, int, int, int]]) -> Matrix:
    """From rows of source, destination, bytes and messages."""
    totals: Matrix = {}
    for src, dst, volume, messages in rows:
        before = totals.get((src, dst), (0, 0))
        totals[src, dst] = (before[0] + volume, before[1] + messages)
    return totals


def matrix(pairs: Pairs) -> Matrix:
    return summed(zip(*(c.tolist() for c in (pairs.src, pairs.dst, pairs.bytes, pairs.messages)), strict=True))


def expanded(traffic: Traffic, model: str = "direct") -> Matrix:
    return matrix(collectives.expand_collectives(traffic, model, onto=traffic.pairs)[0])


def ring(volume: int, messages: int, step: int = 1, ranks: int = 4) -> Matrix:
    return {(rank, (rank + step) % ranks): (volume, messages) for rank in range(ranks)}


KNOWN_RING = {(rank, (rank + 1) % 4): (10_000 * (rank + 1), 10) for rank in range(4)}
"""The case "ring" of known_traffic.c."""
