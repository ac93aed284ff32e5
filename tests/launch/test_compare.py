import json
import os
import signal
import subprocess
import time

import numpy as np
import pytest
import scipy.stats
from support.commands import TOPOMAP

from topomap.base.errors import TopomapError
from topomap.launch.compare import judge, own_baseline

open_mpi = pytest.mark.parametrize("mpi", ["openmpi4"], indirect=True)


def test_the_interval_is_that_of_a_paired_t_test():
    baseline, plan = [10.0, 12.0, 11.0, 10.5], [8.1, 9.0, 8.4, 8.8]
    expected = scipy.stats.ttest_rel(np.log(baseline), np.log(plan)).confidence_interval()
    found = judge(baseline, plan)
    assert (found.low, found.high) == pytest.approx(np.exp(expected))
    assert (found.verdict, judge(plan, baseline).verdict) == ("faster", "slower")


def test_equal_programs_are_called_different_about_once_in_twenty():
    times = np.random.default_rng(0).lognormal(0, 0.1, (1000, 2, 4))
    assert 930 <= sum(judge(*pair).verdict == "noise" for pair in times) <= 970


def test_a_baseline_gets_the_program_unless_it_has_it():
    assert own_baseline("A='b c' mpirun -n 2", ["./app", "in"]).argv == ("mpirun", "-n", "2", "./app", "in")
    assert own_baseline("A='b c' mpirun -n 2", ["./app"]).variables == {"A": "b c"}
    assert own_baseline("mpirun ./app other", ["./app", "in"]).argv == ("mpirun", "./app", "other")


@pytest.mark.parametrize("line", ["", "A=b", "mpirun 'open", "mpirun ./app < in"])
def test_a_baseline_that_needs_a_shell_is_refused(line):
    with pytest.raises(TopomapError, match="--baseline"):
        own_baseline(line, ["./app"])


@open_mpi
def test_both_sides_take_turns_with_the_same_threads_and_input(mpi, topomap_cli, tmp_path):
    topomap_cli("place", "--ranks", 1, "--threads-per-rank", 2, "-o", "plan", env=mpi.env)
    (tmp_path / "in").write_text("words\n")
    script = "echo noise; echo ${TOPOMAP_RANK:+planned} $OMP_NUM_THREADS $(nproc) $(cat) >>log"
    result = topomap_cli(
        "compare", "plan", "--runs", 2, "--input", "in", "--json", "--", "sh", "-c", script, env=mpi.env
    )
    first, second, third, fourth = (tmp_path / "log").read_text().splitlines()
    assert first == fourth == f"planned {second}" == f"planned {third}"
    assert second.endswith(" words")
    times = json.loads(result.stdout)
    assert len(times["plan_s"]) == len(times["baseline_s"]) == 2
    assert times["low"] <= times["speedup"] <= times["high"]


@open_mpi
def test_a_failed_run_or_another_size_gives_no_result(mpi, topomap_cli):
    topomap_cli("place", "--ranks", 1, "-o", "plan", env=mpi.env)
    failed = topomap_cli("compare", "plan", "--baseline", "false", "--", "true", env=mpi.env, status=1)
    assert "run 2, under the baseline, ended with status 1" in failed.stderr
    assert not failed.stdout
    other = topomap_cli("compare", "plan", "--baseline", "mpiexec -n 2", "--", "true", env=mpi.env, status=2)
    assert "--baseline starts 2 ranks, and the plan 1" in other.stderr


@open_mpi
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_ends_the_comparison_although_the_program_stops_cleanly(number, mpi, topomap_cli, tmp_path):
    topomap_cli("place", "--ranks", 1, "-o", "plan", env=mpi.env)
    graceful = "trap 'exit 0' TERM INT USR1; echo >>started; while [ $(wc -l <started) = 2 ]; do sleep 0.1; done"
    command = [*TOPOMAP, "compare", "plan", "--baseline", "env", "--", "sh", "-c", graceful]
    options = {"cwd": tmp_path, "env": os.environ | mpi.env, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    (started := tmp_path / "started").touch()
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        while started.read_text() != "\n\n":
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(number)
        assert (process.communicate(timeout=60)[0], process.returncode) == (b"", 128 + number)
    assert started.read_text() == "\n\n"


@open_mpi
def test_a_second_plan_is_not_launched_as_a_program(mpi, topomap_cli):
    topomap_cli("place", "--ranks", 1, "-o", "plan", env=mpi.env)
    assert "is a folder, not a program" in topomap_cli("compare", "plan", "plan", env=mpi.env, status=2).stderr
