"""What each writer does with a file that is in its way."""

import os
import shlex
import shutil

import numpy as np
import pytest
from support import commands
from support.writers import CROSS, FROZEN, MACHINE, RING

import topomap
from topomap.base.errors import Notice, TopomapError

PLACE = ["--node", MACHINE["node"], "--force", "--launcher"]


@pytest.fixture
def plan():
    return topomap.make_plan(RING, topomap.read_cluster(**MACHINE))


def texts(folder):
    return {file.name: file.read_bytes() for file in folder.glob("[!.]*")}


def test_inputs_in_a_plan_s_folder_stay_and_a_shell_in_it_goes_on(plan, tmp_path):
    topomap.write_plan(plan, tmp_path / "plan", launcher="openmpi4")
    shutil.copytree(FROZEN / "trace-1", tmp_path / "plan/trace")
    (tmp_path / "plan/hosts").write_text("c\nd\n")
    line = shlex.join([*commands.TOPOMAP, "place", "trace", "--hosts", "hosts", "-o", ".", *PLACE, "slurm"])
    result = commands.run(["sh", "-ec", f"{line} >log; ls"], cwd=tmp_path / "plan")
    ours = {"plan.npz", "launch.json", "launch.sh", "ranks.bin", "hostfile"}
    assert set(result.stdout.split()) == {*ours, "hosts", "log", "trace"}
    assert "The plan is in" in (tmp_path / "plan/log").read_text()
    assert topomap.load(tmp_path / "plan/trace") == topomap.load(FROZEN / "trace-1")


@pytest.mark.parametrize("has_list", [True, False])
def test_a_file_of_the_user_s_with_a_name_that_the_plan_needs_is_refused(has_list, plan, tmp_path):
    topomap.write_plan(plan, tmp_path, launcher="openmpi4")
    if not has_list:
        (tmp_path / ".topomap-files").unlink()
    (tmp_path / "hostfile").write_text("c\nd\n")
    before = texts(tmp_path)
    with pytest.raises(TopomapError, match="hostfile: this exists and is not a file that topomap wrote"):
        topomap.write_plan(plan, tmp_path, launcher="slurm", force=True)
    assert texts(tmp_path) == before


def test_each_edit_of_a_plan_s_files_is_kept_and_nothing_else(plan, tmp_path):
    topomap.write_plan(plan, tmp_path, launcher="openmpi4")
    script = (tmp_path / "launch.sh").read_text()
    for edit in ("first", "second"):
        (tmp_path / "launch.sh").write_text(edit)
        with pytest.warns(Notice, match=r"launch\.sh may hold changes of yours, so it is kept as launch\.sh\.kept"):
            topomap.write_plan(plan, tmp_path, launcher="openmpi4", force=True)
    assert (tmp_path / "launch.sh").read_text() == script
    kept = {file.name: file.read_text() for file in tmp_path.glob("*.kept*")}
    assert kept == {"launch.sh.kept": "first", "launch.sh.kept-2": "second"}


def test_a_plan_of_the_first_release_is_replaced_and_its_texts_are_kept(plan, tmp_path):
    folder = shutil.copytree(FROZEN / "plan-1", tmp_path / "plan")
    with pytest.warns(Notice, match="rankfile"):
        topomap.write_plan(plan, folder, launcher="slurm", force=True)
    assert topomap.load(folder).ranks == 4
    assert not (folder / "rankfile").exists()
    assert (folder / "rankfile.kept").read_bytes() == (FROZEN / "plan-1/rankfile").read_bytes()


@pytest.mark.parametrize("other", ["text", "arrays", "plan", "link"])
def test_the_python_functions_replace_no_other_file(other, tmp_path):
    path = tmp_path / "mine.npz"
    if other == "arrays":
        np.savez(path, results=[1, 2])
    elif other == "plan":
        shutil.copy(FROZEN / "plan-1/plan.npz", path)
    else:
        (tmp_path / "notes").write_text("mine")
        os.link(tmp_path / "notes", path) if other == "text" else path.symlink_to("notes")
    before = texts(tmp_path)
    for write in (RING.save, topomap.read_cluster(**MACHINE).save, lambda path: topomap.write_report(RING, path)):
        with pytest.raises(TopomapError, match="this exists and is not a"):
            write(path)
    assert texts(tmp_path) == before


@pytest.mark.filterwarnings("error::topomap.base.errors.Notice")
def test_they_replace_their_own_output_and_an_empty_file(tmp_path):
    (tmp_path / "page").touch()
    (tmp_path / "traffic").touch()
    for traffic in (CROSS, RING):
        traffic.save(tmp_path / "traffic")
        topomap.write_report(traffic, tmp_path / "page")
    assert topomap.load(tmp_path / "traffic") == RING
    assert "900 B" in (tmp_path / "page").read_text()
    assert sorted(texts(tmp_path)) == ["page", "traffic"]


def test_a_report_forced_onto_its_own_input_keeps_that(topomap_cli, tmp_path):
    (tmp_path / "pairs.csv").write_text(table := "src,dst,bytes\n0,1,5\n")
    assert "--force" in topomap_cli("report", "pairs.csv", "-o", "pairs.csv", status=2).stderr
    assert "kept as pairs.csv.kept" in topomap_cli("report", "pairs.csv", "-o", "pairs.csv", "--force").stderr
    assert (tmp_path / "pairs.csv.kept").read_text() == table
