import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.readers import bytes_by_pair

from topomap.base.errors import TopomapError
from topomap.trace.readers.formats import read_traffic

PROGRAM = """
#include <mpi.h>
int main(int argc, char **argv) {
    static char out[4000], in[4000];
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Sendrecv(out, 1000 * (rank + 1), MPI_BYTE, (rank + 1) % 3, 0, in, 4000, MPI_BYTE, (rank + 2) % 3, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Bcast(out, 500, MPI_BYTE, 0, MPI_COMM_WORLD);
    return MPI_Finalize();
}
"""


def profile(rank, ranks=3):
    peer = (rank + 1) % ranks
    totals = "".join(f"{name}\t{rank}\t0 bytes\t0 msgs sent\n" for name in ("O2A", "A2O", "A2A"))
    return (
        f"# POINT TO POINT\nE\t{rank}\t{peer}\t100 bytes\t2 msgs sent\t1,0,0,0,0,0,0,1\n"
        f"I\t{rank}\t{peer}\t20 bytes\t1 msgs sent\n"
        f"# OSC\nS\t{rank}\t{peer}\t3 bytes\t1 msgs sent\nR\t{rank}\t{peer}\t4 bytes\t1 msgs sent\n"
        f"# COLLECTIVES\nC\t{rank}\t{peer}\t999 bytes\t1 msgs sent\n"
        f"D\tMPI_COMM_WORLD\tprocs: {','.join(map(str, range(ranks)))}\n{totals}"
    )


@pytest.fixture
def run(saved, tmp_path):
    for rank in range(3):
        saved(profile(rank), f"app.{rank}.prof")
    return tmp_path


@pytest.mark.parametrize("mpi", ["openmpi4"], indirect=True)
def test_a_real_run_gives_the_bytes_that_the_program_sent(mpi, saved, tmp_path):
    monitoring = {"enable": "2", "enable_output": "3", "filename": str(tmp_path / "ring")}
    variables = {f"OMPI_MCA_pml_monitoring_{name}": value for name, value in monitoring.items()}
    mpi.run(3, mpi.compile(saved(PROGRAM, "ring.c")), env={**variables, "OMPI_MCA_pml": "ob1,monitoring"})
    traffic = read_traffic(tmp_path)
    assert bytes_by_pair(traffic.select(kind="p2p")) == {(0, 1): 1000, (1, 2): 2000, (2, 0): 3000}
    assert traffic.select(kind="collective").pairs.bytes.sum() == 2 * 500


def test_each_letter_has_its_kind_and_a_get_flows_to_its_origin(run):
    traffic = read_traffic(run)
    ring = [(0, 1), (1, 2), (2, 0)]
    assert bytes_by_pair(traffic.select(kind="p2p")) == dict.fromkeys(ring, 100)
    assert bytes_by_pair(traffic.select(kind="collective")) == dict.fromkeys(ring, 20)
    assert bytes_by_pair(traffic.select(kind="rma")) == dict.fromkeys(ring, 3) | {(b, a): 4 for a, b in ring}
    assert (traffic.sizes.pair.tolist(), traffic.sizes.bucket.tolist()) == ([0, 0, 1, 1, 2, 2], [0, 7] * 3)


def test_a_folder_a_prefix_one_file_and_the_files_joined_are_the_same_run(run, saved):
    expected = read_traffic(run)
    (run / "app.2.prof").unlink()
    saved(gzip.compress(profile(2).encode()), "app.2.prof.gz")
    for path in (run, run / "app", run / "app.1.prof", saved("".join(map(profile, range(3))))):
        assert read_traffic(path) == expected


def test_a_rank_s_file_cut_at_any_byte_is_refused_or_has_lost_nothing(run, saved):
    whole = read_traffic(run)
    accepted = []
    for length in range(len(profile(1))):
        saved(profile(1)[:length], "app.1.prof")
        try:
            accepted.append(read_traffic(run))
        except TopomapError as error:
            assert "app.1.prof" in str(error)
    assert len(accepted) <= 3
    assert all(traffic == whole for traffic in accepted)


def test_the_last_rank_s_missing_file_is_noticed(run):
    (run / "app.2.prof").unlink()
    with pytest.raises(TopomapError, match="1 of the 3 ranks have no file, starting with rank 2"):
        read_traffic(run)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (profile(3, ranks=4), "app.3.prof", "runs of 3 and of 4 ranks"),
        (profile(0), "other.0.prof", "holds the runs 'app, other'"),
        (profile(0), "app.1.prof", "line 2: this line is of rank 0, in the file of rank 1"),
    ],
)
def test_files_of_different_runs_are_not_mixed(run, saved, content, name, message):
    saved(content, name)
    with pytest.raises(TopomapError, match=message):
        read_traffic(run)


def test_folding_collectives_into_e_lines_changes_no_total(shared_data):
    apart, folded = (read_traffic(shared_data / f"traffic/openmpi/known-{name}") for name in ("default", "merged"))
    assert apart.pairs.bytes.sum() == folded.pairs.bytes.sum()
    assert any("pml_monitoring_enable 2" in note for note in folded.notes)


@given(st.dictionaries(st.tuples(st.integers(0, 4), st.integers(0, 4)), st.integers(1, 10**18 - 1)))
def test_any_traffic_comes_back_from_its_rank_files(tmp_path_factory, sent):
    folder = tmp_path_factory.mktemp("run")
    for rank in range(5):
        lines = [f"E\t{src}\t{dst}\t{size} bytes\t1 msgs sent\n" for (src, dst), size in sent.items() if src == rank]
        (folder / f"app.{rank}.prof").write_text(f"# POINT TO POINT\n{''.join(lines)}# OSC\n# COLLECTIVES\n")
    traffic = read_traffic(folder)
    assert (traffic.ranks, bytes_by_pair(traffic)) == (5, sent)


def test_a_message_of_2_to_the_64_bytes_is_damage(saved):
    line = f"E\t0\t0\t1 bytes\t1 msgs sent\t{'0,' * 65}1"
    with pytest.raises(TopomapError, match="line 2: the histogram of sizes is damaged"):
        read_traffic(saved(f"# POINT TO POINT\n{line}\n# OSC\n# COLLECTIVES\n"))
