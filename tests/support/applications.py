"""Runs other people's programs plain and renumbered, and shows from outside which process was which rank."""

from collections.abc import Sequence
from pathlib import Path

from support.beds import Bed
from support.commands import run
from support.mpis import Mpi
from support.renumbering import rotated, run_renumbered
from topomap.launch.tracing import Recording

_OWN_OUTPUT = ("sh", "-c", 'exec "$@" >"output.${OMPI_COMM_WORLD_RANK:-$PMI_RANK}"', "sh")
_ONE_THREAD = {"OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}


def run_plain(
    mpi: Mpi, ranks: int, program: Sequence[object], folder: Path, *, bed: Bed | None = None, env=None, **options
) -> list[str]:
    """Runs in `folder` without topomap. Returns each process's output, in the launcher's order.

    On a `bed`, two hosts take half the ranks each. Other options are those of `commands.run`.
    """
    variables = (bed.env(mpi) if bed else mpi.env) | _ONE_THREAD | (env or {})
    (bed.run if bed else run)(_line(mpi, ranks, program, bed), env=variables, cwd=folder, **options)
    return _outputs(folder, ranks)


def run_rotated(
    mpi: Mpi, ranks: int, program: Sequence[object], folder: Path, *, bed: Bed | None = None, env=None, **options
) -> list[str]:
    """The same, but the launcher's last process is rank 0. The job is traced too, as it is under `auto`.

    Asserts that no rank objects, even late, since `auto` would then never renumber the program again.
    """
    line = _line(mpi, ranks, program, bed)
    recording = Recording(folder / "trace")
    options |= {"env": _ONE_THREAD | (env or {}), "variables": recording.variables, "cwd": folder}
    job = run_renumbered(line, rotated, folder, bed=bed, mpi=mpi, **options)
    assert not job.outcome.objections
    assert recording.finish(line, 0).ranks == ranks
    return _outputs(folder, ranks)


def _line(mpi: Mpi, ranks: int, program: Sequence[object], bed: Bed | None) -> list[str]:
    hosts = ["-host", f"n0:{ranks // 2},n1:{ranks - ranks // 2}", "--bind-to", "none"] if bed else []
    return [*mpi.command(ranks), *hosts, *_OWN_OUTPUT, *map(str, program)]


def _outputs(folder: Path, ranks: int) -> list[str]:
    return [(folder / f"output.{rank}").read_text() for rank in range(ranks)]
