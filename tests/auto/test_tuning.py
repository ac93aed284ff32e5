"""Which settings `--tune` applies, on made-up traces, and that real libraries obey each of them."""

import dataclasses
import shutil

import numpy as np
import pytest
from support import links
from support.advising import KIB, TCP_NODE, copying, limited, repeated, stream, table
from support.commands import ROOT
from support.mpis import get_mpi

from topomap.auto.tuning import tuning_for
from topomap.machine.load import MachineOptions
from topomap.machine.probed import NODE_PROBE_FORMAT, NODE_SUFFIX, NodeProbe
from topomap.system.launchers.line import without_values
from topomap.system.mpi.settings import tuning_settings
from topomap.trace.tables import TcpConnections, Timeline, TracedBinding
from topomap.trace.traffic import Traffic

LINE = ("srun", "-n", "2", "./app")
EAGER = {"OMPI_MCA_btl_tcp_eager_limit": "262272", "OMPI_MCA_btl_tcp_max_send_size": "262272"}
BUFFERS = {"OMPI_MCA_btl_tcp_sndbuf": "212992", "OMPI_MCA_btl_tcp_rcvbuf": "212992"}
BANNERS = {"openmpi4": "Open MPI v4.1.4", "openmpi5": "Open MPI v5.0.11", "mpich5": "MPICH 5.0.2"}


@pytest.fixture(autouse=True)
def own_home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def as_run(traffic, line=LINE, library="Open MPI v4.1.4", hosts=("n0", "n1"), **changes):
    """As `line` would have recorded it here."""
    ranks = np.arange(traffic.ranks)
    binding = TracedBinding(hosts, ranks % len(hosts), tuple(map(str, ranks)), ranks)
    recorded = {"launch_line": without_values(line), "settings": tuning_settings(line)} | changes
    return dataclasses.replace(traffic, binding=binding, mpi_library=library, **recorded)


def waiting(messages=100, wall_s=10.0):
    """Each message of 150 kB waits for a round trip of 20 ms."""
    connection = (0, 1, 9, 0.02, 0.02, 10**5, 10**6, 10**6, 150_000 * messages, 10**4, 0, messages / 50, 0.0, 0.0)
    return dataclasses.replace(stream(150_000, messages, wall_s=wall_s), tcp=table(TcpConnections, connection))


def starved():
    """Its messages are too large for the eager limit to matter."""
    return dataclasses.replace(stream(7 << 20, 2), tcp=limited(64 * KIB, 14e6, 3.5).tcp)


def tuned(traffic, line=LINE, **machine):
    return tuning_for(traffic, line, MachineOptions(**machine))


def test_a_long_link_gets_what_it_lacks():
    assert (tuned(as_run(waiting())).variables, tuned(as_run(starved())).variables) == (EAGER, BUFFERS)
    both = dataclasses.replace(waiting(), tcp=starved().tcp)
    assert tuned(as_run(both)).changes == ("larger TCP buffers", "a higher eager limit")


@pytest.mark.parametrize(
    "traffic",
    [
        waiting(5),
        dataclasses.replace(waiting(), tcp=None),
        dataclasses.replace(waiting(), tcp=TcpConnections.empty()),
        dataclasses.replace(waiting(), partial=True),
        dataclasses.replace(waiting(), timing=None),
    ],
    ids=["under 2%", "not sampled", "RDMA", "partial", "no timing"],
)
def test_nothing_is_set_without_evidence_of_a_gain(traffic):
    assert tuned(as_run(traffic)).variables == {}


def test_tcp_is_sampled_while_it_could_matter():
    idle = dataclasses.replace(stream(8, 1, wall_s=1000.0))
    wanted = [tuned(each).sample_tcp for each in (None, as_run(stream(8, 1)), as_run(idle))]
    assert wanted == [True, True, False] and not tuned(as_run(waiting(), hosts=("n0",))).sample_tcp


@pytest.mark.parametrize(
    "line",
    [
        "srun --export=ALL,OMPI_MCA_btl_tcp_eager_limit=70000 ./app",
        "env OMPI_MCA_btl_tcp_max_send_size=70000 srun ./app",
        "launch --mca btl_tcp_eager_limit 70000 ./app",
        "launch -x OMPI_MCA_btl_tcp_eager_limit ./app",
        "launch -genv OMPI_MCA_btl_tcp_max_send_size 70000 ./app",
        "launch --tune somewhere.conf ./app",
        "launch -am sites ./app",
        "launch --mca mca_base_param_files somewhere.conf ./app",
        "srun ./wrapper.sh ./app",
        "launch --app=wrapper.sh",
    ],
)
def test_what_the_line_or_a_script_on_it_sets_wins(line, tmp_path):
    (tmp_path / "wrapper.sh").write_text('#!/bin/sh\nexport OMPI_MCA_btl_tcp_eager_limit=$LIMIT\nexec "$@"\n')
    tuning = tuned(as_run(waiting(), line.split()), line.split())
    assert not tuning.variables and "you or the site" in tuning.withheld[0]


@pytest.mark.parametrize(
    ("file", "text", "wins"),
    [
        (".openmpi/mca-params.conf", "btl_tcp_eager_limit = 70000", True),
        (".openmpi/mca-params.conf", "--mca btl_tcp_max_send_size 70000", True),
        (".openmpi/mca-params.conf", "# btl_tcp_eager_limit = 70000\nbtl_tcp_links = 2", False),
        ("site/etc/openmpi-mca-params.conf", "btl_tcp_eager_limit = 70000", True),
        ("site/etc/openmpi-mca-params-override.conf", "btl_tcp_max_send_size = 70000", True),
    ],
)
def test_what_a_file_of_the_user_or_the_installation_sets_wins(file, text, wins, tmp_path):
    for path in (tmp_path / file, tmp_path / "site/bin/launch"):
        path.parent.mkdir(parents=True)
    (tmp_path / file).write_text(text + "\n")
    line = [str(shutil.copy(shutil.which("true"), tmp_path / "site/bin/launch")), "./app"]
    assert tuned(as_run(waiting(), line), line).variables == ({} if wins else EAGER)


def test_the_environment_wins_for_one_change_and_leaves_the_other(monkeypatch):
    monkeypatch.setenv("OMPI_MCA_btl_tcp_rcvbuf", "32768")
    assert tuned(as_run(dataclasses.replace(waiting(), tcp=starved().tcp))).variables == EAGER


def test_mpich_gets_buffers_only_where_ucx_is_known_to_carry_it_and_its_file_is_silent(monkeypatch, tmp_path):
    def variables():
        return tuned(as_run(starved(), library="MPICH 5.0.2")).variables

    assert variables() == {}
    monkeypatch.setenv("MPIR_CVAR_CH4_NETMOD", "ofi")
    assert variables() == {}
    monkeypatch.setenv("MPIR_CVAR_CH4_NETMOD", "ucx")
    assert variables() == {"UCX_TCP_SNDBUF": "212992", "UCX_TCP_RCVBUF": "212992"}
    assert tuned(as_run(waiting(), library="MPICH 5.0.2")).variables == {}
    (tmp_path / "ucx.conf").write_text("[a section]\nUCX_TCP_RCVBUF=1m\n")
    assert variables() == {}


def test_a_trace_of_another_library_transport_or_line_is_no_evidence(monkeypatch):
    for name, expected in (("openmpi4", EAGER), ("mpich5", {})):
        mpi = get_mpi(name)
        for line in (["srun", str(links.stream_program(mpi))], [str(mpi.prefix / "bin/mpiexec"), "./app"]):
            assert tuned(as_run(waiting(), line), line).variables == expected
    traffic = as_run(waiting())
    assert "other hosts" in tuned(traffic, ["srun", "-w", "far[0-1]", "./app"]).withheld[0]
    monkeypatch.setenv("OMPI_MCA_btl", "self,vader,tcp,usnic")
    assert tuned(traffic).variables == {}


@pytest.mark.parametrize(("hosts", "expected"), [("n[0-1]", BUFFERS), ("n[1-2]", {})])
def test_a_long_link_counts_only_in_an_allocation_with_its_hosts(hosts, expected, monkeypatch):
    for name, value in {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": hosts}.items():
        monkeypatch.setenv(name, value)
    assert tuned(as_run(starved())).variables == expected


def test_a_trace_of_another_size_is_no_evidence(monkeypatch):
    line = ["srun", "./app"]
    for name, value in {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "n[0-1]"}.items():
        monkeypatch.setenv(name, value)
    for ranks, expected in (("2", EAGER), ("64", {})):
        monkeypatch.setenv("SLURM_NTASKS", ranks)
        assert tuned(as_run(waiting(), line), line).variables == expected


def test_a_sender_that_could_run_far_ahead_keeps_waiting_and_one_that_is_answered_does_not():
    traffic = waiting(20_000, wall_s=1000.0)
    assert "3 GB of a rank's memory" in tuned(as_run(traffic)).withheld[0]
    answered = Traffic.from_pairs([0, 1], [1, 0], [150_000 * 20_000, 0], [20_000] * 2)
    for answers, expected in ((range(200), EAGER), (range(100), {})):
        rows = [*((0, at, 150_000 * 100, 100) for at in range(200)), *((1, at, 0, 100) for at in answers)]
        timing = dataclasses.replace(traffic.timing, interval_s=5.0, intervals=200, timeline=table(Timeline, *rows))
        assert tuned(as_run(dataclasses.replace(answered, timing=timing, tcp=traffic.tcp))).variables == expected


def test_a_job_that_talks_to_other_jobs_keeps_its_eager_limit():
    note = "Traffic between 1 rank and processes of another job, such as spawned ones, is left out."
    assert "other jobs" in tuned(as_run(waiting(), notes=(note,))).withheld[0]


def test_no_connection_gets_a_smaller_buffer_than_the_kernel_gave_it():
    traffic = starved()
    roomy = dataclasses.replace(traffic.tcp, max_send_buffer_bytes=np.array([64 * KIB, 4 << 20]))
    assert "would lose" in tuned(as_run(dataclasses.replace(traffic, tcp=roomy))).withheld[0]


def test_buffers_that_worked_are_kept_and_those_that_the_user_dropped_are_not():
    record = tuned(as_run(starved())).record
    mended = dataclasses.replace(starved(), tcp=limited(416 * KIB, 14e6, 0.0).tcp)
    assert tuned(as_run(mended, settings=tuning_settings() | record)).variables == BUFFERS
    assert tuned(as_run(mended, settings=tuning_settings() | BUFFERS)).variables == {}
    assert tuned(as_run(waiting(), settings=tuning_settings() | tuned(as_run(waiting())).record)).variables == EAGER


def copy_tuning(folder, mpi, wins_from_bytes, size_bytes):
    """For two ranks on one host, whose probe found that the single copy wins from that size."""
    node = dataclasses.replace(copying(wins_from_bytes).types[0], nics=TCP_NODE.nics)
    NODE_PROBE_FORMAT.write(NodeProbe("n0", node), folder / f"n0{NODE_SUFFIX}")
    traffic = as_run(stream(size_bytes, 4000, wall_s=0.02), library=BANNERS[mpi], hosts=("n0",))
    return tuned(traffic, node=folder)


def test_a_send_is_never_made_to_wait_that_did_not(tmp_path):
    tuning = copy_tuning(tmp_path, "mpich5", 4 * KIB, 5 * KIB)
    assert not tuning.variables and "deadlocks" in tuning.withheld[0]


@pytest.mark.parametrize(
    ("mpi", "wins_from_bytes", "before", "after"),
    [
        ("openmpi4", 32 * KIB, "eager=0 copies=1", "eager=1 copies=0"),
        ("openmpi5", 32 * KIB, "eager=0 copies=1", "eager=1 copies=0"),
        ("openmpi4", 1 << 30, "eager=0 copies=1", "eager=0 copies=0"),
        ("openmpi5", 1 << 30, "eager=0 copies=1", "eager=0 copies=0"),
        ("mpich5", 32 * KIB, "eager=0 copies=1", "copies=0"),
        ("mpich5", 1 << 30, "eager=0 copies=1", "copies=0"),
    ],
    indirect=["mpi"],
)
def test_libraries_copy_as_they_are_tuned(mpi, wins_from_bytes, before, after, tmp_path):
    size_bytes = 16 * KIB if wins_from_bytes == 32 * KIB else 60 * KIB
    variables = copy_tuning(tmp_path, mpi.name, wins_from_bytes, size_bytes).variables
    program = mpi.compile(ROOT / "tests/programs/protocol.c", "-rdynamic")
    assert before in mpi.run(2, program, size_bytes).stdout
    assert after in mpi.run(2, program, size_bytes, env=variables).stdout


@pytest.mark.parametrize(
    ("library", "words", "variables", "may_lead"),
    [
        ("openmpi4", "", {}, True),
        ("openmpi4", "--mca coll ^hcoll", {"OMPI_MCA_coll": "^ml", "OMPI_MCA_pml": "ob1"}, True),
        ("openmpi4", "--mca coll han,basic", {}, False),
        ("openmpi5", "", {"OMPI_MCA_coll_tuned_bcast_algorithm": "3"}, False),
        ("mpich5", "", {"MPIR_CVAR_CH4_NETMOD": "ofi"}, True),
        ("mpich5", "-genv MPIR_CVAR_BCAST_INTRA_ALGORITHM binomial", {}, False),
    ],
)
def test_leaders_give_way_to_a_choice_of_algorithms(library, words, variables, may_lead, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    line = ["launch", *words.split(), "./app"]
    assert tuned(as_run(repeated("bcast", 8, 1 << 20, 20, 5), line, BANNERS[library]), line).may_lead == may_lead
    assert not tuned(as_run(repeated("allreduce", 8, 1 << 20, 20, 5), line, BANNERS[library]), line).may_lead
