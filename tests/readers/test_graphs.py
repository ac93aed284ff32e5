import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.commands import require, run
from support.readers import bytes_by_pair

from topomap.base.errors import TopomapError
from topomap.trace.readers.formats import read_traffic

VERTICES = 7
ends = st.tuples(st.integers(0, VERTICES - 1), st.integers(0, VERTICES - 1)).filter(lambda pair: pair[0] < pair[1])
graphs = st.dictionaries(ends, st.integers(1, 2**62), min_size=2)

METIS = "4 3 001\n2 5\n1 5 3 70\n2 70 4 12\n3 12\n"
SCOTCH = "0\n4 6\n0 010\n1 5 1\n2 5 0 70 2\n2 70 1 12 3\n1 12 2\n"
PATH = {(0, 1): 5, (1, 2): 70, (2, 3): 12}


def neighbours(edges, vertex):
    return [(a + b - vertex, weight) for (a, b), weight in edges.items() if vertex in (a, b)]


@given(edges=graphs, vertex_weights=st.integers(0, 2), remark=st.sampled_from(["", "% remark\n"]))
def test_a_metis_edge_counts_once(tmp_path_factory, edges, vertex_weights, remark):
    lines = [f"{VERTICES} {len(edges)} " + (f"011 {vertex_weights}" if vertex_weights else "1")]
    for vertex in range(VERTICES):
        lines.append(remark + "9 " * vertex_weights + " ".join(f"{v + 1} {w}" for v, w in neighbours(edges, vertex)))
    path = tmp_path_factory.mktemp("metis") / "input"
    path.write_text(remark + "\n".join(lines) + "\n")
    traffic = read_traffic(path)
    assert (traffic.ranks, traffic.directed, bytes_by_pair(traffic)) == (VERTICES, False, edges)


@given(edges=graphs, base=st.integers(0, 1), labelled=st.booleans(), gap=st.sampled_from(" \t\n"))
def test_a_scotch_edge_counts_once(tmp_path_factory, edges, base, labelled, gap):
    def name(vertex):
        return 10 * vertex + 3 if labelled else vertex + base

    numbers = []
    for vertex in reversed(range(VERTICES)) if labelled else range(VERTICES):
        numbers += [name(vertex)] * labelled + [9, len(neighbours(edges, vertex))]
        numbers += [n for other, weight in neighbours(edges, vertex) for n in (weight, name(other))]
    path = tmp_path_factory.mktemp("scotch") / "input"
    path.write_text(f"0\n{VERTICES} {2 * len(edges)}\n{base} {labelled:d}11\n" + gap.join(map(str, numbers)))
    traffic = read_traffic(path)
    assert (traffic.ranks, traffic.directed, bytes_by_pair(traffic)) == (VERTICES, False, edges)


def test_scotch_s_own_conversion_of_a_metis_graph_gives_the_same_traffic(saved, tmp_path):
    require("gcv")
    run(["gcv", "-ic", saved(METIS), tmp_path / "out"])
    assert read_traffic(tmp_path / "out") == read_traffic(saved(METIS))
    assert bytes_by_pair(read_traffic(tmp_path / "out")) == PATH


def test_a_ring_that_looks_like_an_edge_list_is_read_as_the_graph_that_it_is(saved):
    ring = read_traffic(saved("4 4\n2 4\n1 3\n2 4\n1 3\n"))
    assert bytes_by_pair(ring) == {(0, 1): 1, (0, 3): 1, (1, 2): 1, (2, 3): 1}


@pytest.mark.parametrize(("content", "name"), [(METIS, "cut.graph"), (SCOTCH, "cut.grf")])
def test_a_graph_cut_at_any_byte_is_refused(saved, content, name):
    for length in range(len(content) - 1):
        with pytest.raises(TopomapError):
            read_traffic(saved(content[:length], name))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (METIS.replace("3 12", "3 13"), "vertex [34] lists [34], which does not list it with the same weight"),
        (METIS.replace("2 5", "9 5"), "line 2: 9 is not a vertex from 1 to 4"),
        (METIS.replace("70", "-70"), "line 3: the weight -70 is negative"),
        (METIS + "1 1\n", "line 6: there are more lines than the 4 vertices"),
        (SCOTCH.replace("2 5 0", "7 5 0"), "line 5: the degree 7 does not fit"),
    ],
)
def test_a_graph_that_contradicts_itself_is_refused(saved, content, message):
    with pytest.raises(TopomapError, match=message):
        read_traffic(saved(content))
