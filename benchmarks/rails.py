"""What rails and each kind of advice gain on real Open MPI, beside its defaults. Needs root, for the namespace cluster.

    python benchmarks/rails.py [rails] [progress] [tcp] [idle_gaps] [copy] [--mpi openmpi4|openmpi5]

Every plan and setting comes from topomap's own probe, trace, place and advise. A time is the program's own, and the
median of three runs.
"""

import argparse
import json
import signal
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import links
from support.beds import Bed, cluster
from support.commands import topomap
from support.mpis import Mpi, get_mpi

REPEATS = 3
KIB, MIB = 1 << 10, 1 << 20


class Trial:
    """One program on one bed. `hosts` has the host of each of its two ranks."""

    def __init__(self, bed: Bed, mpi: Mpi, folder: Path, *arguments: object, hosts: str = "n0,n1") -> None:
        self.bed, self.mpi, self.hosts = bed, mpi, hosts
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        self.program = [links.stream_program(mpi), *arguments]

    def plan(self, *options: object, env: dict[str, str] | None = None) -> None:
        line = ["mpiexec", "--host", self.hosts, "-n", "2", *self.program]
        self.bed.topomap("trace", "--tcp", "-o", "trace", "--", *line, mpi=self.mpi, cwd=self.folder)
        hosts = ",".join(dict.fromkeys(self.hosts.split(",")))
        place = ["place", "trace", "--node", "local", "--hosts", hosts, "-o", "plan", *options]
        self.bed.topomap(*place, mpi=self.mpi, env=env, cwd=self.folder)

    def advice(self, kind: str) -> dict:
        advisory = json.loads(topomap("advise", "trace", "--plan", "plan", "--json", cwd=self.folder).stdout)
        return advisory["advice"][kind]

    def seconds(self, line: list[object], env: dict[str, str] | None = None) -> float:
        runs = (self.bed.run([*line, *self.program], mpi=self.mpi, env=env, cwd=self.folder) for _ in range(REPEATS))
        return statistics.median(map(links.seconds_of, runs))

    def planned_seconds(self, settings: dict[str, str] | None = None) -> float:
        """Open MPI passes its own variables on to every rank."""
        return self.seconds(["plan/launch.sh"], settings)


def report(case: str, before_s: float, after_s: float, remark: str = "") -> None:
    print(f"| {case} | {before_s:.3f} | {after_s:.3f} | {before_s / after_s:.2f} | {remark} |", flush=True)


def rails(mpi: Mpi, folder: Path) -> None:
    with links.two_rails() as bed:
        fabric = links.probe_network(bed, mpi, folder / "rails")
        for title, arguments in (("8 × 4 MiB", (4 * MIB, 8)), ("1,000 × 16 KiB", (16 * KIB, 1000))):
            trial = Trial(bed, mpi, folder, *arguments)
            trial.plan("--fabric", fabric, env=links.ANY_RAIL)
            default_s = trial.seconds(links.plain_line(), links.ANY_RAIL)
            before = links.rail_bytes(bed)
            planned_s = trial.planned_seconds(links.ANY_RAIL)
            fast, slow = (now - then for now, then in zip(links.rail_bytes(bed), before, strict=True))
            report(f"Rails, {title}", default_s, planned_s, f"{fast / (fast + slow):.1%} on the fast rail")


def progress(mpi: Mpi, folder: Path) -> None:
    with cluster(HOSTS=2, NIC_RATE="300mbit") as bed:
        trial = Trial(bed, mpi, folder, 8 * MIB, 3, "overlap", 250)
        trial.plan("--fabric", links.probe_network(bed, mpi, folder / "progress"))
        settings = trial.advice("progress-thread")["settings"]
        report("Progress thread, 3 × 8 MiB behind 250 ms", trial.planned_seconds(), trial.planned_seconds(settings))


def tcp(mpi: Mpi, folder: Path) -> None:
    with links.long_link() as bed:
        links.limit_buffers(bed, 64 * KIB)
        trial = Trial(bed, mpi, folder, 4 * MIB, 1)
        trial.plan()
        advice, before_s = trial.advice("tcp-buffers"), trial.planned_seconds()
        without_root_s = trial.planned_seconds(advice["settings"])
        links.as_root(bed, advice["system"])
        for title, after_s in (("settings", without_root_s), ("sysctl", trial.planned_seconds())):
            rates = " to ".join(f"{4 * MIB * 8 / 1e6 / seconds:.0f}" for seconds in (before_s, after_s))
            report(f"TCP buffers by {title}, 4 MiB", before_s, after_s, f"{rates} Mbit/s")


def idle_gaps(mpi: Mpi, folder: Path) -> None:
    with links.long_link() as bed:
        trial = Trial(bed, mpi, folder, 100_000, 20, "reply")
        trial.plan()
        settings = trial.advice("eager-limit")["settings"]
        report("Eager limit, 20 × 100 kB, each answered", trial.planned_seconds(), trial.planned_seconds(settings))
        # BBR does not restart, and a namespace may not be allowed CUBIC.
        links.as_root(bed, ["sysctl -w net.ipv4.tcp_congestion_control=reno"])
        trial = Trial(bed, mpi, folder, 400_000, 5, "reply", 700)
        trial.plan()
        before_s = trial.planned_seconds()
        links.as_root(bed, trial.advice("idle-restarts")["system"])
        report("Idle restarts, 5 × 400 kB, 700 ms apart, Reno", before_s, trial.planned_seconds())


def copy(mpi: Mpi, folder: Path) -> None:
    with cluster(HOSTS=2) as bed:
        bed.topomap("probe", "copy", "-o", folder / "copy")
        for size_bytes, messages in ((8 * KIB, 20_000), (MIB, 500)):
            trial = Trial(bed, mpi, folder, size_bytes, messages, "reply", hosts="n0,n0")
            trial.plan("--node", folder / "copy")
            advice = trial.advice("single-copy")
            times = trial.planned_seconds(), trial.planned_seconds(advice["settings"])
            report(f"Single copy, {messages:,} × {size_bytes // KIB:,} KiB", *times, advice["verdict"])


def main() -> None:
    cases = {case.__name__: case for case in (rails, progress, tcp, idle_gaps, copy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="|".join(cases))
    parser.add_argument("--mpi", choices=["openmpi4", "openmpi5"], default="openmpi4")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(cases):
        parser.error(f"there is no case {min(unknown)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the cluster is taken down
    print("| Case | Default, s | With topomap, s | Times as fast | |\n|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.cases or cases:
            cases[name](get_mpi(options.mpi), Path(folder))


if __name__ == "__main__":
    main()
