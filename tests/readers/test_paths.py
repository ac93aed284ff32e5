"""Where input comes from and output goes: forbidden paths, pipes, odd names and a disk that fills."""

import gzip
import os
import sys
import threading

import pytest
from support.commands import ROOT, TOPOMAP, run
from support.released import FROZEN

import topomap
from topomap.trace.readers.formats import read_traffic

NODE = ROOT / "examples/node.xml"
WITHOUT_PRIVILEGE = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
READ_EACH = """
import sys, topomap
from topomap.place.plan import read_plan
from topomap.trace.readers.formats import read_traffic

for read in (topomap.load, read_traffic, read_plan, lambda path: topomap.read_cluster(node=path)):
    for path in sys.argv[1:]:
        try:
            read(path)
        except topomap.TopomapError as error:
            print(error.problem)
"""


def test_a_forbidden_path_is_not_called_missing_or_empty(saved, tmp_path):
    modes = {tmp_path / "shut": 0, tmp_path / "listed only": 0o400}
    for folder in modes:
        folder.mkdir()
    paths = [*modes, saved("0,1,5\n", "shut/input"), saved("0,1,5\n")]
    for path, mode in (modes | {paths[-1]: 0}).items():
        path.chmod(mode)
    output = run([*WITHOUT_PRIVILEGE, sys.executable, "-c", READ_EACH, *paths]).stdout
    for folder in modes:
        folder.chmod(0o700)
    assert output.splitlines() == ["cannot read this: Permission denied"] * 4 * len(paths)


def piped(path, content):
    os.mkfifo(path)
    threading.Thread(target=path.write_bytes, args=(content,), daemon=True).start()
    return path


@pytest.mark.parametrize("name", ["plan-1/plan.npz", "cluster-1.npz", "node-v1.probe", "network-v1.fabric"])
def test_a_stored_value_is_read_gzipped_from_a_pipe(tmp_path, name):
    content = gzip.compress((FROZEN / name).read_bytes())
    assert topomap.load(piped(tmp_path / "pipe", content)) == topomap.load(FROZEN / name)


@pytest.mark.parametrize("path", [NODE, FROZEN / "cluster-1.npz", FROZEN / "node-v1.probe"], ids=lambda path: path.name)
def test_a_node_is_read_from_a_pipe(tmp_path, path):
    pipe = piped(tmp_path / "pipe", path.read_bytes())
    assert topomap.read_cluster(node=pipe) == topomap.read_cluster(node=path)


def test_a_file_whose_name_is_not_utf_8_can_be_planned(saved, topomap_cli, tmp_path):
    topomap_cli("place", saved("0,1,5\n", os.fsdecode(b"caf\xe9.csv")), "--tree", 2, "--costs", 1, "-o", "plan")
    assert "caf?.csv" in str(topomap.load(tmp_path / "plan").origin)


@pytest.mark.parametrize("argv", [("place", "--node", NODE, "--hosts", "a,b"), ("report",)], ids=["plan", "report"])
def test_a_disk_that_fills_leaves_the_earlier_output_and_nothing_else(saved, topomap_cli, tmp_path, argv):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    argv = (*argv, saved("0,1,5\n"), "-o", "out", "--force")
    topomap_cli(*argv)
    earlier = contents()
    stderr = run(["prlimit", "--fsize=500", *TOPOMAP, *argv], cwd=tmp_path, status=2).stderr
    assert "out: cannot write here" in stderr
    assert contents() == earlier


def test_a_plan_in_place_of_traffic_is_named():
    with pytest.raises(topomap.TopomapError, match="this is a plan folder, and not traffic"):
        read_traffic(FROZEN / "plan-1")


def test_an_unknown_keyword_of_load_gets_the_list_of_known_ones():
    with pytest.raises(topomap.TopomapError, match=r"(?s)no option 'fmt'.*format, ranks"):
        topomap.load(FROZEN / "traffic-1.npz", fmt="edges")
