"""topomap-exec by itself, started with the variables that each launcher gives a rank."""

import dataclasses
import socket
import struct
from pathlib import Path

import pytest
from support.commands import run, unavailable
from support.plans import A, B, plan_of

from topomap.launch.folder import write_plan
from topomap.launch.options import LaunchOptions
from topomap.machine.allowed import AllowedCpuset
from topomap.machine.hwloc.reader import read_node
from topomap.machine.node import Gpu
from topomap.system.environment import Variable
from topomap.system.native import native_path
from topomap.system.nic import Nic

HERE = socket.gethostname()
PAIR = [(HERE, (B,)), (HERE, (A,))]
MASK = ("grep", "Cpus_allowed_list", "/proc/self/status")
NOT_PLACED = 125
FIRST_VERSION = Path(__file__).with_name("ranks-v1.bin")


@pytest.fixture
def table(tmp_path):
    def write(layout=PAIR, node=None, options=None, **changes):
        write_plan(plan_of(layout, node, **changes), tmp_path / "plan", launcher="slurm", force=True, options=options)
        return tmp_path / "plan/ranks.bin"

    return write


def wrapper(*arguments, status=0, **variables):
    return run([native_path("topomap-exec"), *arguments], env=variables, status=status)


def environment(table, **variables):
    lines = wrapper("--bind", table, "env", "-0", PMI_RANK=0, **variables).stdout.split("\0")
    return dict(line.split("=", 1) for line in lines if line)


def with_gpus(vendor, allowed=None):
    """Four partitions of one accelerator, behind one PCI function."""
    gpus = tuple(Gpu(f"gpu{index}", (A, B), vendor, index, "0000:c1:00.0") for index in range(4))
    return dataclasses.replace(read_node("local")[0], gpus=gpus), AllowedCpuset(gpus=allowed)


@pytest.mark.parametrize(
    "variable", ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "FLUX_TASK_RANK", "PALS_LOCAL_RANKID", "RANK"]
)
def test_each_launchers_rank_gets_its_cpus(table, variable):
    path = table()
    assert [wrapper("--bind", path, *MASK, **{variable: rank}).stdout.split()[1] for rank in (0, 1)] == [str(B), str(A)]


def test_the_inner_launchers_rank_wins_unless_another_is_named(table):
    nested = {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 2, "OMPI_COMM_WORLD_RANK": 1}
    assert wrapper("--bind", table(), *MASK, **nested).stdout.split()[1] == str(A)
    assert wrapper("--bind", "--launcher=slurm", table(), *MASK, **nested).stdout.split()[1] == str(B)


def test_under_pals_the_place_on_the_host_gives_the_rank_since_mpi_renumbers_later(table):
    path = table([("elsewhere", (A,)), (HERE, (B,)), ("elsewhere", (B,)), (HERE, (A,))])
    assert wrapper("--bind", path, "printenv", "TOPOMAP_RANK", PALS_LOCAL_RANKID=1, PMI_RANK=1).stdout == "3\n"


@pytest.mark.parametrize(
    ("layout", "options", "variables", "message"),
    [
        (PAIR, [], {"PMI_RANK": 0}, f"rank 0 on {HERE}: the plan has CPUs {B}, but the launcher gave it"),
        ([(HERE, (A, 4000))], ["--bind"], {"PMI_RANK": 0}, f"this host or its cgroup allows {A} of them"),
        ([(HERE, (4000,))], ["--bind"], {"PMI_RANK": 0}, "allows none of them"),
        (PAIR, ["--bind"], {"PMI_RANK": 0, "PMI_SIZE": 3}, "the job has 3 ranks, but the plan is for 2"),
        (PAIR, ["--bind"], {"PMI_RANK": 2}, "this is rank 2, but the plan is for 2 ranks"),
        (PAIR, ["--bind"], {"PMI_RANK": "-1"}, "PMI_RANK holds no rank"),
        (PAIR, ["--bind"], {}, "no launcher's rank variable is set"),
    ],
)
def test_a_rank_that_is_not_in_its_place_does_not_start(table, layout, options, variables, message):
    refused = wrapper(*options, table(layout), "echo", "started", status=NOT_PLACED, **variables)
    assert message in refused.stderr
    assert not refused.stdout


@pytest.mark.parametrize(("address", "status"), [("192.0.2.1", 0), ("192.0.2.2", NOT_PLACED)])
def test_a_host_is_known_by_its_own_addresses_only_even_if_sockets_may_bind_to_any(table, address, status):
    if run(["unshare", "--net", "true"], status=None).returncode:
        unavailable("an address of its own needs the right to make a network namespace")
    script = 'ip address add 192.0.2.1/32 dev lo && echo 1 >/proc/sys/net/ipv4/ip_nonlocal_bind && exec "$@"'
    command = [native_path("topomap-exec"), "--bind", table([(address, (A,))])]
    run(["unshare", "--net", "sh", "-c", script, "-", *command], env={"PMI_RANK": 0}, status=status)


@pytest.mark.parametrize(("policy", "shown"), [("local", "default"), ("bind", "bind"), ("preferred", "preferred")])
def test_the_memory_policy_replaces_an_inherited_one(table, policy, shown):
    command = ["numactl", "--interleave=all", native_path("topomap-exec"), "--bind", table(memory_policy=policy)]
    assert f"policy: {shown}\n" in run([*command, "numactl", "--show"], env={"PMI_RANK": 0}).stdout


def test_a_memory_node_that_the_host_lacks_is_refused(table):
    assert "the plan has NUMA node 900" in wrapper("--bind", table(mems=(900,)), status=NOT_PLACED, PMI_RANK=0).stderr


def test_pinned_threads_get_a_place_each_and_no_variable_that_would_win_over_them(table):
    inherited = {"GOMP_CPU_AFFINITY": str(A), "KMP_AFFINITY": "compact"}
    found = environment(table([(HERE, (A, B))]), **inherited)
    assert {name: value for name, value in found.items() if "MP_" in name} == inherited
    found = environment(table([(HERE, (A, B))], options=LaunchOptions(pin_threads=True)), **inherited)
    assert (found["OMP_NUM_THREADS"], found["OMP_PLACES"]) == ("2", f"{{{A}}},{{{B}}}")
    assert not {"GOMP_CPU_AFFINITY", "KMP_AFFINITY"} & set(found)


@pytest.mark.parametrize(("visibility", "listed"), [("own", "2"), ("all", "2,0,1,3"), ("untouched", None)])
def test_gpus_are_hidden_or_only_reordered_and_cuda_counts_them_in_pci_order(table, visibility, listed):
    found = environment(table(PAIR, with_gpus("nvidia"), LaunchOptions(gpu_visibility=visibility), gpus=("gpu2",)))
    assert found.get("CUDA_VISIBLE_DEVICES") == listed
    assert found.get("CUDA_DEVICE_ORDER") == (listed and "PCI_BUS_ID")


@pytest.mark.parametrize(("given", "listed"), [("0,1", "1"), ("3,1", "3"), ("GPU-aa,GPU-bb", "GPU-bb"), ("3", "3")])
def test_a_gpu_is_named_as_the_job_names_it_even_where_a_cgroup_renumbers_them(table, given, listed):
    path = table(PAIR, with_gpus("nvidia", allowed=(1, 3)), LaunchOptions(gpu_visibility="own"), gpus=("gpu3",))
    assert environment(path, CUDA_VISIBLE_DEVICES=given, SLURM_STEP_GPUS="1,3")["CUDA_VISIBLE_DEVICES"] == listed


def test_a_gpu_that_the_job_does_not_give_the_rank_is_refused(table):
    path = table(PAIR, with_gpus("nvidia"), gpus=("gpu3",))
    refused = wrapper("--bind", path, status=NOT_PLACED, PMI_RANK=0, CUDA_VISIBLE_DEVICES="0")
    assert "uses GPU 3, but of the node's GPUs the job gives this rank 0 (CUDA_VISIBLE_DEVICES is 0)" in refused.stderr


def test_as_many_other_gpus_are_not_taken_for_the_plans(table):
    path = table(PAIR, with_gpus("nvidia", allowed=(0, 1)), gpus=("gpu0",))
    refused = wrapper("--bind", path, status=NOT_PLACED, PMI_RANK=0, CUDA_VISIBLE_DEVICES="2,3")
    assert "the plan uses GPU 0" in refused.stderr


def test_gpus_that_a_cgroup_renumbers_are_not_taken_for_the_plans_where_slurm_says_otherwise(table):
    path = table(PAIR, with_gpus("nvidia", allowed=(0, 1)), gpus=("gpu0",))
    refused = wrapper("--bind", path, status=NOT_PLACED, PMI_RANK=0, CUDA_VISIBLE_DEVICES="0,1", SLURM_STEP_GPUS="2,3")
    assert "the job gives this rank 2,3" in refused.stderr


def test_amd_gpus_get_one_list_although_the_scheduler_set_three(table):
    lists = dict.fromkeys(("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"), "0,1,2,3")
    found = environment(table(PAIR, with_gpus("amd"), gpus=("gpu1",)), **lists)
    assert {name: found[name] for name in lists if name in found} == {"ROCR_VISIBLE_DEVICES": "1,0,2,3"}


def test_a_device_name_stays_text_and_is_in_no_script_or_launcher_file(table, tmp_path):
    name = f"ib0'\"; $(touch {tmp_path}/ran) `touch {tmp_path}/ran`\n%s"
    node, allowed = read_node("local")
    path = table(PAIR, (dataclasses.replace(node, nics=(Nic(name, (A, B), "infiniband"),)), allowed), nics=(name,))
    assert environment(path)["TOPOMAP_NICS"] == name
    assert {file.name for file in path.parent.iterdir() if b"touch" in file.read_bytes()} <= {"ranks.bin", "plan.npz"}
    assert not (tmp_path / "ran").exists()


def test_variables_are_set_removed_and_prepended(table):
    changes = (Variable("ONE", "a b"), Variable("TWO", action="unset"), Variable("THREE", "new", "prepend"))
    found = environment(table(options=LaunchOptions(variables=changes)), ONE="x", TWO="x", THREE="old")
    assert (found["ONE"], found.get("TWO"), found["THREE"]) == ("a b", None, "new:old")


def test_the_program_keeps_its_arguments_and_status_and_a_missing_one_is_named(table):
    path = table()
    ran = wrapper("--bind", path, "sh", "-c", 'echo "$@"; exit 7', "-", "--bind", "a  b", status=7, PMI_RANK=0)
    assert ran.stdout == "--bind a  b\n"
    assert "cannot run './absent'" in wrapper("--bind", path, "./absent", status=127, PMI_RANK=0).stderr


def test_a_table_of_the_first_version_is_still_read_and_a_newer_one_refused(tmp_path):
    """The sample has two ranks on a host without a name. The second has CPU 0."""
    found = wrapper("--bind", FIRST_VERSION, "sh", "-c", f"echo $OMP_PLACES; {' '.join(MASK)}", PMI_RANK=1).stdout
    assert found.split() == ["{0}", "Cpus_allowed_list:", "0"]
    newer = bytearray(FIRST_VERSION.read_bytes())
    struct.pack_into("<I", newer, 8, 99)
    (tmp_path / "newer").write_bytes(newer)
    assert "a newer topomap wrote this" in wrapper(tmp_path / "newer", status=NOT_PLACED, PMI_RANK=1).stderr


def test_a_cut_or_damaged_table_never_crashes_the_wrapper(tmp_path):
    whole = FIRST_VERSION.read_bytes()
    for position in range(0, len(whole), 4):
        (tmp_path / f"cut{position}").write_bytes(whole[:position])
        (tmp_path / f"bad{position}").write_bytes(whole[:position] + b"\xf0\xff\xff\xff" + whole[position + 4 :])
    each = 'for file in *; do "$0" --bind "$file" >/dev/null 2>&1; echo "${file%%[0-9]*} $?"; done'
    ended = run(["sh", "-c", each, native_path("topomap-exec")], env={"PMI_RANK": 1}, cwd=tmp_path).stdout
    assert set(ended.splitlines()) == {f"cut {NOT_PLACED}", f"bad {NOT_PLACED}", "bad 0"}
