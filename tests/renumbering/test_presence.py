"""All ranks decide alike, whoever is absent or late, and whatever the folder does."""

import ctypes
import shlex

import numpy as np
import pytest
from support.commands import ROOT, require, run
from support.mpis import MPI_NAMES, get_mpi
from support.renumbering import fixed, new_roll_call, rotated, run_renumbered, run_with, serving, shuffled
from support.roster import (
    assert_renumbered,
    assert_stayed,
    fault,
    on_two_hosts,
    printed_order,
    quick_on,
    roster,
    srun,
    where,
)

from topomap.launch.renumbering.folder import Deadlines, RollCall
from topomap.launch.renumbering.outcome import read_outcome

BRIEF = Deadlines(presence_s=0.3, silence_s=30, answer_s=30)

ABSENCES = {
    "preload": "unset LD_PRELOAD",
    "variables": "unset TOPOMAP_ROLL_FOLDER TOPOMAP_ROLL_CALL",
    "folder": 'set -- unshare -m sh -c \'mount -t tmpfs none "${TOPOMAP_ROLL_FOLDER%/*}"; exec "$@"\' - "$@"',
    "writing": "set -- unshare -m sh -c "
    '\'mount --bind -o ro "$TOPOMAP_ROLL_FOLDER" "$TOPOMAP_ROLL_FOLDER"; exec "$@"\' - "$@"',
}
HOSTS = {"first": ("0|1", "ranks 0-1 did not answer"), "second": ("2|3", "ranks 2-3 did not answer")}

# Each library, each lack and each host is in a quick case.
QUICK_ABSENCES = {
    ("openmpi4", "preload", "first"),
    ("openmpi4", "writing", "second"),
    ("openmpi5", "folder", "second"),
    ("mpich4", "variables", "first"),
    ("mpich5", "preload", "second"),
    ("intelmpi", "folder", "first"),
}
ABSENCE_CASES = [
    pytest.param(*case, marks=[] if case in QUICK_ABSENCES else [pytest.mark.slow])
    for case in ((name, lack, host) for name in MPI_NAMES for lack in ABSENCES for host in HOSTS)
]


def run_briefly(line, folder, deadlines=BRIEF, **options):
    call = new_roll_call(folder, deadlines=deadlines)
    with serving(call.folder, fixed(rotated)):
        return run_with(call, line, timeout_s=100, **options)


def test_ranks_on_two_hosts_take_any_order_and_describe_each_host_once(mpi, bed, tmp_path):
    rolls = []
    call = new_roll_call(tmp_path)
    with serving(call.folder, lambda roll: rolls.append(roll) or np.array([2, 0, 3, 1])):
        job = run_with(call, [*on_two_hosts(mpi), roster(mpi)], bed=bed, mpi=mpi)
    assert_renumbered(job, [2, 0, 3, 1])
    (roll,) = rolls
    assert roll.host_of.tolist() == [0, 0, 1, 1]
    assert [(b" n0\n" in host, b" n1\n" in host) for host in roll.hosts] == [(True, False), (False, True)]
    assert len(roll.ranks) == 4 and all(roll.ranks)


@pytest.mark.parametrize("ranks", [13, pytest.param(64, marks=pytest.mark.slow)])
def test_ranks_that_are_dealt_to_the_hosts_in_turn(ranks, bed, tmp_path):
    mpi = get_mpi("openmpi4")
    line = [*mpi.command(ranks), "--host", "n0:32,n1:32,n2:32", "--map-by", "node", "--bind-to", "none", roster(mpi)]
    job = run_renumbered(line, shuffled, tmp_path, bed=bed, mpi=mpi, timeout_s=300)
    assert_renumbered(job, shuffled(ranks))


@pytest.mark.parametrize(("mpi", "lack", "host"), ABSENCE_CASES, indirect=["mpi"])
def test_a_host_that_lacks_something_leaves_the_job_as_it_is(mpi, lack, host, bed, tmp_path):
    ranks, reason = HOSTS[host]
    (tmp_path / "shared").mkdir()
    line = [*on_two_hosts(mpi), *where(ranks, ABSENCES[lack]), roster(mpi)]
    assert_stayed(run_briefly(line, tmp_path / "shared", bed=bed, mpi=mpi), 4, reason)


@pytest.mark.parametrize("mpi", ["openmpi4", "mpich5"], indirect=True)
def test_srun_with_and_without_a_host(mpi, slurm_bed, tmp_path):
    line = srun(mpi, "-N2", "-n4")
    assert_renumbered(run_renumbered([*line, roster(mpi)], rotated, tmp_path, bed=slurm_bed, mpi=mpi), rotated(4))
    job = run_briefly([*line, *where("1|3", ABSENCES["preload"]), roster(mpi)], tmp_path, bed=slurm_bed, mpi=mpi)
    assert_stayed(job, 4, "ranks 1, 3 did not answer")


@pytest.mark.parametrize("mpi", ["openmpi4"], indirect=True)
def test_a_folder_that_others_may_write_to_is_not_trusted(mpi, tmp_path):
    call = new_roll_call(tmp_path)
    call.folder.chmod(0o777)
    with serving(call.folder, fixed(rotated)):
        assert_stayed(run_with(call, [*mpi.command(2), roster(mpi)], mpi=mpi), 2, "no rank answered")


@pytest.mark.parametrize("mpi", quick_on("openmpi4"), indirect=True)
@pytest.mark.parametrize("room", ["size=4k", "nr_inodes=7"])
def test_a_full_disk_leaves_the_job_as_it_is_and_the_ranks_silent(mpi, room, tmp_path):
    require("unshare")
    call = new_roll_call(tmp_path, deadlines=BRIEF)
    script = f"""mkdir disk; mount -t tmpfs -o {room} none disk; cp -a {call.folder} disk/roll; echo full >disk/filler
        {shlex.join(mpi.command(3))} env TOPOMAP_ROLL_FOLDER=$PWD/disk/roll TOPOMAP_TRACE=$PWD/disk {roster(mpi)}
        cp -a disk/roll/. {call.folder}"""
    job = run_with(call, ["unshare", "-m", "sh", "-ec", script], mpi=mpi, cwd=tmp_path)
    assert_stayed(job, 3, "disk may be full")


@pytest.mark.parametrize("mpi", ["openmpi4"], indirect=True)
@pytest.mark.parametrize(
    ("ranks", "name", "reason"),
    [
        ("0", "calls/", "rank 0 could not call the roll (No space left on device)"),
        ("1|2", "present/", "ranks 1-2 did not answer"),
        ("0", "/request", "rank 0 could not write to the planner (No space left on device)"),
    ],
)
def test_a_disk_that_fills_up_on_the_way(mpi, ranks, name, reason, tmp_path):
    line = [*mpi.command(3), *fault(mpi, ranks, "refuse", name=name), roster(mpi)]
    deadlines = BRIEF if name == "calls/" else Deadlines(30, 30, 30)
    assert_stayed(run_briefly(line, tmp_path, deadlines, mpi=mpi), 3, reason)


@pytest.mark.parametrize("mpi", ["openmpi4"], indirect=True)
def test_a_limit_on_the_size_of_files_does_not_end_rank_0(mpi, tmp_path):
    line = [*mpi.command(3), *where("0", "ulimit -f 1"), roster(mpi)]
    env = {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}
    job = run_renumbered(line, rotated, tmp_path, check=False, mpi=mpi, env=env)
    assert_stayed(job, 3, "File too large")


@pytest.mark.parametrize("mpi", quick_on("openmpi4"), indirect=True)
@pytest.mark.parametrize(("ranks", "name"), [("*", "lost-reply"), ("*", "timer"), ("[1-9]", "cut-off")])
def test_a_complete_roll_holds_through_faults(mpi, ranks, name, tmp_path):
    """With "cut-off" the speaker can read no verdict. Of two ranks, it is sure to have answered for all."""
    size = 2 if name == "cut-off" else 4
    job = run_renumbered([*mpi.command(size), *fault(mpi, ranks, name), roster(mpi)], rotated, tmp_path, mpi=mpi)
    assert_renumbered(job, rotated(size))
    assert f"struck: {name}" in job.result.stderr


@pytest.mark.parametrize("mpi", quick_on("openmpi4"), indirect=True)
def test_rank_0_goes_with_the_others_if_it_cannot_tell_whether_it_said_go(mpi, tmp_path):
    line = [*mpi.command(3), *fault(mpi, "0", "cut-off-go"), roster(mpi)]
    job = run_renumbered(line, rotated, tmp_path, check=False, mpi=mpi)
    assert_stayed(job, 3, "its folder failed")
    assert "struck" in job.result.stderr


@pytest.mark.parametrize("mpi", quick_on("openmpi4"), indirect=True)
def test_a_rank_that_cannot_read_the_verdict_stays_if_the_others_do(mpi, tmp_path):
    line = [*mpi.command(3), *where("2", ABSENCES["preload"]), *fault(mpi, "1", "cut-off"), roster(mpi)]
    assert_stayed(run_briefly(line, tmp_path, mpi=mpi), 3, "rank 2 did not answer")


@pytest.mark.parametrize("mpi", ["openmpi4"], indirect=True)
def test_a_cache_that_hides_the_verdict_only_delays_it(mpi, tmp_path):
    line = [*mpi.command(2), *fault(mpi, "1", "stale"), roster(mpi)]
    job = run_briefly(line, tmp_path, Deadlines(1.5, 30, 30), mpi=mpi)
    assert_renumbered(job, rotated(2))
    assert "struck" in job.result.stderr


@pytest.mark.parametrize("mpi", quick_on("openmpi4"), indirect=True)
@pytest.mark.parametrize(
    ("ranks", "name"), [pytest.param("0", "late", marks=pytest.mark.slow), ("2", "late"), ("0", "slow-go")]
)
def test_a_rank_that_comes_just_as_the_deadline_passes(mpi, ranks, name, tmp_path):
    delays_ms = [85, 100, 1000]
    lines = (
        shlex.join([*mpi.command(3), *fault(mpi, ranks, name, ms=delay_ms), str(roster(mpi)), f"after-{delay_ms}"])
        for delay_ms in delays_ms
    )
    job = run_briefly(["sh", "-ec", "\n".join(lines)], tmp_path, Deadlines(0.1, 30, 30), mpi=mpi)
    recorded = [list(range(3)) if world.order is None else world.order.tolist() for world in job.outcome.worlds]
    assert [printed_order(job.stdout, f"after-{delay_ms}") for delay_ms in delays_ms] == recorded
    assert "too far apart in time" in job.outcome.worlds[-1].why_not


class WorldName(ctypes.Structure):
    _fields_ = (("size", ctypes.c_int), ("identity", ctypes.c_uint64), ("call", ctypes.c_uint64))


@pytest.fixture(scope="module")
def attendance(tmp_path_factory):
    require("cc")
    library = tmp_path_factory.mktemp("attendance") / "attendance.so"
    sources = [ROOT / "native/mpi/renumber" / name for name in ("attendance.c", "folder.c")]
    run(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{ROOT / 'native'}", *sources, "-o", library])
    loaded = ctypes.CDLL(str(library))
    loaded.attendance_is_complete.restype = ctypes.c_bool
    yield loaded
    loaded.folder_close()


@pytest.mark.parametrize(
    ("layout", "size", "most_files"), [("block", 10**5, 782), ("cyclic", 10**5, 782), ("random", 999, 999)]
)
def test_a_large_roll_takes_a_file_a_host_and_is_complete_with_each_rank_once(
    attendance, layout, size, most_files, tmp_path
):
    call = RollCall(tmp_path / "roll")
    world = call.folder / f"worlds/{size}-{1:016x}-{2:016x}"
    (world / "present").mkdir(parents=True)
    (world / "stay").touch()
    attendance.folder_close()
    assert attendance.folder_open(bytes(call.folder)) == 0
    name, seen = ctypes.byref(WorldName(size, 1, 2)), (ctypes.c_bool * size)()

    def add(ranks):
        assert attendance.attendance_add(name, (ctypes.c_int * len(ranks))(*ranks), len(ranks)) == 0
        return attendance.attendance_is_complete(name, seen) if len(ranks) == 1 else None

    ranks, hosts = np.arange(1, size - 1), -(-size // 128)
    host_of = {
        "block": ranks // 128,
        "cyclic": ranks % hosts,
        "random": np.random.default_rng(0).integers(hosts, size=size - 2),
    }
    for host in range(hosts):
        add(ranks[host_of[layout] == host][::-1].tolist())
    assert len(list((world / "present").iterdir())) <= most_files
    assert not attendance.attendance_is_complete(name, seen)
    assert read_outcome(call.folder).of(size).why_not.startswith(f"rank {size - 1} did not answer")
    assert add([size - 1])
    add([5, size - 1])
    assert not attendance.attendance_is_complete(name, seen)
