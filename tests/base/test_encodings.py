"""Every encoding that the manual lists gives back the characters that were written, and nothing else is text."""

import bz2
import lzma
import random

import pytest

import topomap
from topomap.base.errors import TopomapError
from topomap.base.input_file import InputFile
from topomap.machine.cluster import Cluster
from topomap.machine.hwloc.reader import xml_of

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32", "utf-16-le", "utf-16-be", "cp1252")
ROWS = "".join(f"{rank};{rank + 1};{rank * 991}\n" for rank in range(40_000))
TEXTS = {
    "two hosts": "n1\nn2\n",
    "mostly punctuation": "-,5\n0,0\n",
    "a unit": "n0 sw 2×100G 1µs\n",
    "grouped digits": "3;4;15\u2019000\n4;3;1\u00a0234\n",
    "a title": "Größe in \u201cMB\u201d\n0,1,5\n",
    "a false declaration": "# coding: latin-1\nµs,a,b\n",
    "one sign after half a megabyte": ROWS + "7;8;15\u2019000\n",
    "the same after other signs": "# é\n" * 100_000 + "7;8;15\u2019000\n",
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("name", TEXTS)
def test_text_reads_as_it_was_written(name, encoding):
    assert InputFile("file", TEXTS[name].encode(encoding)).text == TEXTS[name]


@pytest.mark.parametrize(("comment", "encoding"), [("für", "cp850"), ("ノード、一覧", "shift_jis"), ("集群", "gbk")])
def test_a_comment_in_another_code_page_leaves_the_data_readable(comment, encoding):
    assert InputFile("file", f"# {comment}\nn1\nn2\n".encode(encoding)).head(5) == [(2, "n1"), (3, "n2")]


def test_a_replacement_character_at_the_end_is_no_sign_of_damage():
    assert InputFile("file", "n1\n# f\ufffd".encode()).head(5) == [(1, "n1")]


def test_a_session_saved_from_a_terminal_reads_without_its_colours():
    prompt = "\x1b[?2004h\x1b]0;me@login: ~\a\x1b[01;32mme@login\x1b[00m:\x1b[01;34m~\x1b[00m$ "
    found = "SwitchName=s \x1b[01;31m\x1b[KNodes\x1b[m\x1b[K=n[1-2]"
    session = f"{prompt}grep Swit\b\b\b\bNodes topology.conf\r\n{found}\r\n{prompt}exit\r\n"
    assert topomap.load(InputFile("typescript", session.encode())).hosts == ("n1", "n2")


def test_each_kind_of_line_end_is_one_newline():
    assert InputFile("file", b"a\r\nb\rc\r\r\nd\n\ne").text == "a\nb\nc\nd\n\ne\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (random.Random(1).randbytes(4000), "not text"),
        (bz2.compress(ROWS[:9000].encode()), "not text"),
        (lzma.compress(ROWS[:9000].encode()), "not text"),
        (ROWS.encode() + b"\0", "not text"),
        ("n1\n".encode("utf-16-le"), "not text"),
        ("n1\nn\ud8002\nn3\n".encode("utf-16", "surrogatepass"), "not text"),
        (ROWS.encode("utf-16")[:-1], "cut short"),
        (b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_else_is_refused_with_its_cause(data, message):
    file = InputFile("file", data)
    assert file.opening(10) == ""
    with pytest.raises(TopomapError, match=message):
        file.head(1)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_node_is_known_by_its_content_in_any_encoding(tmp_path, encoding):
    (tmp_path / "node").write_bytes(xml_of("core:2 pu:1").decode().encode(encoding))
    assert isinstance(topomap.load(tmp_path / "node"), Cluster)
