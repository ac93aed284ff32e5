"""`place` and `show` as a script sees them."""

import csv
import io
import json
import sys

import pytest
from support.commands import ROOT, run

import topomap

NODES = ("--node", "pack:2 [numa] core:1 pu:2", "--hosts", "n[0-1]", "--launcher", "openmpi5")
CROSSED = "src,dst,bytes\n0,2,5000\n1,3,4000\n0,1,30\n"


@pytest.fixture
def traffic(tmp_path):
    (tmp_path / "traffic.csv").write_text(CROSSED)
    return "traffic.csv"


def table(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


def test_place_prints_the_bytes_at_each_level_and_the_launch_command(topomap_cli, traffic, tmp_path):
    lines = [line.split() for line in topomap_cli("place", traffic, *NODES, "-o", "plan").stdout.splitlines()]
    assert ["between", "default", "round-robin", "plan"] in lines
    assert ["hosts", "9", "kB", "30", "B", "30", "B"] in lines
    assert f"{tmp_path}/plan/rankfile mpirun -n 4 " in " ".join(lines[-1])


def test_a_plans_table_has_os_indexes_and_agrees_with_its_rankfile(topomap_cli, traffic, tmp_path):
    topomap_cli("place", traffic, *NODES, "-o", "plan")
    rows = table(topomap_cli("show", "plan", "--csv"))
    assert list(rows[0])[:7] == ["rank", "host", "slot", "cpus", "mems", "nics", "gpus"]
    assert [row["host"] for row in rows] == ["n0", "n1", "n0", "n1"]
    assert {(row["cpus"], row["mems"]) for row in rows} == {("0-1", "0"), ("2-3", "1")}
    rankfile = [line for line in (tmp_path / "plan/rankfile").read_text().splitlines() if not line.startswith("#")]
    assert rankfile == [f"rank {row['rank']}={row['host']} slot={row['mems']}" for row in rows]


def test_place_says_so_when_there_is_nothing_to_gain(topomap_cli, tmp_path):
    (tmp_path / "pairs.csv").write_text("src,dst,bytes\n0,1,9\n2,3,9\n")
    result = topomap_cli("place", "pairs.csv", "--tree", "2:2", "--costs", "10:1", "-o", "plan")
    assert result.stdout.startswith("Nothing to gain")
    assert [row["slot"] for row in table(topomap_cli("show", "plan", "--csv"))] == ["0", "1", "2", "3"]


def test_json_gives_the_cost_that_arithmetic_does(topomap_cli, traffic):
    result = json.loads(topomap_cli("place", traffic, "--tree", "2:2", "--costs", "10:1", "-o", "p", "--json").stdout)
    assert (result["outcome"]["default"]["cost"], result["outcome"]["plan"]["cost"]) == (90030, 9300)
    assert json.loads(topomap_cli("show", "p", "--json").stdout)["outcome"] == result["outcome"]


def test_traffic_is_shown_as_one_row_a_pair_with_unknown_counts_empty(topomap_cli, traffic):
    assert topomap_cli("show", traffic, "--csv").stdout == "src,dst,bytes,messages\n0,1,30,\n0,2,5000,\n1,3,4000,\n"


def test_a_machine_and_a_network_are_recognised(topomap_cli):
    assert "2 packages, 2 NUMA nodes, 2 L3 caches, 16 cores" in topomap_cli("show", ROOT / "examples/node.xml").stdout
    assert "4 hosts, 3 switches" in topomap_cli("show", ROOT / "examples/topology.conf").stdout
    assert [row["cpus"] for row in table(topomap_cli("show", "core:2 pu:2", "--csv"))] == ["0-1", "2-3"]


def test_the_same_seed_gives_the_same_plan_file_at_any_number_of_jobs(topomap_cli, tmp_path):
    for jobs in (1, 3):
        topomap_cli("place", "--grid", "9x7x4", "--tree", "7:6:6", "--costs", "9:3:1", "--jobs", jobs, "-o", jobs)
    assert (tmp_path / "1/plan.npz").read_bytes() == (tmp_path / "3/plan.npz").read_bytes()


def test_a_folder_of_xml_files_describes_hosts_that_differ(topomap_cli, tmp_path):
    (tmp_path / "nodes").mkdir()
    for host, cores in (("big", 3), ("small", 1)):
        run(["lstopo-no-graphics", "-i", f"core:{cores} pu:1", tmp_path / f"nodes/{host}.xml"])
    topomap_cli("place", "--ranks", 4, "--node", "nodes", "--hosts", "small,big", "-o", "plan")
    assert [row["host"] for row in table(topomap_cli("show", "plan", "--csv"))] == ["small", "big", "big", "big"]
    assert (
        "'other' is not here"
        in topomap_cli("place", "--ranks", 1, "--node", "nodes", "--hosts", "other", "-o", "p", status=2).stderr
    )


def test_the_allocation_gives_hosts_ranks_threads_and_the_jobs_id(topomap_cli):
    slurm = {"JOB_ID": 77, "JOB_NODELIST": "c[8-9]", "NTASKS": 3, "TASKS_PER_NODE": "2,1", "CPUS_PER_TASK": 2}
    env = {f"SLURM_{name}": value for name, value in slurm.items()}
    topomap_cli("place", "--node", "core:4 pu:1", "--launcher", "openmpi5", "-o", "plan-%j", env=env)
    rows = table(topomap_cli("show", "plan-77", "--csv"))
    assert [(row["host"], row["cpus"]) for row in rows] == [("c8", "0-1"), ("c8", "2-3"), ("c9", "0-1")]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CROSSED + "2,3,-5\n", NODES, "line 5"),
        (CROSSED + "2,3,many\n", NODES, "line 5"),
        (CROSSED + "2,", NODES, "line 5"),
        (CROSSED + "2,4,1\n", NODES, "rank 4 has no slot"),
        (CROSSED, ("--tree", "3", "--costs", "1"), "rank 3 has no slot"),
        (CROSSED, ("--node", "core:4 pu:1", "--hosts", "n0,n7", "--fabric", ROOT / "examples/topology.conf"), "n7"),
        (CROSSED, ("--tree", "2:x"), "not a list of whole numbers"),
        (CROSSED, ("--tree", "2:2", "--costs", "1:nan"), "not 2 non-negative numbers"),
        (CROSSED, ("--tree", "99999:99999", "--costs", "2:1"), "must have 1 to"),
        (CROSSED, ("--tree", "2:2", "--hosts", "a"), "do not go together"),
        (CROSSED, ("--tree", "2:2", "--costs", "2:1", "--hwthreads"), "needs hosts and CPUs"),
        (CROSSED, (*NODES, "-o", "/proc/none/plan"), "cannot write here"),
    ],
    ids=lambda value: "" if "," in str(value) else value,
)
def test_bad_input_gets_one_message_and_leaves_nothing(topomap_cli, tmp_path, content, options, message):
    (tmp_path / "traffic.csv").write_text(content)
    result = topomap_cli("place", "traffic.csv", "-o", "plan", *options, status=2)
    assert message in result.stderr and result.stdout == ""
    assert [line.partition(":")[0] for line in result.stderr.splitlines()] == ["error", "hint"]
    assert [path.name for path in tmp_path.iterdir()] == ["traffic.csv"]


def test_place_loads_no_plotting_or_table_library(traffic, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "topomap", "place", traffic, *NODES, "-o", "plan"]
    imported = {line.split()[-1] for line in run(command, cwd=tmp_path).stderr.splitlines()}
    assert "msgspec" in imported and not imported & {"matplotlib", "pandas", "scipy", "networkx"}


def test_the_same_job_is_four_lines_of_python(traffic, tmp_path):
    loaded = topomap.load(tmp_path / traffic)
    cluster = topomap.read_cluster(node="core:2 pu:1", hosts="n[0-1]")
    plan = topomap.make_plan(loaded, cluster)
    command = topomap.write_plan(plan, tmp_path / "plan", launcher="openmpi4")
    assert plan.host.tolist() == [0, 1, 0, 1] and "--rankfile" in command
    assert topomap.load(tmp_path / "plan") == plan
