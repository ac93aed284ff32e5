import gzip
import io

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support.readers import as_matrix, bytes_by_pair

from topomap.base.errors import TopomapError
from topomap.machine.distances import read_distances
from topomap.trace.readers.arrays import traffic_from_matrix
from topomap.trace.readers.formats import read_traffic
from topomap.trace.readers.options import ReadOptions

matrices = st.integers(5, 9).flatmap(lambda n: arrays(np.int64, (n, n), elements=st.integers(0, 2**52)))


def ranked(matrix):
    names = [f"rank{rank}" for rank in range(len(matrix))]
    return pd.DataFrame(matrix, names, names)


WRITERS = {
    "savetxt": np.savetxt,
    "savetxt with commas": lambda out, m: np.savetxt(out, m, "%d", ",", header="bytes sent"),
    "pandas": lambda out, m: pd.DataFrame(m).to_csv(out),
    "pandas without index": lambda out, m: pd.DataFrame(m).to_csv(out, index=False),
    "pandas printed": lambda out, m: out.write(pd.DataFrame(m).to_string().encode()),
    "pandas in German": lambda out, m: ranked(m).astype(float).to_csv(out, sep=";", decimal=","),
    "shuffled labels": lambda out, m: ranked(m).iloc[::-1, np.roll(range(len(m)), 2)].to_csv(out, sep="\t"),
    "npy": np.save,
    "Fortran npy": lambda out, m: np.save(out, np.asfortranarray(m.astype(">f8"))),
    "npz": np.savez_compressed,
    "csr": lambda out, m: scipy.sparse.save_npz(out, scipy.sparse.csr_array(m)),
    "csc": lambda out, m: scipy.sparse.save_npz(out, scipy.sparse.csc_matrix(m)),
    "coo": lambda out, m: scipy.sparse.save_npz(out, scipy.sparse.coo_array(m)),
    "Matrix Market array": scipy.io.mmwrite,
    "Matrix Market coordinate": lambda out, m: scipy.io.mmwrite(out, scipy.sparse.coo_matrix(m)),
    "topomap": None,
}


@pytest.mark.parametrize("writer", WRITERS)
@settings(max_examples=15)
@given(matrix=matrices, symmetric=st.booleans(), zipped=st.booleans())
def test_what_other_libraries_write_is_read_back(tmp_path_factory, writer, matrix, symmetric, zipped):
    matrix = np.maximum(matrix, matrix.T) if symmetric else matrix
    path = tmp_path_factory.mktemp("matrix") / "input"
    if writer == "topomap":
        traffic_from_matrix(matrix).save(path)
    else:
        WRITERS[writer](out := io.BytesIO(), matrix)
        path.write_bytes(out.getvalue())
    if zipped:
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert as_matrix(read_traffic(path)) == matrix.tolist()


def test_a_three_by_three_block_needs_its_format_named(saved):
    path = saved("0 1 2\n1 0 3\n2 3 0\n")
    with pytest.raises(TopomapError, match="--format matrix or --format edges"):
        read_traffic(path)
    assert as_matrix(read_traffic(path, ReadOptions(format="matrix"))) == [[0, 1, 2], [1, 0, 3], [2, 3, 0]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("0,5\n7,0\n", [[0, 5], [7, 0]]),
        ("0 1 0 0\n1 0 2 0\n0 2 0 3\n0 0 3 0\n", [[0, 1, 0, 0], [1, 0, 2, 0], [0, 2, 0, 3], [0, 0, 3, 0]]),
        ("from/to,1,2,3\n1,0,4,5\n2,6,0,7\n3,8,9,0\n", [[0, 4, 5], [6, 0, 7], [8, 9, 0]]),
        (",0.0,1.0\n0e0,0,5\n1e0,7,0\n", [[0, 5], [7, 0]]),
        ("r0,r1,r2\n0,4,5\n6,0,7\n8,9,0\n", [[0, 4, 5], [6, 0, 7], [8, 9, 0]]),
        ("0,1,2\n0,4,5\n6,0,7\n8,9,0\n", [[0, 4, 5], [6, 0, 7], [8, 9, 0]]),
    ],
)
def test_small_matrices_are_told_from_edge_lists(saved, content, expected):
    assert as_matrix(read_traffic(saved(content))) == expected


def test_a_matrix_with_empty_cells_for_zeros_is_no_edge_list(saved):
    traffic = read_traffic(saved("0,9,2,3,\n5,0,6,7,\n9,1,0,2,\n4,5,6,0,\n8,9,1,2,\n"))
    assert (traffic.ranks, as_matrix(traffic)[4]) == (5, [8, 9, 1, 2, 0])


TRIANGLES = {
    "lower": "0\n1 0\n2 4 0\n3 5 6 0\n",
    "lower without diagonal": "1\n2 4\n3 5 6\n",
    "lower with empty cells": "0,,,\n1,0,,\n2,4,0,\n3,5,6,0\n",
    "upper": "0 1 2 3\n0 4 5\n0 6\n0\n",
    "upper without diagonal": "1 2 3\n4 5\n6\n",
    "upper with empty cells": "0,1,2,3\n,0,4,5\n,,0,6\n,,,0\n",
    "upper with zeros": "0,1,2,3\n0,0,4,5\n0,0,0,6\n0,0,0,0\n",
    "labelled lower": ",a,b,c,d\na,0\nb,1,0\nc,2,4,0\nd,3,5,6,0\n",
    "labelled lower without diagonal": ",a,b,c,d\na,,,,\nb,1,,,\nc,2,4,,\nd,3,5,6,\n",
    "labelled lower, bare": "a\nb 1\nc 2 4\nd 3 5 6\n",
    "labelled upper with dashes": "x a b c d\na - 1 2 3\nb - - 4 5\nc - - - 6\nd - - - -\n",
}


@pytest.mark.parametrize("content", TRIANGLES.values(), ids=TRIANGLES)
def test_a_triangle_of_distances_is_mirrored_and_one_of_traffic_is_not(saved, notices, content):
    full = np.array([[0, 1, 2, 3], [1, 0, 4, 5], [2, 4, 0, 6], [3, 5, 6, 0]])
    assert read_distances(saved(content)).matrix.tolist() == full.tolist()
    assert as_matrix(read_traffic(saved(content))) in (np.triu(full).tolist(), np.tril(full).tolist())
    assert "one-way traffic" in notices()


def test_distances_keep_their_labels_their_diagonal_and_their_asymmetry(saved):
    distances = read_distances(saved("NUMA distances\nnode;b;a\na;2,5;10\nb;10;3\n"))
    assert (distances.labels, distances.matrix.tolist()) == (("a", "b"), [[10, 2.5], [3, 10]])
    assert read_distances(saved("10\n21 10\n")).matrix.tolist() == [[10, 21], [21, 10]]


@given(matrix=matrices)
def test_any_symmetric_matrix_of_distances_is_the_same_as_its_lower_triangle(tmp_path_factory, matrix):
    lower = np.tril(matrix / 8 + 1, -1)
    path = tmp_path_factory.mktemp("distances") / "input"
    path.write_text("".join(" ".join(map(repr, row[: i + 1])) + "\n" for i, row in enumerate(lower.tolist())))
    assert np.array_equal(read_distances(path).matrix, lower + lower.T)


FIVE = "0,1,2,3,4\n5,0,6,7,8\n9,1,0,2,3\n4,5,6,0,7\n8,9,1,2,0\n"


@pytest.mark.parametrize("read", [read_traffic, read_distances])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FIVE[:-10], "(?s)4 rows and 5 columns.*cut short"),
        (FIVE[:-5], "line 5: this row has 3 of the table's 5 columns"),
        (FIVE.replace("6,7", "6,-7"), "line 2: -7 is negative"),
        (FIVE.replace("6,7", "6,inf"), "line 2: 'inf' is not a number"),
        (",0,1,2,3\n,0,1,2,3\n,5,0,6,7\n,9,1,0,2\n,4,5,6,0\n", "the first column is empty"),
        ("x" + FIVE, "line 1: 'x0' is not a number"),
        (",a,b,Total\na,0,1,1\nb,2,0,2\nTotal,2,1,3\n", "marks totals"),
        (",a,b,c\na,0,1,1\nb,2,0,2\nd,2,1,0\n", "line 4: row 'd' has no column"),
        (",a,b,c\na,0,1,1\nb,2,0,2\nb,2,1,0\n", "'b' is used twice"),
        (",a,b,c\na,0,1,1\nb,2,0,2\n", "2 rows and 3 columns"),
        (",a,b,c,d\na,0\nb,1,0\nc,2,4,0\n", "names 4 columns"),
    ],
)
def test_a_damaged_matrix_is_refused(saved, read, content, message):
    with pytest.raises(TopomapError, match=message):
        read(saved(content))


def test_a_symmetric_matrix_with_a_damaged_first_cell_does_not_lose_a_row_silently(saved, notices):
    whole, fractional = ",12,20\n12,0,3\n20,3,0\n", ",1.5,20\n1.5,0,3\n20,3,0\n"
    assert read_distances(saved(fractional)).matrix.tolist() == [[0, 1.5, 20], [1.5, 0, 3], [20, 3, 0]]
    for content in ("NaN" + whole, "#N/A" + whole, "about 0" + fractional):
        with pytest.raises(TopomapError, match="line 1"):
            read_distances(saved(content))
    assert read_distances(saved(whole)).labels == ("12", "20")
    assert "first column for labels" in notices()


def test_a_distance_missing_in_both_directions_is_refused(saved):
    with pytest.raises(TopomapError, match="no value between row 1 and column 3"):
        read_distances(saved("0,1,\n1,0,2\n,2,0\n"))


def test_a_second_matrix_gives_the_message_counts(saved):
    volume = saved("0,5\n0,0\n")
    traffic = read_traffic(volume, ReadOptions(messages=saved("0,2\n3,0\n", "counts")))
    assert bytes_by_pair(traffic) == {(0, 1): 5, (1, 0): 0}
    assert bytes_by_pair(traffic, "messages") == {(0, 1): 2, (1, 0): 3}
    assert traffic == traffic_from_matrix([[0, 5], [0, 0]], scipy.sparse.csr_array([[0, 2], [3, 0]]))
    with pytest.raises(TopomapError, match="rank 0 sends bytes to rank 1, but no messages"):
        read_traffic(volume, ReadOptions(messages=saved("0,0\n3,0\n", "counts")))


@pytest.mark.parametrize("matrix", [[[0, 1]], [[0, 1], [2]], [[0, -1], [1, 0]], [[np.nan]], [["a"]], [[1j]], [[2**63]]])
def test_a_bad_matrix_in_memory_is_refused(matrix):
    with pytest.raises(TopomapError):
        traffic_from_matrix(matrix)


def test_a_pickled_array_is_never_unpickled(saved, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    np.save(out := io.BytesIO(), np.array([Trap()], object))
    for read in (read_traffic, read_distances):
        with pytest.raises(TopomapError, match="not numeric"):
            read(saved(out.getvalue()))
    assert not (tmp_path / "sprung").exists()


def test_a_cut_matrix_market_file_is_noticed(saved):
    with pytest.raises(TopomapError, match="promises 2 entries, and 1 follow"):
        read_traffic(saved("%%MatrixMarket matrix coordinate real general\n3 3 2\n1 2 5\n"))


def test_recorded_matrices_and_edge_lists_agree_with_pandas(shared_data):
    size, count = (shared_data / f"traffic/maplib/amg.{name}.csv" for name in ("size", "count"))
    traffic = read_traffic(size, ReadOptions(messages=count))
    assert as_matrix(traffic) == pd.read_csv(size, header=None).to_numpy().tolist()
    assert traffic.pairs.messages.sum() == pd.read_csv(count, header=None).to_numpy().sum()
    for path in (shared_data / "traffic/cenat").glob("*.gz"):
        assert read_traffic(path).pairs.bytes.sum() == pd.read_csv(path)["bytes"].sum()


def test_the_distances_that_numactl_prints_are_read(saved):
    content = "node distances:\nnode   0   1 \n  0:  10  21 \n  1:  21  10 \n"
    assert read_distances(saved(content)).matrix.tolist() == [[10, 21], [21, 10]]
