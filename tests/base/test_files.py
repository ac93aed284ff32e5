import ctypes
import os
import signal
import subprocess
import sys

import pytest

from topomap.base.errors import TopomapError
from topomap.base.files import atomic_file, atomic_folder


def write_folder(path, text, *, kind="plan", force=False):
    with atomic_folder(path, kind, force=force) as draft:
        (draft / "data").write_text(text)


def test_a_folder_is_replaced_only_with_force(tmp_path):
    write_folder(tmp_path / "out", "first")
    with pytest.raises(TopomapError, match="--force"):
        write_folder(tmp_path / "out", "second")
    write_folder(tmp_path / "out", "third", force=True)
    assert (tmp_path / "out/data").read_text() == "third"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_folder_that_topomap_did_not_write_is_never_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(TopomapError, match="not a plan that topomap wrote"):
        write_folder(tmp_path, "plan", force=True)
    assert (tmp_path / "thesis.tex").read_text() == "mine"


def test_a_plan_does_not_replace_a_trace(tmp_path):
    write_folder(tmp_path / "out", "hours of tracing", kind="trace")
    with pytest.raises(TopomapError, match="not a plan"):
        write_folder(tmp_path / "out", "plan", force=True)


def test_a_full_disk_leaves_the_earlier_file_whole(tmp_path):
    (tmp_path / "out").write_text("earlier")
    with pytest.raises(TopomapError, match="No space left"), atomic_file(tmp_path / "out") as draft:
        draft.write_text("half of")
        with open("/dev/full", "w") as full:  # noqa: PTH123
            full.write("the rest")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "earlier"}


def test_a_kill_while_writing_leaves_the_earlier_folder_whole(tmp_path):
    write_folder(tmp_path / "out", "earlier")
    program = (
        "import os, sys; from topomap.base.files import atomic_folder\n"
        "with atomic_folder(sys.argv[1], 'plan', force=True) as draft:\n"
        "    (draft / 'data').write_text('half'); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "out"], timeout=60).returncode == -signal.SIGKILL
    assert (tmp_path / "out/data").read_text() == "earlier"


def test_a_folder_is_replaced_where_the_file_system_cannot_exchange(tmp_path, monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", lambda _: None)
    write_folder(tmp_path / "out", "first")
    write_folder(tmp_path / "out", "second", force=True)
    assert (tmp_path / "out/data").read_text() == "second"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_link_is_written_through_and_stays_a_link(tmp_path):
    (tmp_path / "link").symlink_to("out")
    with atomic_file(tmp_path / "link") as draft:
        draft.write_text("new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "out").read_text() == "new"


def test_a_pipe_is_not_replaced_by_a_file(tmp_path):
    os.mkfifo(tmp_path / "out")
    with pytest.raises(TopomapError, match="a pipe or a device"), atomic_file(tmp_path / "out") as draft:
        draft.write_text("new")
    assert (tmp_path / "out").is_fifo()
