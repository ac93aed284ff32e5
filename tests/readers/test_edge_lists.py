import gzip
import os
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.readers import bytes_by_pair

from topomap.base.errors import TopomapError
from topomap.trace.readers.formats import is_traffic, read_traffic
from topomap.trace.readers.options import ReadOptions

CLEAN = "src,dst,bytes\n0,1,1500000\n1,2,2048\n2,0,7\n0,3,1234\n"
BODY = CLEAN.partition("\n")[2]
EXPECTED = {(0, 1): 1500000, (1, 2): 2048, (2, 0): 7, (0, 3): 1234}

SPELLINGS = {
    "no header": BODY,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "blanks": CLEAN.replace(",", "   "),
    "tabs and blanks": "0 1\t1500000\n1\t\t2 2048\n2 0 7\n0\t3\t1234\n",
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "Windows-1252 title": ("Données\n" + CLEAN).encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "titles": "Run 3, with 4 ranks\nExported,2024-01-01\n,,\n" + CLEAN,
    "title and no header": "Traffic of the solver\n" + BODY,
    "Excel's sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "comments": "# a\n" + CLEAN.replace("7\n", "7  # small\n% b\n\n  \n") + ",,\n",
    "header in a comment": "# bytes dst src\n1500000 1 0\n2048 2 1\n7 0 2\n1234 3 0\n",
    "other names and order": "Total Bytes,note,ToRank,from_rank\n1500000,a,1,0\n2048,b,2,1\n7,,0,2\n1234,d,3,0\n",
    "pandas index": ",src,dst,bytes\n0,0,1,1500000\n1,1,2,2048\n2,2,0,7\n3,0,3,1234\n",
    "units row": "src,dst,bytes\n-,-,[B]\n" + BODY,
    "kilobytes": "src,dst,size (kB)\n0,1,1500\n1,2,2.048\n2,0,0.007\n0,3,1.234\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "one trailing separator": CLEAN.replace("7\n", "7,\n"),
    "exponents": "0,1,1.5e6\n1.0,2,2.048E+03\n2,0,7.0\n0,3,1234\n",
    "decimal commas": "0;1;1,5e6\n1;2;2048,0\n2;0;7\n0;3;1234\n",
    "thousands points": "0;1;1.500.000\n1;2;2.048\n2;0;7\n0;3;1.234\n",
    "thousands commas": '0,1,"1,500,000"\n1,2,"2,048"\n2,0,7\n0,3,"1,234"\n',
    "thousands spaces": "0;1;1\u00a0500\u00a0000\n1;2;2 048\n2;0;7\n0;3;1\u202f234\n",
    "Markdown": "| src | dst | bytes |\n|---|---|--:|\n" + "".join(f"|{r.replace(',', '|')}|\n" for r in BODY.split()),
    "code fence": f"```csv\n{CLEAN}```\n",
    "repeats and zeros": CLEAN.replace("2048", "2000\n1,2,48\n1,3,0"),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_clean_result(saved, content):
    traffic = read_traffic(saved(content))
    assert (traffic.ranks, bytes_by_pair(traffic)) == (4, EXPECTED)
    assert is_traffic(saved(content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "1,3", "line 6: this row has 2 of the table's 3 columns"),
        (CLEAN + "1,3,", "line 6: this row has no value for bytes"),
        (CLEAN + "1,3,1,500\n", "line 6: this row has 4 columns"),
        (CLEAN + "1,3,-5\n", "line 6: the weight -5 is negative"),
        (CLEAN + "1,3,-0.5\n", "line 6: the weight -0.5 is negative"),
        (CLEAN + "1,3,nan\n", "line 6: 'nan' is not a number"),
        (CLEAN + "#N/A,3,1\n", "line 6: '#N/A' is not a number"),
        (CLEAN + "Total,,1503289\n", "(?s)line 6: 'Total' is not a number.*totals"),
        (CLEAN + "1,3,9223372036854775808\n", "line 6: .* does not fit in 64 bits"),
        (CLEAN + "1,3,9223372036854775807\n1,3,1\n", "adds up to more than"),
        (CLEAN + "1.5,3,1\n", "line 6: rank 1.5 is not a whole number"),
        (CLEAN + "-1,3,1\n", "line 6: rank -1 is below 0"),
        ("# ranks: 3\n" + CLEAN, "(?s)line 6: rank 3 does not fit the 3 ranks.*--one-based"),
        ("0,1,lots\n" + BODY, "line 1: 'lots' is not a number"),
        ("x,1,5\n" + BODY, "line 1: 'x' is not a number"),
        ("src,dst,bytes\n", "no rows below the header"),
        ("\n \n", "is empty"),
        ("src,dst,size,volume\n0,1,2,3\n", "(?s)'size' and 'volume'.*--columns"),
        ("src,dst,a,b\n0,1,2,3\n", "(?s)cannot tell the bytes.*--columns"),
        ("src;dst;bytes\n0;1;1.234\n", "(?s)line 2: '1.234' could be 1234.*--decimal"),
        ("src;dst;bytes\n0;1;1,5\n1;0;1.5\n", "line 3: '1.5' is not a number in a file whose decimal mark is ','"),
        ("src,dst,bytes\n1,2,5\n", "(?s)lowest rank here is 1.*--one-based.*--zero-based"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-6], "cut short"),
        (b"BZh91AY&SY\0\0\0", "not text"),
    ],
)
def test_bad_or_ambiguous_input_is_named_with_its_line_and_remedy(saved, content, message):
    with pytest.raises(TopomapError, match=message):
        read_traffic(saved(content))


@pytest.mark.parametrize(
    ("content", "options", "ranks", "expected"),
    [
        ("src,dst,bytes\n1,2,5\n", {"one_based": True}, 2, {(0, 1): 5}),
        ("src,dst,bytes\n1,2,5\n", {"one_based": False}, 3, {(1, 2): 5}),
        ("src,dst,bytes\n1,2,5\n", {"ranks": 8}, 8, {(1, 2): 5}),
        ("# ranks: 8\nsrc,dst,bytes\n1,2,5\n", {}, 8, {(1, 2): 5}),
        ("src;dst;bytes\n0;1;1.234\n", {"decimal": "comma"}, 2, {(0, 1): 1234}),
        ("a,b,c,d\n9,1,0,5\n", {"columns": "-,dst,src,bytes"}, 2, {(0, 1): 5}),
        ("src,dst,size,volume\n0,1,2,3\n", {"columns": "src,dst,-,bytes"}, 2, {(0, 1): 3}),
        ("0 1 5\n1 0 6\n0 0 7\n", {"format": "edges"}, 2, {(0, 1): 5, (1, 0): 6, (0, 0): 7}),
    ],
)
def test_the_option_that_a_message_names_settles_the_file(saved, content, options, ranks, expected):
    traffic = read_traffic(saved(content), ReadOptions(**options))
    assert (traffic.ranks, bytes_by_pair(traffic)) == (ranks, expected)


def test_an_empty_message_count_is_unknown_and_empty_messages_are_kept(saved):
    traffic = read_traffic(saved("src,dst,bytes,messages\n0,1,5,\n1,0,0,3\n"))
    assert bytes_by_pair(traffic, "messages") == {(0, 1): -1, (1, 0): 3}


@pytest.mark.parametrize(
    ("weights", "expected", "told"),
    [
        (("0.25", "1.5"), [25, 150], "multiplied by 1e2"),
        (("1e-9", "3e-9"), [1, 3], "multiplied by 1e9"),
        (("1234567.5", "8"), [1234568, 8], "rounded to whole bytes"),
        (("1e-9", "1e18"), [1, 10**18], "rounded to whole bytes"),
    ],
)
def test_fractions_are_scaled_or_rounded_openly_and_never_to_nothing(saved, notices, weights, expected, told):
    traffic = read_traffic(saved("src,dst,bytes\n0,1,{}\n1,0,{}\n".format(*weights)))
    assert traffic.pairs.bytes.tolist() == expected
    assert told in notices()
    assert told in traffic.notes[0]


def test_a_guess_about_columns_is_announced(saved, notices):
    assert bytes_by_pair(read_traffic(saved("von,nach,Menge\n" + BODY))) == EXPECTED
    assert "taking the columns 'von,nach,Menge' as src,dst,bytes" in notices()


def test_pairs_are_sorted_and_summed_when_ranks_and_rows_are_both_many(saved):
    last = 2**24 - 1
    traffic = read_traffic(saved(f"{last},0,2\n0,{last},1\n" * 20_000))
    assert list(bytes_by_pair(traffic).items()) == [((0, last), 20_000), ((last, 0), 40_000)]


def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[CLEAN], daemon=True).start()
    assert bytes_by_pair(read_traffic(pipe)) == EXPECTED


def test_a_bad_line_deep_in_a_large_file_is_found_by_number(saved):
    rows = [f"{rank},{rank + 1},10\n" for rank in range(100_000)]
    rows[500], rows[90_000] = "# a remark\n\n", "5,6,-1\n"
    with pytest.raises(TopomapError, match="line 90003: the weight -1"):
        read_traffic(saved("src,dst,bytes\n" + "".join(rows)))


@given(
    pairs=st.dictionaries(st.tuples(st.integers(0, 99), st.integers(0, 99)), st.integers(1, 2**63 - 1), min_size=1),
    separator=st.sampled_from([",", ";", "\t", " ", ", ", "|"]),
    ending=st.sampled_from(["\n", "\r\n", "\n\n", "\n# remark\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    style=st.sampled_from(["{}", '"{}"', "{}.0", "{}e0"]),
    order=st.permutations(range(3)),
)
def test_64_bit_weights_are_exact_in_any_spelling(tmp_path_factory, pairs, separator, ending, encoding, style, order):
    rows = [("src", "dst", "bytes"), *([style.format(n) for n in (*ends, weight)] for ends, weight in pairs.items())]
    path = tmp_path_factory.mktemp("edges") / "input"
    path.write_bytes("".join(separator.join(row[i] for i in order) + ending for row in rows).encode(encoding))
    assert bytes_by_pair(read_traffic(path, ReadOptions(one_based=False))) == pairs


@pytest.mark.parametrize("header", ["# sizes in MB\nsrc,dst,size", "src,dst,size (Mbit)"])
def test_a_unit_that_is_not_applied_is_announced(saved, notices, header):
    assert bytes_by_pair(read_traffic(saved(f"{header}\n0,1,8\n"))) == {(0, 1): 8}
    assert "names another unit" in notices()
