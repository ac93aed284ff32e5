"""Allocations are read from a real Slurm, and from the variables that other schedulers document."""

import json
import os
import sys

import pytest

from topomap.base.errors import TopomapError
from topomap.system.schedulers.current import current_allocation, expand_job_id
from topomap.system.schedulers.scheduler import Allocation

PRINT = "import json, topomap.system.schedulers.current as a; print(json.dumps(vars(a.current_allocation())))"


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ("-w n[1,3] -N2 -n3", {"hosts": ["n1", "n3"], "ranks": 3, "capacity": [2, 1], "cpus_per_rank": None}),
        ("-w n[0-2] -N3 --ntasks-per-node=1 -c2", {"ranks": 3, "ranks_per_node": 1, "cpus_per_rank": 2}),
        ("-w n2 --exclusive", {"hosts": ["n2"], "ranks": None, "capacity": None}),
    ],
)
def test_a_slurm_job_has_the_shape_that_it_asked_for(slurm_bed, request_, expected):
    found = json.loads(slurm_bed.run(["salloc", *request_.split(), sys.executable, "-c", PRINT]).stdout)
    assert {name: found[name] for name in expected} == expected


def test_pbs_and_lsf_count_ranks_by_host(monkeypatch, tmp_path):
    monkeypatch.setenv("LSB_MCPU_HOSTS", "b 2 a 1 ")
    assert current_allocation() == Allocation("lsf", "", ("b", "a"), (2, 1), 3)
    (tmp_path / "nodes").write_text("x\nx\ny\ny\n")
    monkeypatch.setenv("PBS_NODEFILE", str(tmp_path / "nodes"))
    monkeypatch.setenv("PBS_JOBID", "7[1].server")
    assert current_allocation() == Allocation("pbs", "7[1].server", ("x", "y"), (2, 2), 4)
    assert str(expand_job_id("plan-%j-%%j")) == "plan-7_1_.server-%j"


def test_outside_a_job_the_process_id_stands_in():
    assert str(expand_job_id("plan-%j")) == f"plan-{os.getpid()}"


@pytest.mark.parametrize(("name", "value"), [("SLURM_NTASKS", "many"), ("SLURM_TASKS_PER_NODE", "1(x999999999)")])
def test_a_garbled_variable_is_named(monkeypatch, name, value):
    for variable, text in {"SLURM_JOB_NODELIST": "n1", "SLURM_NTASKS": "1", name: value}.items():
        monkeypatch.setenv(variable, text)
    with pytest.raises(TopomapError, match=name):
        current_allocation()


@pytest.mark.parametrize(
    ("variables", "each", "by_host", "binding"),
    [
        ({"GPUS_PER_NODE": "4"}, None, None, "none"),
        ({"GPUS_PER_TASK": "a100:1,v100:1"}, 2, (4, 2), "per_task"),
        ({"GPUS_PER_TASK": "1", "GPU_BIND": "none"}, 1, (2, 1), "none"),
        ({"NTASKS_PER_GPU": "2"}, 1, (1, 1), "single"),
        ({"GPU_BIND": "verbose,map_gpu:1,0"}, 1, None, "map"),
        ({"GPU_BIND": "per_task:2"}, 2, None, "per_task"),
        ({"TRES_PER_TASK": "cpu=4,gres/gpu:mock=1", "TRES_BIND": "gres/gpu:per_task:1"}, 1, (2, 1), "per_task"),
        ({"TRES_PER_TASK": "gres/gpu:2g.10gb:2"}, 2, (4, 2), "per_task"),
        ({"TRES_PER_TASK": "cpu:4,gres:gpu:3"}, 3, (6, 3), "per_task"),
        ({"TRES_PER_TASK": "gres/gpu", "TRES_BIND": "gres/nic:closest+gres/gpu:closest"}, 1, (2, 1), "closest"),
        ({"TRES_PER_TASK": "cpu=4,gres/gpumem=8"}, None, None, "none"),
    ],
)
def test_slurms_requests_for_gpus_are_read_in_old_and_new_spellings(monkeypatch, variables, each, by_host, binding):
    for name, value in {"JOB_NODELIST": "n[0-1]", "NTASKS": "3", "TASKS_PER_NODE": "2,1", **variables}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    found = current_allocation()
    assert (found.gpus_per_rank, found.gpus, found.gpu_binding) == (each, by_host, binding)
