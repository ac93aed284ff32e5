"""Whatever becomes of the planner, the job runs, and the folder says what happened."""

import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from support.renumbering import fixed, new_roll_call, rotated, run_with, serving, submit
from support.roster import assert_renumbered, assert_stayed, clocks, fault, printed_order, quick_on, roster

from topomap.base.errors import TopomapError
from topomap.launch.renumbering import serving as serving_module
from topomap.launch.renumbering.folder import ORDER_TAG, Deadlines, RollCall
from topomap.launch.renumbering.outcome import read_outcome
from topomap.launch.renumbering.roll import Roll

IMPATIENT = Deadlines(presence_s=30, silence_s=0.3, answer_s=30)

# It says when it serves. It sends itself the signal as it is asked, or once it has answered.
PLANNER = """
import os, sys
from topomap.launch.renumbering import serving
folder, moment, number = sys.argv[1:]
def decide(roll):
    if moment == "during":
        os.kill(os.getpid(), int(number))
    return [1, 2, 0]
def signal(world, sign, real=serving._signal):
    real(world, sign)
    if sign == b"A":
        os.kill(os.getpid(), int(number))
serving._signal = signal
print(flush=True)
serving.serve(folder, decide)
"""


def three_ranks(mpi, *label):
    return [*mpi.command(3), str(roster(mpi)), *label]


def in_turn(mpi, *labels):
    return ["sh", "-ec", "\n".join(shlex.join(three_ranks(mpi, label)) for label in labels)]


@pytest.mark.parametrize("mpi", quick_on("openmpi4"), indirect=True)
@pytest.mark.parametrize(
    ("moment", "number"),
    [("before", signal.SIGKILL), ("during", signal.SIGKILL), ("during", signal.SIGSTOP), ("after", signal.SIGKILL)],
)
def test_a_planner_that_is_killed_or_stopped(mpi, moment, number, tmp_path):
    call = new_roll_call(tmp_path, **({} if moment == "after" else {"deadlines": IMPATIENT}))
    argv = [sys.executable, "-c", PLANNER, call.folder, moment, str(int(number))]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as planner:
        try:
            assert planner.stdout.readline()
            if moment == "before":
                planner.send_signal(number)
            job = run_with(call, three_ranks(mpi), mpi=mpi)
        finally:
            planner.kill()
    if moment == "after":
        assert_renumbered(job, [1, 2, 0])
    else:
        assert_stayed(job, 3, "the planner gave no sign of life")
        assert not job.outcome.of(3).planner_answered


@pytest.mark.parametrize("mpi", ["openmpi4"], indirect=True)
def test_ranks_do_not_wait_for_a_planner_that_is_known_to_have_ended(mpi, tmp_path):
    call = new_roll_call(tmp_path)
    call.note_that_planner_ended()
    assert_stayed(run_with(call, three_ranks(mpi), mpi=mpi), 3, "the planner had ended")


@pytest.mark.parametrize("mpi", quick_on("openmpi4"), indirect=True)
def test_a_stalled_planner_holds_up_only_one_job_and_its_late_answer_is_ignored(mpi, tmp_path):
    call = new_roll_call(tmp_path, deadlines=Deadlines(30, 30, answer_s=1))
    released = threading.Event()
    with serving(call.folder, lambda roll: released.wait(100) and fixed(rotated)(roll)):
        job = run_with(call, in_turn(mpi, "first", "second"), mpi=mpi)
        released.set()
        wait_until(lambda: not (call.folder / "no-planner").exists())
        later = run_with(call, three_ranks(mpi), mpi=mpi, variables={"TOPOMAP_ROLL_CALL": "30000:30000:30000"})
    assert printed_order(job.stdout, "first") == printed_order(job.stdout, "second") == [0, 1, 2]
    assert printed_order(later.stdout) == rotated(3)
    reasons = [world.why_not for world in later.outcome.worlds]
    assert reasons == ["the planner took too long", "the planner had ended or stalled", ""]


@pytest.mark.parametrize("mpi", quick_on("mpich4"), indirect=True)
def test_ranks_wait_for_a_planner_that_lives_and_do_not_spin(mpi, tmp_path):
    call = new_roll_call(tmp_path, deadlines=Deadlines(30, silence_s=1.5, answer_s=30))
    with serving(call.folder, lambda roll: time.sleep(2) or fixed(rotated)(roll)):
        job = run_with(call, [*mpi.command(3), *fault(mpi, "*", "none"), roster(mpi)], mpi=mpi)
    assert_renumbered(job, rotated(3))
    began_s, ended_s, cpu_s = clocks(job).T
    assert len(cpu_s) == 3 and all(cpu_s < (ended_s - began_s) / 4)


@pytest.mark.parametrize("mpi", quick_on("openmpi4"), indirect=True)
def test_an_answer_that_is_no_permutation_is_refused(mpi, tmp_path, monkeypatch):
    orders = ([0, 1, 1], [0, 1, 3], [-1, 0, 1], [1, 0], [1, 2, 0, 3])
    answers = [b"", b"order 2\n" + np.int32([1, 2, 0]).tobytes(), *(ORDER_TAG + np.int32(o).tobytes() for o in orders)]
    labels = [f"job{index}" for index in range(len(answers))]
    monkeypatch.setattr(serving_module, "_decision", lambda *_: answers.pop())
    call = new_roll_call(tmp_path)
    with serving(call.folder, fixed(rotated)):
        job = run_with(call, in_turn(mpi, *labels), mpi=mpi)
    assert [printed_order(job.stdout, label) for label in labels] == [[0, 1, 2]] * len(labels)
    assert [world.why_not for world in job.outcome.worlds] == [
        "the planner's answer was no order of the job's ranks"
    ] * len(labels)


@pytest.mark.parametrize("mpi", ["openmpi4"], indirect=True)
def test_the_planners_reason_to_stay_reaches_the_outcome_as_one_line(mpi, tmp_path):
    call = new_roll_call(tmp_path)
    with serving(call.folder, lambda _: "no order\nis \x1bbetter"):
        job = run_with(call, three_ranks(mpi), mpi=mpi)
    assert_stayed(job, 3, "no order is ?better")
    assert job.outcome.of(3).planner_answered


def wait_until(holds):
    deadline_s = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline_s
        time.sleep(0.01)


def answer_to(world):
    wait_until(lambda: b"A" in (world / "progress").read_bytes())
    return (world / "answer").read_bytes()


def test_a_roll_of_100000_ranks_arrives_whole(tmp_path):
    size = 100_000
    roll = Roll(
        tuple(b"rank %d" % rank for rank in range(size)),
        tuple(b"host %d" % host for host in range(782)),
        np.arange(size) % 782,
    )
    call, heard = RollCall(tmp_path / "roll"), []
    with serving(call.folder, lambda roll: heard.append(roll) or np.arange(size)[::-1]):
        answer = answer_to(world := submit(call.folder, roll))
    assert heard == [replace(roll, folder=world)]
    assert answer == ORDER_TAG + np.arange(size, dtype="<i4")[::-1].tobytes()


def fail_with(error):
    def decide(roll):
        raise error

    return decide


@pytest.mark.parametrize(
    ("decide", "reason"),
    [
        (fail_with(TopomapError("the history is damaged", hint="remove it")), b"\nthe history is damaged"),
        (fail_with(MemoryError()), b"the planner failed (MemoryError: )"),
        (lambda _: np.array([1.0, 0.0]), b"the planner failed (TypeError"),
    ],
)
def test_a_planner_that_fails_says_stay_and_serves_on(decide, reason, tmp_path):
    call, roll = RollCall(tmp_path / "roll"), Roll((b"a", b"b"), (b"host",), np.zeros(2))
    with serving(call.folder, decide):
        for _ in range(2):
            answer = answer_to(submit(call.folder, roll))
            assert answer.startswith(b"stay") and reason in answer and b"remove it" not in answer


def test_a_request_that_is_cut_or_too_long_is_refused(tmp_path):
    call = RollCall(tmp_path / "roll")
    request = (submit(call.folder, Roll((b"a", b"b"), (b"x", b"y"), np.arange(2))) / "request").read_bytes()
    for damaged in (*(request[:size] for size in range(len(request))), request + b"!", b"\7" + request[1:]):
        with pytest.raises(ValueError, match="the request is"):
            Roll.from_request(damaged, 2)


def test_a_planner_ends_with_its_parent(tmp_path):
    call = RollCall(tmp_path / "roll")
    parent = "import subprocess, sys; p = subprocess.Popen(sys.argv[1:], stdout=-1); p.stdout.readline(); print(p.pid)"
    argv = [sys.executable, "-c", parent + "; input()", sys.executable, "-c", PLANNER, call.folder, "never", "0"]
    with subprocess.Popen(
        argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | {"PYTHONUNBUFFERED": "1"}
    ) as process:
        planner = int(process.stdout.readline())
        try:
            answer_to(submit(call.folder, Roll((b"a",), (b"x",), np.zeros(1))))
            process.kill()
            wait_until((call.folder / "no-planner").exists)
        except BaseException:
            os.kill(planner, signal.SIGKILL)
            raise


def test_a_damaged_or_missing_folder_gives_reasons_and_no_order(tmp_path):
    assert read_outcome(tmp_path / "missing").of(4).why_not.startswith("no rank answered")
    call = RollCall(tmp_path / "roll")
    for index, content in enumerate([b"", ORDER_TAG + np.int32([0, 0]).tobytes(), ORDER_TAG + b"short"]):
        world = call.folder / f"worlds/2-{index:016x}-{1:016x}"
        world.mkdir()
        (world / "accepted").write_bytes(content)
    (call.folder / "worlds/stray").touch()
    (call.folder / f"objections/2-init-{0:016x}").touch()
    outcome = read_outcome(call.folder)
    assert [(world.order, "damaged" in world.why_not) for world in outcome.worlds] == [(None, True)] * 3
    assert [(objection.ranks, objection.rank) for objection in outcome.objections] == [(2, None)]


def test_the_folder_is_new_and_private(tmp_path):
    assert RollCall(tmp_path / "roll").folder.stat().st_mode & 0o077 == 0
    with pytest.raises(TopomapError, match="cannot write here"):
        RollCall(tmp_path / "roll")
