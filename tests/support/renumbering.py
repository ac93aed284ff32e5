"""Runs any launch line with its ranks renumbered into a fixed order.

    job = run_renumbered([*mpi.command(4), program], [2, 0, 3, 1], tmp_path, env=mpi.env)
    job = run_renumbered(["srun", "-n8", program], rotated, tmp_path, bed=slurm_bed, mpi=mpi)

An order gives the program's rank for each of the launcher's. It is a list, or a function of the number of ranks.
"""

import contextlib
import os
import random
import secrets
import struct
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np

from support.beds import Bed
from support.commands import Result, run
from support.mpis import Mpi
from topomap.launch.renumbering.folder import REQUESTS, WORLDS, Deadlines, RollCall
from topomap.launch.renumbering.outcome import LineOutcome, read_outcome
from topomap.launch.renumbering.roll import Roll
from topomap.launch.renumbering.serving import Decide, serve
from topomap.system.preload import preloaded
from topomap.system.process import Command

PATIENT = Deadlines(presence_s=30, silence_s=30, answer_s=60)
"""For tests that expect no deadline to pass, on a busy machine."""

Order = Sequence[int] | Callable[[int], Sequence[int]]


def rotated(ranks: int) -> list[int]:
    """Rank 0 moves too, which `auto` never lets it."""
    return [(rank + 1) % ranks for rank in range(ranks)]


def shuffled(ranks: int) -> list[int]:
    """Rank 0 stays, and every other moves if there are at least two."""
    cycle = random.Random(ranks).sample(range(1, ranks), ranks - 1)
    following = dict(zip(cycle, cycle[1:] + cycle[:1], strict=True))
    return [0, *(following[rank] for rank in range(1, ranks))]


def fixed(order: Order) -> Decide:
    return lambda roll: np.array(order(len(roll.ranks)) if callable(order) else order, np.int32)


@dataclass(frozen=True)
class Renumbered:
    result: Result
    outcome: LineOutcome

    @property
    def stdout(self) -> str:
        return self.result.stdout


@contextlib.contextmanager
def serving(folder: Path, decide: Decide) -> Iterator[None]:
    """A planner in a thread of the test."""
    stop = threading.Event()
    planner = threading.Thread(target=serve, args=(folder, decide, stop), daemon=True)
    planner.start()
    try:
        yield
    finally:
        stop.set()
        planner.join(10)


def new_roll_call(folder: Path, **options) -> RollCall:
    return RollCall(folder / f"roll-{secrets.token_hex(4)}", **{"deadlines": PATIENT, **options})


def run_with(
    call: RollCall,
    line: Sequence[object],
    *,
    variables: Mapping[str, object] | None = None,
    bed: Bed | None = None,
    mpi: Mpi | None = None,
    env: Mapping[str, object] | None = None,
    **options,
) -> Renumbered:
    """Runs the line with the interposer, and starts no planner.

    The ranks get `variables`, and the launcher `env` and those of `mpi`. Other options are those of `commands.run`.
    """
    own = bed.env(mpi) if bed else mpi.env if mpi else {}
    own |= {name: str(value) for name, value in (env or {}).items()}
    passed = call.variables | {name: str(value) for name, value in (variables or {}).items()}
    with mock.patch.dict(os.environ, own):  # the launcher is recognised by what PATH leads to
        command = preloaded(Command(tuple(map(str, line))), passed)
    result = (bed.run if bed else run)(command.argv, env=own | dict(command.variables), **options)
    return Renumbered(result, read_outcome(call.folder))


def run_renumbered(line: Sequence[object], order: Order, folder: Path, *, check: bool = True, **options) -> Renumbered:
    """With `check`, asserts that every world of the line was renumbered. The options are those of `run_with`."""
    call = new_roll_call(folder)
    with serving(call.folder, fixed(order)):
        job = run_with(call, line, **options)
    if check:
        reasons = [world.why_not for world in job.outcome.worlds if world.order is None]
        assert job.outcome.worlds, f"no rank answered the roll call\n{job.result.stderr}"
        assert not reasons, f"not renumbered: {reasons}"
    return job


def submit(folder: Path, roll: Roll) -> Path:
    """Asks the planner as rank 0 would, for a world that does not exist. Returns the world's directory.

    Its file `progress` gets an "A" once `answer` is written.
    """
    speakers: dict[int, int] = {}
    records = []
    for rank, (own, host) in enumerate(zip(roll.ranks, roll.host_of.tolist(), strict=True)):
        speaker = speakers.setdefault(host, rank)
        name, description = (b"host%d" % host, roll.hosts[host]) if speaker == rank else (b"", b"")
        records += [struct.pack("<5I", speaker, 0, len(own), len(name), len(description)), own, name, description]
    world = folder / WORLDS / f"{len(roll.ranks)}-{secrets.token_hex(8)}-{secrets.token_hex(8)}"
    world.mkdir()
    (world / "request").write_bytes(b"".join(records))
    (world / "progress").touch()
    (folder / REQUESTS / world.name).touch()
    return world
