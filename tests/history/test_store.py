"""A history in a real folder: what it keeps, with many writers, kills, limits and damage."""

import dataclasses
import json
import os
import random
import signal
import stat
import subprocess
import sys
import time
import zipfile

import jsonschema
import pytest
from support import commands
from support.histories import KEY, add_run, ring_run
from support.lesser_file_systems import LIKE_FAT, LIKE_NFS
from support.released import FROZEN, schema_path

from topomap.base.errors import TopomapError
from topomap.trace.history.key import JobKey
from topomap.trace.history.pruning import HistoryLimits
from topomap.trace.history.record import Treatment, decode_record, encode_record, facts_of
from topomap.trace.history.store import History, default_history
from topomap.trace.traffic import Traffic

WITH_SUPPORT = {"PYTHONPATH": os.pathsep.join([str(commands.ROOT / "tests"), *sys.path])}
PRELUDE = """
import os, signal, sys
from support.histories import *
from topomap.trace.history.store import History, HistoryLimits
history = History(sys.argv[1])
"""
DAY_S = 24 * 3600


@pytest.fixture
def history(tmp_path):
    return History(tmp_path / "history")


def job_in(history, key=KEY, ranks=8):
    return history.look_up(key).jobs[ranks]


def step_of(job):
    return int(job.traffic().pairs.dst[0])


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def numbered(number):
    return JobKey(f"job-{number:016x}", f"job {number}")


def python(script, *arguments, before=(), **options):
    return commands.run([*before, sys.executable, "-c", PRELUDE + script, *arguments], env=WITH_SUPPORT, **options)


def test_the_default_place_follows_the_xdg_rules(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for value, state in [("/state", "/state"), ("", f"{tmp_path}/.local/state"), ("here", f"{tmp_path}/.local/state")]:
        monkeypatch.setenv("XDG_STATE_HOME", value)
        assert str(default_history()) == f"{state}/topomap/history"


def test_a_record_has_the_facts_of_the_run_and_fits_its_schema(history, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    given = {"renumbered": True, "tuning": ("A=1",), "predicted_gain": 0.2, "planning_s": 2, "objections": ("\udcff",)}
    add_run(history, ring_run(50, mpi_share=0.4), 3, **given)
    (run,) = job_in(history).runs
    assert (run.batch_job, run.ranks, run.status, run.run_s, run.variant) == ("77", 8, 3, 52, "renumbered and tuned")
    assert (run.trace.host_list, run.trace.mpi_s, run.trace.bytes, run.trace.messages) == ("n[0-1]", 20, 32768e3, 8000)
    assert abs(run.ended_s - time.time()) < 600
    stored = json.loads(job_in(history).record_file(run.id).read_text())
    jsonschema.validate(stored["value"], json.loads(schema_path(stored["format"], stored["version"]).read_text()))


def test_a_frozen_record_opens_whole():
    content = (FROZEN / "run-1.json").read_bytes()

    def holds(new, old):
        return all(holds(new[name], part) for name, part in old.items()) if isinstance(old, dict) else new == old

    assert holds(json.loads(encode_record(decode_record(content)))["value"], json.loads(content)["value"])


def test_it_is_private_and_leaves_a_users_files_alone(tmp_path):
    history = History(tmp_path, HistoryLimits(runs=1, traces=1, jobs=1, bytes=1))
    folder = add_run(history, ring_run()).job.folder
    for place in (tmp_path, folder, folder.parent, folder.parent.parent, tmp_path / "topomap-running"):
        for name in ("notes.json", "traffic.npz"):
            (place / name).write_text("mine")
    mine, mode = {path for path, content in files_in(tmp_path).items() if content == b"mine"}, tmp_path.stat().st_mode
    for number in range(3):
        add_run(history, ring_run(), key=numbered(number))
        history.adopt()
    assert [job.name for job in history.jobs()] == ["job 2"]
    assert ({path.read_text() for path in mine}, tmp_path.stat().st_mode) == ({"mine"}, mode)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("topomap-*")} == {0o700}


def test_looking_up_gives_every_number_of_ranks_and_opens_no_traffic(history, monkeypatch):
    add_run(history, ring_run(ranks=16, mpi_share=0.01))
    add_run(history, ring_run(ranks=4))
    monkeypatch.setattr(zipfile, "ZipFile", None)
    past = history.look_up(KEY)
    assert list(past.jobs) == [4, 16]
    causes = [(refusal := past.ruling(ranks).against_renumbering) and refusal.cause for ranks in (None, 4, 8, 16)]
    assert causes == [None, None, "new", "little-mpi"]
    assert (past.ruling().against_tuning.cause, past.ruling(4).against_tuning) == ("little-mpi", None)


def test_a_failure_before_any_trace_counts_for_the_numbers_of_ranks_that_it_may_have_had(history):
    assert add_run(history, None, 1).job is None
    assert history.jobs() == []
    for ranks in (4, 8):
        add_run(history, ring_run(ranks=ranks))
    add_run(history, None, 1, tuning=("A=1",))
    assert [job.ruling.against_tuning.cause for job in history.jobs()] == ["failed", "failed"]


def test_a_failure_is_kept_for_a_number_of_ranks_that_has_no_run_yet(history):
    history.finish(history.begin(KEY), None, 139, Treatment(renumbered=True), ranks=8)
    assert job_in(history).state == "failed"
    assert add_run(history, ring_run()).job.state == "failed"


def lacking_ranks(traffic):
    return dataclasses.replace(traffic, binding=None, partial=True)


@pytest.mark.parametrize(
    ("traffic", "status", "step"),
    [
        (ring_run(1, step=3, messages=5), 0, 3),
        (ring_run(1, step=3, messages=5), 1, 1),
        (ring_run(1, step=3, messages=5, partial=True), 139, 1),
        (ring_run(1, step=3, messages=5, partial=True), 130, 1),
        (lacking_ranks(ring_run(step=3)), 0, 1),
        (ring_run(90, step=3, messages=100, partial=True), 143, 3),
    ],
    ids=["short", "bad input", "crash", "ctrl-c", "lacks ranks", "time limit"],
)
def test_a_new_pattern_is_followed_unless_its_run_was_poor(history, traffic, status, step):
    add_run(history, ring_run())
    for _ in range(3):
        assert step_of(add_run(history, traffic, status).job) == step


def test_a_job_that_always_meets_its_time_limit_is_renumbered_but_not_one_that_lacks_ranks(history):
    assert add_run(history, lacking_ranks(ring_run())).job.ruling.against_renumbering.cause == "new"
    assert add_run(history, ring_run(partial=True), 143).job.ruling.against_renumbering is None


def test_like_patterns_are_told_from_others():
    base, chance = ring_run(ranks=512), random.Random(0)
    pairs = base.pairs
    noisy = Traffic.from_pairs(pairs.src, pairs.dst, [int(size * chance.uniform(2.7, 3.3)) for size in pairs.bytes])
    assert facts_of(base).has_pattern_of(facts_of(noisy))
    assert not any(facts_of(base).has_pattern_of(facts_of(ring_run(ranks=512, step=step))) for step in range(2, 200))


def test_a_job_keeps_its_latest_runs_two_traces_and_the_failure_that_holds_it_back(tmp_path):
    history = History(tmp_path, HistoryLimits(runs=5))
    add_run(history, ring_run())
    add_run(history, ring_run(1, partial=True), 139, renumbered=True)
    for _ in range(30):
        job = add_run(history, ring_run()).job
    assert (len(job.runs), len(list(job.folder.glob("*.npz")))) == (11, 2)
    assert job.ruling.against_renumbering.cause == "failed"
    assert list((tmp_path / "topomap-running").iterdir()) == []


def test_the_least_recently_run_jobs_go_first(tmp_path):
    history = History(tmp_path, HistoryLimits(jobs=20))
    for number in range(50):
        add_run(history, ring_run(), key=numbered(number))
        add_run(history, ring_run(), key=KEY)
        assert len(list(tmp_path.glob("topomap-jobs/*-*"))) <= 20
    assert [job.name for job in history.jobs()][:19] == [KEY.name, *(f"job {number}" for number in range(49, 31, -1))]


def test_traces_go_before_records_to_keep_to_the_bytes(tmp_path):
    history = History(tmp_path, HistoryLimits(bytes=400_000))
    for number in range(20):
        add_run(history, ring_run(ranks=4096), key=numbered(number))
        assert sum(map(len, files_in(tmp_path).values())) <= 400_000
    has_trace = [bool(job.traced) for job in history.jobs()]
    assert (len(has_trace), has_trace[0], has_trace[-1]) == (20, True, False)
    assert has_trace == sorted(has_trace, reverse=True)


@pytest.mark.parametrize("file_system", [LIKE_NFS, LIKE_FAT], ids=["nfs", "fat"])
def test_the_tasks_of_an_array_lose_and_mix_nothing(history, file_system):
    script = """
for task in range(8):
    if os.fork() == 0:
        for turn in range(5):
            number = 1 + 5 * task + turn
            done = add_run(history, ring_run(number, messages=number), reason=str(number))
            assert not done.trouble and not done.job.trouble and done.job.traffic().ranks == 8
            history.adopt()
        os._exit(0)
assert [os.wait()[1] for _ in range(8)] == [0] * 8
"""
    python(script, history.path, before=file_system)
    job = job_in(history)
    found = sorted((run.run_s, run.trace.messages / 8, int(run.treatment.reason)) for run in job.runs)
    assert found == [(number,) * 3 for number in range(1, 41)]
    assert job.traffic().pairs.messages[0] == job.basis.run_s
    assert len(job.traced) == 2


def test_a_kill_at_any_change_leaves_a_history_that_works(tmp_path):
    script = """
import itertools
from support.killing import kill_before
for change in itertools.count(1):
    history = History(f"{sys.argv[1]}/{change}", HistoryLimits(runs=1, traces=1))
    add_run(history, ring_run())
    if os.fork() == 0:
        kill_before(change, f"{sys.argv[1]}/{change}.log")
        add_run(history, ring_run(step=3))
        os._exit(0)
    was_killed = os.wait()[1] != 0
    history.adopt()
    job = history.look_up(KEY).jobs[8]
    assert job.ruling.against_renumbering is None
    print(len(job.runs), job.traffic().pairs.dst[0])
    if not was_killed:
        break
"""
    states = python(script, tmp_path).stdout.splitlines()
    assert len(states) > 10
    assert list(dict.fromkeys(states)) == ["1 1", "2 3"]


def age(folder, seconds):
    for path in (folder, *folder.rglob("*")):
        os.utime(path, (time.time() - seconds,) * 2)


def abandoned_folder(history, *, started):
    script = f"""
run = history.begin(KEY, Treatment(tuning=("A=1",)))
if {started}:
    run.trace_folder.mkdir()
    ring_run(partial=True).save(run.trace_folder / "traffic.npz")
print(run.folder.name, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""
    return history.path / "topomap-running" / python(script, history.path, status=-signal.SIGKILL).stdout.strip()


def test_a_killed_run_is_adopted_once_and_its_folder_goes_after_a_week(history):
    folder, asked = abandoned_folder(history, started=True), []
    for _ in range(2):
        history.adopt(lambda where, known: asked.append(where) or dataclasses.replace(known, renumbered=True))
    (run,) = job_in(history).runs
    assert (asked, run.status, run.ending, run.variant) == ([folder], None, "stopped", "renumbered and tuned")
    for days, stays in [(6, True), (8, False)]:
        age(folder, days * DAY_S)
        history.adopt()
        assert folder.exists() == stays


def test_the_folder_of_a_job_that_may_wait_in_a_queue_stays_for_months(history):
    folder = abandoned_folder(history, started=False)
    for days, stays in [(60, True), (100, False)]:
        age(folder, days * DAY_S)
        history.adopt()
        assert (folder.exists(), history.jobs()) == (stays, [])


def test_a_living_run_is_left_alone_and_a_suspended_one_has_the_last_word(history):
    run = history.begin(KEY)
    run.trace_folder.mkdir()
    ring_run(5, partial=True).save(run.trace_folder / "traffic.npz")
    age(run.folder, 100 * DAY_S)
    history.adopt()
    assert (run.folder.exists(), history.jobs()) == (True, [])

    elsewhere = run.lock.path.rename(run.folder / f".topomap-run.{'0' * 16}-1-1-a.lock")
    age(run.folder, 0)
    history.adopt()
    assert history.jobs() == []
    age(elsewhere, 3600)
    history.adopt()
    assert [each.run_s for each in job_in(history).runs] == [5]

    ring_run(9).save(run.trace_folder / "traffic.npz")
    job = history.finish(run, ring_run(9), 0).job
    assert ([(each.run_s, each.status) for each in job.runs], job.traffic().partial) == ([(9, 0)], False)


def test_a_run_is_stored_although_the_history_was_deleted_meanwhile(history):
    run = history.begin(KEY)
    subprocess.run(["rm", "-r", history.path], check=True)
    assert len(history.finish(run, ring_run(), 0).job.runs) == 1


DAMAGE = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "garbage": lambda content: random.Random(0).randbytes(len(content)),
    "other json": lambda content: b'{"format": "run", "version": 1, "value": []}',
    "deep": lambda content: b'{"a":' + b"[" * 100_000,
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("pattern", ["*.json", "*.npz", "*"])
def test_damage_gives_one_sentence_and_heals_with_the_next_run(history, pattern, damage):
    for _ in range(2):
        add_run(history, ring_run())
    for file in filter(os.path.isfile, history.path.rglob(pattern)):
        file.write_bytes(damage(file.read_bytes()))
    if pattern == "*.npz":
        with pytest.raises(TopomapError, match="the job's trace cannot be read"):
            job_in(history).traffic()
    else:
        refusal = history.look_up(KEY).ruling().against_renumbering
        assert (refusal.cause, "is damaged" in refusal.sentence, "\n" in refusal.sentence) == ("trouble", True, False)
    # Not even a good run is needed.
    job = add_run(history, ring_run(1, step=3, messages=5, partial=True), 143).job
    assert (job.ruling.against_renumbering, step_of(job)) == (None, 3)


def test_no_value_in_a_record_breaks_the_policy(history):
    add_run(history, ring_run())
    job = add_run(history, ring_run(300), renumbered=True).job
    add_run(history, ring_run(), renumbered=True)

    def variants(value):
        yield from (0, -1, 1e-320, 1e30, 1e308, 10**30, None, "", [])
        for name, part in value.items() if isinstance(value, dict) else ():
            yield from (value | {name: other} for other in variants(part))
        if isinstance(value, list) and value:
            yield from ([other, *value[1:]] for other in variants(value[0]))

    for file in job.folder.glob("*.json"):
        content = file.read_text()
        for changed in variants(json.loads(content)):
            file.write_text(json.dumps(changed))
            assert job_in(history).state
            assert job_in(history).gain is None or job_in(history).gain.share <= 1
        file.write_text(content)


def test_a_newer_releases_files_are_left_alone(tmp_path):
    history = History(tmp_path, HistoryLimits(runs=1, traces=1, jobs=1))
    folder = add_run(history, ring_run()).job.folder
    (folder / "20300101T000000-0123456789ab.json").write_text('{"format": "run", "version": 2, "value": 0}')
    before = files_in(folder)
    assert "a newer topomap wrote" in add_run(history, ring_run()).job.ruling.against_renumbering.sentence
    add_run(history, ring_run(), key=numbered(1))
    assert before.items() <= files_in(folder).items()


def test_a_newer_releases_traffic_is_left_alone(history):
    (file,) = add_run(history, ring_run()).job.folder.glob("*.npz")
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("topomap.json", '{"format":"traffic","version":99,"value":{}}')
    with pytest.raises(TopomapError, match="format version 99"):
        job_in(history).traffic()
    for _ in range(4):
        job = add_run(history, ring_run()).job
    assert (file.exists(), step_of(job)) == (True, 1)


def test_a_file_in_the_place_of_a_folder_is_one_sentence_and_stays(tmp_path):
    (tmp_path / "mine").write_text("mine")
    history = History(tmp_path / "mine")
    assert history.look_up(KEY).ruling().against_tuning.sentence.endswith("Not a directory")
    with pytest.raises(TopomapError, match="cannot be written"):
        history.begin(KEY)
    history.adopt()
    assert (tmp_path / "mine").read_text() == "mine"


def test_a_full_and_a_read_only_disk(tmp_path):
    """On a small tmpfs in a mount namespace of the test's own."""
    script = """
import contextlib, subprocess
from topomap.base.errors import TopomapError
def mount(*options):
    subprocess.run(["mount", *options, sys.argv[1]], check=True)
def refusal():
    try:
        history.begin(KEY)
    except TopomapError as error:
        return error.problem
mount("-t", "tmpfs", "-o", "size=256k", "none")
add_run(history, ring_run())
run, filler = history.begin(KEY), history.path / "filler"
with contextlib.suppress(OSError):
    filler.write_bytes(bytes(1 << 20))
print(refusal())
done = history.finish(run, ring_run(step=3), 1, Treatment(renumbered=True))
print(done.trouble)
job = history.look_up(KEY).jobs[8]
print(job.state, job.traffic().pairs.dst[0], os.listdir(history.path / "topomap-running"))
filler.unlink()
mount("-o", "remount,ro")
history.adopt()
print(refusal())
"""
    commands.require("unshare")
    if commands.run(["unshare", "-rm", "true"], status=None).returncode:
        commands.unavailable("this user may not make a mount namespace")
    full, unwritable = "No space left on device", f"the history {tmp_path} cannot be written: "
    printed = python(script, tmp_path, before=["unshare", "-rm"]).stdout.splitlines()
    assert printed == [unwritable + full, unwritable + full, "failed 1 []", unwritable + "Read-only file system"]


def test_an_unreadable_record_is_replaced(history):
    """Root reads anything, so the script gives that up."""
    script = """
import ctypes
ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())
print(history.look_up(KEY).ruling().against_renumbering.sentence)
print(add_run(history, ring_run()).job.state)
"""
    (file,) = add_run(history, ring_run()).job.folder.glob("*.json")
    file.chmod(0)
    printed = python(script, history.path).stdout.splitlines()
    assert printed == [f"the history cannot be read at {file}: Permission denied", "ready"]
