"""`topomap auto --tune` from end to end. The oracles are the kernel's sockets and counters, and how sends behave."""

import re

import pytest
from support import beds, links
from support.auto import AutoJob
from support.commands import ROOT
from support.mpis import get_mpi
from support.runtime import MIB, PROGRAMS

SMALL_BYTES = 64 << 10
ON_TWO_HOSTS = ["mpiexec", "-n", 2, "--host", "n0,n1", "--map-by", "node"]
OPEN_MPIS = ["openmpi4", pytest.param("openmpi5", marks=pytest.mark.slow)]
OVER_UCX = {"MPIR_CVAR_CH4_NETMOD": "ucx", "UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "eth0"}


@pytest.fixture(scope="module")
def starved():
    """A long link between hosts whose kernels keep TCP's buffers small."""
    with links.long_link() as bed:
        links.limit_buffers(bed, SMALL_BYTES)
        yield bed


def buffer_bytes(job):
    """The kernel's report on the last run's sockets."""
    tcp = job.traffic().tcp
    return min(tcp.max_send_buffer_bytes.max(), tcp.max_receive_buffer_bytes.max())


@pytest.mark.parametrize("mpi", OPEN_MPIS, indirect=True)
def test_a_long_link_gets_larger_buffers_and_eager_sends_and_keeps_them(starved, mpi, tmp_path):
    app = tmp_path / "app"
    app.symlink_to(links.stream_program(mpi))
    job = AutoJob(tmp_path, [*ON_TWO_HOSTS, app, 150_000, 12, "reply"], mpi, starved, ["--tune", "--name", "far"])
    assert "Tuned" not in job.run().said and buffer_bytes(job) <= SMALL_BYTES
    for _ in range(2):
        assert "larger TCP buffers and a higher eager limit" in job.run().said
        assert buffer_bytes(job) > 4 * SMALL_BYTES

    app.unlink()
    app.symlink_to(mpi.compile(ROOT / "tests/programs/protocol.c", "-rdynamic"))
    assert "eager=1" in job.run().result.stdout
    assert "eager=0" in starved.run(job.line, mpi=mpi).stdout


@pytest.mark.slow
def test_the_user_s_own_buffers_stay_and_nothing_is_set_without_the_option(starved, tmp_path):
    mpi = get_mpi("openmpi4")
    program = [links.stream_program(mpi), 5 * MIB // 4, 1]
    job = AutoJob(tmp_path, [*ON_TWO_HOSTS, *program], mpi, starved, ["--tune"])
    job.run()
    job.line = [*ON_TWO_HOSTS, "--mca", "btl_tcp_sndbuf", SMALL_BYTES // 4, *program]
    for _ in range(2):
        assert "buffers" not in job.run().lines[0]
        assert job.traffic().tcp.max_send_buffer_bytes.max() == SMALL_BYTES // 2

    job.line = [*ON_TWO_HOSTS, *program]
    job.run()
    job.options = []
    assert "Tuned" not in job.run().said and not [name for name in job.traffic().settings if "_tcp_" in name]


@pytest.mark.slow
def test_mpich_on_ucx_gets_larger_buffers(starved, tmp_path):
    mpi = get_mpi("mpich5")
    line = ["mpiexec", "-n", 2, "-hosts", "n0,n1", links.stream_program(mpi), MIB, 2]
    job = AutoJob(tmp_path, line, mpi, starved, ["--tune"])
    job.run(env=OVER_UCX)
    assert buffer_bytes(job) <= SMALL_BYTES
    assert "larger TCP buffers" in job.run(env=OVER_UCX).said and buffer_bytes(job) > 4 * SMALL_BYTES


@pytest.mark.parametrize(
    ("mpi", "options"),
    # With -l the ranks keep their order. Another would serve MPICH's broadcast as well as leaders, by the model.
    [("openmpi4", ["--host"]), pytest.param("mpich5", ["-l", "-hosts"], marks=pytest.mark.slow)],
    indirect=["mpi"],
)
def test_broadcasts_cross_a_slow_trunk_once_and_deliver_the_same(mpi, options, tmp_path):
    size_bytes, rounds = MIB // 4, 16
    with beds.cluster(TRUNK_RATE="100mbit") as bed:
        program = [mpi.compile(PROGRAMS / "repeat.c"), "bcast", size_bytes, rounds]
        line = [*mpi.command(8), *options, "n0:2,n1:2,n2:2,n3:2", *program]
        job = AutoJob(tmp_path, line, mpi, bed, ["--fabric", bed.topology_conf])

        def run():
            before = bed.trunk_bytes()
            ran = job.run()
            digests = sorted(re.findall(r"rank \d+ digest \d+", ran.result.stdout))
            return ran, digests, (bed.trunk_bytes() - before) / rounds / size_bytes

        plain, plain_digests, plain_crossings = run()
        job.options.append("--tune")
        tuned, digests, crossings = run()
    assert "leaders" not in plain.lines[0] and "leaders" in tuned.lines[0]
    assert plain_crossings > 1.4 and crossings == pytest.approx(1.05, abs=0.08)
    assert digests == plain_digests and len(digests) == 8
    assert "went through leaders" not in tuned.result.stderr
