"""A rank's threads keep all of its CPUs and the user's own OpenMP variables, whatever its MPI library would do."""

import json
import socket

import pytest
from support.commands import ROOT, run
from support.plans import A, B, plan_of

import topomap
from topomap.launch.folder import write_plan
from topomap.system.mpi.detection import require_mpi
from topomap.system.native import native_path

HERE = socket.gethostname()
ONE_WIDE_RANK = ("run", "--ranks", 1, "--threads-per-rank", 2)


def named_mpi(folder, banner):
    source = ROOT / "tests/programs/named_mpi.c"
    run(["cc", "-shared", "-fPIC", f"-DBANNER={json.dumps(banner)}", source, "-o", folder / "libmpi.so"])
    return folder / "libmpi.so"


@pytest.mark.parametrize(
    ("options", "exported", "counts"),
    [
        ([], {}, (2, 2, 2)),
        ([], {"OMP_PROC_BIND": "false"}, (2, 2, 2)),
        ([], {"OMP_NUM_THREADS": 1}, (1, 2, 2)),
        ([], {"OMP_PROC_BIND": "true", "OMP_PLACES": "threads"}, (2, 1, 1)),
        (["--pin-threads"], {}, (2, 1, 1)),
    ],
)
def test_threads_are_pinned_only_on_request(options, exported, counts, load_mpi, topomap_cli):
    program = load_mpi("openmpi4").compile(ROOT / "tests/programs/threads.c", "-fopenmp")
    ran = topomap_cli(*ONE_WIDE_RANK, *options, "--", program, env=exported)
    assert ran.stdout == "openmp {}\nmain {}\nworker {}\n".format(*counts)
    assert "topomap: notice" not in ran.stderr


def test_only_a_thread_count_that_the_user_stated_is_set(load_mpi, topomap_cli, tmp_path):
    load_mpi("mpich4")
    show = ("--", "sh", "-c", "echo ${OMP_NUM_THREADS-none}")
    assert topomap_cli("run", "--ranks", 1, *show).stdout == "none\n"
    assert topomap_cli(*ONE_WIDE_RANK, *show).stdout == "2\n"
    plan = topomap.make_plan(1, topomap.read_cluster(node="local", hosts=f"{HERE},"), threads_per_rank=2)
    topomap.write_plan(plan, tmp_path / "wide")
    assert run([tmp_path / "wide/launch.sh", *show[1:]]).stdout == "2\n"
    assert run([tmp_path / "wide/launch.sh", *show[1:]], env={"OMP_NUM_THREADS": 1}).stdout == "1\n"


@pytest.mark.parametrize(("exported", "cores"), [(None, 4), ("1", 1), ("3", 3), ("2,2", 2), ("8", 4), ("7", 4)])
def test_the_exported_count_is_the_default_of_threads_per_rank(exported, cores, topomap_cli, tmp_path):
    place = ("place", "--ranks", 2, "--node", "core:8 pu:2", "--hosts", "a,", "--launcher", "mpich", "-o", "plan")
    topomap_cli(*place, env={"OMP_NUM_THREADS": exported} if exported else {})
    assert {len(binding.places) for binding in topomap.load(tmp_path / "plan").bindings} == {cores}


def test_a_count_that_cannot_fit_is_refused_before_the_launch_and_kept_by_the_fallback(load_mpi, topomap_cli, tmp_path):
    load_mpi("mpich4")
    show, two = ("--", "printenv", "OMP_NUM_THREADS"), {"OMP_NUM_THREADS": 2}
    refused = topomap_cli("run", "plan", *show, env=two, status=2)
    assert ("OMP_NUM_THREADS is 2, and the plan gives a rank 1 CPU" in refused.stderr, refused.stdout) == (True, "")
    unplanned = topomap_cli("run", "--ranks", 2, *show, env={"OMP_NUM_THREADS": 100_000}, status=2)
    assert "OMP_NUM_THREADS is 100000, and the hosts do not have that many CPUs" in unplanned.stderr
    assert topomap_cli("run", "plan", "--fallback", *show, env=two).stdout == "2\n2\n"
    stored = run([tmp_path / "plan/launch.sh", *show[1:]], env=two, status=125)
    assert "OMP_NUM_THREADS is 2, and the plan gives it 1 CPU" in stored.stderr
    assert "OMP_NUM_THREADS is 2" in topomap_cli("verify", "plan", env=two, status=1).stdout


def test_no_variables_exports_only_topomaps_own(load_mpi, topomap_cli, tmp_path):
    load_mpi("mpich4")
    node = ROOT / "examples/node.xml"
    place = ("place", "--ranks", 4, "--threads-per-rank", 2, "--node", node, "--hosts", "a,b", "--force", "-o", "plan")

    def names(*options):
        topomap_cli(*place, *options)
        wrapper = [native_path("topomap-exec"), "--keep-going", tmp_path / "plan/ranks.bin"]
        lines = run(["env", "-i", "PMI_RANK=0", *wrapper, "/usr/bin/env"]).stdout.split()
        return {line.partition("=")[0] for line in lines if not line.startswith(("TOPOMAP_", "PMI_RANK"))}

    assert {"OMP_NUM_THREADS", "MV2_ENABLE_AFFINITY"} <= names()
    assert names("--no-variables") == set()


@pytest.mark.parametrize(
    ("banner", "name", "version"),
    [
        ("MVAPICH2 Version      :\t2.3.7\nMVAPICH2 Release date :\tWed March 02", "mvapich", (2, 3, 7)),
        ("MVAPICH Version        :\t3.0rc\nMVAPICH Device :\tch4:ucx", "mvapich", (3, 0)),
        ("MVAPICH2-GDR 2.3.7 based on MPICH Version: 3.2.1", "mvapich", (2, 3, 7)),
        ("Open MPI v10.3.1.03rtm0, package: IBM Spectrum MPI, ident: 10.3", "spectrum", (10, 3, 1, 3)),
        ("Open MPI v10.4.0.03rtm0", "spectrum", (10, 4, 0, 3)),
        ("Open MPI v3.1.0, package: IBM Spectrum MPI, ident: 10.03.01.00rtm0", "spectrum", (3, 1, 0)),
        ("Open MPI v5.0.3, package: Open MPI", "openmpi5", (5, 0, 3)),
        ("MPICH Version:\t4.2.0", "mpich", (4, 2, 0)),
    ],
)
def test_a_derived_library_has_its_own_name(banner, name, version, tmp_path):
    library = require_mpi(str(named_mpi(tmp_path, banner)))
    assert (library.name, library.version, "Open MPI" in library.title) == (name, version, name == "openmpi5")


def test_mvapich_is_kept_from_binding_again_or_is_caught(load_mpi, topomap_cli, tmp_path):
    load_mpi("mpich4")
    library = named_mpi(tmp_path, "MVAPICH2 Version      :\t2.3.7")
    source = 'int MPI_Init(), system(); int main(void) { MPI_Init(0, 0); return system("nproc"); }'
    run(
        ["cc", "-xc", "-", "-o", tmp_path / "app", f"-L{library.parent}", "-lmpi", f"-Wl,-rpath,{tmp_path}"],
        input=source,
    )
    write_plan(plan_of([(HERE, (A, B))]), tmp_path / "plan", force=True)
    assert (
        topomap_cli("run", "plan", "--", "./app").stdout
        == run([tmp_path / "plan/launch.sh", tmp_path / "app"]).stdout
        == "2\n"
    )
    bound = topomap_cli("run", "plan", "--no-variables", "--", "./app")
    assert (bound.stdout, "bound again by the time that MPI_Init returned" in bound.stderr) == ("1\n", True)
