"""Jobs of roster.c, for the tests of the roll call: where their ranks run, and what they must print."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pytest

from support.commands import ROOT
from support.mpis import MPI_NAMES, Mpi
from support.renumbering import Renumbered

PROGRAMS = ROOT / "tests/programs/renumbering"


def quick_on(*names: str) -> list[object]:
    """Every MPI, of which the others are slow."""
    return [pytest.param(name, marks=[] if name in names else [pytest.mark.slow]) for name in MPI_NAMES]


def roster(mpi: Mpi) -> Path:
    return mpi.compile(PROGRAMS / "roster.c")


def on_two_hosts(mpi: Mpi) -> list[str]:
    """Ranks 0 and 1 run on n0, and 2 and 3 on n1."""
    if mpi.name.startswith("openmpi"):
        return [*mpi.command(4), "--host", "n0:2,n1:2", "--map-by", "ppr:2:node", "--bind-to", "none"]
    return [*mpi.command(4), "-hosts", "n0,n1", "-ppn", "2"]


def srun(mpi: Mpi, *options: str) -> list[str]:
    return ["srun", f"--mpi={'pmix' if mpi.name.startswith('openmpi') else 'pmi2'}", "--overcommit", *options]


def where(ranks: str, action: str) -> list[str]:
    """Goes before the program, and runs a shell command on the ranks that match a pattern such as "0|1"."""
    return ["sh", "-c", f'case ${{PMI_RANK:-$PMIX_RANK}} in {ranks}) {action};; esac; exec "$@"', "-"]


def fault(mpi: Mpi, ranks: str, name: str, /, **settings: object) -> list[str]:
    """Likewise for one of faults.c."""
    library = mpi.compile(PROGRAMS / "faults.c", "-shared", "-fPIC", "-Wl,--as-needed")
    others = " ".join(f"FAULT_{setting.upper()}={value}" for setting, value in settings.items())
    return where(ranks, f'export LD_PRELOAD="$LD_PRELOAD:{library}" FAULT={name} {others}')


def clocks(job: Renumbered) -> np.ndarray:
    """With the fault "none": a row for each rank, of when it began and ended the roll call and its CPU time, in s."""
    return np.array(re.findall(r"clocks: (\S+) (\S+) (\S+)", job.result.stderr), float)


def printed_order(output: str, label: str = "job") -> list[int]:
    """The program's rank for each process. Asserts that each got its message from the rank before it."""
    lines = sorted(line for line in output.splitlines() if line.startswith(f"{label}: "))
    found = dict(sorted((int(words[2]), int(words[5])) for words in map(str.split, lines)))
    order, size = list(found.values()), len(lines)
    assert sorted(order) == list(found) == list(range(size)), output
    assert lines == sorted(
        f"{label}: process {process} is rank {rank} of {size} after process {order.index((rank - 1) % size)}"
        for process, rank in enumerate(order)
    )
    return order


def assert_renumbered(job: Renumbered, order: Sequence[int]) -> None:
    (world,) = job.outcome.worlds
    assert (world.why_not, world.planner_answered) == ("", True)
    assert printed_order(job.stdout) == world.order.tolist() == list(order)
    assert "topomap" not in job.result.stderr


def assert_stayed(job: Renumbered, ranks: int, reason: str) -> None:
    assert printed_order(job.stdout) == list(range(ranks))
    assert len(job.outcome.worlds) <= 1
    assert job.outcome.of(ranks).order is None
    assert reason in job.outcome.of(ranks).why_not
    assert "topomap" not in job.result.stderr
