"""What goes wrong after the wrapper's checks: a launch that falls apart into separate jobs, or a changed binding."""

import re
import socket
import sys

import pytest
from support.commands import ROOT, require, run
from support.mpis import get_mpi
from support.plans import A, B, plan_of, reported, where_program

from topomap.launch.folder import write_plan
from topomap.system.native import native_path

HERE = socket.gethostname()
GUARD = native_path("libtopomap_guard.so")
SEPARATE = "MPI_COMM_WORLD has a size of 1 and not 2"


def script(folder, text, name="job.sh"):
    (folder / name).write_text(f"#!/bin/sh\n{text}\n")
    (folder / name).chmod(0o755)
    return folder / name


def notices(result):
    return [line for line in result.stderr.splitlines() if line.startswith("topomap: notice")]


@pytest.mark.parametrize("prefix", [["time"], ["env", "-i", "A=b"], ["timeout", "60", "nice", "-n", "1"]])
def test_a_launcher_behind_a_prefix_is_refused_before_any_launch(prefix, load_mpi, topomap_cli, tmp_path):
    load_mpi("mpich4")
    refused = topomap_cli("run", "plan", "--fallback", "--", *prefix, "mpiexec", "-n", 2, "touch", "ran", status=2)
    assert "'mpiexec' is a launcher" in refused.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["openmpi4", "mpich5"])
@pytest.mark.parametrize(
    "line", ["mpiexec -n 2 touch ran", "./torchrun --nproc-per-node 2 ran", "srun touch ran", "mpiexec ./torchrun -h"]
)
def test_a_launcher_in_a_script_fails_the_job_although_the_script_goes_on(name, line, load_mpi, tmp_path):
    load_mpi(name)
    script(tmp_path, "touch ran", "torchrun")
    failed = run([tmp_path / "plan/launch.sh", script(tmp_path, f"{line}\nexit 0")], cwd=tmp_path, status=None)
    assert failed.returncode
    assert re.search(
        r"rank \d on \S+: it starts a launcher .* each of the 2 ranks would run a whole job", failed.stderr
    )
    assert not (tmp_path / "ran").exists()


def test_a_script_that_traps_signals_fails_too_and_is_not_run_to_learn_its_version(load_mpi, topomap_cli, tmp_path):
    load_mpi("openmpi4")
    job = script(tmp_path, "trap 'exit 0' TERM\nmpirun -n 1 touch ran", "mpirun.sh")
    failed = topomap_cli("run", "plan", "--", job, status=None)
    assert (bool(failed.returncode), "it starts a launcher" in failed.stderr) == (True, True)
    assert not (tmp_path / "ran").exists()


def test_what_only_looks_like_a_second_launch_runs(load_mpi, topomap_cli, tmp_path):
    load_mpi("mpich4")
    script(tmp_path, "echo joined", "torchrun")
    lines = ["mpiexec --version", "./torchrun --nnodes=2 x", "setsid mpiexec -n 1 echo another job", "echo srun"]
    ran = topomap_cli("run", "plan", "--", script(tmp_path, "set -e\n" + "\n".join(lines)))
    assert [ran.stdout.count(text) for text in ("HYDRA build", "joined", "another job", "srun\n")] == [2] * 4
    assert topomap_cli("run", "plan", "--", "echo", "mpiexec").stdout == "mpiexec\n" * 2


@pytest.mark.parametrize(("launcher", "library"), [("mpich4", "openmpi4"), ("openmpi4", "mpich4")])
@pytest.mark.parametrize("source", ["ring.cpp", "ring.f90"])
def test_a_library_that_the_launcher_cannot_start_fails_the_job(launcher, library, source, load_mpi, tmp_path):
    program = get_mpi(library).compile(ROOT / "tests/programs" / source, *(["-cpp"] if source.endswith("f90") else []))
    load_mpi(launcher)
    job = script(tmp_path, f"{program} && touch ran\nexit 0")
    failed = run(
        [tmp_path / "plan/launch.sh", job], env=get_mpi(library).env | get_mpi(launcher).env, cwd=tmp_path, status=None
    )
    assert failed.returncode
    assert re.search(f"{SEPARATE}: this launcher starts /\\S*libmpi\\S* as separate jobs", failed.stderr)
    assert not (tmp_path / "ran").exists()


def test_a_library_that_python_loads_is_checked_too(load_mpi, topomap_cli):
    own = {"MPI4PY_LIBMPI": load_mpi("mpich5").prefix / "lib/libmpi.so.12"}
    program = ["--", sys.executable, "-c", "from mpi4py import MPI; print(MPI.COMM_WORLD.size)"]
    assert topomap_cli("run", "plan", *program, env=own).stdout.count("2") == 2
    assert "Trace of 2 ranks" in topomap_cli("run", "plan", "--trace", "trace", *program, env=own).stderr
    other = {"MPI4PY_LIBMPI": "libmpi.so.40", **get_mpi("openmpi4").env, **get_mpi("mpich5").env}
    failed = topomap_cli("run", "plan", *program, env=other, status=None)
    assert (bool(failed.returncode), SEPARATE in failed.stderr) == (True, True)
    assert topomap_cli("run", "plan", "--no-guard", *program, env=other).stdout.count("1") == 2


@pytest.mark.parametrize("tool", ["mpiexec -n 1 echo", "./serial && echo"])
def test_a_rank_of_a_whole_job_may_start_a_tool_with_a_copy_of_its_environment(tool, load_mpi, tmp_path):
    mpi = load_mpi("mpich5")
    (tmp_path / "serial").symlink_to(where_program(mpi))
    program = (
        "import os, subprocess; from mpi4py import MPI\n"
        "alone = {name: value for name, value in os.environ.items() if not name.startswith(('PMI', 'HYDRA'))}\n"
        f"subprocess.run('{tool} tool ran', shell=True, env=alone, check=True)"
    )
    own = {"MPI4PY_LIBMPI": mpi.prefix / "lib/libmpi.so.12"}
    ran = run([tmp_path / "plan/launch.sh", sys.executable, "-c", program], env=own, cwd=tmp_path)
    assert ran.stdout.count("tool ran") == 2


@pytest.mark.parametrize("function", ["MPI_Init", "PMPI_Init_thread"])
def test_a_weak_reference_finds_mpi_only_where_there_is_a_library(function, load_mpi, tmp_path):
    load_mpi("mpich4")
    source = f"""#include <stdio.h>
        int {function}(void) __attribute__((weak));
        int main(void) {{ puts({function} ? "parallel" : "serial"); }}"""
    for compiler, found in (("cc", "serial"), ("mpicc", "parallel")):
        run([compiler, "-Wl,--no-as-needed,-z,now", "-xc", "-", "-o", tmp_path / "app"], input=source)
        assert run([tmp_path / "plan/launch.sh", tmp_path / "app"]).stdout.count(found) == 2


def test_the_launch_that_falls_back_is_guarded_too(load_mpi, topomap_cli, tmp_path):
    load_mpi("openmpi4")
    write_plan(plan_of([(HERE, (A,)), (HERE, (B,))], mems=(900,)), tmp_path / "plan", force=True)
    failed = topomap_cli("run", "plan", "--fallback", "--", where_program(get_mpi("mpich4")), status=None)
    assert "launching WITHOUT the plan" in failed.stderr
    assert (bool(failed.returncode), SEPARATE in failed.stderr, reported(failed.stdout)) == (True, True, [])


def test_taskset_and_numactl_are_noticed_and_the_job_goes_on(load_mpi, topomap_cli):
    load_mpi("mpich4")
    moved = topomap_cli("run", "plan", "--", "taskset", "-c", A, "env", "echo", "ran")
    (notice,) = notices(moved)
    assert re.search(rf"rank 0 on \S+: thread \d+ \(taskset\) has CPUs {A}, and the plan has CPUs {B}; ", notice)
    interleaved = topomap_cli("run", "plan", "--", "numactl", "--interleave=all", "echo", "ran")
    assert re.search(r"has memory interleaved over NUMA nodes \S+, and the plan has local", notices(interleaved)[0])
    assert moved.stdout == interleaved.stdout == "ran\nran\n"
    assert not notices(topomap_cli("run", "plan", "--", "numactl", "--localalloc", "true"))


def test_taskset_inside_the_ranks_cpus_does_not_pass_for_openmp(load_mpi, tmp_path):
    load_mpi("mpich4")
    write_plan(plan_of([(HERE, (A, B))]), tmp_path / "plan", force=True)
    (notice,) = notices(run([tmp_path / "plan/launch.sh", "taskset", "-c", B, "true"], env={"OMP_PROC_BIND": "true"}))
    assert f"has CPUs {B}, and the plan has CPUs {A}" in notice


def test_a_thread_that_starts_outside_its_ranks_cpus_is_noticed_although_it_ends_early(load_mpi, tmp_path):
    load_mpi("mpich4")
    source = f"""#include <pthread.h>
        static void *work(void *nothing) {{ return nothing; }}
        int main(void) {{
            pthread_t thread; pthread_attr_t how; cpu_set_t set = {{0}}; CPU_SET({B}, &set);
            pthread_attr_init(&how); pthread_attr_setaffinity_np(&how, sizeof set, &set);
            return pthread_create(&thread, &how, work, 0) || pthread_join(thread, 0);
        }}"""
    run(["cc", "-pthread", "-D_GNU_SOURCE", "-xc", "-", "-o", tmp_path / "app"], input=source)
    (notice,) = notices(run([tmp_path / "plan/launch.sh", tmp_path / "app"]))
    assert re.search(rf"rank 1 on \S+: a thread has CPUs {B}, and the plan has CPUs {A}; ", notice)


def test_a_thread_that_binds_itself_is_noticed_only_outside_its_ranks_cpus(mpi, load_mpi, topomap_cli, tmp_path):
    load_mpi(mpi.name)
    program = mpi.compile(ROOT / "tests/programs/threads.c", "-fopenmp")
    (notice,) = notices(topomap_cli("run", "plan", "--", program, B))
    assert re.search(rf"rank 1 on \S+: thread \d+ \(worker\) has CPUs {B}, and the plan has CPUs {A}; ", notice)
    write_plan(plan_of([(HERE, (A, B))]), tmp_path / "plan", force=True)
    assert not notices(run([tmp_path / "plan/launch.sh", program, B]))


def test_the_guard_needs_no_version_of_the_c_library_and_all_of_its_symbols_are_there():
    needed = re.findall(r"NEEDED.*\[(.*)]", run(["readelf", "--dynamic", GUARD]).stdout)
    assert sorted(needed) == ["libdl.so.2", "libpthread.so.0"]
    assert not run(["true"], env={"LD_PRELOAD": GUARD, "LD_BIND_NOW": 1}).stderr


@pytest.mark.slow
def test_a_program_without_threads_or_dlopen_runs_on_the_oldest_c_library(load_mpi, tmp_path):
    require("micromamba")
    load_mpi("mpich4")
    channel = ("--override-channels", "-c", "conda-forge")
    run(["micromamba", "create", "-qy", "-p", tmp_path / "old", *channel, "sysroot_linux-64=2.28"], timeout_s=600)
    root = tmp_path / "old/x86_64-conda-linux-gnu/sysroot"
    building = (f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/lib64")
    loading = f"-Wl,--dynamic-linker={root}/lib64/ld-linux-x86-64.so.2,--disable-new-dtags,-rpath,{root}/lib64"
    source = f"""#include <sched.h>
        int main(void) {{ cpu_set_t set = {{0}}; CPU_SET({A}, &set); return sched_setaffinity(0, 128, &set); }}"""
    run(["cc", *building, loading, "-D_GNU_SOURCE", "-xc", "-", "-o", tmp_path / "app"], input=source)
    (notice,) = notices(run([tmp_path / "plan/launch.sh", tmp_path / "app"], env={"LD_BIND_NOW": 1}))
    assert f"has CPUs {A}, and the plan has CPUs {B}" in notice


def test_a_program_with_the_address_sanitizer_runs(load_mpi, tmp_path):
    load_mpi("mpich4")
    run(["cc", "-fsanitize=address", "-xc", "-", "-o", tmp_path / "app"], input="int main(void) { return 0; }")
    assert not run([tmp_path / "plan/launch.sh", tmp_path / "app"], env={"ASAN_OPTIONS": "detect_leaks=0"}).stderr


def test_a_program_with_its_own_defaults_for_the_address_sanitizer_runs(load_mpi, monkeypatch, tmp_path):
    load_mpi("mpich4")
    monkeypatch.delenv("ASAN_OPTIONS", raising=False)
    source = 'const char *__asan_default_options(void) { return "detect_leaks=0"; } int main(void) { return 0; }'
    run(["cc", "-fsanitize=address", "-xc", "-", "-o", tmp_path / "app"], input=source)
    assert not run([tmp_path / "plan/launch.sh", tmp_path / "app"]).stderr


def test_a_container_inherits_the_users_preloads_and_not_the_guard(load_mpi, tmp_path):
    load_mpi("mpich4")
    runtime = script(tmp_path, "echo $LD_PRELOAD", "apptainer")
    listed = run([tmp_path / "plan/launch.sh", runtime], env={"LD_PRELOAD": "libm.so.6"}).stdout
    assert re.findall(r"[^\s:]+", listed) == ["libm.so.6"] * 2
