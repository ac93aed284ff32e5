"""`topomap extrapolate` as a user meets it, and the mark that its result carries everywhere."""

import json
from dataclasses import replace

import pytest
from support.auto import partners_on_two_hosts
from support.commands import require
from support.model_programs import Pencils, Stencil, unstructured
from support.mpis import get_mpi

import topomap
from topomap.report.figures.style import detached_axes

HALO = Stencil((7200, 7200), (True, True))
SIZES = (16, 36, 64)


@pytest.fixture(scope="module")
def traces():
    return [HALO.run(ranks) for ranks in SIZES]


@pytest.fixture
def files(traces, tmp_path):
    for trace in traces:
        trace.save(tmp_path / f"{trace.ranks}.npz")
    return [f"{ranks}.npz" for ranks in SIZES]


def test_the_result_is_written_with_its_self_test_and_replaced_only_by_force(topomap_cli, files, tmp_path):
    said = topomap_cli("extrapolate", *files, "--ranks", 144, "-o", "large.npz").stdout
    assert "Grid: 12x12" in said
    assert "Self-test: passed. Predicted from 16 and 36 ranks, the trace of 64 has 100.0% of its bytes" in said
    again = ("extrapolate", *files[::-1], "--ranks", 200, "--shape", "10x20", "--json", "-o")
    assert "--force" in topomap_cli(*again, "large.npz", status=2).stderr
    assert "one of the traces" in topomap_cli(*again, files[0], "--force", status=2).stderr
    assert topomap.load(tmp_path / "large.npz").pairs == HALO.run(144).pairs
    data = json.loads(topomap_cli(*again, "large.npz", "--force").stdout)
    assert (data["shape"], data["extrapolated_from"], data["self_test"]["passed"]) == ([10, 20], list(SIZES), True)
    assert topomap.load(tmp_path / "large.npz").ranks == 200


def test_a_refusal_has_status_1_and_leaves_no_file(topomap_cli, files, tmp_path):
    unstructured(64, 0).save(tmp_path / "mesh.npz")
    assert "no rule" in topomap_cli("extrapolate", "mesh.npz", "--ranks", 256, "-o", "out", status=1).stderr
    doubt = topomap_cli("extrapolate", *files, "--ranks", 128, "-o", "out", status=1).stderr
    assert "should settle it" in doubt
    assert "--shape" in doubt
    assert sorted(path.name for path in tmp_path.iterdir()) == [*files, "mesh.npz"]


def test_the_mark_is_wherever_the_traffic_or_its_plan_is_shown(topomap_cli, traces, tmp_path):
    require("dot")
    traffic = topomap.extrapolate(traces, 144).traffic
    assert (traffic.timing, traffic.binding, traffic.sizes, traffic.launch_line) == (None, None, None, ())
    traffic.save(tmp_path / "large.npz")
    mark = "extrapolated from 16, 36 and 64 ranks"
    assert mark in str(topomap.load(tmp_path / "large.npz").select(kind="p2p"))
    assert mark in topomap_cli("show", "large.npz", "--csv").stderr
    assert json.loads(topomap_cli("show", "large.npz", "--json").stdout)["extrapolated_from"] == list(SIZES)
    machine = ("--node", "pack:2 core:8 pu:1", "--node-count", 9)
    placed = json.loads(topomap_cli("place", "large.npz", *machine, "-o", "plan", "--json").stdout)
    assert (placed["extrapolated"], mark in placed["verdict"]) == (True, True)
    plan = topomap.load(tmp_path / "plan")
    assert (mark in str(plan), plan.outcome.prediction.speedup) == (True, None)
    assert mark in topomap_cli("show", "plan", "--csv").stderr
    assert "extrapolated traffic" in topomap_cli("advise", "large.npz", "--plan", "plan").stdout
    assert json.loads(topomap_cli("advise", "large.npz", "--plan", "plan", "--json").stdout)["extrapolated"]
    assert "extrapolated" in str(topomap.analyse(traffic))
    figures = [(topomap.plot.matrix, traffic), (topomap.plot.matrix, traffic, plan), (topomap.plot.sizes, traffic)]
    for draw, *values in (*figures, (topomap.plot.levels, plan), (topomap.plot.links, traffic, plan)):
        assert "extrapolated" in draw(*values, ax=detached_axes()).get_title("left")
    assert "extrapolated" in topomap.plot.groups(traffic, plan).source
    assert "extrapolated" in topomap.write_report(traffic, tmp_path / "report.html")
    assert mark in (tmp_path / "report.html").read_text()
    assert "extrapolated" not in str(traces[0]) + str(topomap.analyse(traces[0])) + str(
        topomap.make_plan(traces[0], plan.cluster)
    )


def test_bad_input_is_no_failed_check(traces):
    small, middle, large = traces
    launched = [replace(each, launch_line=("mpirun", "-n", "4", name)) for each, name in ((small, "a"), (large, "b"))]
    require("mpirun")
    mistakes = {
        "no trace": ([], 144, {}),
        "two traces have 16 ranks": ([small, middle, small], 144, {}),
        "partial": ([small, replace(large, partial=True)], 144, {}),
        "itself extrapolated": ([small, topomap.extrapolate(traces, 100).traffic], 144, {}),
        "one rank": ([HALO.run(1), large], 144, {}),
        "only one of them calls": ([small, Pencils().run(64)], 144, {}),
        "only one of them declares": ([small, replace(HALO, declares=True).run(64)], 144, {}),
        "they ran 'a' and 'b'": (launched, 144, {}),
        "no job of 0 ranks": (traces, 0, {}),
        "no job of 1,000,000,000 ranks": (traces, 10**9, {}),
        "already has 36 ranks": (traces, 36, {}),
        "does not have 144 ranks": (traces, 144, {"shape": "12x13"}),
        "'-12x-12' does not": (traces, 144, {"shape": (-12, -12)}),
        "as many axes": (traces, 144, {"shape": "4x6x6"}),
        "'12 by 12' is not a list": (traces, 144, {"shape": "12 by 12"}),
        "'(12.0, 12)' is not a list": (traces, 144, {"shape": (12.0, 12)}),
        "`scaling` cannot be": (traces, 144, {"scaling": "linear"}),
        "a trace cannot be int": ([16, 64], 144, {}),
    }
    for words, (given, ranks, options) in mistakes.items():
        with pytest.raises(topomap.TopomapError) as raised:
            topomap.extrapolate(given, ranks, **options)
        assert (words in raised.value.problem, type(raised.value)) == (True, topomap.TopomapError), raised.value
        assert raised.value.hint


def test_auto_renumbers_a_first_run_at_a_new_size_once_it_can_test_a_rule(bed, topomap_cli, tmp_path):
    jobs = {ranks: partners_on_two_hosts(get_mpi("openmpi4"), bed, tmp_path, ranks=ranks) for ranks in (4, 6, 8)}
    assert (jobs[4].run().together, jobs[6].run().together) == (0, 0)
    said = topomap_cli("extrapolate", jobs[4].history, "--ranks", 100, "-o", "large.npz").stdout
    assert "Extrapolated to 100 ranks from 4 and 6." in said
    first = jobs[8].run()
    assert first.together == 8
    assert "extrapolated from 4 and 6 ranks" in first.said
