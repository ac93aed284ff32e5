"""Allocations are read from a real Slurm, and from the variables that other schedulers document."""

import json
import os
import sys

import pytest

from topomap.base.errors import TopomapError
from topomap.system.allocation import Allocation, current_allocation, expand_job_id

PRINT = "import json, topomap.system.allocation as a; print(json.dumps(vars(a.current_allocation())))"


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ("-w n[1,3] -N2 -n3", {"hosts": ["n1", "n3"], "ranks": 3, "slots": [2, 1], "cpus_per_rank": None}),
        ("-w n[0-2] -N3 --ntasks-per-node=1 -c2", {"ranks": 3, "ranks_per_node": 1, "cpus_per_rank": 2}),
        ("-w n2 --exclusive", {"hosts": ["n2"], "ranks": None, "slots": None}),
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
