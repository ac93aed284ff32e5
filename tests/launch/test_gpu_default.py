"""Which GPU a program ends on by default, for each way in which programs choose. GPUs and runtime are mocks."""

import dataclasses
import socket

import pytest
from support.commands import TOPOMAP, require, run, unavailable
from support.gpus import MOCK, finding_mock_gpus
from support.mpis import get_mpi
from support.plans import A, B, plan_of

from topomap.launch.context import context_for_files
from topomap.launch.folder import write_plan
from topomap.launch.options import LaunchOptions
from topomap.machine.allowed import VISIBLE_LISTS, AllowedCpuset
from topomap.machine.hwloc.reader import read_node
from topomap.machine.node import Gpu
from topomap.place.plan import Binding
from topomap.system.native import native_path

RUNTIME = r"""
#include <stdlib.h>
#include <string.h>
static int device;
int cudaSetDevice(int chosen) { device = chosen; return 0; }
int gpu_in_use(void) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    return (size_t)device * 2 < strlen(list) ? atoi(list + device * 2) : -1;
}
"""
PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
int cudaSetDevice(int), gpu_in_use(void);
int main(void) {
#ifdef CHOOSES
    cudaSetDevice(atoi(getenv("OMPI_COMM_WORLD_LOCAL_RANK")));
#endif
    printf("%d of %s\n", gpu_in_use(), getenv("CUDA_VISIBLE_DEVICES"));
}
"""
SHARING = "always takes device 0"


@pytest.fixture
def wrapped(tmp_path):
    """The list and the standard error of each rank of one host. GPUs 0 and 1 are near CPU A, and the others near B."""

    def start(planned, vendor="nvidia", visibility="auto", **variables):
        gpus = tuple(Gpu(f"gpu{n}", (A if n < 2 else B,), vendor, n, f"0000:c{n}:00.0") for n in range(4))
        node = (dataclasses.replace(read_node("local")[0], gpus=gpus), AllowedCpuset())
        shares = [Binding((A,), ((A,),), (), gpus=tuple(f"gpu{n}" for n in own)) for own in planned]
        plan = plan_of([(socket.gethostname(), share) for share in shares], node)
        write_plan(plan, tmp_path / "plan", launcher="slurm", options=LaunchOptions(gpu_visibility=visibility))
        show = ["sh", "-c", f"echo ${{{VISIBLE_LISTS[vendor]}-unset}}"]
        command = [native_path("topomap-exec"), "--bind", tmp_path / "plan/ranks.bin", *show]
        ran = [run(command, env={"PMI_RANK": rank, **variables}) for rank in range(len(planned))]
        return [result.stdout.strip() for result in ran], "".join(result.stderr for result in ran)

    return start


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
@pytest.mark.parametrize(
    ("planned", "listed"),
    [
        ([(2,), (0,), (3,), (1,)], "2,0,3,1"),
        ([(3,), (1,)], "3,1,0,2"),
        ([(0, 1), (2, 3)], "0,2,1,3"),
        ([(2,), (2,), (0,), (0,), (3,), (1,)], "2,0,3,1"),
    ],
)
def test_a_hosts_ranks_get_one_list_with_every_gpu_in_the_order_of_their_local_ranks(wrapped, vendor, planned, listed):
    lists, said = wrapped(planned, vendor)
    assert (lists, said.count(SHARING)) == ([listed] * len(planned), 1)


def test_the_list_is_never_wider_than_the_inherited_one(wrapped):
    assert wrapped([(3,), (1,)], visibility="by-rank", CUDA_VISIBLE_DEVICES="1,2,3") == (["3,1,2"] * 2, "")


def test_a_job_that_binds_the_closest_gpus_gives_each_rank_its_own(wrapped):
    assert wrapped([(3,), (1,)], SLURM_TOPOMAP_GPUS="closest") == (["3", "1"], "")


def test_intels_tiles_are_left_to_ranks_that_share_a_host(wrapped):
    with pytest.warns(match="left alone"):
        assert wrapped([(3,), (1,)], "intel")[0] == ["unset"] * 2


@pytest.mark.parametrize(
    ("flags", "start", "used"),
    [
        ("-l:libcudart.so.12", "./app", ["1 of 1", "3 of 3"]),
        ("-DCHOOSES -l:libcudart.so.12", "./app", ["1 of 1,3", "3 of 1,3"]),
        ("-DCHOOSES runtime.c", "./app", ["1 of 1,3", "3 of 1,3"]),
        ("-DCHOOSES -l:libcudart.so.12", "sh -c ./app", ["1 of 1,3", "3 of 1,3"]),
        ("-l:libcudart.so.12 -Wl,--no-as-needed -l:libnccl.so.2", "./app", ["1 of 1,3", "1 of 1,3"]),
    ],
    ids=["cannot choose", "chooses", "runtime built in", "behind a script", "loads NCCL"],
)
def test_gpus_are_hidden_only_from_a_program_that_cannot_choose_one(tmp_path, flags, start, used):
    if run([MOCK, "0", "true"], status=None).returncode:
        unavailable("mock GPUs need root, with the right to make a mount namespace")
    (tmp_path / "runtime.c").write_text(RUNTIME)
    (tmp_path / "app.c").write_text(PROGRAM)
    run(["cc", "-shared", "-fPIC", "runtime.c", "-o", "libcudart.so.12"], cwd=tmp_path)
    run(["cc", "-shared", "-x", "c", "/dev/null", "-o", "libnccl.so.2"], cwd=tmp_path)
    run(["cc", "app.c", "-o", "app", "-L.", f"-Wl,-rpath,{tmp_path}", *flags.split()], cwd=tmp_path)
    job = get_mpi("openmpi4").env | finding_mock_gpus(tmp_path) | {"CUDA_VISIBLE_DEVICES": "1,3"}
    ran = run([MOCK, "0 1 2 3", *TOPOMAP, "run", "--ranks", 2, "--", *start.split()], env=job, cwd=tmp_path)
    assert (sorted(ran.stdout.splitlines()), SHARING in ran.stderr) == (used, "," in used[0])


@pytest.mark.parametrize(("ranks", "said"), [(4, False), (6, True)])
def test_a_plan_in_which_ranks_share_gpus_says_so(topomap_cli, tmp_path, ranks, said):
    node = finding_mock_gpus(tmp_path)["HWLOC_XMLFILE"]
    placed = topomap_cli("place", "--ranks", ranks, "--node", node, "--hosts", "c1", "--oversubscribe", "-o", "plan")
    assert ("6 ranks share 4 GPUs on 'c1'" in placed.stderr, "share" in placed.stderr) == (said, said)


@pytest.mark.parametrize(
    ("line", "divided"),
    [
        ("srun -n 4 --gpus-per-task 1 ./app", True),
        ("srun --tres-per-task=gres/gpu=1 ./app", True),
        ("srun --gpus-per-task=1 --gpu-bind=none ./app", False),
        ("srun --tres-per-task=cpu=4 --gpus-per-node=4 ./app", False),
    ],
)
def test_a_traced_line_that_gave_each_task_its_gpus_hides_the_others(line, divided):
    require("srun")
    assert context_for_files("flux", LaunchOptions(), (), line.split()).hides_gpus == divided
