import dataclasses
import io
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from topomap.base.archive import Format, parse_npy
from topomap.base.errors import TopomapError
from topomap.base.indexes import format_list, from_mask, parse_list, to_mask
from topomap.base.values import ArrayValue, Int64s


@dataclasses.dataclass(frozen=True, eq=False)
class Sample(ArrayValue):
    name: str
    values: Int64s


FORMAT = Format("sample", 1, Sample)
SAMPLE = Sample("ring", np.array([0, 2**63 - 1]))


def test_a_value_comes_back_equal_and_read_only(tmp_path):
    FORMAT.write(SAMPLE, tmp_path / "file")
    loaded = FORMAT.read(tmp_path / "file")
    assert loaded == SAMPLE
    with pytest.raises(ValueError, match="read-only"):
        loaded.values[0] = 1


def test_a_newer_version_is_refused_by_name(tmp_path):
    Format("sample", 7, Sample).write(SAMPLE, tmp_path / "file")
    with pytest.raises(TopomapError, match=r"sample file has format version 7.*\n.*upgrade"):
        FORMAT.read(tmp_path / "file")


def test_an_older_version_goes_through_each_migration(tmp_path):
    FORMAT.write(SAMPLE, tmp_path / "file")
    steps = {n: lambda value, n=n: {**value, "name": f"{value['name']}{n}"} for n in (1, 2)}
    assert Format("sample", 3, Sample, steps).read(tmp_path / "file").name == "ring12"


def test_a_file_cut_anywhere_is_reported(tmp_path):
    FORMAT.write(SAMPLE, tmp_path / "file")
    whole = (tmp_path / "file").read_bytes()
    for length in range(0, len(whole), 7):
        (tmp_path / "cut").write_bytes(whole[:length])
        with pytest.raises(TopomapError, match="cut short or damaged"):
            FORMAT.read(tmp_path / "cut")


def test_a_zip_bomb_is_refused_before_it_is_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "bomb", "w", zipfile.ZIP_DEFLATED) as archive, archive.open("0.npy", "w") as member:
        for _ in range(300):
            member.write(bytes(1 << 20))
    with pytest.raises(TopomapError, match="would unpack to"):
        FORMAT.read(tmp_path / "bomb")


def test_a_pickled_array_is_not_loaded():
    buffer = io.BytesIO()
    np.save(buffer, np.array([{}], dtype=object), allow_pickle=True)
    with pytest.raises(ValueError, match="not numeric"):
        parse_npy(buffer.getvalue())


def test_a_fraction_is_not_silently_made_whole():
    with pytest.raises(ValueError, match="not int64"):
        Sample("ring", np.array([0.5]))


@given(st.sets(st.integers(0, 300)))
def test_index_sets_survive_list_and_mask_notation(indexes):
    assert parse_list(format_list(indexes)) == from_mask(to_mask(indexes)) == tuple(sorted(indexes))


@pytest.mark.parametrize("text", ["3-1", "0-99999999", "a", "1,,2", "-1"])
def test_a_bad_index_list_is_refused(text):
    with pytest.raises(TopomapError, match="not a list of indexes"):
        parse_list(text)
