"""The Python API's keywords, its public types, and orders of the user's own."""

import dataclasses
import inspect
import itertools
import json
import typing

import numpy as np
import pytest
from support.commands import ROOT

import topomap
from topomap.machine.load import MachineOptions
from topomap.place.options import PlanOptions
from topomap.trace.readers.options import ReadOptions

NODE = ROOT / "examples/node.xml"
RING = topomap.Traffic.from_pairs(src=[0, 1, 2, 3], dst=[1, 2, 3, 0], bytes=[900, 5, 70, 1])


@pytest.mark.parametrize(
    ("function", "options"),
    [(topomap.make_plan, PlanOptions), (topomap.read_cluster, MachineOptions), (topomap.load, ReadOptions)],
)
def test_the_keywords_are_the_options_with_their_defaults(function, options):
    parameters = inspect.signature(function).parameters.values()
    keywords = {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}
    assert keywords == {name: None if value == {} else value for name, value in vars(options()).items()}


def test_every_type_of_ours_that_a_function_returns_has_a_public_name():
    def classes(annotation):
        return (
            [annotation]
            if inspect.isclass(annotation)
            else [c for a in typing.get_args(annotation) for c in classes(a)]
        )

    public = [getattr(topomap, name) for name in topomap.__all__]
    returned = [inspect.signature(each).return_annotation for each in public if inspect.isfunction(each)]
    returned += [field.type for owner in (topomap.Analysis, topomap.Prediction) for field in dataclasses.fields(owner)]
    ours = {cls for each in returned for cls in classes(each) if cls.__module__.startswith("topomap.")}
    assert len(ours) > 10
    assert ours <= set(public)


def test_every_order_on_a_tree_scores_what_arithmetic_gives():
    plan = topomap.make_plan(RING, topomap.read_cluster(tree="2:3", costs="10:1"))
    for slot in itertools.permutations(range(6), 4):
        apart = [slot[rank] // 3 != slot[(rank + 1) % 4] // 3 for rank in range(4)]
        expected = np.dot([900, 5, 70, 1], np.where(apart, 10, 1))
        assert topomap.score(RING, topomap.reorder(plan, slot)).cost == expected


def test_a_rank_takes_the_host_and_cpus_of_its_new_slot_into_the_launchers_files(tmp_path):
    plan = topomap.make_plan(RING, topomap.read_cluster(node=NODE, hosts="a,b"))
    turned = topomap.reorder(plan, np.roll(plan.slot, 1))
    places = []
    for name, each in {"before": plan, "after": turned}.items():
        topomap.write_plan(each, tmp_path / name, launcher="openmpi5")
        lines = (tmp_path / name / "rankfile").read_text().splitlines()
        places.append([line.partition("=")[2] for line in lines if line.startswith("rank")])
    assert places[1] == places[0][-1:] + places[0][:-1]
    assert topomap.score(RING, plan).crossing_bytes["host"] == 6
    assert topomap.score(RING, topomap.load(tmp_path / "after")).crossing_bytes["host"] == 970
    assert topomap.predict(RING, topomap.reorder(turned, plan.slot)) == topomap.predict(RING, plan)
    assert topomap.predict(RING, turned) != topomap.predict(RING, plan)


@pytest.mark.parametrize(
    ("slot", "message"),
    [
        ([0, 1, 2], r"4 ranks, and `slot` has the shape \(3,\)"),
        ([[0, 1], [2, 3]], r"shape \(2, 2\)"),
        ({0: 3, 1: 2, 2: 1, 3: 0}, "list or an array, not dict"),
        ({3, 2, 1, 0}, "list or an array, not set"),
        ([0, 1, 1, 2], "rank 2 cannot have slot 1"),
        ([0, 1, 2, 4], "rank 3 cannot have slot 4"),
        ([-1, 0, 1, 2], "rank 0 cannot have slot -1"),
        ([0, 1.5, 2, 3], "rank 1 cannot have slot 1.5"),
        ([0, [1], 2, 3], r"rank 1 cannot have slot \[1\]"),
    ],
)
def test_an_order_that_is_no_order_is_refused_at_its_first_fault(slot, message):
    plan = topomap.make_plan(RING, topomap.read_cluster(node=NODE, hosts="a,b"))
    with pytest.raises(topomap.TopomapError, match=message):
        topomap.reorder(plan, slot)


def test_in_a_batch_job_python_makes_the_plan_that_the_command_line_makes(topomap_cli, monkeypatch, tmp_path):
    job = {"JOB_ID": "7", "JOB_NODELIST": "a,b", "NTASKS": "4", "TASKS_PER_NODE": "2(x2)", "CPUS_PER_TASK": "3"}
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    printed = topomap_cli("place", "--ranks", 4, "--node", NODE, "--launcher", "slurm", "-o", "plan", "--json").stdout
    assert json.loads(printed)["origin"]["options"] == "--threads-per-rank 3"
    assert topomap.make_plan(4, topomap.read_cluster(node=NODE)) == topomap.load(tmp_path / "plan")
    # Other hosts, or another number of ranks, are not this job.
    assert topomap.make_plan(4, topomap.read_cluster(node=NODE, hosts="a,b")).options == PlanOptions()
    assert topomap.make_plan(2, topomap.read_cluster(node=NODE)).options == PlanOptions()
