"""Every command and function that writes, for tests/base/test_nothing_is_lost.py. Each writes to `out`, right here.

Each has two editions with different results, so that what is found afterwards can be told to be the earlier or the new.
"""

import importlib
import os
import shlex
import shutil
import socket
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import topomap
from support import commands
from support.killing import run_topomap
from support.tracing import matrix
from topomap.machine.probe_folder import read_probes

OUT = Path("out")
FROZEN = commands.ROOT / "tests/frozen"
PLAN_FILES = ("plan.npz", "launch.json", "launch.sh", "ranks.bin", "rankfile", "hostfile", "machinefile")
TRACE_FILES = ("traffic.npz", "nodes")
HOST_FILES = (f"{socket.gethostname()}.probe", f"{socket.gethostname()}.xml")

RING = topomap.Traffic.from_pairs([0, 1, 2, 3], [1, 2, 3, 0], [900, 5, 900, 5])
CROSS = topomap.Traffic.from_pairs([0, 1], [2, 3], [70, 70])
MACHINE = {"node": "core:2 pu:1", "hosts": "a,b"}


@dataclass(frozen=True)
class Inputs:
    """Files outside the folder under test. `kill` is what `support.killing` takes, for writers in other processes."""

    folder: Path
    program: Path
    kill: tuple[int, Path]


@dataclass(frozen=True)
class Writer:
    """`names` are those that it uses inside `out`, if that is a folder, and people may edit those in `editable`.

    `result` is what a user would get from `out`. If `needs_force` is false, the earlier edition may go without it.
    """

    write: Callable[[Inputs, bool], object]
    earlier: tuple[Callable[[Inputs], object], ...]
    result: Callable[[], object]
    names: tuple[str, ...] = ()
    editable: tuple[str, ...] = ()
    needs_force: bool = True
    faults: int = 5
    scenes: int = 4


def prepare_inputs(folder):
    """Also imports what the writers need, so that each forked process starts at once."""
    for name in ("place", "export", "run", "trace", "probe", "report", "advise", "extrapolate"):
        importlib.import_module(f"topomap.cli.{name}")
    RING.save(folder / "ring.npz")
    CROSS.save(folder / "cross.npz")
    topomap.Traffic.from_pairs(range(6), [1, 2, 3, 4, 5, 0], [900] * 6).save(folder / "even.npz")
    topomap.write_plan(_plan(RING), folder / "plan", launcher="slurm")
    topomap.write_report(CROSS, folder / "report.html")


def _plan(traffic):
    return topomap.make_plan(traffic, topomap.read_cluster(**MACHINE))


def _forced(force):
    return ["--force"] * force


def _place(inputs, force):
    """The input lies in the output's folder, if the scene has put it there."""
    traffic = OUT / "input.npz" if (OUT / "input.npz").exists() else inputs.folder / "ring.npz"
    machine = [f"--{name}={value}" for name, value in MACHINE.items()]
    run_topomap("place", traffic, *machine, "--launcher", "mpich", "-o", OUT, *_forced(force))


def _export(inputs, force):
    run_topomap("export", inputs.folder / "plan", "--launcher", "intelmpi", "-o", OUT, *_forced(force))


def _run(inputs, force, *options):
    run_topomap("run", "--ranks", 1, "--node", "local", *options, *_forced(force), "--", inputs.program, 3)


def _run_traced(inputs, force):
    shutil.rmtree(inputs.folder / "run", ignore_errors=True)
    _run(inputs, force, "-o", inputs.folder / "run", "--trace", OUT)


def _earlier_plan(_):
    topomap.write_plan(_plan(CROSS), OUT, launcher="openmpi4")


def _plan_of_the_first_release(_):
    shutil.copytree(FROZEN / "plan-1", OUT)


def _plan_files():
    """A file that only one edition has must go with it, unless it is the user's."""
    files = {name: (OUT / name).read_bytes() for name in PLAN_FILES if (OUT / name).is_file()}
    return {name: content for name, content in files.items() if not content.startswith(b"mine")} or None


def _trace(inputs, force):
    run_topomap("trace", "-o", OUT, *_forced(force), "--", "mpiexec", "-n", 2, inputs.program, 3)


def _unmerged_trace(_):
    shutil.copytree(FROZEN / "trace-1", OUT)


def _merged_trace(inputs):
    _unmerged_trace(inputs)
    run_topomap("trace", "--merge", OUT)


def _loaded(describe):
    def result():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return describe()
        except topomap.TopomapError:
            return None

    return result


@_loaded
def _traffic():
    traffic = topomap.load(OUT)
    return traffic.ranks, matrix(traffic.pairs)


def _probe(kinds, force=False):
    run_topomap("probe", *kinds, "--quick", "-o", OUT, *_forced(force))


def _probe_network(inputs, hosts, force=False):
    """Each rank has a host name of its own on this machine, and only the root may be killed."""
    ranks = []
    for host in hosts:
        module = ["support.killing", *inputs.kill] if host == hosts[0] else ["topomap"]
        line = [sys.executable, "-m", *module, "probe", "network", "--quick", "--rail=mpi", "-o", OUT, *_forced(force)]
        ranks += [":", "-n", "1", "unshare", "--uts", "sh", "-c", f"hostname {host}; exec {shlex.join(map(str, line))}"]
    os.execvp("mpiexec", ["mpiexec", *ranks[1:]])


def _network_of_the_first_release(_):
    OUT.mkdir()
    (OUT / ".topomap").write_text("probe\n")
    shutil.copy(FROZEN / "network-v1.fabric", OUT / "network.fabric")


def _advise(inputs, mpi, force=False):
    folder = inputs.folder
    run_topomap("advise", folder / "ring.npz", "--plan", folder / "plan", "--mpi", mpi, "-o", OUT, *_forced(force))


def _content():
    return OUT.read_bytes() if OUT.is_file() else None


def _page():
    """Its pictures have random names."""
    page = _content() or b""
    return (b"900 B" in page, page.count(b"<img"), b"</html>" in page) if page else None


def _earlier_report(inputs):
    shutil.copy(inputs.folder / "report.html", OUT)


_PLAN = {
    "earlier": (_earlier_plan, _plan_of_the_first_release),
    "result": _plan_files,
    "names": PLAN_FILES,
    "editable": ("launch.sh", "rankfile"),
}
_TRACE = {"earlier": (_unmerged_trace, _merged_trace), "result": _traffic, "names": TRACE_FILES}
_REPORT = {"earlier": (_earlier_report,), "result": _page, "editable": ("",), "needs_force": False, "faults": 2}

WRITERS = {
    "place": Writer(_place, **_PLAN, faults=8, scenes=6),
    "export": Writer(_export, **_PLAN),
    "write_plan": Writer(lambda _, force: topomap.write_plan(_plan(RING), OUT, launcher="slurm", force=force), **_PLAN),
    "run -o": Writer(lambda inputs, force: _run(inputs, force, "-o", OUT), **_PLAN, faults=2, scenes=2),
    "run --trace": Writer(_run_traced, **_TRACE, faults=2, scenes=2),
    "trace": Writer(_trace, **_TRACE, faults=3, scenes=3),
    "trace --print-env": Writer(
        lambda _, force: run_topomap("trace", "--print-env", "-o", OUT, *_forced(force)), **_TRACE, faults=8
    ),
    "trace --merge": Writer(lambda *_: run_topomap("trace", "--merge", OUT), **_TRACE, faults=8),
    "probe": Writer(
        lambda _, force: _probe(["cores"], force),
        earlier=(lambda _: _probe(["io"]),),
        result=_loaded(lambda: sorted(part for probe in read_probes(OUT).nodes for part in probe.parts)),
        names=HOST_FILES,
        editable=HOST_FILES[1:],
        needs_force=False,
        faults=3,
    ),
    "probe network": Writer(
        lambda inputs, force: _probe_network(inputs, ["x", "y"], force),
        earlier=(_network_of_the_first_release,),
        result=_loaded(lambda: read_probes(OUT).network.fabric.hosts),
        names=("network.fabric",),
        faults=1,
        scenes=1,
    ),
    "report": Writer(
        lambda inputs, force: run_topomap("report", inputs.folder / "ring.npz", "-o", OUT, *_forced(force)),
        **_REPORT,
        scenes=2,
    ),
    "write_report": Writer(lambda *_: topomap.write_report(RING, OUT), **_REPORT, scenes=2),
    "advise -o": Writer(
        lambda inputs, force: _advise(inputs, "mpich", force),
        earlier=(lambda inputs: _advise(inputs, "openmpi4"),),
        result=_content,
        editable=("",),
    ),
    "extrapolate": Writer(
        lambda inputs, force: run_topomap(
            "extrapolate", inputs.folder / "even.npz", "--ranks", 9, "-o", OUT, *_forced(force)
        ),
        earlier=(lambda _: CROSS.save(OUT),),
        result=_content,
        faults=3,
        scenes=2,
    ),
    "Traffic.save": Writer(lambda *_: RING.save(OUT), (lambda _: CROSS.save(OUT),), _content, needs_force=False),
    "Cluster.save": Writer(
        lambda *_: topomap.read_cluster(**MACHINE).save(OUT),
        earlier=(lambda _: shutil.copy(FROZEN / "cluster-1.npz", OUT),),
        result=_content,
        needs_force=False,
    ),
}
