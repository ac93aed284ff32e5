"""Tracing over the four hosts of the namespace cluster."""

import json
import os
import shlex
import signal
import time

import pytest
from support import commands
from support.mpis import get_mpi
from support.tracing import KNOWN_RING, known_traffic, matrix, started

from topomap.base.errors import TopomapError
from topomap.system.native import NATIVE_DIR
from topomap.trace.readers.formats import read_traffic

HOSTS = ("n0", "n1", "n2", "n3")


def one_rank_per_host(mpi):
    listed = ",".join(HOSTS)
    hosts = (
        ["--host", listed, "--map-by", "node"] if mpi.name.startswith("openmpi") else ["-hosts", listed, "-ppn", "1"]
    )
    return ["mpiexec", *hosts, "-n", "4"]


def assert_ring_over_all_hosts(traffic):
    assert matrix(traffic.pairs) == KNOWN_RING
    assert traffic.binding.hosts == HOSTS


def test_each_launcher_takes_the_tracer_to_other_hosts(mpi, bed, tmp_path):
    bed.topomap(
        "trace", "-o", "trace", "--", *one_rank_per_host(mpi), known_traffic(mpi), "ring", mpi=mpi, cwd=tmp_path
    )
    traffic = read_traffic(tmp_path / "trace")
    assert_ring_over_all_hosts(traffic)
    assert not traffic.partial


def test_srun_does_too_when_told_to_export_nothing(slurm_bed, tmp_path):
    mpi = get_mpi("openmpi4")
    settings = [f"{name}={value}" for name, value in slurm_bed.env(mpi).items() if name.startswith("OMPI_")]
    line = ["srun", "--export=NONE", "--mpi=pmix", "-N4", "/usr/bin/env", *settings, known_traffic(mpi), "ring"]
    slurm_bed.topomap("trace", "-o", "trace", "--", *line, mpi=mpi, cwd=tmp_path)
    assert_ring_over_all_hosts(read_traffic(tmp_path / "trace"))


def test_a_job_that_is_traced_placed_and_relaunched_spares_the_trunk(bed, tmp_path):
    """On a 4 x 2 grid in rank order the trunk cuts four edges, and between two 2 x 2 tiles it cuts two."""
    mpi = get_mpi("openmpi4")
    halo = [mpi.compile(commands.ROOT / "examples/halo.c"), "4", "2", "100000", "9"]
    edge_bytes = 2 * 10 * 100_000
    slots = ",".join(f"{host}:2" for host in HOSTS)

    def edges_cut(*line):
        before = bed.trunk_bytes()
        bed.run(line, mpi=mpi, cwd=tmp_path)
        return (bed.trunk_bytes() - before) / edge_bytes

    launch = ["mpiexec", "--host", slots, "--bind-to", "none", "-n", "8"]
    assert 4 < edges_cut(*commands.TOPOMAP, "trace", "-o", "trace", "--", *launch, *halo) < 4.5
    machine = ["--node", "local", "--hosts", "n[0-3]", "--fabric", bed.topology_conf, "--ranks-per-node", "2"]
    placed = bed.topomap("place", "trace", *machine, "--oversubscribe", "-o", "plan", "--json", mpi=mpi, cwd=tmp_path)
    assert 2 < edges_cut("sh", "-c", f"{json.loads(placed.stdout)['command']} {shlex.join(map(str, halo))}") < 2.5


def saved_messages(folder):
    try:
        return read_traffic(folder).pairs.messages.sum()
    except TopomapError:
        return 0


def test_the_trace_outlives_a_kill_of_every_process_and_of_local_storage(bed, tmp_path):
    """Each rank has a /dev/shm and a TMPDIR that vanish with it. Collectors are killed before they can react."""
    mpi = get_mpi("openmpi4")
    (tmp_path / "local").mkdir()
    private = 'mount -t tmpfs none /dev/shm; mount -t tmpfs none local; TMPDIR=$PWD/local exec "$@"'
    job = [*one_rank_per_host(mpi), "unshare", "--mount", "sh", "-ec", private, "-", known_traffic(mpi), "ring", "hang"]
    line = [commands.ROOT / "tests/beds/netns-cluster.sh", "exec", "n0", *commands.TOPOMAP, "trace", "-o", "trace"]

    def processes():
        listed = [commands.run(["ip", "netns", "pids", f"{bed.name}-{host}"]).stdout for host in HOSTS]
        return {int(pid) for pid in "".join(listed).split()}

    earlier = processes()
    with started([*line, "--", *job], bed.env(mpi), tmp_path) as process:
        deadline = time.monotonic() + 30
        while saved_messages(tmp_path / "trace") < 40 and time.monotonic() < deadline:
            time.sleep(0.1)
        doomed = processes() - earlier
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in doomed:
                os.kill(pid, number)
        assert process.wait(10) == -signal.SIGKILL

    assert len(list((tmp_path / "trace/nodes").glob("*.node"))) == len(HOSTS)
    traffic = read_traffic(tmp_path / "trace")
    assert traffic.partial
    assert_ring_over_all_hosts(traffic)
    assert "Partial trace" in commands.topomap("trace", "--merge", tmp_path / "trace").stderr
    assert read_traffic(tmp_path / "trace/traffic.npz") == traffic


CONTAINER = """
root=$1; shift
mount -t tmpfs none "$root"
mkdir "$root/tmp" "$root/proc"
for folder in /bin /lib /lib64 /usr /etc /dev /sys $BINDS; do
    [ -e "$folder" ] || continue
    mkdir -p "$root$folder"
    mount --rbind "$folder" "$root$folder"
done
mount -t proc none "$root/proc"
exec chroot "$root" "$@"
"""


@pytest.mark.parametrize("is_bound", [True, False])
def test_a_container_needs_only_the_two_printed_binds(bed, tmp_path, is_bound):
    """Each rank has a root of its own, with the system and the program, and without the host's /tmp."""
    mpi = get_mpi("mpich4")
    (tmp_path / "root").mkdir()
    printed = commands.topomap("trace", "--print-env", "-o", tmp_path / "trace").stdout
    binds = next(line for line in printed.splitlines() if "--bind" in line).split()[-3::2]
    assert binds == [str(NATIVE_DIR), str(tmp_path / "trace")]
    program = known_traffic(mpi)
    visible = " ".join([str(program.parent), *(binds if is_bound else binds[:1])])
    inside = ["env", f"BINDS={visible}", "unshare", "--mount", "sh", "-ec", CONTAINER, "-", tmp_path / "root"]
    line = ["trace", "--force", "-o", "trace", "--", *one_rank_per_host(mpi), *inside, program, "ring"]
    result = bed.topomap(*line, mpi=mpi, cwd=tmp_path, status=0 if is_bound else 1)
    assert "ran ring" in result.stdout
    if is_bound:
        assert_ring_over_all_hosts(read_traffic(tmp_path / "trace"))
    else:
        assert "cannot write this node's file" in result.stderr
        assert "recorded nothing" in result.stderr


def test_tcp_samples_name_both_ends_and_count_what_was_sent(bed, tmp_path):
    mpi = get_mpi("openmpi4")
    halo = [mpi.compile(commands.ROOT / "examples/halo.c"), "4", "1", "1000000", "4"]
    bed.topomap("trace", "--tcp", "-o", "trace", "--", *one_rank_per_host(mpi), *halo, mpi=mpi, cwd=tmp_path)
    tcp = read_traffic(tmp_path / "trace").tcp
    busy = tcp.take(tcp.acked_bytes > 100_000)
    assert list(zip(busy.src, busy.dst, strict=True)) == [(0, 1), (1, 0), (1, 2), (2, 1), (2, 3), (3, 2)]
    assert ((busy.acked_bytes > 4_000_000) & (busy.acked_bytes < 5_050_000)).all()
    assert (busy.rtt_s >= busy.min_rtt_s).all()
    assert (busy.max_congestion_window_bytes > 0).all()
    assert (busy.max_send_buffer_bytes > 0).all()
