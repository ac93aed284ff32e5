import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import commands
from support.lesser_file_systems import LIKE_FAT, LIKE_NFS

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


KILLED_AT_EACH_STEP = """
import os, sys
from pathlib import Path
from support.killing import kill_before
from topomap.base.files import atomic_folder

def write(folder, files):
    with atomic_folder(folder, "plan", force=True) as draft:
        for name, text in files.items():
            (draft / name).write_text(text)

def found(folder):
    return {file.name: file.read_text() for file in folder.glob("[!.]*") if file.exists()}

old, new, mine = {"a": "old", "b": "old"}, {"b": "new", "c": "new"}, {"notes": "mine"}
for step in range(1, 200):
    write(folder := Path(str(step)), old)
    (folder / "notes").write_text("mine")
    if not os.fork():
        kill_before(step, f"{step}.log")
        write(folder, new)
        os._exit(0)
    was_killed = os.wait()[1]
    print("old" if found(folder) == old | mine else "new" if found(folder) == new | mine else "mixed")
    write(folder, old)
    assert found(folder) == old | mine and not any(file.is_symlink() for file in folder.iterdir())
    if not was_killed:
        break
"""


@pytest.mark.parametrize("prefix", [(), LIKE_NFS], ids=["local", "like NFS"])
def test_a_kill_at_any_step_leaves_all_old_files_or_all_new_ones(prefix, tmp_path):
    env = {"PYTHONPATH": os.pathsep.join([str(commands.ROOT / "tests"), os.environ.get("PYTHONPATH", "")])}
    found = commands.run([*prefix, sys.executable, "-c", KILLED_AT_EACH_STEP], cwd=tmp_path, env=env).stdout.split()
    assert [state for state, _ in itertools.groupby(found)] == ["old", "new"]
    assert found.count("new") > 1


@pytest.mark.parametrize("prefix", [LIKE_NFS, LIKE_FAT], ids=["like NFS", "without links"])
def test_a_folder_is_replaced_where_the_file_system_cannot_exchange(prefix, tmp_path):
    write_folder(tmp_path / "out", "first")
    program = (
        "from topomap.base.files import atomic_folder\n"
        "with atomic_folder('out', 'plan', force=True) as draft: (draft / 'other').write_text('second')"
    )
    commands.run([*prefix, sys.executable, "-c", program], cwd=tmp_path)
    assert (tmp_path / "out/other").read_text() == "second"
    assert sorted(path.name for path in tmp_path.rglob("*")) == [".topomap", ".topomap-files", "other", "out"]


def test_writers_of_one_folder_take_turns(tmp_path):
    def write(text):
        with atomic_folder(tmp_path / "out", "plan", force=True) as draft:
            for name in ("a", "b", text):
                (draft / name).write_text(text)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, "123456"))
    files = {file.name: file.read_text() for file in (tmp_path / "out").glob("[!.]*")}
    assert files == dict.fromkeys(["a", "b", files["a"]], files["a"])


def test_a_private_file_stays_private(tmp_path):
    (tmp_path / "out").touch(0o600)
    with atomic_file(tmp_path / "out") as draft:
        draft.write_text("new")
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o600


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
