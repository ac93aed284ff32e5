"""Jobs, merges and users that meet in one trace folder."""

import contextlib
import os
import shlex
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from support import commands
from support.commands import TOPOMAP
from support.lesser_file_systems import LIKE_NFS
from support.mpis import get_mpi
from support.tracing import PROGRAMS, matrix, ring

from topomap.base.errors import Notice, TopomapError
from topomap.trace.readers.formats import read_traffic
from topomap.trace.recording import folder as trace_folder

FROZEN = commands.ROOT / "tests/frozen/trace-1"


@pytest.fixture
def job(monkeypatch, tmp_path):
    """The launch line of lingering.c on two ranks. Whatever lingers ends with the test."""
    mpi = get_mpi("openmpi4")
    for name, value in mpi.env.items():
        monkeypatch.setenv(name, value)
    program = str(mpi.compile(PROGRAMS / "lingering.c"))
    yield lambda messages, *how: [*mpi.command(2), program, str(messages), *how, *[str(tmp_path / "end")] * len(how)]
    (tmp_path / "end").touch()


@contextlib.contextmanager
def waiting(line, folder):
    """Yields the process once its ranks wait. They end with the block, and `process.said` has its errors."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(line, cwd=folder, text=True, **pipes) as process:
        try:
            assert process.stdout.readline().startswith("waiting")
            yield process
        finally:
            (folder / "end").touch()
        process.said = process.communicate(timeout=60)[1]


def sent(folder):
    return matrix(read_traffic(folder).pairs)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def ring_of(messages):
    return ring(8 * messages, messages, ranks=2)


def wait_for_node_file(folder):
    while not trace_folder.has_node_files(folder):
        time.sleep(0.05)


@pytest.mark.parametrize("first", ["topomap trace", "--print-env", "killed topomap"])
def test_a_second_job_is_refused_while_the_first_lives(first, job, tmp_path):
    line = [*LIKE_NFS, *TOPOMAP, "trace", "-o", "t", "--", *job(5, "rank")]
    if first == "--print-env":
        printed = commands.topomap("trace", "--print-env", "-o", tmp_path / "t").stdout
        line = ["sh", "-c", f"{printed}\n{shlex.join(job(5, 'rank'))}"]
    with waiting(line, tmp_path) as process:
        if first == "killed topomap":
            process.kill()
        second = [*LIKE_NFS, *TOPOMAP, "trace", "--force", "-o", "t", "--", *job(100)]
        assert "still running" in commands.run(second, cwd=tmp_path, status=2).stderr
    assert matrix(trace_folder.merge(tmp_path / "t").pairs) == ring_of(5)
    assert names_in(tmp_path / "t") == [".topomap", "traffic.npz"]


def test_a_job_that_has_not_reached_mpi_holds_its_folder_too(topomap_cli, tmp_path):
    script = "echo waiting; until [ -e end ]; do sleep 0.05; done"
    with waiting([*TOPOMAP, "trace", "-o", "t", "--", "sh", "-c", script], tmp_path):
        assert "still running" in topomap_cli("trace", "--force", "--print-env", "-o", "t", status=2).stderr


def test_a_collector_on_another_host_holds_the_folder_for_as_long_as_it_saves(tmp_path):
    folder = shutil.copytree(FROZEN, tmp_path / "t")
    path = next((folder / "nodes").iterdir())
    path.write_bytes(path.read_bytes()[:24] + bytes(8) + path.read_bytes()[32:])
    with subprocess.Popen(["sh", "-c", 'while touch "$0"; do sleep 0.1; done', path]) as saving:
        try:
            with pytest.raises(TopomapError, match="still running"):
                trace_folder.prepare(folder, force=True)
        finally:
            saving.terminate()
    time.sleep(0.2)
    os.utime(path, (0, time.time() - 60))
    trace_folder.abandon(trace_folder.prepare(folder, force=True))


@pytest.mark.parametrize("how", ["fork", "clone", "orphan"])
def test_a_child_of_the_earlier_job_adds_nothing_to_the_next(how, job, topomap_cli, tmp_path):
    topomap_cli("trace", "-o", "t", "--", *job(2, how), status=None)
    assert sent(tmp_path / "t") == ring_of(2)
    topomap_cli("trace", "--force", "-o", "t", "--", *job(100))
    assert sent(tmp_path / "t") == ring_of(100)


def test_a_folder_that_is_deleted_during_the_job_is_named_as_the_cause(job, tmp_path):
    with waiting([*TOPOMAP, "trace", "-o", "t", "--", *job(5, "rank")], tmp_path) as process:
        wait_for_node_file(tmp_path / "t")
        (tmp_path / "t").rename(tmp_path / "gone")
    assert process.returncode == 1
    assert "deleted, moved or emptied while the job ran" in process.said
    assert "MPI_Init" not in process.said


def test_a_job_that_has_lost_its_folder_leaves_the_next_one_alone(job, topomap_cli, tmp_path):
    with waiting([*TOPOMAP, "trace", "-o", "t", "--", *job(5, "rank")], tmp_path) as process:
        (tmp_path / "t").rename(tmp_path / "gone")
        printed = topomap_cli("trace", "--print-env", "-o", "t").stdout
        commands.run(["sh", "-c", f"{printed}\n{shlex.join(job(100))}"])
    assert "taken over by another" in process.said
    assert sent(tmp_path / "t") == ring_of(100)


def test_a_merge_between_two_steps_of_a_job_loses_neither(job, topomap_cli, tmp_path):
    steps = [job(2), [*TOPOMAP, "trace", "--merge", "t"], job(3)]
    topomap_cli("trace", "-o", "t", "--", "sh", "-ec", "; ".join(map(shlex.join, steps)))
    assert sent(tmp_path / "t") == ring_of(5)


@pytest.mark.parametrize("second", [trace_folder.merge, read_traffic])
def test_a_merge_may_come_while_another_command_reads_the_node_files(second, monkeypatch, tmp_path):
    folder, whole = shutil.copytree(FROZEN, tmp_path / "t"), read_traffic(FROZEN)
    read_records, merges = trace_folder.read_records, []

    def read_after_a_merge_has_had_its_chance(paths):
        monkeypatch.undo()
        merges.append(pool.submit(trace_folder.merge, folder))
        wait(merges, timeout=1)
        return read_records(paths)

    monkeypatch.setattr(trace_folder, "read_records", read_after_a_merge_has_had_its_chance)
    with ThreadPoolExecutor() as pool:
        assert second(folder) == whole
    assert merges[0].result() == whole
    assert names_in(folder) == [".topomap", "traffic.npz"]


def test_merging_a_folder_that_is_gone_says_so(tmp_path):
    with pytest.raises(TopomapError, match="no such folder"):
        trace_folder.merge(tmp_path / "t")


@pytest.mark.parametrize("free_pages", [0, 1])
def test_an_unmerged_trace_outlasts_force_on_a_full_disk(free_pages, tmp_path):
    if subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        commands.unavailable("a small file system needs the right to make a mount namespace")
    script = f"""mkdir disk; mount -t tmpfs -o size=256k none disk; cp -r {FROZEN} disk/t
        cat /dev/zero >disk/filler; truncate -s -{4096 * free_pages} disk/filler
        {shlex.join(TOPOMAP)} trace --force -o disk/t -- echo it ran; echo $?; cp -r disk/t after"""
    result = commands.run(["unshare", "--mount", "sh", "-c", script], cwd=tmp_path)
    assert result.stdout == "2\n"
    assert "cannot write here: No space left" in result.stderr
    assert read_traffic(tmp_path / "after") == read_traffic(FROZEN)


def test_the_earlier_trace_is_read_until_the_new_job_has_recorded_something(tmp_path):
    folder = shutil.copytree(FROZEN, tmp_path / "t")
    trace_folder.prepare(folder, force=True).lock.release()
    with pytest.warns(Notice, match="the trace from before it"):
        assert read_traffic(folder) == read_traffic(FROZEN)
    with pytest.raises(TopomapError, match="nothing has been recorded"):
        trace_folder.merge(folder)


@pytest.mark.parametrize("name", ["nodes", "traffic.npz"])
@pytest.mark.parametrize("is_link", [False, True])
def test_the_user_s_own_under_one_of_our_names_is_refused_before_the_job(name, is_link, tmp_path):
    folder, other = (shutil.copytree(FROZEN, tmp_path / each) for each in ("t", "other"))
    trace_folder.merge(folder)
    shutil.copy(folder / "traffic.npz", other)
    (folder / name).unlink(missing_ok=True)
    (folder / name).symlink_to(other / name) if is_link else (folder / name).write_text("n01\nn02\n")
    with pytest.raises(TopomapError, match=f"{name}: this exists and is not"):
        trace_folder.prepare(folder, force=True)
    assert len(names_in(other / "nodes")) == 2
    assert names_in(folder) == sorted({".topomap", "traffic.npz", name})
