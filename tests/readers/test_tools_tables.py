"""Traffic as pandas, R, NetworkX, spreadsheets and the shell write it, and columns that are not plain totals."""

import io
from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.commands import run, topomap
from support.readers import as_matrix, bytes_by_pair

from topomap import load
from topomap.base.errors import TopomapError

PAIRS = {(0, 1): 100, (1, 2): 200, (2, 0): 300, (3, 0): 100000}


def frame(pairs):
    return pd.DataFrame([(*ends, size) for ends, size in pairs.items()], columns=["src", "dst", "bytes"])


def pivot(table, index="src", columns="dst", **options):
    return table.pivot_table(index=index, columns=columns, aggfunc="sum", **options)


def edge_list(table, convert=int, **options):
    graph = nx.DiGraph()
    for src, dst, size in table.to_numpy().tolist():
        graph.add_edge(src, dst, label="a, b", weight=convert(size))
    nx.write_edgelist(graph, out := io.BytesIO(), **options)
    return out.getvalue()


WRITERS = {
    "pivot": lambda table: pivot(table, values="bytes").to_csv(),
    "pivot with NaN": lambda table: pivot(table, values="bytes").to_csv(na_rep="NaN"),
    "pivot with margins": lambda table: pivot(table, values="bytes", margins=True, fill_value=0).to_csv(sep=";"),
    "pivot with three lines of header": lambda table: pivot(table).to_csv(),
    "pivot of receivers": lambda table: pivot(table, "dst", "src", values="bytes").to_csv(),
    "pivot printed": lambda table: pivot(table, values="bytes").to_string(),
    "pivot of receivers printed": lambda table: pivot(table, "dst", "src", values="bytes").to_string(),
    "frame printed": lambda table: table.to_string(),
    "groups": lambda table: table.groupby(["src", "dst"]).agg({"bytes": ["sum", "count", "mean"]}).to_csv(),
    "a file for each rank": lambda table: "".join(
        f"Rank {rank}\n{part.to_csv()}" for rank, part in table.groupby("src")
    ),
    "NetworkX": edge_list,
    "NetworkX with commas and NumPy's numbers": lambda table: edge_list(table, np.float64, delimiter=","),
}


@pytest.mark.parametrize("writer", WRITERS)
@settings(max_examples=12)
@given(pairs=st.dictionaries(st.tuples(st.integers(0, 9), st.integers(0, 9)), st.integers(1, 10**6), max_size=20))
def test_what_pandas_and_networkx_write_is_read_back(tmp_path_factory, writer, pairs):
    pairs = {**pairs, (0, 2): 7}
    content, path = WRITERS[writer](frame(pairs)), tmp_path_factory.mktemp("written") / "input"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    assert bytes_by_pair(load(path)) == pairs


# The first seven are the output of R 4.2.
WRITTEN = {
    "write.table": '"src" "dst" "bytes"\n"1" 0 1 100\n"2" 1 2 200\n"3" 2 0 300\n"4" 3 0 1e+05\n',
    "write.table of some rows": '"src","dst","bytes"\n"7",0,1,100\n"2",1,2,200\n"9",2,0,300\n"4",3,0,1e+05\n',
    "write.table without quotes": "src\tdst\tbytes\n1\t0\t1\t100\n2\t1\t2\t200\n3\t2\t0\t300\n4\t3\t0\t1e+05\n",
    "print": "      [,1] [,2] [,3] [,4]\n[1,] 0e+00  100    0    0\n[2,] 0e+00    0  200    0\n"
    "[3,] 3e+02    0    0    0\n[4,] 1e+05    0    0    0\n",
    "tapply": '"","0","1","2"\n"0",NA,100,NA\n"1",NA,NA,200\n"2",300,NA,NA\n"3",1e+05,NA,NA\n',
    "xtabs": '"0" "1" "2"\n"0" 0 100 0\n"1" 0 0 200\n"2" 300 0 0\n"3" 1e+05 0 0\n',
    "xtabs printed": "   dst\nsrc     0     1     2\n  0 0e+00 1e+02 0e+00\n  1 0e+00 0e+00 2e+02\n"
    "  2 3e+02 0e+00 0e+00\n  3 1e+05 0e+00 0e+00\n",
    "a spreadsheet's pivot table": "Sum of bytes,Column Labels,,,\nRow Labels,0,1,2,Grand Total\n0,,100,,100\n"
    "1,,,200,200\n2,300,,,300\n3,100000,,,100000\nGrand Total,100300,100,200,100600\n",
    "rows of a matrix joined": "rank,0,1,2,3\n0,0,100,0,0\nrank,0,1,2,3\n1,0,0,200,0\nrank,0,1,2,3\n2,300,0,0,0\n"
    "rank,0,1,2,3\n3,100000,0,0,0\n",
    "tail in a terminal": "me@n0:~/run$ tail *\n==> a <==\nsrc,dst,bytes\n0,1,100\n1,2,200\n\n==> b <==\n"
    "Src, Dst, Bytes\n2,0,300\n3,0,100000\nme@n0:~/run$ ",
    "an empty last column": "0,100,0,\n0,0,200,\n300,0,0,\n100000,0,0,\n",
    "empty cells for zeros": ",100,,\n,,200,\n300,,,\n100000,,,\n",
    "edges with an empty last column": "0,1,100,\n1,2,200,\n2,0,300,\n3,0,100000,\n",
}


@pytest.mark.parametrize("content", WRITTEN.values(), ids=WRITTEN)
def test_a_table_as_its_tool_writes_it_gives_the_clean_result(saved, content):
    traffic = load(saved(content))
    assert (traffic.ranks, bytes_by_pair(traffic)) == (4, PAIRS)


def test_a_silent_rank_s_row_of_bare_separators_keeps_its_place(saved):
    traffic = load(saved("0,5,6,1,\n,,,,\n1,2,0,3,\n3,4,5,0,\n7,8,9,1,\n"), format="matrix")
    assert as_matrix(traffic)[:3] == [[0, 5, 6, 1, 0], [0, 0, 0, 0, 0], [1, 2, 0, 3, 0]]


@pytest.mark.parametrize(
    ("content", "columns_send"),
    [
        ("to\\from,0,1\n0,0,5\n1,7,0\n", True),
        ("receiver / sender,r0,r1\nr0,0,5\nr1,7,0\n", True),
        ("Source → / Destination ↓;0;1\n0;0;5\n1;7;0\n", True),
        (",from 0,from 1\nto 0,0,5\nto 1,7,0\n", True),
        ("# rows: receivers, columns: senders\n0,5\n7,0\n", True),
        ("from\\to,0,1\n0,0,5\n1,7,0\n", False),
        ("# src=rows dst=columns\n0,5\n7,0\n", False),
        ("# bytes from row to column\n0,5\n7,0\n", False),
        ("# row to column\n0,5\n7,0\n", False),
        ("# 2 rows and 2 columns from LAMMPS\n0,5\n7,0\n", False),
        ("# ranks are numbered in rows and columns from 0 to 1\n0,5\n7,0\n", False),
        ("# columns: from\n0,5\n7,0\n", True),
        ("# bytes sent by column, received by row\n0,5\n7,0\n", True),
        ("# bytes received by row from column\n0,5\n7,0\n", True),
        ("# M[i][j] = bytes received by i from j\n0,5\n7,0\n", True),
        ("# entry (i, j): bytes from rank j to rank i\n0,5\n7,0\n", True),
        ("# entry (i, j): bytes sent from rank i to rank j\n0,5\n7,0\n", False),
        ("# M[i,j] is what i sent to j\n0,5\n7,0\n", False),
        ("# M[i,j] is what j received from i\n0,5\n7,0\n", False),
        ("# bytes[dst][src]\n0,5\n7,0\n", True),
        ("# bytes[src][dst]\n0,5\n7,0\n", False),
        ("to →,0,1\n0,0,5\n1,7,0\n", False),
        ("from ->,0,1\n0,0,5\n1,7,0\n", True),
        ("bytes sent to,0,1\n0,0,5\n1,7,0\n", False),
    ],
)
def test_a_matrix_s_captions_give_its_direction(saved, notices, content, columns_send):
    assert as_matrix(load(saved(content))) == ([[0, 7], [5, 0]] if columns_send else [[0, 5], [7, 0]])
    assert ("the columns send" in notices()) == columns_send


@pytest.mark.parametrize(
    ("content", "expected", "told"),
    [
        ("src,dst,avg_size,count\n0,1,500.5,10\n", {(0, 1): (5005, 10)}, ""),
        ("src,dst,Mean Size (KiB),Messages\n0,1,1.5,10\n", {(0, 1): (15360, 10)}, ""),
        ("src,dst,bytes/msg,msgs\n0,1,8,10\n", {(0, 1): (80, 10)}, ""),
        ("src,dst,msg_size,n\n0,1,64,10\n", {(0, 1): (640, 10)}, ""),
        ("src,dst,total_size,max_size,avg_size,calls\n0,1,81,20,8,10\n", {(0, 1): (81, 10)}, ""),
        ("src,dst,byte_count,msg_count\n0,1,1024,10\n", {(0, 1): (1024, 10)}, ""),
        ("src,dst,count,size\n0,1,10,1024\n1,0,1000,8\n", {(0, 1): (10240, 10), (1, 0): (8000, 1000)}, "size of each"),
        ("src,dst,count,size\n0,1,10,1024\n", {(0, 1): (1024, 10)}, "call it bytes_per_message"),
        ("src,dst,count,bytes\n0,1,1000,8\n", {(0, 1): (8, 1000)}, "call it bytes_per_message"),
        ("src,dst,bytes,messages\n0,1,8,1000\n", {(0, 1): (8, 1000)}, ""),
        ("src,dst,avg_size\n0,1,8\n", {(0, 1): (8, -1)}, "no column counts the messages"),
        ("time,src,dst,tag,count,bytes\n0.1,0,1,7,1000,8000\n0.2,0,1,7,9,36\n", {(0, 1): (8036, 2)}, "its elements"),
        ("time,src,dst,count,bytes\n0.1,0,1,1000,8001\n", {(0, 1): (8001, 1000)}, ""),
        ("src,dst,count,bytes\n0,1,1000,8000\n", {(0, 1): (8000, 1000)}, "taking 'count' for messages"),
        ("rank,peer,count,datatype\n0,1,100,MPI_DOUBLE\n0,1,3,MPI_INT\n", {(0, 1): (812, 2)}, ""),
        ("rank,op,peer,bytes\n0,MPI_Isend,1,80\n1,MPI_Recv,0,80\n", {(0, 1): (80, -1)}, "marks as receives"),
        ("rank,dir,peer,bytes\n0,S,1,80\n1,R,0,80\n", {(0, 1): (80, -1)}, "marks as receives"),
        ("rank,way,peer,bytes\n0,out,1,80\n1,in,0,80\n", {(0, 1): (80, -1)}, "marks as receives"),
        ("rank,op,peer,bytes\n0,MPI_Isend,1,80\n0,MPI_Wait,1,80\n", {(0, 1): (80, -1)}, "or waits"),
        ("src,dst,count,bytes,time\n0,1,1000,8000,0.5\n", {(0, 1): (8000, 1000)}, "taking 'count' for messages"),
        ("t,src,dst,count,bytes\n0.1,0,1,10,80\n0.2,0,1,10,80\n", {(0, 1): (160, 2)}, "its elements"),
        ("src,dst,count,bytes\n0,1,10,240\n0,1,5,120\n", {(0, 1): (360, 15)}, "taking 'count' for messages"),
        ("src,dst,avg_bytes,ncalls\n0,1,500,10\n", {(0, 1): (5000, 10)}, ""),
        ("src,dst,count,mpi_type\n0,1,100,MPI_DOUBLE\n", {(0, 1): (800, 1)}, ""),
        ('0 1 {"weight": 100}\n', {(0, 1): (100, -1)}, ""),
        ("0,1,2\n1,0,50\n1,0,50\n1,0,50\n1,0,50\n", {(0, 1): (2, -1), (1, 0): (200, -1)}, "only numbers the columns"),
        ("rank,peer,bytes_sent,bytes_recv\n0,1,5,7\n1,0,7,5\n", {(0, 1): (5, -1), (1, 0): (7, -1)}, ""),
        ("rank,peer,sent,recv\n0,1,5,7\n1,0,7,5\n", {(0, 1): (5, -1), (1, 0): (7, -1)}, ""),
        ("rank,peer,tx_bytes,rx_bytes,msgs_out,msgs_in\n0,1,50,70,1,2\n", {(0, 1): (50, 1), (1, 0): (70, 2)}, ""),
        (
            "rank,peer,bytes_sent,bytes_recv\n0,1,5,9\n1,2,6,0\n2,0,7,0\n",
            {(0, 1): (5, -1), (1, 2): (6, -1), (2, 0): (7, -1)},
            "line 2 has bytes received that the sender's rows lack",
        ),
        ("rank,peer,bytes_received\n0,1,5\n", {(1, 0): (5, -1)}, ""),
        ("rank,source,bytes\n0,1,5\n", {(1, 0): (5, -1)}, ""),
        ("send,recv,bytes\n0,1,5\n", {(0, 1): (5, -1)}, ""),
    ],
)
def test_sizes_counts_and_receipts_become_bytes_and_messages_sent(saved, notices, content, expected, told):
    traffic = load(saved(content))
    messages = bytes_by_pair(traffic, "messages")
    assert {pair: (size, messages[pair]) for pair, size in bytes_by_pair(traffic).items()} == expected
    assert told in notices() if told else not notices()


@pytest.mark.parametrize(("role", "total"), [("bytes", 8), ("bytes_per_message", 8000)])
def test_listed_columns_settle_what_a_size_is(saved, notices, role, total):
    traffic = load(saved("src,dst,count,size\n0,1,1000,8\n"), columns=f"src,dst,messages,{role}")
    assert (bytes_by_pair(traffic), notices()) == ({(0, 1): total}, "")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("# src dst bytes\n   1 0 5\n   2 0 7\n", {(1, 0): 5, (2, 0): 7}),
        ("# src dst bytes\n" + "   1 0 5\n" * 99 + "   0 1 7\n", {(1, 0): 495, (0, 1): 7}),
        ("# src dst bytes messages\n   1 0 10 4\n   2 0 38 35\n", {(1, 0): 10, (2, 0): 38}),
        ("      1 0 5000\n      2 0 7000\n", {(1, 0): 5000, (2, 0): 7000}),
        ("# n src dst msg_size\n      3 0 1 8\n      2 1 0 4\n", {(0, 1): 24, (1, 0): 8}),
        ("      1 0 1\n      1 0 1023\n", {(0, 1): 1, (0, 1023): 1}),
    ],
)
def test_a_padded_first_column_is_told_from_uniq_s_counts(saved, content, expected):
    assert bytes_by_pair(load(saved(content))) == expected


def test_uniq_s_counts_are_messages(saved):
    log = saved("0 1 100\n" * 12 + "1 0 8\n" * 3 + "0 1 4\n", "log")
    traffic = load(saved(run(["sh", "-c", f"sort {log} | uniq -c"]).stdout))
    assert bytes_by_pair(traffic) == {(0, 1): 1204, (1, 0): 24}
    assert bytes_by_pair(traffic, "messages") == {(0, 1): 13, (1, 0): 3}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0,5,\n7,0,\n1,2,\n", "(?s)line 1: .* could be a matrix or an edge list.*--format"),
        ("9,1234567,0,\n5000,9,7,\n0,12345,9,\n4096,0,64,\n", "could be a matrix or an edge list"),
        ("# rows are senders\nto\\from,0,1\n0,0,5\n1,7,0\n", "the rows send, and by .* the columns do"),
        (",0,1,2\n0,0,5,1\n1,7,0,1\n", "(?s)line 3: .*2 rows and 3 columns.*cut short.*--ranks"),
        (",0,1,2\n0,0,1,50\n1,1,2,60\n2,2,0,70\n3,3,0,80\n", "a pivot table, or an edge list with numbered rows"),
        ("0 1 2 3\n1 2 3\n2 3\n3\n", "like an adjacency list"),
        (",1,2,3\n0,0,5,1\n1,7,0,1\n2,1,1,0\n", "rows are labelled from 0 and the columns from 1"),
        ("src,dst,bytes\n0,0,1,5\n1,1,0,7\n", "(?s)line 2: this row has 4 columns.*row numbers"),
        ("src,dst,bytes\n0,1,5\ndst,src,bytes\n0,1,7\n", "line 3: 'dst' is not a number"),
        ("src,dst,count,datatype\n0,1,5,particle\n", "line 2: the size of the datatype 'particle'"),
        ("src,dst,avg_size,count\n0,1,5,\n", "line 2: this row has no value for messages"),
    ],
)
def test_a_table_that_could_mean_two_things_names_the_doubt(saved, content, message):
    with pytest.raises(TopomapError, match=message):
        load(saved(content))


def test_bytes_in_the_place_of_ranks_do_not_pass_in_silence(saved, notices):
    load(saved("100000 0 1\n200000 1 2\n5 2 0\n7 2 1\n"))
    assert "only 4 rows name ranks up to 200,000" in notices()


def test_the_size_of_the_job_completes_a_pivot_table_and_not_a_whole_matrix(saved):
    assert load(saved(",0,1,2\n0,0,5,1\n1,7,0,1\n"), ranks=4).ranks == 4
    with pytest.raises(TopomapError, match="of 2 ranks, not of 4"):
        load(saved(",0,1\n0,0,5\n1,7,0\n"), ranks=4)


def test_the_rows_of_a_partial_trace_come_with_a_notice(saved, tmp_path):
    whole = load(saved("src,dst,bytes\n0,1,5\n"))
    replace(whole, partial=True, notes=("What rank 1 sent is missing.",)).save(tmp_path / "partial.npz")
    result = topomap("show", tmp_path / "partial.npz", "--csv")
    assert result.stdout.splitlines()[1:] == ["0,1,5,"]
    assert "partial" in result.stderr and "What rank 1 sent is missing." in result.stderr
